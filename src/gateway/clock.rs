//! The engine's time: the wall clock's, with each step of that clock told apart from time passing.

use std::fs;
use std::time::{Duration, Instant};

use transom_sdk::Timestamp;

use crate::engine::{Boot, ClockStep};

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

    /// Whether the wall clock has lost the time, which was `known`. Midnight in 1970 must not start
    /// the night's rules.
    pub fn has_lost(self, known: Timestamp) -> bool {
        self.wall < PLAUSIBLE && known >= PLAUSIBLE
    }
}

/// The machine's present run, dated by a clock that shows `now`. Only Linux tells of it.
pub fn boot(now: Timestamp) -> Option<Boot> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let uptime = Duration::try_from_secs_f64(seconds).ok()?;
    Some(Boot { id: id.trim().into(), at: now.saturating_sub(uptime) })
}

/// Advances with the monotonic clock, and follows the steps of the wall clock.
pub struct Clock {
    /// The engine's time when the monotonic clock read zero.
    origin: Timestamp,
    last: Timestamp,
}

impl Clock {
    /// Goes on from `saved`, the last time of an earlier run. `boots` are the machine's run then, and
    /// its present one by the wall clock. If they are the same, the wall clock's steps since are
    /// known. If not, it is believed unless it is behind. The first tick gives the step.
    pub fn new(readings: Readings, saved: Timestamp, boots: [Option<&Boot>; 2]) -> Self {
        let now = without_steps(readings.wall, boots).unwrap_or(readings.wall);
        let is_stepped = distance(now, readings.wall) >= SMALLEST_STEP;
        let last = saved.max(if is_stepped { now } else { readings.wall });
        Self { origin: last.saturating_sub(readings.uptime), last }
    }

    /// The time of the latest instant.
    pub fn last(&self) -> Timestamp {
        self.last
    }

    /// The step of the wall clock that these readings show, if any.
    pub fn step(&self, readings: Readings) -> Option<ClockStep> {
        let steady = self.origin.saturating_add(readings.uptime);
        (distance(steady, readings.wall) >= SMALLEST_STEP && !readings.has_lost(steady))
            .then(|| ClockStep { from: steady.max(self.last), to: readings.wall })
    }

    /// The time of a new instant. It is later than all before it, unless it comes with a step.
    pub fn tick(&mut self, readings: Readings) -> (Timestamp, Option<ClockStep>) {
        let step = self.step(readings);
        if step.is_some() {
            (self.origin, self.last) =
                (readings.wall.saturating_sub(readings.uptime), readings.wall);
        }
        (self.advance(readings.uptime), step)
    }

    /// The time of a new instant, which leaves any step to a later one.
    pub fn advance(&mut self, uptime: Duration) -> Timestamp {
        let soonest = self.last.saturating_add(Duration::from_nanos(1));
        self.last = self.origin.saturating_add(uptime).max(soonest);
        self.last
    }

    /// The monotonic clock stands still while the machine is suspended, which looks like a step of
    /// the wall clock. This counts such time as having passed, and gives it. `boots` are as for [`Self::new`].
    pub fn add_suspension(&mut self, readings: Readings, boots: [Option<&Boot>; 2]) -> Duration {
        let steady = self.origin.saturating_add(readings.uptime);
        let suspended = without_steps(readings.wall, boots).map(|now| now.since(steady));
        let suspended = suspended.filter(|it| *it >= SMALLEST_STEP).unwrap_or_default();
        self.origin = self.origin.saturating_add(suspended);
        suspended
    }

    /// What the monotonic clock will read at `deadline`.
    pub fn uptime_at(&self, deadline: Timestamp) -> Duration {
        deadline.since(self.origin)
    }
}

/// What `wall` would be with no step between two datings of the machine's run, if that is the same.
fn without_steps(wall: Timestamp, [then, now]: [Option<&Boot>; 2]) -> Option<Timestamp> {
    let (then, now) = then.zip(now).filter(|(then, now)| then.id == now.id)?;
    Some(ClockStep { from: now.at, to: then.at }.apply(wall))
}

fn distance(a: Timestamp, b: Timestamp) -> Duration {
    a.since(b).max(b.since(a))
}

#[cfg(test)]
mod simulation;

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: i64 = 1_800_000_000;

    pub fn at(seconds: i64) -> Timestamp {
        Timestamp::from_nanos(seconds * 1_000_000_000)
    }

    pub fn readings(wall: i64, uptime: u64) -> Readings {
        Readings { wall: at(wall), uptime: Duration::from_secs(uptime) }
    }

    fn step(from: i64, to: i64) -> Option<ClockStep> {
        Some(ClockStep { from: at(from), to: at(to) })
    }

    #[test]
    fn equal_readings_give_distinct_instants() {
        let mut clock = Clock::new(readings(100, 7), at(0), [None, None]);
        assert_eq!(clock.tick(readings(101, 8)), (at(101), None));
        assert_eq!(clock.tick(readings(101, 8)).0.nanos(), at(101).nanos() + 1);
    }

    #[test]
    fn a_box_that_boots_in_1970_steps_once() {
        let mut clock = Clock::new(readings(5, 5), at(0), [None, None]);
        assert_eq!(clock.tick(readings(SAVED, 9)).1, step(9, SAVED));
        assert_eq!(clock.tick(readings(SAVED + 1, 10)), (at(SAVED + 1), None));
        assert_eq!(clock.uptime_at(at(SAVED + 61)), Duration::from_secs(70));
    }

    #[test]
    fn a_restart_in_1970_goes_on_from_the_saved_time_until_the_clock_is_set() {
        let mut clock = Clock::new(readings(5, 5), at(SAVED), [None, None]);
        assert_eq!(clock.tick(readings(65, 65)), (at(SAVED + 60), None));
        assert_eq!(clock.tick(readings(SAVED + 900, 66)).1, step(SAVED + 61, SAVED + 900));
    }

    #[test]
    fn a_suspension_is_time_that_has_passed_and_no_step() {
        let boot = |seconds| Boot { id: "a".into(), at: at(seconds) };
        for (booted, suspended, expected) in [(0, 60, None), (60, 0, step(SAVED + 1, SAVED + 61))] {
            let mut clock = Clock::new(readings(SAVED, 0), at(0), [None, None]);
            let later = readings(SAVED + 61, 1);
            let added = clock.add_suspension(later, [Some(&boot(0)), Some(&boot(booted))]);
            assert_eq!((added.as_secs(), clock.tick(later).1), (suspended, expected));
        }
    }

    #[test]
    fn after_a_reboot_the_wall_clock_says_how_long_it_took_unless_it_is_behind() {
        let [then, now] = ["a", "b"].map(|id| Boot { id: id.into(), at: at(0) });
        for (wall, expected) in [(SAVED + 900, None), (SAVED - 900, step(SAVED, SAVED - 900))] {
            let mut clock = Clock::new(readings(wall, 0), at(SAVED), [Some(&then), Some(&now)]);
            assert_eq!(clock.tick(readings(wall, 0)).1, expected);
        }
    }
}
