//! One device's calls: which wait, which may go next, and what it answered before.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::Timestamp;

use super::queue::{ActionQueue, Place};
use crate::engine::batch::{Map, Row};
use crate::engine::saved::{AttemptId, CallId, Health, Target};
use crate::engine::time::Timers;

/// The most unfinished calls that one device may have. More fail at once.
pub const MAX_CALLS: usize = 10_000;
/// The most function calls that one device is sent at once. More wait their turn.
const MAX_FUNCTIONS_IN_FLIGHT: usize = 256;
/// The most answers of one device that are cached.
const MAX_CACHED: usize = 4096;

#[derive(Debug, Clone, Default)]
pub struct DeviceQueue {
    /// Whether its service is there. If not, it lasts only to keep the calls that will be tried
    /// again in their order, in case the service returns.
    pub is_open: bool,
    /// Whether its service is away, and expected back.
    pub is_expected: bool,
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
    pub waiting_functions: BTreeSet<Place>,
    pub actions: ActionQueue,
    pub cache: Cache,
}

impl DeviceQueue {
    pub fn is_present(&self) -> bool {
        self.is_open && !self.health.is_hung
    }

    /// Whether its service is present, or may return.
    pub fn is_known(&self) -> bool {
        self.is_open || self.is_expected
    }

    /// Whether it has no call and no reservation.
    pub fn is_unused(&self) -> bool {
        self.calls.is_empty() && self.actions.is_empty()
    }

    /// The calls that wait to be sent.
    pub fn waiting(&self) -> Vec<CallId> {
        let places = self.waiting_functions.iter().chain(self.actions.waiting());
        places.map(|place| place.call).collect()
    }

    /// The call to send now, if any may go.
    pub fn next(&self) -> Option<CallId> {
        let [reading, acting] = &self.in_flight;
        let function =
            self.waiting_functions.first().filter(|_| reading.len() < MAX_FUNCTIONS_IN_FLIGHT);
        let action = || self.actions.next().filter(|_| acting.len() < self.concurrency);
        function.or_else(action).filter(|_| !self.is_paused).map(|place| place.call)
    }
}

/// The `ok` answers of functions that say `CACHE`.
#[derive(Debug, Clone, Default)]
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

    pub fn save(&self) -> Vec<(Target, Timestamp, Arc<[Row]>)> {
        self.answers
            .iter()
            .map(|(target, (until, rows))| (target.clone(), *until, rows.clone()))
            .collect()
    }
}
