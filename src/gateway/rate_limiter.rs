//! Keeps a fault that repeats from flooding wherever it is reported.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_PER_PERIOD: u32 = 50;

pub struct RateLimiter {
    limit: u32,
    period_start: Instant,
    used: u32,
    withheld: u64,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self::per_second(MAX_PER_PERIOD)
    }

    pub fn per_second(limit: u32) -> Self {
        Self { limit, period_start: Instant::now(), used: 0, withheld: 0 }
    }

    /// `message`, with a count of those withheld before it, unless it is one too many itself.
    pub fn pass(&mut self, now: Instant, message: impl std::fmt::Display) -> Option<String> {
        if now.duration_since(self.period_start) >= PERIOD {
            (self.period_start, self.used) = (now, 0);
        }
        if self.used == self.limit {
            self.withheld += 1;
            return None;
        }
        self.used += 1;
        Some(match std::mem::take(&mut self.withheld) {
            0 if self.used == self.limit => format!("{message} (more may be withheld)"),
            0 => message.to_string(),
            withheld => format!("{message} (after {withheld} more that were not shown)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted() {
        let (mut limiter, now) = (RateLimiter::new(), Instant::now());
        assert_eq!((0..80).filter_map(|n| limiter.pass(now, n)).count(), 50);
        let later = limiter.pass(now + PERIOD, "x");
        assert_eq!(later.unwrap(), "x (after 30 more that were not shown)");
    }
}
