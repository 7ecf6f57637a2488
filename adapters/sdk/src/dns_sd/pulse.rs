//! Whether one address answers.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

/// From a sign of life to the next ping. With the three misses below, silence shows within 9 s.
const REST_MILLIS: Range<u64> = 2000..3000;
/// A ping that has no answer by then is a miss, and another is sent.
const RETRY: Duration = Duration::from_secs(2);
/// This many misses in a row are silence.
pub const SILENT: u8 = 3;
/// Between the pings of a silent address.
const SILENT_REST_MILLIS: Range<u64> = 3000..4000;

/// The pings of one address. Misses are counted, not timed, so a stalled gateway loses no device.
pub struct Pulse {
    /// When the next ping should go.
    pub due: Instant,
    /// Pings in a row that were refused, or not answered in time.
    pub misses: u8,
    /// When it last answered.
    pub answered: Option<Instant>,
    /// When the latest ping went, if it is still open.
    open: Option<Instant>,
}

impl Pulse {
    /// Of an address that has just been announced, which is a sign of life.
    pub fn new(now: Instant, rng: &mut Rng) -> Self {
        Self { due: after(now, REST_MILLIS, rng), misses: 0, answered: None, open: None }
    }

    pub fn is_silent(&self) -> bool {
        self.misses >= SILENT
    }

    /// Brings the next ping forward, unless the address is in doubt already.
    pub fn hurry(&mut self, now: Instant) {
        if self.is_silent() || (self.misses == 0 && self.open.is_none()) {
            self.due = now;
        }
    }

    /// Whether to send a ping now.
    pub fn take_turn(&mut self, now: Instant, rng: &mut Rng) -> bool {
        if now < self.due {
            return false;
        }
        if self.open.replace(now).is_some() {
            self.misses = self.misses.saturating_add(1);
        }
        self.due = if self.is_silent() { after(now, SILENT_REST_MILLIS, rng) } else { now + RETRY };
        true
    }

    pub fn answer(&mut self, now: Instant, rng: &mut Rng) {
        *self = Self { answered: Some(now), ..Self::new(now, rng) };
    }

    pub fn refuse(&mut self, sent: Instant) {
        if self.open.take_if(|open| *open == sent).is_some() {
            self.misses = self.misses.saturating_add(1);
        }
    }
}

fn after(now: Instant, millis: Range<u64>, rng: &mut Rng) -> Instant {
    now + Duration::from_millis(rng.u64(millis))
}
