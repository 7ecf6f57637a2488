//! A server that asks to be called later.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use transom_sdk::{CallError, Error};

const LONGEST_HOLDOFF: Duration = Duration::from_secs(3600);

/// Whether the server did not do what was asked, but may later. A call then ends
/// [`CallError::Unreachable`], so that an action waits for it as for a service that is away.
pub fn is_busy(status: StatusCode) -> bool {
    matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
}

/// The answer's `Retry-After`, if that is a number of seconds.
pub fn retry_after_seconds(response: &Response) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// Keeps requests from a busy server for as long as it has asked, up to an hour.
#[derive(Default)]
pub struct Holdoff {
    until: Mutex<Option<Instant>>,
}

impl Holdoff {
    /// Takes note of an answer that has this `status` and `Retry-After`.
    pub fn note(&self, status: StatusCode, retry_after: Option<Duration>) {
        if let Some(pause) = retry_after.filter(|_| is_busy(status)) {
            *self.until.lock() = Some(Instant::now() + pause.min(LONGEST_HOLDOFF));
        }
    }

    /// Fails while nothing may be sent to `peer`.
    pub fn check(&self, peer: &str) -> Result<(), CallError> {
        if self.until.lock().is_some_and(|until| Instant::now() < until) {
            return Err(CallError::Unreachable(Error::new(format!(
                "{peer} has asked to be called later"
            ))));
        }
        Ok(())
    }
}
