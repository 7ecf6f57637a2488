//! The life of one call: it waits, is sent, and then ends or rests before its next attempt.

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp};

use super::call::{AttemptId, Attempted, CallId, Ending, Outcome, QueryId, Report, Request};
use super::health::{backoff, capped_backoff};
use super::lane::{MAX_CALLS, Place};
use super::{Dispatcher, Timer};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LiveCall {
    pub request: Request,
    state: State,
    /// How many attempts in a row have not ended `ok`.
    failures: u32,
    /// How often a kept action has been done. Each time is a new action, with a key of its own.
    successes: u32,
    /// Whether its row has left, so that the attempt under way is its last.
    is_unwanted: bool,
    timer: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum State {
    /// In its device's queue.
    Waiting,
    Sent(AttemptId),
    /// Between attempts, until that time.
    Resting(Timestamp),
}

impl LiveCall {
    fn new(request: Request) -> Self {
        let state = State::Resting(request.owner.run.stamp.time);
        Self { request, state, failures: 0, successes: 0, is_unwanted: false, timer: None }
    }

    fn wake_time(&self, state: State) -> Option<Timestamp> {
        let (expiry, cutoff) = (self.request.expiry(), self.request.cutoff());
        match state {
            State::Waiting => expiry.into_iter().chain(cutoff).min(),
            State::Sent(_) => cutoff,
            State::Resting(until) => expiry.into_iter().chain(cutoff).chain([until]).min(),
        }
    }

    /// Whether later actions of its query on its device must wait for it. The rows of a `KEEP`
    /// query all stand together, so one that keeps failing need not hold up the others.
    fn is_guard(&self, state: State) -> bool {
        let is_between_attempts =
            matches!(state, State::Resting(_)) && self.request.terms.keep.is_none();
        self.request.terms.leads_to_action || (self.request.is_action() && is_between_attempts)
    }

    /// Whether it is a kept action that only waits to be repeated.
    fn is_done_for_now(&self) -> bool {
        matches!(self.state, State::Resting(_)) && self.successes > 0 && self.failures == 0
    }

    fn may_try_again_after(&self, outcome: &Outcome) -> bool {
        let is_repeatable =
            !self.request.is_action() || self.request.method.policy.is_at_least_once;
        is_repeatable || !matches!(outcome, Outcome::Unknown(_))
    }
}

impl Dispatcher {
    /// Starts a call. Its ending is reported later, even if it is known at once.
    pub fn submit(&mut self, request: Request) -> CallId {
        let call = self.unused_id();
        let lane = self.lanes.get_mut(&request.target.service);
        if let Some(rows) = lane.and_then(|lane| lane.cache.get(&request.target, self.now)) {
            let (owner, ending, outcome) =
                (request.owner.clone(), Ending::Ok(rows.clone()), Outcome::Ok(rows.clone()));
            self.reports.extend([
                Report::Recalled { request, rows },
                Report::Ended { call, owner, ending, outcome },
            ]);
            return call;
        }
        self.calls.insert(call, LiveCall::new(request));
        self.enqueue(call);
        call
    }

    /// Gives an action of a replaced query to its successor, which has `request` for the same row.
    pub fn adopt(&mut self, id: CallId, request: Request, has_ended: bool) {
        if let Some(state) = self.calls.get(&id).map(|call| call.state) {
            self.set_state(id, None);
            let call = &mut self.calls[&id];
            (call.request, call.is_unwanted) = (request, false);
            self.set_state(id, Some(state));
        } else if let Some(every) =
            request.terms.keep.and_then(|keep| keep.every).filter(|_| has_ended)
        {
            self.calls.insert(id, LiveCall { successes: 1, ..LiveCall::new(request) });
            self.set_state(id, Some(State::Resting(self.now.saturating_add(every))));
        }
    }

    /// The row of a kept action left, so nothing more is sent for it. Other calls go on.
    pub fn stop_keeping(&mut self, id: CallId) {
        if self.calls.get(&id).is_some_and(|call| call.request.terms.keep.is_some()) {
            self.cancel(id);
        }
    }

    /// Cancels those calls of `query` that `is_cancelled` picks.
    pub fn cancel_calls_of(&mut self, query: QueryId, is_cancelled: impl Fn(&Request) -> bool) {
        let calls = self.calls.iter().filter(|(_, call)| call.request.owner.caller.id == query);
        let cancelled: Vec<_> =
            calls.filter(|(_, call)| is_cancelled(&call.request)).map(|(id, _)| *id).collect();
        cancelled.into_iter().for_each(|id| self.cancel(id));
    }

    fn cancel(&mut self, id: CallId) {
        let call = &mut self.calls[&id];
        call.is_unwanted = true;
        if !matches!(call.state, State::Sent(_)) {
            self.finish(id, Ending::Failed, Outcome::Failed("it was no longer wanted".into()));
        }
    }

    /// Moves a call to `state`, or out of its lane, and keeps the lane and the timer in step.
    fn set_state(&mut self, id: CallId, state: Option<State>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let wake_time = state.and_then(|state| call.wake_time(state));
        self.timers.reset(&mut call.timer, wake_time, &Timer::Call(id));
        call.state = state.unwrap_or(call.state);

        let Some(lane) = self.lanes.get_mut(&call.request.target.service) else { return };
        let place = Place::of(id, &call.request);
        let waiting = &mut lane.waiting[usize::from(call.request.is_action())];
        _ = if state == Some(State::Waiting) {
            waiting.insert(place)
        } else {
            waiting.remove(&place)
        };
        lane.set_guard(place, state.is_some_and(|state| call.is_guard(state)));
        let is_unfinished = state.is_some() && !call.is_done_for_now();
        if is_unfinished && lane.calls.insert(id) {
            lane.load += call.request.cost;
        } else if !is_unfinished && lane.calls.remove(&id) {
            lane.load = lane.load.saturating_sub(call.request.cost);
        }
        self.stirred.insert(call.request.target.service.clone());
    }

    /// Puts a call in its device's queue, or fails the attempt if it cannot go there.
    fn enqueue(&mut self, id: CallId) {
        if self.give_up_if_late(id) || self.fail_if_absent(id) {
            return;
        }
        let lane = &self.lanes[&self.calls[&id].request.target.service];
        if lane.calls.len() >= MAX_CALLS && !lane.calls.contains(&id) {
            // No retry, which would only hold the call here instead.
            let outcome =
                Outcome::Failed(format!("the device's queue is full at {MAX_CALLS} calls").into());
            self.report_attempt(id, None, &outcome);
            return self.finish(id, Ending::Failed, outcome);
        }
        self.set_state(id, Some(State::Waiting));
    }

    pub(super) fn send(&mut self, id: CallId) {
        if self.give_up_if_late(id) || self.fail_if_absent(id) {
            return;
        }
        let Request { method, target, .. } = self.calls[&id].request.clone();
        let attempt = self.start_attempt(target.service.clone(), Some(id), method.policy.timeout);
        self.set_state(id, Some(State::Sent(attempt)));
        self.reports.push_back(Report::Send { attempt, method, target, key: self.key(id) });
    }

    /// The call's timer is due.
    pub(super) fn wake(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.timer = None;
        let State::Sent(attempt) = call.state else { return self.enqueue(id) };
        let sent = self.attempts.get_mut(&attempt).map(|attempt| {
            attempt.call = None;
            attempt.sent
        });
        let outcome = Outcome::Unknown("no answer when the time of WITHIN ran out".into());
        self.report_attempt(id, sent, &outcome);
        self.finish(id, Ending::InDoubt, outcome);
    }

    fn give_up_if_late(&mut self, id: CallId) -> bool {
        let request = &self.calls[&id].request;
        let has_passed = |limit: Option<Timestamp>| limit.is_some_and(|limit| limit <= self.now);
        let (ending, why) = if has_passed(request.cutoff()) {
            (Ending::InDoubt, "the time of WITHIN ran out before it was sent")
        } else if has_passed(request.expiry()) {
            (Ending::Failed, "it expired before it was sent")
        } else {
            return false;
        };
        let outcome = Outcome::Failed(why.into());
        self.report_attempt(id, None, &outcome);
        self.finish(id, ending, outcome);
        true
    }

    fn fail_if_absent(&mut self, id: CallId) -> bool {
        let lane = self.lanes.get(&self.calls[&id].request.target.service);
        let is_absent = lane.is_none_or(|lane| lane.health.is_hung);
        if is_absent {
            self.fail_unsent(id, "the service is absent");
        }
        is_absent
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
        self.set_state(id, Some(State::Resting(self.now)));
    }

    /// An attempt has ended: the call ends with it, or rests before another.
    pub(super) fn conclude(&mut self, id: CallId, sent: Option<Timestamp>, outcome: Outcome) {
        self.report_attempt(id, sent, &outcome);
        let call = &mut self.calls[&id];
        let ending = match &outcome {
            Outcome::Ok(rows) => Ending::Ok(rows.clone()),
            _ if call.may_try_again_after(&outcome) => Ending::Failed,
            _ => Ending::InDoubt,
        };
        // The query hears of a kept action's first attempt and of its first success.
        let is_news = call.successes == 0 && (ending.is_ok() || call.failures == 0);
        call.failures = if ending.is_ok() { 0 } else { call.failures.saturating_add(1) };
        call.successes += u32::from(ending.is_ok());
        let (policy, keep) = (call.request.method.policy, call.request.terms.keep);
        let pause = match (keep, &ending) {
            _ if call.is_unwanted => None,
            (Some(keep), Ending::Ok(_)) => keep.every,
            (Some(_), _) => Some(capped_backoff(call.failures)),
            (None, Ending::Failed) if call.failures <= policy.retries => {
                Some(backoff(call.failures))
            }
            (None, _) => None,
        };
        if let (Some(lifetime), Ending::Ok(rows)) = (policy.cache, &ending)
            && let Some(lane) = self.lanes.get_mut(&call.request.target.service)
        {
            lane.cache.put(
                call.request.target.clone(),
                rows.clone(),
                self.now.saturating_add(lifetime),
            );
        }
        let Some(pause) = pause else { return self.finish(id, ending, outcome) };
        if keep.is_some() && is_news {
            let owner = call.request.owner.clone();
            self.reports.push_back(Report::Ended { call: id, owner, ending, outcome });
        }
        self.set_state(id, Some(State::Resting(self.now.saturating_add(pause))));
    }

    fn finish(&mut self, id: CallId, ending: Ending, outcome: Outcome) {
        self.set_state(id, None);
        if let Some(call) = self.calls.swap_remove(&id) {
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

    fn report_attempt(&mut self, id: CallId, sent: Option<Timestamp>, outcome: &Outcome) {
        let (request, key) = (self.calls[&id].request.clone(), self.key(id));
        let sent = sent.map(|sent| sent.saturating_add(self.lag));
        self.reports.push_back(Report::Attempted(Attempted {
            request,
            key,
            sent,
            outcome: outcome.clone(),
        }));
    }
}
