//! Gets calls to devices: turns, timeouts, retries, expiry, caching, and giving up on a hung one.
//!
//! The dispatcher sends nothing itself. It is told the time and the answers, and it reports what
//! is to be sent and what has ended.

mod call;
mod health;
mod lane;
mod lifecycle;
mod live;
mod queue;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub use call::{
    AttemptId, Attempted, CallId, Caller, DecisionId, Ending, Outcome, Owner, QueryId, Report,
    Request, Target, Terms, device_time,
};
use lane::Lane;
use live::LiveCall;
use serde::{Deserialize, Serialize};
use transom_sdk::{CallError, Text, Timestamp, Value, Zone};

use super::batch::Map;
use super::time::Timers;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispatcher {
    /// Its own time, which leaves out the steps of the wall clock, and so is `lag` behind the engine's.
    now: Timestamp,
    lag: Duration,
    #[serde(skip)]
    was_used: bool,
    /// Whether a replay's input has ended, so that nothing is tried for ever.
    #[serde(skip)]
    is_winding_down: bool,
    pub key_prefix: Text,
    last_id: i64,
    calls: Map<CallId, LiveCall>,
    calls_by_query: BTreeSet<(QueryId, CallId)>,
    attempts: Map<AttemptId, Attempt>,
    /// A lane for each service that can be called, is hung, or has unfinished calls.
    lanes: Map<Text, Lane>,
    /// The lanes that may have something to send.
    stirred: BTreeSet<Text>,
    timers: Timers<Timer>,
    reports: VecDeque<Report>,
}

/// A request that a device has been sent and has not answered.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Attempt {
    service: Text,
    /// The call that waits for it. After `WITHIN` none does, but the device is still busy.
    call: Option<CallId>,
    is_probe: bool,
    sent: Timestamp,
    timeout: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Timer {
    Timeout(AttemptId),
    Call(CallId),
    Probe(Text),
}

impl Dispatcher {
    pub fn new(key_prefix: &str, now: Timestamp) -> Self {
        Self {
            now,
            lag: Duration::ZERO,
            was_used: false,
            is_winding_down: false,
            key_prefix: key_prefix.into(),
            last_id: 0,
            calls: Map::default(),
            calls_by_query: BTreeSet::new(),
            attempts: Map::default(),
            lanes: Map::default(),
            stirred: BTreeSet::new(),
            timers: Timers::default(),
            reports: VecDeque::new(),
        }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = self.own_time(now);
    }

