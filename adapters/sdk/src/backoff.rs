use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
/// An attempt that lasted this long had worked, so the next failure is a new outage.
const STABLE: Duration = Duration::from_secs(15);

/// The pauses between attempts to reconnect, which double from 100 ms to 5 s.
#[derive(Debug)]
pub struct Backoff {
    pause: Duration,
    attempt_began: Instant,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { pause: FIRST, attempt_began: Instant::now() }
    }
}

impl Backoff {
    /// Waits until the next attempt is due.
    pub async fn wait(&mut self) {
        if self.attempt_began.elapsed() >= STABLE {
            self.pause = FIRST;
        }
        tokio::time::sleep(self.pause).await;
        *self = Self { pause: LONGEST.min(self.pause * 2), attempt_began: Instant::now() };
    }
}
