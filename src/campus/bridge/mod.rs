//! The protocol of bridges: what to send, and when.
//!
//! Any message may be lost, late or repeated. A sender goes back to the first row that has no
//! ack, and a receiver skips the rows that it has. None of this need survive a restart.

pub mod transport;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use transom_sdk::Timestamp;

use crate::ddl::CampusInput;
use crate::engine::{BridgeEnd, Engine, RemoteBatch, RemoteOutput, Route};

/// How often a sender with no rows tells how far it has got.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a sender waits for an ack.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
/// How many batches may be on their way.
const WINDOW: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    Batch(Route, RemoteBatch),
    Ack(Route, Ack),
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Ack {
    /// The number of the row that the receiver expects. It may go back, as far as `kept`.
    pub next: u64,
    /// The receiver has stored all the rows before this number.
    pub kept: u64,
}

/// One engine's end of all its bridges.
#[derive(Default)]
pub struct Endpoint {
    senders: BTreeMap<Route, SendState>,
    /// The routes whose senders are owed an ack.
    pending_acks: BTreeSet<Route>,
}

/// What has been sent by one route.
#[derive(Default)]
struct SendState {
    received: u64,
    /// Where each batch that is on its way ends.
    in_flight: VecDeque<u64>,
    /// Since when the first batch has been waited for.
    waiting_since: Timestamp,
    last_sent: Option<Timestamp>,
    /// Whether the receiver has stopped answering, so that one batch at a time is enough.
    is_unresponsive: bool,
}

impl Endpoint {
    /// Turns a message into the engine's input.
    pub fn receive(&mut self, message: Message, engine: &Engine) -> CampusInput {
        match message {
            Message::Batch(route, batch) => {
                if engine
                    .expects(&route)
                    .is_some_and(|next| !batch.rows.is_empty() || batch.first > next)
                {
                    self.pending_acks.insert(route.clone());
                }
                CampusInput::Batch(route, batch)
            }
            Message::Ack(route, Ack { next, kept }) => {
                self.senders
                    .entry(route.clone())
                    .and_modify(|state| state.acknowledge(next, engine.now()));
                CampusInput::Ack(route, kept)
            }
        }
    }

    /// The messages that are due. They may be sent once all the engine's instants so far are stored.
    pub fn poll(&mut self, engine: &Engine) -> Vec<Message> {
        let ack = |route: Route| {
            engine.expects(&route).map(|next| Message::Ack(route, Ack { next, kept: next }))
        };
        let mut messages: Vec<_> =
            std::mem::take(&mut self.pending_acks).into_iter().filter_map(ack).collect();
        let mut previous = std::mem::take(&mut self.senders);
        for BridgeEnd { deployment, node, bridge, output } in engine.bridge_ends() {
            let Some((output, progress)) = output else { continue };
            for (receiver, kept) in output.receivers() {
                let (deployment, sender, receiver) =
                    (deployment.clone(), node.clone(), receiver.clone());
                let route = Route { deployment, bridge: bridge.number, sender, receiver };
                let mut state = previous.remove(&route).unwrap_or_default();
                state.received = state.received.max(kept);
                let batches =
                    std::iter::from_fn(|| state.next_batch(output, progress, engine.now()));
                messages.extend(batches.map(|batch| Message::Batch(route.clone(), batch)));
                self.senders.insert(route, state);
            }
        }
        messages
    }
}

impl SendState {
    fn acknowledge(&mut self, next: u64, now: Timestamp) {
        if next > self.received {
            (self.waiting_since, self.is_unresponsive) = (now, false);
        } else if next < self.received {
            self.in_flight.clear();
        }
        self.received = next;
        self.in_flight.retain(|end| *end > next);
    }

    fn next_batch(
        &mut self,
        output: &RemoteOutput,
        progress: Timestamp,
        now: Timestamp,
    ) -> Option<RemoteBatch> {
        if !self.in_flight.is_empty() && now.since(self.waiting_since) >= ACK_TIMEOUT {
            self.in_flight.clear();
            self.is_unresponsive = true;
        }
        let first = self.in_flight.back().copied().unwrap_or(self.received);
        let has_room = self.in_flight.len() < if self.is_unresponsive { 1 } else { WINDOW };
        let has_rows = has_room && first < output.end();
        // A little early, since the transport's timer is not exact.
        let is_heartbeat_due =
            self.last_sent.is_none_or(|last| now.since(last) >= HEARTBEAT.mul_f32(0.9));
        if !has_rows && !is_heartbeat_due {
            return None;
        }
        let batch = output.batch(first, has_room, progress);
        if has_rows {
            if self.in_flight.is_empty() {
                self.waiting_since = now;
            }
            self.in_flight.push_back(batch.first + batch.rows.len() as u64);
        }
        self.last_sent = Some(now);
        Some(batch)
    }
}
