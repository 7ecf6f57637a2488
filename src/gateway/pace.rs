//! When the driver gives way to the other tasks of its thread, and when it lets input gather.

use std::ops::Range;
use std::time::{Duration, Instant};

/// How long the driver works before the sockets of its thread are looked at.
const SLICE: Duration = Duration::from_millis(1);
/// How long input is left to gather, so that one wake-up, one read and one write serve several.
pub const PAUSE: Duration = Duration::from_millis(1);
/// The time between inputs at which that pays. Sparser ones would wait alone, and denser ones
/// gather by themselves.
const STEADY: Range<Duration> = Duration::from_micros(25)..Duration::from_micros(250);
/// How many inputs it takes to show a steady stream. A few alarms at once are not one.
const EVIDENCE: u32 = 64;

pub struct Pace {
    slice_began: Instant,
    /// How many inputs there have been since then.
    counted: (Instant, u32),
    is_steady: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { slice_began: now, counted: (now, 0), is_steady: false }
    }

    /// Whether the driver has had its slice. If so, the next one begins.
    pub fn must_give_way(&mut self, now: Instant) -> bool {
        let is_over = now - self.slice_began >= SLICE;
        if is_over {
            self.slice_began = now;
        }
        is_over
    }

    pub fn count_input(&mut self) {
        self.counted.1 = self.counted.1.saturating_add(1);
    }

    /// Whether a driver that has run out of input should pause before it looks for more.
    pub fn should_pause(&mut self, now: Instant) -> bool {
        let (since, inputs) = self.counted;
        if self.is_steady || inputs >= EVIDENCE {
            self.is_steady =
                (now - since).checked_div(inputs).is_some_and(|it| STEADY.contains(&it));
            self.counted = (now, 0);
        }
        self.is_steady
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a driver pauses while `inputs` come `micros` apart. If each is the answer to
    /// the last, none comes during a pause.
    fn pauses(inputs: u32, micros: u64, are_answers: bool) -> u32 {
        let (spacing, mut now) = (Duration::from_micros(micros), Instant::now());
        let (mut pace, mut next, mut pauses) = (Pace::new(now), now + spacing, 0);
        for _ in 0..inputs {
            now = now.max(next);
            next = if are_answers { now } else { next } + spacing;
            pace.count_input();
            if next > now && pace.should_pause(now) {
                (now, pauses) = (now + PAUSE, pauses + 1);
            }
        }
        pauses
    }

    #[test]
    fn only_a_steady_stream_is_left_to_gather() {
        assert_eq!(pauses(1064, 100, false), 101);
        assert_eq!(pauses(1000, 1000, false), 0, "sparse");
        assert_eq!(pauses(1000, 5, false), 0, "a flood");
        assert_eq!(pauses(50, 100, false), 0, "a burst");
    }

    #[test]
    fn a_peer_that_waits_for_each_answer_is_seldom_held_up() {
        assert_eq!(pauses(1000, 100, true), 1000 / (EVIDENCE + 1));
    }
}
