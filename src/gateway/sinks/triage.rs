//! Tells a change that its target cannot take from an outage, and from failures that strike at random.
//!
//! A change is given up on only if it fails often, the target then takes a later one, and it fails
//! as often again. How often that is goes by how the target has behaved of late.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// The failures before a change is suspected: as a rule, once the target has been seen to fail at
/// random, and once it has been seen to fail on particular changes.
const USUAL_TRIES: u32 = 10;
const FLAKY_TRIES: u32 = 30;
const PICKY_TRIES: u32 = 2;
/// How long such behaviour is remembered.
const MEMORY: Duration = Duration::from_secs(60);
/// Each failure adds this to the pause before the next try.
const PAUSE_STEP: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How many of the changes behind a suspect are tried before the newest is.
const PROBES_IN_TURN: usize = 10;
/// How many failing changes may be given up on because one behind them was taken.
const SUSPECTS_PER_PROBE: u32 = 16;
/// A target that refuses more changes than this in a row may be refusing all, for a fault of its own.
const MAX_REFUSALS: u32 = 1000;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Retry,
    /// Try the change with this number, and then the oldest again.
    Probe(i64),
    GiveUp,
}

/// It is told of changes by their numbers in the backlog.
#[derive(Default)]
pub struct Triage {
    /// Whether the changes are a table's, which must end up in their order.
    is_table: bool,
    /// The oldest change, and how often it has failed.
    suspect: (i64, u32),
    /// Since when the number of tries has not been the usual one, and what it is.
    lesson: Option<(Instant, u32)>,
    probes: usize,
    /// The last probe that was taken, and how many more suspects it counts against.
    witness: Option<(i64, u32)>,
    /// The probes that were taken, and are not to be sent again in their turn.
    sent_ahead: BTreeSet<i64>,
    refusals: u32,
}

impl Triage {
    pub fn new(is_table: bool) -> Self {
        Self { is_table, ..Self::default() }
    }

    pub fn was_sent_ahead(&self, number: i64) -> bool {
        self.sent_ahead.contains(&number)
    }

    fn tries(&self, now: Instant) -> u32 {
        self.lesson.filter(|(since, _)| now - *since < MEMORY).map_or(USUAL_TRIES, |(_, it)| it)
    }

    fn is_overtaken(&self, number: i64) -> bool {
        self.witness.is_some_and(|(witness, left)| number < witness && left > 0)
    }

    /// The target has taken the oldest change.
    pub fn written(&mut self, number: i64, now: Instant) {
        let (suspect, failures) = std::mem::take(&mut self.suspect);
        let was_outage = failures >= self.tries(now).max(USUAL_TRIES) && !self.is_overtaken(number);
        if suspect == number && failures > 0 && !was_outage {
            self.lesson = Some((now, FLAKY_TRIES));
        }
        (self.witness, self.refusals) = (None, 0);
        self.sent_ahead.retain(|ahead| *ahead > number && !self.is_table);
    }

    /// The target has taken a probe.
    pub fn overtaken(&mut self, probe: i64, now: Instant) {
        self.suspect.1 = self.tries(now);
        (self.witness, self.refusals, self.probes) = (Some((probe, SUSPECTS_PER_PROBE)), 0, 0);
        self.sent_ahead.retain(|ahead| *ahead < probe || !self.is_table);
        self.sent_ahead.insert(probe);
    }

    /// The target has failed on the oldest change, or `refused` it. `later` are those at hand
    /// behind it, the last being the newest.
    pub fn failed(
        &mut self,
        number: i64,
        refused: bool,
        later: impl Iterator<Item = i64>,
        now: Instant,
    ) -> Verdict {
        if refused && self.refusals < MAX_REFUSALS {
            self.refusals += 1;
            return Verdict::GiveUp;
        }
        if self.suspect.0 != number {
            (self.suspect, self.probes) = ((number, 0), 0);
            self.sent_ahead.retain(|ahead| *ahead > number);
        }
        self.suspect.1 = self.suspect.1.saturating_add(1);
        match (self.suspect.1 / self.tries(now), self.is_overtaken(number)) {
            (0, _) | (1, true) => Verdict::Retry,
            (_, false) => self.next_probe(later).map_or(Verdict::Retry, Verdict::Probe),
            (_, true) => {
                self.witness = self.witness.map(|(witness, left)| (witness, left - 1));
                self.lesson = Some((now, PICKY_TRIES));
                Verdict::GiveUp
            }
        }
    }

