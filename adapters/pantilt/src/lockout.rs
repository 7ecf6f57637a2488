//! Keeps a wrong password from locking a camera's account.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;
use transom_sdk::CallError;

/// Cameras lock an account at the fifth wrong login or so, for up to half an hour.
const MOST_REFUSALS: usize = 3;
const WINDOW: Duration = Duration::from_secs(30 * 60);
/// The least time from a refused attempt to the next.
const PAUSE: Duration = Duration::from_secs(60);

/// The logins that a camera has refused lately.
#[derive(Default)]
pub struct Lockout(Mutex<Log>);

#[derive(Default)]
struct Log {
    refusals: VecDeque<(Instant, CallError)>,
    /// How many of the refusals the latest attempt met, and so the next may.
    in_latest_attempt: usize,
}

impl Lockout {
    /// The turn to use the password, or the latest refusal if it is too soon to try again.
    ///
    /// Attempts take turns, so that a burst of calls is not a burst of wrong logins.
    pub async fn attempt(&self) -> Result<Attempt<'_>, CallError> {
        Attempt::begin(self.0.lock().await, Instant::now())
    }
}

/// One request, which may try several ways to log in.
pub struct Attempt<'a> {
    log: MutexGuard<'a, Log>,
    began: Instant,
}

impl<'a> Attempt<'a> {
    fn begin(mut log: MutexGuard<'a, Log>, now: Instant) -> Result<Self, CallError> {
        log.refusals.retain(|(time, _)| now < *time + WINDOW);
        if let Some((time, refusal)) = log.refusals.back().filter(|_| log.in_latest_attempt > 0)
            && (now < *time + PAUSE || log.refusals.len() + log.in_latest_attempt > MOST_REFUSALS)
        {
            return Err(refusal.clone());
        }
        log.in_latest_attempt = 0;
        Ok(Self { log, began: now })
    }

    /// Counts a refused login, and gives the error back.
    pub fn refused(&mut self, refusal: CallError) -> CallError {
        self.log.refusals.push_back((self.began, refusal.clone()));
        self.log.in_latest_attempt += 1;
        refusal
    }

    /// Whether any way has been refused.
    pub fn has_been_refused(&self) -> bool {
        self.log.in_latest_attempt > 0
    }

    /// Whether another way may be tried.
    pub fn may_continue(&self) -> bool {
        self.log.refusals.len() < MOST_REFUSALS
    }

    /// A way has worked, so the earlier ones were not refused for their password.
    pub fn accepted(mut self) {
        let earlier = self.log.refusals.len() - std::mem::take(&mut self.log.in_latest_attempt);
        self.log.refusals.truncate(earlier);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::refused;

    /// The minutes of an hour at which a login is tried, if each attempt has so many ways refused.
    async fn minutes_tried(ways: usize) -> Vec<u64> {
        let (lockout, mut tried) = (Lockout::default(), Vec::new());
        let start = Instant::now();
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            if let Ok(mut attempt) = Attempt::begin(lockout.0.lock().await, now) {
                (0..ways).for_each(|_| drop(attempt.refused(refused("no"))));
                tried.push(second / 60);
            }
        }
        tried
    }

    #[tokio::test]
    async fn no_half_hour_has_more_than_three_wrong_logins() {
        assert_eq!(minutes_tried(1).await, [0, 1, 2, 30, 31, 32]);
        assert_eq!(minutes_tried(2).await, [0, 30]);
    }

    #[tokio::test]
    async fn a_refusal_that_another_way_mends_does_not_count() {
        let lockout = Lockout::default();
        for _ in 0..10 {
            let mut attempt = lockout.attempt().await.unwrap();
            attempt.refused(refused("the clock has stepped"));
            attempt.accepted();
        }
    }
}
