//! The engine's time, which follows the wall clock but never runs back or stalls.

use std::time::{Duration, Instant};

use transom_sdk::Timestamp;

/// A smaller disagreement between the clocks is jitter from reading them one after the other.
const SMALLEST_STEP: Duration = Duration::from_millis(500);
/// The start of 2001. A wall clock that is before it has not been set.
const PLAUSIBLE: Timestamp = Timestamp::from_nanos(978_307_200_000_000_000);

/// What the system's two clocks say.
#[derive(Clone, Copy)]
pub struct Readings {
    pub wall: Timestamp,
    /// The monotonic clock, from any origin.
    pub uptime: Duration,
}

impl Readings {
    pub fn now(origin: Instant) -> Self {
        let wall = Timestamp::try_from(jiff::Timestamp::now()).unwrap_or_default();
        Self { wall, uptime: origin.elapsed() }
    }
}

/// Advances with the monotonic clock. When the wall clock is stepped back it carries on, ahead of
/// it by a skew; a step forward first uses that skew up.
pub struct Clock {
    /// The engine's time when the monotonic clock read zero.
    origin: Timestamp,
    skew: Duration,
    last: Timestamp,
}

impl Clock {
    /// Goes on from `saved`, the last time of an earlier run, if the wall clock is behind that.
    pub fn new(Readings { wall, uptime }: Readings, saved: Timestamp) -> Self {
        let last = wall.max(saved);
        Self { origin: last.saturating_sub(uptime), skew: last.since(wall), last }
    }

    /// How far schedules are behind. They follow the wall clock, unless that has lost its time:
    /// midnight in 1970 must not start the night's rules.
    pub fn schedule_skew(&self) -> Duration {
        let is_unset = self.last.saturating_sub(self.skew) < PLAUSIBLE && self.last >= PLAUSIBLE;
        if is_unset { Duration::ZERO } else { self.skew }
    }

    /// The time of the latest instant.
    pub fn last(&self) -> Timestamp {
        self.last
    }

    /// The time of a new instant, later than all before it, and the new skew if there was a step.
    pub fn tick(&mut self, Readings { wall, uptime }: Readings) -> (Timestamp, Option<Duration>) {
        let steady = self.origin.saturating_add(uptime);
        let expected = steady.saturating_sub(self.skew);
        let step = (wall.since(expected).max(expected.since(wall)) >= SMALLEST_STEP).then(|| {
            self.skew = steady.since(wall);
            self.origin = self.origin.saturating_add(wall.since(steady));
            self.skew
        });
        let soonest = self.last.saturating_add(Duration::from_nanos(1));
        self.last = self.origin.saturating_add(uptime).max(soonest);
        (self.last, step)
    }

    /// What the monotonic clock will read at `deadline`.
    pub fn uptime_at(&self, deadline: Timestamp) -> Duration {
        deadline.since(self.origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_nanos(seconds * 1_000_000_000)
    }

    fn readings(wall: i64, uptime: u64) -> Readings {
        Readings { wall: at(wall), uptime: Duration::from_secs(uptime) }
    }

    fn skew(seconds: u64) -> Option<Duration> {
        Some(Duration::from_secs(seconds))
    }

    #[test]
    fn equal_readings_give_distinct_instants() {
        let mut clock = Clock::new(readings(100, 7), at(0));
        assert_eq!(clock.tick(readings(101, 8)), (at(101), None));
        assert_eq!(clock.tick(readings(101, 8)).0.nanos(), at(101).nanos() + 1);
    }

    #[test]
    fn a_step_back_becomes_skew_and_a_step_forward_uses_it_up() {
        let mut clock = Clock::new(readings(1000, 0), at(0));
        assert_eq!(clock.tick(readings(401, 1)), (at(1001), skew(600)));
        assert_eq!(clock.tick(readings(402, 2)), (at(1002), None));
        assert_eq!(clock.tick(readings(903, 3)), (at(1003), skew(100)));
        assert_eq!(clock.tick(readings(2004, 4)), (at(2004), skew(0)));
    }

    #[test]
    fn a_box_that_boots_in_1970_jumps_once() {
        let mut clock = Clock::new(readings(5, 5), at(0));
        assert_eq!(clock.tick(readings(1_800_000_000, 9)), (at(1_800_000_000), skew(0)));
        assert_eq!(clock.tick(readings(1_800_000_001, 10)), (at(1_800_000_001), None));
        assert_eq!(clock.uptime_at(at(1_800_000_061)), Duration::from_secs(70));
    }

    #[test]
    fn a_restart_in_1970_goes_on_from_the_saved_time_until_the_clock_is_set() {
        let saved = 1_800_000_000;
        let mut clock = Clock::new(readings(5, 5), at(saved));
        assert_eq!(clock.tick(readings(65, 65)), (at(saved + 60), None));
        assert_eq!(clock.schedule_skew(), Duration::ZERO);
        assert_eq!(clock.tick(readings(saved + 900, 66)), (at(saved + 900), skew(0)));
        assert_eq!(Some(Clock::new(readings(saved - 30, 0), at(saved)).schedule_skew()), skew(30));
    }

    #[test]
    fn time_keeps_pace_whatever_the_wall_clock_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut clock = Clock::new(readings(0, 0), at(0));
        let (mut wall, mut skew) = (0, Duration::ZERO);
        for uptime in 1..10_000 {
            wall += if random.bool() { 1 } else { random.i64(-1000..1000) };
            let before = clock.last();
            let (now, step) = clock.tick(readings(wall, uptime));
            skew = step.unwrap_or(skew);
            assert!(now.since(before) >= Duration::from_secs(1));
            assert_eq!(now.saturating_sub(skew), at(wall));
        }
    }
}
