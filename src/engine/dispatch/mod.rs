//! Gets calls to devices: turns, timeouts, retries, expiry, caching, and giving up on a hung one.
//!
//! The dispatcher sends nothing itself. It is told the time and the answers, and it reports what
//! is to be sent and what has ended.

mod absence;
mod call;
mod device;
mod health;
mod kept;
mod lifecycle;
mod queue;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use call::{Attempted, Report, device_time};
use device::DeviceQueue;
use queue::Place;
use transom_sdk::{CallError, Text, Timestamp, Value, Zone};

use super::batch::Map;
use super::saved::{self, Attempt, AttemptId, Call, CallId, Outcome, QueryId};
use super::time::{ClockStep, RunKey, Timers};
use crate::plan::WhenAway;

#[derive(Debug, Clone)]
pub struct Dispatcher {
    /// Its own time, which leaves out the steps of the wall clock, and so is `lag` behind the engine's,
    /// or `lead` ahead of it.
    now: Timestamp,
    lag: Duration,
    lead: Duration,
    has_changed: bool,
    /// Whether a replay's input has ended, so that nothing is tried for ever.
    is_winding_down: bool,
    pub key_prefix: Text,
    last_id: i64,
    calls: Map<CallId, Call>,
    calls_by_query: BTreeSet<(QueryId, CallId)>,
    attempts: Map<AttemptId, Attempt>,
    /// A device for each service that can be called, is hung or away, or has unfinished calls.
    devices: Map<Text, DeviceQueue>,
    /// The devices that may have something to send.
    dirty: BTreeSet<Text>,
    /// The devices, and the queries, whose kept actions may no longer be wanted.
    touched: BTreeSet<Text>,
    cancelled_queries: BTreeSet<QueryId>,
    /// Each parked call, under its own service and under those that can take over.
    parked: BTreeSet<(Text, CallId)>,
    /// The services on which an unfinished instant of a query may still act.
    reservations: BTreeMap<(QueryId, RunKey), BTreeSet<Text>>,
    timers: Timers<Timer>,
    reports: VecDeque<Report>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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
            lead: Duration::ZERO,
            has_changed: false,
            is_winding_down: false,
            key_prefix: key_prefix.into(),
            last_id: 0,
            calls: Map::default(),
            calls_by_query: BTreeSet::new(),
            attempts: Map::default(),
            devices: Map::default(),
            dirty: BTreeSet::new(),
            touched: BTreeSet::new(),
            cancelled_queries: BTreeSet::new(),
            parked: BTreeSet::new(),
            reservations: BTreeMap::new(),
            timers: Timers::default(),
            reports: VecDeque::new(),
        }
    }

    pub fn save(&self) -> saved::Calls {
        let devices = self.devices.iter().map(|(service, device)| saved::Device {
            service: service.clone(),
            is_open: device.is_open,
            is_expected: device.is_expected,
            concurrency: device.concurrency,
            is_paused: device.is_paused,
            health: device.health.clone(),
            cache: device.cache.save(),
        });
        saved::Calls {
            lag: self.lag,
            lead: self.lead,
            key_prefix: self.key_prefix.clone(),
            last_id: self.last_id,
            calls: self.calls.clone().into_iter().collect(),
            attempts: self.attempts.clone().into_iter().collect(),
            devices: devices.collect(),
            reservations: self.reservations.clone().into_iter().collect(),
        }
    }

    /// `now` is the engine's time.
    pub fn restore(saved: saved::Calls, now: Timestamp) -> Self {
        let saved::Calls { lag, lead, key_prefix, last_id, calls, attempts, devices, reservations } =
            saved;
        let mut dispatcher = Self { lag, lead, last_id, ..Self::new(&key_prefix, now) };
        dispatcher.set_time(now);
        for device in devices {
            let saved::Device { service, is_open, is_expected, concurrency, is_paused, .. } =
                device;
            let saved::Device { health, cache, .. } = device;
            health
                .probe_at
                .into_iter()
                .for_each(|at| dispatcher.timers.set(at, Timer::Probe(service.clone())));
            let mut device = DeviceQueue {
                is_open,
                is_expected,
                concurrency,
                is_paused,
                health,
                ..DeviceQueue::default()
            };
            cache
                .into_iter()
                .for_each(|(target, until, rows)| device.cache.put(target, rows, until));
            dispatcher.devices.insert(service, device);
        }
        attempts.into_iter().for_each(|(id, attempt)| dispatcher.add_attempt(id, attempt));
        for (id, call) in calls {
            let state = call.state;
            dispatcher.register(id, Call { timer: None, ..call });
            dispatcher.set_state(id, Some(state));
        }
        reservations.into_iter().for_each(|(instant, it)| dispatcher.reserve(instant, it));
        dispatcher
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = self.own_time(now);
    }

    /// The present, in its own time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn own_time(&self, time: Timestamp) -> Timestamp {
        time.saturating_sub(self.lag).saturating_add(self.lead)
    }

    fn engine_time(&self, own: Timestamp) -> Timestamp {
        own.saturating_add(self.lag).saturating_sub(self.lead)
    }

    /// The clock has been stepped, and the instants of each query have moved by `step_of` it.
    pub fn move_clock(&mut self, step: ClockStep, step_of: impl Fn(QueryId) -> ClockStep) {
        let (mut saved, now) = (self.save(), step.apply(self.engine_time(self.now)));
        (saved.lag, saved.lead) = (now.since(self.now), self.now.since(now));
        let owners = saved.calls.iter_mut().map(|(_, call)| &mut call.request.owner);
        let instants = owners.map(|owner| (owner.caller.id, &mut owner.run));
        let reserved = saved.reservations.iter_mut().map(|((query, run), _)| (*query, run));
        instants.chain(reserved).for_each(|(query, run)| step_of(query).shift(&mut run.stamp.time));
        *self = Self::restore(saved, now);
    }

    /// The engine's time is about to leap by this much, though none has passed.
    pub fn ignore_time(&mut self, skipped: Duration) {
        self.lag = self.lag.saturating_add(skipped);
    }

    /// Whether any call has begun or moved on since this was last asked.
    pub fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn poll(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next().map(|next| self.engine_time(next))
    }

    /// Whether it holds nothing of any call.
    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
            && self.calls_by_query.is_empty()
            && self.attempts.is_empty()
            && self.parked.is_empty()
            && self.reservations.is_empty()
            && self.timers.next().is_none()
            && self
                .devices
                .values()
                .all(|device| device.is_known() && device.calls.is_empty() && device.load.is_zero())
    }

    /// A number that no call has.
    pub fn unused_id(&mut self) -> CallId {
        self.has_changed = true;
        self.last_id += 1;
        CallId(self.last_id)
    }

    /// How long the unfinished balanced actions of `service` will take.
    pub fn load(&self, service: &str) -> Duration {
        self.devices.get(service).map_or(Duration::ZERO, |device| device.load)
    }

    pub fn is_hung(&self, service: &str) -> bool {
        self.devices.get(service).is_some_and(|device| device.health.is_hung)
    }

    /// Lets `service` be called.
    pub fn open_device(&mut self, service: &Text, concurrency: usize, is_paused: bool) {
        let device = self.devices.entry(service.clone()).or_default();
        (device.is_open, device.concurrency, device.is_paused) = (true, concurrency, is_paused);
        device.is_expected = false;
        self.dirty.insert(service.clone());
        self.unpark(service);
    }

    /// The service left, so what it was sent is unknown. Calls wait for it only if it `is_expected`.
    pub fn close_device(&mut self, service: &Text, is_expected: bool) {
        let device = self.devices.entry(service.clone()).or_default();
        device.is_expected = is_expected;
        self.dirty.insert(service.clone());
        if !device.is_open {
            return self.unpark(service);
        }
        self.timers.reset(&mut device.health.probe_at, None, &Timer::Probe(service.clone()));
        (device.is_open, device.health, device.cache) = Default::default();
        let (in_flight, waiting) = (device.in_flight.clone(), device.waiting());
        for attempt in in_flight.into_iter().flatten() {
            self.reports.push_back(Report::Abandon(attempt));
            self.end_attempt(
                attempt,
                Outcome::Unknown("the service left after it was sent".into()),
                false,
            );
        }
        for call in waiting {
            match self.calls[&call].request.terms.when_away {
                WhenAway::Retry => self.fail_unsent(call, "the service left before it was sent"),
                _ => self.enqueue(call),
            }
        }
        self.unpark(service);
    }

    /// Says on which services an instant of a query may still act. That query's later actions on
    /// them wait until it no longer may.
    pub fn reserve(&mut self, instant: (QueryId, RunKey), services: BTreeSet<Text>) {
        let before = self.reservations.remove(&instant).unwrap_or_default();
        for service in before.symmetric_difference(&services) {
            let device = self.devices.entry(service.clone()).or_default();
            device.actions.update(Place::ahead_of(instant), false, services.contains(service));
            self.dirty.insert(service.clone());
            self.has_changed = true;
        }
        self.reservations.extend((!services.is_empty()).then_some((instant, services)));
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
        self.devices.values_mut().for_each(|device| device.cache = device::Cache::default());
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
        while let Some(service) = self.dirty.pop_first() {
            while let Some(call) = self.devices.get(&service).and_then(DeviceQueue::next) {
                self.send(call);
            }
            if self
                .devices
                .get(&service)
                .is_some_and(|device| !device.is_known() && device.is_unused())
            {
                self.devices.swap_remove(&service);
            }
            self.touched.insert(service);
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
        let (sent, timeout) = (self.now, self.now.saturating_add(timeout));
        self.add_attempt(
            id,
            Attempt { service, call, is_action, is_probe: call.is_none(), sent, timeout },
        );
        id
    }

    fn add_attempt(&mut self, id: AttemptId, attempt: Attempt) {
        if let Some(device) = self.devices.get_mut(&attempt.service) {
            device.in_flight[usize::from(attempt.is_action)].insert(id);
        }
        self.timers.set(attempt.timeout, Timer::Timeout(id));
        self.attempts.insert(id, attempt);
    }

    fn forget_attempt(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.swap_remove(&id)?;
        self.has_changed = true;
        self.timers.cancel(attempt.timeout, Timer::Timeout(id));
        if let Some(device) = self.devices.get_mut(&attempt.service) {
            device.in_flight.iter_mut().for_each(|attempts| _ = attempts.remove(&id));
            self.dirty.insert(attempt.service.clone());
        }
        Some(attempt)
    }

    fn end_attempt(&mut self, id: AttemptId, outcome: Outcome, was_answered: bool) {
        let Some(attempt) = self.forget_attempt(id) else { return };
        self.judge_health(&attempt, was_answered);
        let Some(call) = attempt.call else { return };
        let is_unreached = !was_answered && matches!(outcome, Outcome::Failed(_));
        match is_unreached && self.would_wait(call) {
            true => self.retry_unreached(call, attempt.sent, &outcome),
            false => self.conclude(call, Some(attempt.sent), outcome),
        }
    }
}