    /// Each in turn, which keeps the good changes in order. After the first few, every other probe
    /// is the newest, which gets past any run of bad changes.
    fn next_probe(&mut self, later: impl Iterator<Item = i64>) -> Option<i64> {
        let later: Vec<_> = later.filter(|number| !self.was_sent_ahead(*number)).collect();
        let probes = self.probes;
        let in_turn = probes.min((probes + PROBES_IN_TURN) / 2).checked_rem(later.len())?;
        self.probes += 1;
        let is_newest = probes >= PROBES_IN_TURN && probes.is_multiple_of(2);
        Some(later[if is_newest { later.len() - 1 } else { in_turn }])
    }

    /// How long to wait before the oldest change is tried again.
    pub fn pause(&self, now: Instant) -> Duration {
        let (number, failures) = self.suspect;
        let failures =
            if self.is_overtaken(number) { failures % self.tries(now) } else { failures };
        MAX_PAUSE.min(PAUSE_STEP * failures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Outcome {
        taken: Vec<i64>,
        given_up: Vec<i64>,
        time: Duration,
    }

    /// Delivers the changes up to `end`, for a day at most. `takes` is given a change and the time.
    fn deliver(
        mut triage: Triage,
        (end, refuses): (i64, bool),
        mut takes: impl FnMut(i64, Duration) -> bool,
    ) -> Outcome {
        let (start, mut outcome, mut head) = (Instant::now(), Outcome::default(), 0);
        while head < end && outcome.time.as_secs() < 86_400 {
            let now = start + outcome.time;
            if triage.was_sent_ahead(head) {
                head += 1;
            } else if takes(head, outcome.time) {
                triage.written(head, now);
                outcome.taken.push(head);
                head += 1;
            } else {
                let later =
                    (head + 1..end.min(head + 8)).chain(Some(end - 1).filter(|n| *n > head));
                match triage.failed(head, refuses, later, now) {
                    Verdict::GiveUp => {
                        outcome.given_up.push(head);
                        head += 1;
                        continue;
                    }
                    Verdict::Probe(probe) if takes(probe, outcome.time) => {
                        triage.overtaken(probe, now);
                        outcome.taken.push(probe);
                    }
                    _ => {}
                }
                outcome.time += triage.pause(now);
            }
        }
        outcome
    }

    #[test]
    fn an_outage_loses_nothing_and_keeps_the_order() {
        let outcome = deliver(Triage::new(false), (50, false), |_, time| time.as_secs() > 7200);
        assert_eq!((outcome.taken, outcome.given_up), ((0..50).collect(), vec![]));
    }

    #[test]
    fn failures_at_random_lose_nothing_and_leave_a_table_right() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let outcome = deliver(Triage::new(true), (200, false), |_, _| random.f64() > 0.7);
            assert_eq!(outcome.given_up, [0; 0], "seed {seed}");
            let mut in_turn = outcome.taken.iter();
            assert!((0..200).all(|n| in_turn.any(|taken| *taken == n)), "seed {seed}");
        }
    }

    #[test]
    fn bad_changes_are_given_up_on_and_the_others_go_once_each() {
        let patterns: [fn(i64) -> bool; 3] = [|n| n == 0, |n| n < 270 && n % 3 < 2, |n| n < 12];
        for is_bad in patterns {
            let mut outcome = deliver(Triage::new(false), (300, false), |n, _| !is_bad(n));
            outcome.taken.sort_unstable();
            assert_eq!((outcome.given_up, outcome.taken), (0..300).partition(|n| is_bad(*n)));
            assert!(outcome.time.as_secs() < 300, "{:?}", outcome.time);
        }
    }

    #[test]
    fn a_target_that_refuses_everything_is_soon_taken_to_be_away() {
        let outcome = deliver(Triage::new(false), (5000, true), |_, time| time.as_secs() > 600);
        assert_eq!((outcome.given_up.len(), outcome.taken.len()), (1000, 4000));
    }
}
