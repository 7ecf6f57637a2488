//! The actions that wait for one device, each query's in event order.

use std::collections::BTreeSet;

use crate::engine::batch::Map;
use crate::engine::saved::{CallId, QueryId, Request};
use crate::engine::time::RunKey;

/// A call's place in event order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    run: RunKey,
    pub call: CallId,
    query: QueryId,
}

impl Place {
    pub fn of(call: CallId, request: &Request) -> Self {
        Self { run: request.owner.run, call, query: request.owner.caller.id }
    }

    /// The place before all the calls of an instant.
    pub fn ahead_of((query, run): (QueryId, RunKey)) -> Self {
        Self { run, call: CallId(0), query }
    }
}

#[derive(Debug, Clone, Default)]
pub struct ActionQueue {
    lines: Map<QueryId, Line>,
    /// The head of each line that has one, so that a line that is held up costs the others nothing.
    heads: BTreeSet<Place>,
}

/// One query's share of the queue.
#[derive(Debug, Clone, Default)]
struct Line {
    waiting: BTreeSet<Place>,
    /// What the actions of later instants wait behind: an action between its attempts, a function
    /// whose row is on its way to an action, or an instant that may yet choose the device.
    guards: BTreeSet<Place>,
}

impl Line {
    /// Its first action, unless that must wait.
    fn head(&self) -> Option<Place> {
        let is_free = |first: &Place| self.guards.first().is_none_or(|it| it.run >= first.run);
        self.waiting.first().copied().filter(is_free)
    }
}

/// Makes `set` hold `item`, or not.
pub fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    _ = if is_member { set.insert(item) } else { set.remove(&item) };
}

impl ActionQueue {
    /// Says whether the call at `place` is an action that waits, and whether it is a guard.
    pub fn update(&mut self, place: Place, is_waiting: bool, is_guard: bool) {
        let line = self.lines.entry(place.query).or_default();
        if let Some(head) = line.head() {
            self.heads.remove(&head);
        }
        set_member(&mut line.waiting, place, is_waiting);
        set_member(&mut line.guards, place, is_guard);
        self.heads.extend(line.head());
        if line.waiting.is_empty() && line.guards.is_empty() {
            self.lines.swap_remove(&place.query);
        }
    }

    /// The earliest action that may go.
    pub fn next(&self) -> Option<&Place> {
        self.heads.first()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Place> {
        self.lines.values().flat_map(|line| &line.waiting)
    }
}
