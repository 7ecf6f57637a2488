//! The protocol of bridges: what to send, and when.
//!
//! Any message may be lost, late or repeated. A sender goes back to the first row that has no
//! ack, and a receiver skips the rows that it has. None of this need survive a restart.

mod fragments;
pub mod transport;
mod window;
pub mod wire;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use transom_sdk::Timestamp;

use self::fragments::{Incoming, Outgoing, is_fragment};
use self::window::Window;
use self::wire::Topic;
use crate::ddl::CampusInput;
use crate::engine::{BridgeEnd, Engine, RemoteBatch, RemoteOutput, Route};

/// How often a sender with no rows tells how far it has got.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A batch with more bytes than this goes alone, and in fragments.
const LARGE_BATCH: usize = 256 << 10;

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

/// A message that is to be sent.
pub struct Due {
    pub message: Message,
    /// Whether it goes to [`Endpoint::send_in_fragments`], rather than to the broker.
    pub is_large: bool,
}

/// One engine's end of all its bridges.
#[derive(Default)]
pub struct Endpoint {
    senders: BTreeMap<Route, SendState>,
    /// The routes whose senders are owed an ack.
    pending_acks: BTreeSet<Route>,
    incoming: BTreeMap<Route, Incoming>,
    /// The engine's time at the last poll.
    now: Timestamp,
}

/// What has been sent by one route.
#[derive(Default)]
struct SendState {
    window: Window,
    last_sent: Option<Timestamp>,
    /// The fragments of the batch that is on its way, if that is large.
    large: Option<Outgoing>,
}

impl Endpoint {
    /// The whole message that a payload is, or that it completes.
    pub fn reassemble<'a>(&mut self, topic: &Topic, payload: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if !is_fragment(payload) {
            return Some(payload.into());
        } else if topic.has_rows {
            return self.incoming.entry(topic.route()).or_default().add(payload).map(Cow::from);
        }
        self.senders.get_mut(&topic.route())?.large.as_mut()?.acknowledge(payload, self.now);
        None
    }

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
                    .and_modify(|state| state.acknowledge(next, engine.steady_time()));
                CampusInput::Ack(route, kept)
            }
        }
    }

    /// The messages that are due. They may be sent once all the engine's instants so far are stored.
    pub fn poll(&mut self, engine: &Engine) -> Vec<Due> {
        self.now = engine.now();
        self.incoming.retain(|route, _| engine.expects(route).is_some());
        let ack = |route: Route| {
            let next = engine.expects(&route)?;
            Some(Due { message: Message::Ack(route, Ack { next, kept: next }), is_large: false })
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
                state.window.received = state.window.received.max(kept);
                let batches =
                    std::iter::from_fn(|| state.next_batch(output, progress, engine.steady_time()));
                messages.extend(batches.map(|(batch, is_large)| Due {
                    message: Message::Batch(route.clone(), batch),
                    is_large,
                }));
                self.senders.insert(route, state);
            }
        }
        messages
    }

    /// Takes the payload of a large message that the last poll gave.
    pub fn send_in_fragments(&mut self, topic: &Topic, payload: Vec<u8>) {
        let state = self.senders.get_mut(&topic.route()).filter(|it| !it.window.is_empty());
        if let Some(state) = state {
            state.large = Some(Outgoing::new(payload, self.now));
        }
    }

    /// The fragments and the acks of fragments that are due. They need not wait for the disk.
    pub fn poll_fragments(&mut self) -> Vec<(Topic, Vec<u8>)> {
        let acks = self.incoming.iter_mut().filter_map(|(route, incoming)| {
            Some((Topic::for_acks(route.clone()), incoming.ack.take()?))
        });
        let mut due: Vec<_> = acks.collect();
        for (route, state) in &mut self.senders {
            let fragments = std::iter::from_fn(|| state.large.as_mut()?.next_fragment(self.now));
            due.extend(fragments.map(|fragment| (Topic::for_rows(route.clone()), fragment)));
        }
        due
    }
}

impl SendState {
    fn acknowledge(&mut self, next: u64, now: Timestamp) {
        self.window.acknowledge(next, now);
        self.large.take_if(|_| self.window.is_empty());
    }

    /// The batch that is due, if any, and whether it is large.
    fn next_batch(
        &mut self,
        output: &RemoteOutput,
        progress: Timestamp,
        now: Timestamp,
    ) -> Option<(RemoteBatch, bool)> {
        if self.large.is_none() {
            self.window.check_timeout(now);
        }
        let first = self.window.next();
        let (mut batch, bytes) = output.batch(first, self.window.has_room(), progress);
        if bytes > LARGE_BATCH && !self.window.is_empty() {
            (batch, _) = output.batch(first, false, progress);
        }
        // A little early, since the transport's timer is not exact.
        let is_heartbeat_due =
            self.last_sent.is_none_or(|last| now.since(last) >= HEARTBEAT.mul_f32(0.9));
        if batch.rows.is_empty() && !is_heartbeat_due {
            return None;
        }
        let is_large = bytes > LARGE_BATCH && !batch.rows.is_empty();
        if !batch.rows.is_empty() {
            self.window.push(batch.first + batch.rows.len() as u64, now);
            self.window.is_narrow |= is_large;
        }
        self.last_sent = Some(now);
        Some((batch, is_large))
    }
}
