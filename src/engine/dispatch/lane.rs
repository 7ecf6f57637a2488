//! One device's calls: which wait, which may go next, and what it answered before.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::Timestamp;

use super::call::{AttemptId, CallId, QueryId, Request, Target};
use super::health::Health;
use crate::engine::batch::{Map, Row};
use crate::engine::time::{RunKey, Timers};

/// The most unfinished calls that one device may have. More fail at once.
pub const MAX_CALLS: usize = 10_000;
/// The most function calls that one device is sent at once. More wait their turn.
const MAX_FUNCTIONS_IN_FLIGHT: usize = 256;
/// The most answers of one device that are cached.
const MAX_CACHED: usize = 4096;

/// A call's place in event order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    run: RunKey,
    pub call: CallId,
    query: QueryId,
}

impl Place {
    pub fn of(call: CallId, request: &Request) -> Self {
        Self { run: request.owner.run, call, query: request.owner.caller.id }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lane {
    /// How many actions the device does at once.
    pub concurrency: usize,
    /// Whether its calls wait because it has yet to be found again.
    pub is_paused: bool,
    pub health: Health,
    /// Its unfinished calls, in any state.
    pub calls: BTreeSet<CallId>,
    /// The summed costs of its unfinished balanced actions.
    pub load: Duration,
    /// What was sent and not answered: functions, then actions.
    pub in_flight: [BTreeSet<AttemptId>; 2],
    /// What waits to be sent, likewise.
    pub waiting: [BTreeSet<Place>; 2],
    /// Calls that later actions of their query wait behind: an action between its attempts, or a
    /// function whose row is on its way to an action.
    guards: BTreeSet<(QueryId, RunKey, CallId)>,
    pub cache: Cache,
}

impl Lane {
    pub fn set_guard(&mut self, Place { run, call, query }: Place, is_guard: bool) {
        match is_guard {
            true => self.guards.insert((query, run, call)),
            false => self.guards.remove(&(query, run, call)),
        };
    }

    fn is_behind_a_guard(&self, place: &Place) -> bool {
        let earlier = self.guards.range(..(place.query, place.run, CallId(0))).next_back();
        earlier.is_some_and(|(query, ..)| *query == place.query)
    }

    /// The call to send now, if any may go.
    pub fn next(&self) -> Option<CallId> {
        let ([functions, actions], [reading, acting]) = (&self.waiting, &self.in_flight);
        let function = functions.first().filter(|_| reading.len() < MAX_FUNCTIONS_IN_FLIGHT);
        let action = || match acting.len() < self.concurrency {
            true => actions.iter().find(|place| !self.is_behind_a_guard(place)),
            false => None,
        };
        function.or_else(action).filter(|_| !self.is_paused).map(|place| place.call)
    }
}

/// The `ok` answers of functions that say `CACHE`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cache {
    answers: Map<Target, (Timestamp, Arc<[Row]>)>,
    expiries: Timers<Target>,
}

impl Cache {
    pub fn get(&mut self, target: &Target, now: Timestamp) -> Option<Arc<[Row]>> {
        while let Some(stale) = self.expiries.pop_due(now) {
            self.answers.swap_remove(&stale);
        }
        self.answers.get(target).map(|(_, rows)| rows.clone())
    }

    pub fn put(&mut self, target: Target, rows: Arc<[Row]>, until: Timestamp) {
        if let Some((earlier, _)) = self.answers.insert(target.clone(), (until, rows)) {
            self.expiries.cancel(earlier, target.clone());
        }
        self.expiries.set(until, target);
        if self.answers.len() > MAX_CACHED
            && let Some(soonest) = self.expiries.next().and_then(|at| self.expiries.pop_due(at))
        {
            self.answers.swap_remove(&soonest);
        }
    }
}
