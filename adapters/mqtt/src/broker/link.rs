//! One connection of a client, as the rest of the broker sees it.

use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;
use rumqttc_v5::{Disconnect, DisconnectReasonCode, Packet};
use tokio::sync::Notify;

use super::message::ClientId;
use crate::client::Version;

/// A client that leaves this many bytes of answers unread is disconnected.
const MAX_UNREAD: usize = 1 << 20;

/// Where a client's id comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    Given,
    /// The client gave none, so it cannot be known again.
    Assigned,
    /// The client is the gateway's own sinks, services and discoveries.
    Gateway,
}

/// What CONNECT says of a client.
pub struct Peer {
    pub id: ClientId,
    pub identity: Identity,
    pub version: Version,
    /// How many messages it takes ahead of its acknowledgements.
    pub window: usize,
    pub largest_packet: usize,
}

pub struct Link {
    pub peer: Peer,
    output: Mutex<Output>,
    /// There may be something to write.
    pub filled: Notify,
    pub closed: Notify,
}

#[derive(Default)]
struct Output {
    /// Packets other than messages, which are taken from the session's queue.
    bytes: BytesMut,
    must_commit: bool,
    owed_acks: usize,
    pings: usize,
    is_closed: bool,
}

impl Link {
    pub fn new(peer: Peer) -> Arc<Self> {
        let (output, filled, closed) = Default::default();
        Arc::new(Self { peer, output, filled, closed })
    }

    pub fn send(&self, packet: &Packet) {
        let mut output = self.output.lock();
        if output.is_closed {
            return;
        }
        let is_written = self.peer.version.write(packet, &mut output.bytes).is_ok();
        let is_stalled = output.bytes.len() > MAX_UNREAD;
        drop(output);
        self.filled.notify_one();
        if is_stalled || !is_written {
            self.close(None);
        }
    }

    /// Holds back the next write until the broker's changes so far are on disk.
    pub fn commit_first(&self) {
        self.output.lock().must_commit = true;
    }

    pub fn take_must_commit(&self) -> bool {
        std::mem::take(&mut self.output.lock().must_commit)
    }

    /// Swaps what was sent with the empty `buffer`, and says whether the link is still open.
    pub fn take(&self, buffer: &mut BytesMut) -> bool {
        let mut output = self.output.lock();
        std::mem::swap(&mut output.bytes, buffer);
        !output.is_closed
    }

    pub fn ping(&self) {
        self.output.lock().pings += 1;
        self.filled.notify_one();
    }

    /// The answer follows the messages in `buffer`, so that a client can ask whether more wait.
    pub fn answer_ping(&self, buffer: &mut BytesMut) {
        let pings = std::mem::take(&mut self.output.lock().pings);
        for _ in 0..pings {
            _ = self.peer.version.write(&Packet::PingResp, buffer);
        }
    }

    /// Notes an acknowledgement that waits for the disk.
    pub fn owe_ack(&self) {
        self.output.lock().owed_acks += 1;
    }

    pub fn send_owed_ack(&self, ack: &Packet) {
        self.send(ack);
        self.output.lock().owed_acks -= 1;
    }

    pub fn owes_acks(&self) -> bool {
        self.output.lock().owed_acks > 0
    }

    /// Ends the connection once what was sent is written. MQTT 3.1.1 has no way to say why.
    pub fn close(&self, reason: Option<DisconnectReasonCode>) {
        if let Some(reason) = reason.filter(|_| self.peer.version == Version::V5) {
            self.send(&Packet::Disconnect(Disconnect::new(reason)));
        }
        self.output.lock().is_closed = true;
        self.filled.notify_one();
        self.closed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.output.lock().is_closed
    }
}
