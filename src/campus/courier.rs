//! Decides what to send over an engine's bridges.
//!
//! Any letter may be lost, late or repeated. A sender goes back to the first row that has no
//! receipt, and a receiver skips the rows that it has. None of this need survive a restart.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use transom_sdk::Timestamp;

use crate::engine::{End, Engine, Input, News, Outlet, Parcel, Route};

/// How often a sender with no rows tells how far it has got.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a sender waits for a receipt.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How many parcels may be on their way.
const WINDOW: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub enum Letter {
    Parcel(Route, Parcel),
    Receipt(Route, Receipt),
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    /// The number of the row that the receiver expects. It may go back, as far as `kept`.
    pub next: u64,
    /// The receiver has stored all the rows before this number.
    pub kept: u64,
}

#[derive(Default)]
pub struct Courier {
    lines: BTreeMap<Route, Line>,
    /// The routes whose senders are owed a receipt.
    owed: BTreeSet<Route>,
}

/// What has been sent by one route.
#[derive(Default)]
struct Line {
    received: u64,
    /// Where each parcel that is on its way ends.
    under_way: VecDeque<u64>,
    /// Since when the first of them has been waited for.
    waiting_since: Timestamp,
    last_letter: Option<Timestamp>,
    /// Whether the receiver has stopped answering, so that one parcel at a time is enough.
    is_doubted: bool,
}

impl Courier {
    /// Turns a letter into the engine's input.
    pub fn open(&mut self, letter: Letter, engine: &Engine) -> Input {
        Input::Campus(match letter {
            Letter::Parcel(route, parcel) => {
                if engine
                    .expects(&route)
                    .is_some_and(|next| !parcel.rows.is_empty() || parcel.first > next)
                {
                    self.owed.insert(route.clone());
                }
                News::Parcel(route, parcel)
            }
            Letter::Receipt(route, Receipt { next, kept }) => {
                self.lines.entry(route.clone()).and_modify(|line| line.note(next, engine.now()));
                News::Kept(route, kept)
            }
        })
    }

    /// The letters that are due. They may be sent once all the engine's instants so far are stored.
    pub fn collect(&mut self, engine: &Engine) -> Vec<Letter> {
        let receipt = |route: Route| {
            engine.expects(&route).map(|next| Letter::Receipt(route, Receipt { next, kept: next }))
        };
        let mut letters: Vec<_> =
            std::mem::take(&mut self.owed).into_iter().filter_map(receipt).collect();
        let mut old_lines = std::mem::take(&mut self.lines);
        for End { deployment, node, bridge, outlet } in engine.bridge_ends() {
            let Some((outlet, progress)) = outlet else { continue };
            for (receiver, kept) in outlet.receivers() {
                let (deployment, sender, receiver) =
                    (deployment.clone(), node.clone(), receiver.clone());
                let route = Route { deployment, bridge: bridge.number, sender, receiver };
                let mut line = old_lines.remove(&route).unwrap_or_default();
                line.received = line.received.max(kept);
                let parcels =
                    std::iter::from_fn(|| line.next_parcel(outlet, progress, engine.now()));
                letters.extend(parcels.map(|parcel| Letter::Parcel(route.clone(), parcel)));
                self.lines.insert(route, line);
            }
        }
        letters
    }
}

impl Line {
    fn note(&mut self, next: u64, now: Timestamp) {
        if next > self.received {
            (self.waiting_since, self.is_doubted) = (now, false);
        } else if next < self.received {
            self.under_way.clear();
        }
        self.received = next;
        self.under_way.retain(|end| *end > next);
    }

    fn next_parcel(
        &mut self,
        outlet: &Outlet,
        progress: Timestamp,
        now: Timestamp,
    ) -> Option<Parcel> {
        if !self.under_way.is_empty() && now.since(self.waiting_since) >= TIMEOUT {
            self.under_way.clear();
            self.is_doubted = true;
        }
        let first = self.under_way.back().copied().unwrap_or(self.received);
        let has_room = self.under_way.len() < if self.is_doubted { 1 } else { WINDOW };
        let has_rows = has_room && first < outlet.end();
        // A little early, since the driver's own beat is not exact.
        let is_beat_due =
            self.last_letter.is_none_or(|last| now.since(last) >= HEARTBEAT.mul_f32(0.9));
        if !has_rows && !is_beat_due {
            return None;
        }
        let parcel = outlet.parcel(first, has_room, progress);
        if has_rows {
            if self.under_way.is_empty() {
                self.waiting_since = now;
            }
            self.under_way.push_back(parcel.first + parcel.rows.len() as u64);
        }
        self.last_letter = Some(now);
        Some(parcel)
    }
}
