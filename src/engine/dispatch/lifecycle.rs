//! The life of one call: it waits, is sent, and then ends or rests before its next attempt.

use transom_sdk::{Text, Timestamp};

use super::device::{DeviceQueue, MAX_CALLS};
use super::health::{backoff, capped_backoff};
use super::queue::{Place, set_member};
use super::{Attempted, Dispatcher, Report, Timer};
use crate::engine::saved::{Call, CallId, CallResult, CallState, Outcome, QueryId, Request};

impl Dispatcher {
    /// Starts a call. Its ending is reported later, even if it is known at once.
    pub fn submit(&mut self, request: Request) -> CallId {
        let call = self.unused_id();
        let device = self.devices.get_mut(&request.target.service);
        if let Some(rows) = device.and_then(|device| device.cache.get(&request.target, self.now)) {
            let (owner, ending, outcome) =
                (request.owner.clone(), CallResult::Ok(rows.clone()), Outcome::Ok(rows.clone()));
            self.reports.extend([
                Report::Cached { request, rows },
                Report::Ended { call, owner, ending, outcome },
            ]);
            return call;
        }
        self.register(call, Call::new(request));
        self.enqueue(call);
        call
    }

    /// Starts a call that fails at once, and is neither sent nor tried again.
    pub fn refuse(&mut self, request: Request, why: String) -> CallId {
        let (call, outcome) = (self.unused_id(), Outcome::Failed(why.into()));
        self.register(call, Call::new(request));
        self.report_attempt(call, None, &outcome);
        self.finish(call, CallResult::Failed, outcome);
        call
    }

    pub(super) fn register(&mut self, id: CallId, call: Call) {
        self.calls_by_query.insert((call.request.owner.caller.id, id));
        self.calls.insert(id, call);
    }

    /// Whether a call has yet to end.
    pub fn has_call(&self, id: CallId) -> bool {
        self.calls.contains_key(&id)
    }

    /// One more row wants this call.
    pub fn share(&mut self, id: CallId) {
        self.calls.entry(id).and_modify(|call| call.rows += 1);
    }

    /// A query is being replaced. No row wants its kept calls until one is [adopted](Self::adopt).
    pub fn release_kept(&mut self, query: QueryId) {
        for id in self.calls_of(query, |call| call.request.terms.keep.is_some()) {
            self.calls[&id].rows = 0;
        }
    }

    /// Gives an action of a replaced query to its successor, which has `request` for the same row.
    /// `ending` is what the old query had heard of it. Says whether that spares a new call.
    pub fn adopt(&mut self, id: CallId, mut request: Request, ending: Option<&CallResult>) -> bool {
        let (keep, is_ok) = (request.terms.keep, ending.is_some_and(CallResult::is_ok));
        let next = keep.and_then(|keep| keep.every).map(|every| self.now.saturating_add(every));
        let Some(call) = self.calls.get(&id) else {
            if let Some(next) = next.filter(|_| is_ok) {
                self.register(id, Call { successes: 1, ..Call::new(request) });
                self.set_state(id, Some(CallState::Resting(next)));
            }
            return is_ok || keep.is_none() || ending.is_none();
        };
        let mut state = call.state;
        if ending.is_some() {
            request.owner = call.request.owner.clone();
            match (&mut state, next) {
                _ if keep.is_none() => return true,
                (CallState::Resting(_), None) if call.failures == 0 => return true,
                (CallState::Resting(until), Some(next)) => *until = next.min(*until),
                _ => {}
            }
        }
        self.set_state(id, None);
        let call = &mut self.calls[&id];
        (call.request, call.rows, call.is_unwanted) = (request, 1, false);
        self.set_state(id, Some(state));
        true
    }

    /// A row has left. When the last of a kept call's has, no more is sent for it. Other calls go on.
    pub fn stop_keeping(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.rows = call.rows.saturating_sub(1);
        if call.rows == 0 && call.request.terms.keep.is_some() {
            self.cancel(id);
        }
    }

    /// Cancels those calls of `query` that `is_cancelled` picks.
    pub fn cancel_calls_of(&mut self, query: QueryId, is_cancelled: impl Fn(&Call) -> bool) {
        self.cancelled_queries.insert(query);
        self.calls_of(query, is_cancelled).into_iter().for_each(|id| self.cancel(id));
    }

