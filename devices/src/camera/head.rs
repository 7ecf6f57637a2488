use std::time::Duration;

use tokio::time::Instant;

use crate::scene::Aim;

/// The picture is steady once the head has rested for as long as it takes to turn this far.
const SETTLE_DEGREES: f64 = 12.0;

/// A pan/tilt head, which turns at a steady speed towards wherever it was last sent.
pub struct Head {
    /// In degrees a second.
    speed: f64,
    from: Aim,
    to: Aim,
    since: Instant,
}

impl Head {
    pub fn new(aim: Aim, speed: f64) -> Self {
        Self { speed, from: aim, to: aim, since: Instant::now() }
    }

    /// Where it points.
    pub fn aim(&self, now: Instant) -> Aim {
        let turned = self.speed * (now - self.since).as_secs_f64();
        let axis = |from: f64, to: f64| {
            if turned < (to - from).abs() { from + turned.copysign(to - from) } else { to }
        };
        Aim { pan: axis(self.from.pan, self.to.pan), tilt: axis(self.from.tilt, self.to.tilt) }
    }

    /// How long it would take to turn to `target` and settle.
    pub fn time_to(&self, target: Aim, now: Instant) -> Duration {
        Duration::from_secs_f64((self.aim(now).degrees_to(target) + SETTLE_DEGREES) / self.speed)
    }

    /// Sends it to `target`, whatever it was doing, and tells when it will have settled there.
    pub fn turn(&mut self, target: Aim, now: Instant) -> Instant {
        let settled = now + self.time_to(target, now);
        *self = Self { speed: self.speed, from: self.aim(now), to: target, since: now };
        settled
    }
}
