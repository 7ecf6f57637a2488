//! What is known of a call that has not ended.

use serde::{Deserialize, Serialize};
use transom_sdk::Timestamp;

use super::call::{AttemptId, Outcome, Request, Terms};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LiveCall {
    pub request: Request,
    pub state: State,
    /// How many attempts in a row have not ended `ok`.
    pub failures: u32,
    /// How often a kept action has been done. Each time is a new action, with a key of its own.
    pub successes: u32,
    /// How many rows want it: equal function calls are made once.
    pub rows: usize,
    /// Whether its row has left, so that the attempt under way is its last.
    pub is_unwanted: bool,
    pub timer: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// In its device's queue.
    Waiting,
    Sent(AttemptId),
    /// Between attempts, until that time.
    Resting(Timestamp),
}

impl LiveCall {
    pub fn new(request: Request) -> Self {
        let state = State::Resting(request.owner.run.stamp.time);
        Self { request, state, failures: 0, successes: 0, rows: 1, is_unwanted: false, timer: None }
    }

    pub fn wake_time(&self, state: State) -> Option<Timestamp> {
        let (expiry, cutoff) = (self.request.expiry(), self.request.cutoff());
        match state {
            State::Waiting => expiry.into_iter().chain(cutoff).min(),
            State::Sent(_) => cutoff,
            State::Resting(until) => expiry.into_iter().chain(cutoff).chain([until]).min(),
        }
    }

    /// Whether later actions of its query on its device must wait for it. The rows of a `KEEP`
    /// query all stand together, so one that keeps failing need not hold up the others.
    pub fn is_guard(&self, state: State) -> bool {
        let Terms { keep, leads_to_action, .. } = self.request.terms;
        match state {
            State::Resting(_) => keep.is_none() && (leads_to_action || self.request.is_action()),
            State::Waiting | State::Sent(_) => leads_to_action,
        }
    }

    /// Whether it is a kept action that only waits to be repeated.
    pub fn is_done_for_now(&self) -> bool {
        matches!(self.state, State::Resting(_)) && self.successes > 0 && self.failures == 0
    }

    pub fn may_try_again_after(&self, outcome: &Outcome) -> bool {
        let is_repeatable =
            !self.request.is_action() || self.request.method.policy.is_at_least_once;
        is_repeatable || !matches!(outcome, Outcome::Unknown(_))
    }
}