    /// The present, in its own time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn own_time(&self, time: Timestamp) -> Timestamp {
        time.saturating_sub(self.lag)
    }

    /// The engine's time is about to leap by this much, though none has passed.
    pub fn ignore_time(&mut self, leap: Duration) {
        self.lag = self.lag.saturating_add(leap);
    }

    /// Whether any call has begun or moved on since this was last asked.
    pub fn take_was_used(&mut self) -> bool {
        std::mem::take(&mut self.was_used)
    }

    pub fn poll(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next().map(|next| next.saturating_add(self.lag))
    }

    /// Whether it holds nothing of any call.
    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
            && self.calls_by_query.is_empty()
            && self.attempts.is_empty()
            && self.timers.next().is_none()
            && self
                .lanes
                .values()
                .all(|lane| lane.is_open && lane.calls.is_empty() && lane.load.is_zero())
    }

    /// A number that no call has.
    pub fn unused_id(&mut self) -> CallId {
        self.was_used = true;
        self.last_id += 1;
        CallId(self.last_id)
    }

    /// How long the unfinished balanced actions of `service` will take.
    pub fn load(&self, service: &str) -> Duration {
        self.lanes.get(service).map_or(Duration::ZERO, |lane| lane.load)
    }

    pub fn is_hung(&self, service: &str) -> bool {
        self.lanes.get(service).is_some_and(|lane| lane.health.is_hung)
    }

    /// Lets `service` be called.
    pub fn open_lane(&mut self, service: &Text, concurrency: usize, is_paused: bool) {
        let lane = self.lanes.entry(service.clone()).or_default();
        (lane.is_open, lane.concurrency, lane.is_paused) = (true, concurrency, is_paused);
        self.stirred.insert(service.clone());
    }

    /// The service left: what it was sent is unknown, and what waited for it has failed.
    pub fn close_lane(&mut self, service: &Text) {
        let Some(lane) = self.lanes.get_mut(service).filter(|lane| lane.is_open) else { return };
        self.timers.reset(&mut lane.health.probe_at, None, &Timer::Probe(service.clone()));
        (lane.is_open, lane.health, lane.cache) = Default::default();
        self.stirred.insert(service.clone());
        let (in_flight, waiting) = (lane.in_flight.clone(), lane.waiting());
        for attempt in in_flight.into_iter().flatten() {
            self.reports.push_back(Report::Abandon(attempt));
            self.end_attempt(
                attempt,
                Outcome::Unknown("the service left after it was sent".into()),
                false,
            );
        }
        for call in waiting {
            self.fail_unsent(call, "the service left before it was sent");
        }
    }

    /// Hands over a device's answer. One that nobody waits for any more is ignored.
    pub fn answer(
        &mut self,
        attempt: AttemptId,
        answer: Result<Vec<Vec<Value>>, CallError>,
        zone: &Zone,
    ) {
        let call = self.attempts.get(&attempt).and_then(|attempt| self.calls.get(&attempt.call?));
        let was_answered = !matches!(answer, Err(CallError::Unreachable(_) | CallError::Lost(_)));
        let outcome = match (answer, call) {
            (Ok(rows), Some(call)) => Outcome::read(&call.request.method.function, rows, zone),
            (Ok(_), None) => Outcome::Ok([].into()),
            (Err(error), _) => Outcome::from(&error),
        };
        self.end_attempt(attempt, outcome, was_answered);
    }

    /// The gateway stopped, so no answer will come to anything that was sent.
    pub fn interrupt(&mut self) {
        for id in self.attempts.keys().copied().collect::<Vec<_>>() {
            match self.forget_attempt(id) {
                Some(Attempt { call: Some(call), sent, .. }) => self.resume(call, sent),
                Some(probe) if probe.is_probe => self.judge_health(&probe, false),
                _ => {}
            }
        }
    }

    /// An interface has changed, so what its functions answered may no longer fit.
    pub fn clear_caches(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.cache = lane::Cache::default());
    }

    /// Attends to everything that is due.
    pub fn fire_timers(&mut self) {
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Timeout(attempt) => {
                    self.reports.push_back(Report::Abandon(attempt));
                    self.end_attempt(attempt, Outcome::Unknown("no answer in time".into()), false);
                }
                Timer::Call(call) => self.wake(call),
                Timer::Probe(service) => self.probe(service),
            }
        }
    }

    /// Sends whatever may go. It comes last in an instant, when every call has taken its place.
    pub fn dispatch(&mut self) {
        while let Some(service) = self.stirred.pop_first() {
            while let Some(call) = self.lanes.get(&service).and_then(Lane::next) {
                self.send(call);
            }
            if self.lanes.get(&service).is_some_and(|lane| !lane.is_open && lane.calls.is_empty()) {
                self.lanes.swap_remove(&service);
            }
        }
    }

    /// Cancels what would go on for ever: probes, and the repeats of kept calls.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
        let calls = &self.calls;
        self.timers.retain(|timer| match timer {
            Timer::Timeout(_) => true,
            Timer::Call(call) => {
                calls.get(call).is_some_and(|call| call.request.terms.keep.is_none())
            }
            Timer::Probe(_) => false,
        });
    }

    fn start_attempt(
        &mut self,
        service: Text,
        call: Option<CallId>,
        timeout: Duration,
    ) -> AttemptId {
        let id = AttemptId(self.unused_id().0);
        let is_action = call
            .and_then(|call| self.calls.get(&call))
            .is_some_and(|call| call.request.is_action());
        if let Some(lane) = self.lanes.get_mut(&service) {
            lane.in_flight[usize::from(is_action)].insert(id);
        }
        let timeout = self.now.saturating_add(timeout);
        self.timers.set(timeout, Timer::Timeout(id));
        self.attempts.insert(
            id,
            Attempt { service, call, is_probe: call.is_none(), sent: self.now, timeout },
        );
        id
    }

    fn forget_attempt(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.swap_remove(&id)?;
        self.was_used = true;
        self.timers.cancel(attempt.timeout, Timer::Timeout(id));
        if let Some(lane) = self.lanes.get_mut(&attempt.service) {
            lane.in_flight.iter_mut().for_each(|attempts| _ = attempts.remove(&id));
            self.stirred.insert(attempt.service.clone());
        }
        Some(attempt)
    }

    fn end_attempt(&mut self, id: AttemptId, outcome: Outcome, was_answered: bool) {
        let Some(attempt) = self.forget_attempt(id) else { return };
        self.judge_health(&attempt, was_answered);
        if let Some(call) = attempt.call {
            self.conclude(call, Some(attempt.sent), outcome);
        }
    }
}
