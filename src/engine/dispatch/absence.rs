//! What becomes of a call whose service is not there: it fails, or it waits for its return.

use transom_sdk::{Text, Timestamp};

use super::device::DeviceQueue;
use super::health::capped_backoff;
use super::{Dispatcher, Report};
use crate::engine::saved::{CallId, CallResult, CallState, Outcome};
use crate::plan::WhenAway;

const ABSENT: &str = "the service is absent";

impl Dispatcher {
    /// Whether `service` is there and answers.
    pub fn is_present(&self, service: &str) -> bool {
        self.devices.get(service).is_some_and(DeviceQueue::is_present)
    }

    /// Whether another service is there to take over from a call that fails.
    fn has_alternative(&self, id: CallId) -> bool {
        let request = &self.calls[&id].request;
        let others = request.candidates.iter().filter(|it| **it != request.target.service);
        others.filter_map(|it| self.devices.get(it)).any(|it| it.is_present() && !it.is_paused)
    }

    /// Whether a call would wait for its service, rather than fail.
    pub(super) fn would_wait(&self, id: CallId) -> bool {
        let call = &self.calls[&id];
        call.request.terms.when_away == WhenAway::Wait
            && !call.is_unwanted
            && !self.has_alternative(id)
    }

    /// Says whether a call's service is absent. If so the call is parked, or its attempt fails.
    pub(super) fn handle_absence(&mut self, id: CallId) -> bool {
        let request = &self.calls[&id].request;
        let (service, when_away) = (request.target.service.clone(), request.terms.when_away);
        if self.is_present(&service) {
            return false;
        }
        let may_return = self.devices.get(&service).is_some_and(DeviceQueue::is_known);
        if may_return && self.would_wait(id) {
            self.set_state(id, Some(CallState::Parked));
            self.probe_more_often(&service);
        } else if when_away == WhenAway::Retry {
            self.fail_unsent(id, ABSENT);
        } else {
            self.give_up_unsent(id, CallResult::Failed, ABSENT);
        }
        true
    }

    /// An attempt never reached the device. Another follows, and no retry is used up.
    pub(super) fn retry_unreached(&mut self, id: CallId, sent: Timestamp, outcome: &Outcome) {
        self.report_attempt(id, Some(sent), outcome);
        let call = &mut self.calls[&id];
        call.unreached = call.unreached.saturating_add(1);
        let next = self.now.saturating_add(capped_backoff(call.unreached));
        self.set_state(id, Some(CallState::Resting(next)));
    }

    /// The calls that the return of `service` would move on.
    pub(super) fn parked_for(&self, service: &Text) -> impl Iterator<Item = CallId> {
        let [first, last] = [0, i64::MAX].map(|id| (service.clone(), CallId(id)));
        self.parked.range(first..=last).map(|(_, id)| *id)
    }

    /// `service` has returned, or is no longer expected to.
    pub(super) fn unpark(&mut self, service: &Text) {
        self.parked_for(service).collect::<Vec<_>>().into_iter().for_each(|id| self.enqueue(id));
    }

    pub(super) fn give_up_unsent(&mut self, id: CallId, ending: CallResult, why: &str) {
        let outcome = Outcome::Failed(why.into());
        self.report_attempt(id, None, &outcome);
        self.give_up(id, ending, outcome);
    }

    /// Ends a call that did not work. A query's action with `RETRY` is not lost in silence.
    pub(super) fn give_up(&mut self, id: CallId, ending: CallResult, outcome: Outcome) {
        let call = &self.calls[&id];
        let is_taken_over = ending == CallResult::Failed && self.has_alternative(id);
        if call.request.terms.when_away != WhenAway::Retry && !call.is_unwanted && !is_taken_over {
            let (caller, target) = (call.request.owner.caller.clone(), call.request.target.clone());
            self.reports.push_back(Report::GaveUp { caller, target, outcome: outcome.clone() });
        }
        self.finish(id, ending, outcome);
    }
}