    /// A query has stopped, so its instants act on nothing more.
    pub fn cancel_reservations_of(&mut self, query: QueryId) {
        let own = self.reservations.keys().filter(|(owner, _)| *owner == query).copied();
        own.collect::<Vec<_>>().into_iter().for_each(|it| self.reserve(it, Default::default()));
    }

    fn calls_of(&self, query: QueryId, is_wanted: impl Fn(&Call) -> bool) -> Vec<CallId> {
        let calls = self.calls_by_query.range((query, CallId(0))..=(query, CallId(i64::MAX)));
        calls.map(|(_, id)| *id).filter(|id| is_wanted(&self.calls[id])).collect()
    }

    fn cancel(&mut self, id: CallId) {
        let call = &mut self.calls[&id];
        call.is_unwanted = true;
        if !matches!(call.state, CallState::Sent(_)) {
            self.finish(id, CallResult::Failed, Outcome::Failed("it was no longer wanted".into()));
        }
    }

    /// Moves a call to `state`, or out of its device, and keeps the device and the timer in step.
    pub(super) fn set_state(&mut self, id: CallId, state: Option<CallState>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let is_endless = call.request.terms.keep.is_some();
        let wake_time = state.and_then(|state| call.wake_time(state));
        let wake_time = wake_time.filter(|_| !(is_endless && self.is_winding_down));
        self.timers.reset(&mut call.timer, wake_time, &Timer::Call(id));
        let is_parked = state == Some(CallState::Parked);
        if is_parked || call.state == CallState::Parked {
            let Request { target, candidates, .. } = &call.request;
            for service in candidates.iter().chain([&target.service]) {
                set_member(&mut self.parked, (service.clone(), id), is_parked);
            }
        }
        call.state = state.unwrap_or(call.state);

        let device = self.devices.entry(call.request.target.service.clone()).or_default();
        let (place, is_action) = (Place::of(id, &call.request), call.request.is_action());
        let is_waiting = state == Some(CallState::Waiting);
        let is_guard = state.is_some_and(|state| call.is_guard(state));
        set_member(&mut device.waiting_functions, place, is_waiting && !is_action);
        device.actions.update(place, is_waiting && is_action, is_guard);
        let is_unfinished = state.is_some() && !call.is_done_for_now();
        if is_unfinished && device.calls.insert(id) {
            device.load += call.request.cost;
        } else if !is_unfinished && device.calls.remove(&id) {
            device.load = device.load.saturating_sub(call.request.cost);
        }
        self.dirty.insert(call.request.target.service.clone());
    }

    /// Puts a call in its device's queue, or fails the attempt if it cannot go there.
    pub(super) fn enqueue(&mut self, id: CallId) {
        if self.give_up_if_late(id) {
            return;
        }
        let Request { target, terms, .. } = &self.calls[&id].request;
        let is_full =
            |device: &DeviceQueue| device.calls.len() >= MAX_CALLS && !device.calls.contains(&id);
        // A kept call is never given up. Its row bounds it, as part of the query's state.
        if terms.keep.is_none() && self.devices.get(&target.service).is_some_and(is_full) {
            // No retry, which would only hold the call here instead.
            let why = format!("the device's queue is full at {MAX_CALLS} calls");
            return self.give_up_unsent(id, CallResult::Failed, &why);
        }
        if !self.handle_absence(id) {
            self.set_state(id, Some(CallState::Waiting));
        }
    }

    pub(super) fn send(&mut self, id: CallId) {
        if self.give_up_if_late(id) || self.handle_absence(id) {
            return;
        }
        let Request { method, target, .. } = self.calls[&id].request.clone();
        let attempt = self.start_attempt(target.service.clone(), Some(id), method.policy.timeout);
        self.set_state(id, Some(CallState::Sent(attempt)));
        self.reports.push_back(Report::Send { attempt, method, target, key: self.key(id) });
    }

    /// The call's timer is due.
    pub(super) fn wake(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.timer = None;
        let CallState::Sent(attempt) = call.state else { return self.enqueue(id) };
        let sent = self.attempts.get_mut(&attempt).map(|attempt| {
            attempt.call = None;
            attempt.sent
        });
        let outcome = Outcome::Unknown("no answer when the time of WITHIN ran out".into());
        self.report_attempt(id, sent, &outcome);
        self.give_up(id, CallResult::InDoubt, outcome);
    }

