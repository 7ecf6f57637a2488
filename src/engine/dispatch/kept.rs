//! What the dispatcher knows of whether a kept action is still wanted.

use std::collections::BTreeSet;

use transom_sdk::Text;

use super::Dispatcher;
use crate::engine::saved::{AttemptId, Call, CallId, CallState, KeptAction, QueryId, Request};

impl Request {
    pub fn kept_action(&self) -> Option<KeptAction> {
        (self.terms.keep.is_some() && self.is_action()).then(|| KeptAction {
            service: self.target.service.clone(),
            function: self.target.function.clone(),
            query: self.owner.caller.id,
        })
    }
}

impl Call {
    /// Whether it has been sent, or is about to be.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, CallState::Waiting | CallState::Sent(_))
    }
}

impl Dispatcher {
    pub fn request_of(&self, attempt: AttemptId) -> Option<&Request> {
        Some(&self.calls.get(&self.attempts.get(&attempt)?.call?)?.request)
    }

    /// The unfinished calls of a kept action, and of the functions that its rows may be waiting for.
    pub fn calls_for(&self, action: &KeptAction) -> impl Iterator<Item = &Call> {
        let ids = self.devices.get(&action.service).into_iter().flat_map(|it| &it.calls);
        ids.map(|id| &self.calls[id]).filter(|Call { request, .. }| {
            request.owner.caller.id == action.query
                && request.terms.keep.is_some()
                && (!request.is_action() || request.target.function == action.function)
        })
    }

    /// Has a kept action that was done be sent again now, with a new key.
    pub fn repeat(&mut self, id: CallId, request: Request) {
        match self.calls.get(&id) {
            Some(call) if call.is_done_for_now() => {}
            Some(_) => return,
            None => {
                // How often it was done is forgotten, so its key takes a number that none has had.
                let successes =
                    u32::try_from(self.unused_id().0 % (1 << 31)).unwrap_or_default() + 1;
                self.register(id, Call { successes, ..Call::new(request) });
            }
        }
        self.enqueue(id);
    }

    /// Whether `service` is away or hung, and may return.
    pub fn is_awaited(&self, service: &str) -> bool {
        self.devices.get(service).is_some_and(|device| device.is_known() && !device.is_present())
    }

    /// Has `service` be among the next that are [taken](Self::take_touched).
    pub fn touch(&mut self, service: &Text) {
        self.touched.insert(service.clone());
    }

    /// The services whose calls, rows or presence have changed since this was last asked.
    pub fn take_touched(&mut self) -> BTreeSet<Text> {
        std::mem::take(&mut self.touched)
    }

    /// The queries that have stopped or been replaced since this was last asked.
    pub fn take_cancelled_queries(&mut self) -> BTreeSet<QueryId> {
        std::mem::take(&mut self.cancelled_queries)
    }
}