    fn give_up_if_late(&mut self, id: CallId) -> bool {
        let Call { request, state, .. } = &self.calls[&id];
        let has_passed = |limit: Option<Timestamp>| limit.is_some_and(|limit| limit <= self.now);
        let (ending, why) = if has_passed(request.cutoff()) {
            (CallResult::InDoubt, "the time of WITHIN ran out before it was sent")
        } else if has_passed(request.expiry()) && *state == CallState::Parked {
            (CallResult::Failed, "it expired while the service was away")
        } else if has_passed(request.expiry()) {
            (CallResult::Failed, "it expired before it was sent")
        } else {
            return false;
        };
        self.give_up_unsent(id, ending, why);
        true
    }

    pub(super) fn fail_unsent(&mut self, id: CallId, why: &str) {
        self.conclude(id, None, Outcome::Failed(why.into()));
    }

    /// A restart cut an attempt short. One that may be repeated is, without using up a retry.
    pub(super) fn resume(&mut self, id: CallId, sent: Timestamp) {
        let outcome = Outcome::Unknown("the gateway stopped before the answer came".into());
        let call = &self.calls[&id];
        if call.is_unwanted || !call.may_try_again_after(&outcome) {
            return self.conclude(id, Some(sent), outcome);
        }
        self.report_attempt(id, Some(sent), &outcome);
        self.set_state(id, Some(CallState::Resting(self.now)));
    }

    /// An attempt has ended: the call ends with it, or rests before another.
    pub(super) fn conclude(&mut self, id: CallId, sent: Option<Timestamp>, outcome: Outcome) {
        self.report_attempt(id, sent, &outcome);
        let call = &mut self.calls[&id];
        let ending = match &outcome {
            Outcome::Ok(rows) => CallResult::Ok(rows.clone()),
            _ if call.may_try_again_after(&outcome) => CallResult::Failed,
            _ => CallResult::InDoubt,
        };
        // The query hears of a kept call's first attempt and of its first success.
        let is_news = call.successes == 0 && (ending.is_ok() || call.failures == 0);
        call.failures = if ending.is_ok() { 0 } else { call.failures.saturating_add(1) };
        call.successes += u32::from(ending.is_ok());
        let (policy, keep) = (call.request.method.policy, call.request.terms.keep);
        let pause = match (keep, &ending) {
            _ if call.is_unwanted => None,
            (Some(keep), CallResult::Ok(_)) => keep.every,
            (Some(_), _) => Some(capped_backoff(call.failures)),
            (None, CallResult::Failed) if call.failures <= policy.retries => {
                Some(backoff(call.failures))
            }
            (None, _) => None,
        };
        if let (Some(lifetime), CallResult::Ok(rows)) = (policy.cache, &ending)
            && let Some(device) = self.devices.get_mut(&call.request.target.service)
        {
            device.cache.put(
                call.request.target.clone(),
                rows.clone(),
                self.now.saturating_add(lifetime),
            );
        }
        let pause = match pause {
            Some(pause) => pause,
            None if ending.is_ok() => return self.finish(id, ending, outcome),
            None => return self.give_up(id, ending, outcome),
        };
        if keep.is_some() && is_news {
            let owner = call.request.owner.clone();
            self.reports.push_back(Report::Ended { call: id, owner, ending, outcome });
        }
        self.set_state(id, Some(CallState::Resting(self.now.saturating_add(pause))));
    }

    pub(super) fn finish(&mut self, id: CallId, ending: CallResult, outcome: Outcome) {
        self.set_state(id, None);
        if let Some(call) = self.calls.swap_remove(&id) {
            self.calls_by_query.remove(&(call.request.owner.caller.id, id));
            self.reports.push_back(Report::Ended {
                call: id,
                owner: call.request.owner,
                ending,
                outcome,
            });
        }
    }

    fn key(&self, id: CallId) -> Text {
        match self.calls[&id].successes {
            0 => format!("{}-{}", self.key_prefix, id.0).into(),
            repeat => format!("{}-{}.{repeat}", self.key_prefix, id.0).into(),
        }
    }

    pub(super) fn report_attempt(
        &mut self,
        id: CallId,
        sent: Option<Timestamp>,
        outcome: &Outcome,
    ) {
        let (request, key) = (self.calls[&id].request.clone(), self.key(id));
        let sent = sent.map(|sent| self.engine_time(sent));
        self.reports.push_back(Report::Attempted(Attempted {
            request,
            key,
            sent,
            outcome: outcome.clone(),
        }));
    }
}
