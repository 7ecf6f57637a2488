//! Decides, from what a head says after an order, when it has come to rest there. It does no I/O.
//!
//! No single sign is trusted. Heads say "idle" before they start or always, "done" before they
//! arrive, and "moving" for ever. They tell a position that never changes or is seconds old,
//! or their goal as soon as they have it. And they accept orders that they then ignore.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use transom_sdk::Text;

use crate::{Aim, Status, Target};

/// A head this close to its target has arrived, in degrees.
const ARRIVED: f64 = 1.0;
const ZOOM_ARRIVED: f64 = 0.02;
/// Two visits to a preset end no further apart than this, in degrees.
const REPEATABILITY: f64 = 3.0;
/// Readings of a head at rest differ by no more than this, in degrees.
const JITTER: f64 = 0.15;
const ZOOM_JITTER: f64 = 0.002;
/// How long a head may take to start. Until then, rest at an unknown target proves nothing.
const START_UP: Duration = Duration::from_secs(1);
/// A head that has not moved for this long is not going to.
const STALL: Duration = Duration::from_secs(3);
/// A position that is refreshed less often than this is slow. Refreshes may be late by as much.
const SLOW_REFRESH: Duration = Duration::from_millis(400);
/// The turn to a preset that has yet to be visited, in degrees.
const TYPICAL_TURN: f64 = 90.0;

/// The options `speed` and `settle`.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// In degrees a second.
    pub speed: f64,
    /// How long the head must be seen at rest.
    pub settle: Duration,
}

impl Timing {
    fn to_turn(self, degrees: f64) -> Duration {
        Duration::try_from_secs_f64(degrees / self.speed).unwrap_or_default()
    }

    /// By when a head that has been given an order is seen to have left.
    pub fn time_to_leave(self) -> Duration {
        START_UP + self.settle
    }

    /// The longest that any move takes.
    pub fn longest_move(self) -> Duration {
        self.to_turn(360.0)
    }
}

/// What a head's reports have been seen to be good for.
#[derive(Debug, Clone, Copy, Default)]
struct Signs {
    /// Its position changes along the way.
    has_live_position: bool,
    /// The shortest time between two such changes, in the latest move that had two.
    refresh: Option<Duration>,
    /// Its status is not stuck at "moving".
    says_idle: bool,
    /// Its status goes to "moving" and back.
    has_live_status: bool,
}

impl Signs {
    fn would_show_motion(self, tells_position: bool) -> bool {
        (self.has_live_position && tells_position) || self.has_live_status
    }
}

/// What earlier moves have taught about one head.
pub struct Tracker {
    timing: Timing,
    is_trusted: bool,
    signs: Signs,
    /// Where the head came to rest at each preset.
    presets: HashMap<Text, Aim>,
    /// The target of the latest move that ended well, and whether the head gave no sign of it.
    latest: Option<(Target, bool)>,
}

impl Tracker {
    pub fn new(timing: Timing, is_trusted: bool) -> Self {
        let signs = Signs { has_live_position: is_trusted, ..Signs::default() };
        Self { timing, is_trusted, signs, presets: HashMap::new(), latest: None }
    }

    /// How long a move should take. `told` is where the camera says that the preset is.
    pub fn estimate(
        &self,
        from: Status,
        target: &Target,
        told: Option<Aim>,
        is_endless: bool,
    ) -> Duration {
        let is_blind = !self.signs.would_show_motion(from.aim.is_some())
            && (from == Status::default() || self.latest.as_ref().is_some_and(|it| it.1));
        let turn = |to: Option<Aim>| {
            let ends = from.aim.zip(to);
            let degrees = |(from, to): (Aim, Aim)| match is_endless {
                true => from.degrees_from(to),
                false => from.degrees_without_wrapping(to),
            };
            self.timing.to_turn(ends.map_or(TYPICAL_TURN, degrees))
        };
        match target {
            Target::Here => Duration::ZERO,
            _ if is_blind => self.timing.longest_move(),
            Target::Aim(to) => turn(Some(*to)),
            Target::Preset(preset) => {
                turn(self.presets.get(preset).copied().or(told)).max(START_UP)
            }
        }
    }

    /// Starts to follow a move. `before` is the status from just before the order.
    pub fn follow<'a>(
        &self,
        target: &'a Target,
        before: Status,
        told: Option<Aim>,
    ) -> Settling<'a> {
        let goal = match target {
            Target::Preset(preset) => self.presets.get(preset).copied().or(told),
            Target::Aim(goal) => Some(*goal),
            Target::Here => None,
        };
        let start = match (target, before.aim) {
            (Target::Preset(_), Some(at)) => match goal {
                Some(goal) if is_same_preset(at, goal) => Start::There,
                Some(_) => Start::Elsewhere,
                None if self.presets.values().any(|&it| is_same_preset(at, it)) => {
                    Start::AtAnotherPreset
                }
                None => Start::Unknown,
            },
            (Target::Aim(goal), Some(at)) if at.degrees_from(*goal) <= ARRIVED => Start::There,
            // A head that can go to angles knows where it is. One that only accepts them does not.
            (Target::Aim(_), None)
                if !self.is_trusted && self.latest.as_ref().is_none_or(|it| it.0 != *target) =>
            {
                Start::Elsewhere
            }
            _ => Start::Unknown,
        };
        let says_idle = self.signs.says_idle || before.is_moving == Some(false);
        Settling {
            target,
            timing: self.timing,
            signs: Signs { says_idle, ..self.signs },
            start,
            goal,
            origin: before.aim,
            rest: before.aim.map(|aim| (aim, Duration::ZERO)),
            changes: 0,
            has_said_moving: false,
            idle_since: None,
        }
    }

    /// Takes in a move that has settled. True if it ended elsewhere than at the preset's last visit.
    pub fn learn(&mut self, settled: &Settling) -> bool {
        self.signs = settled.signs;
        if *settled.target != Target::Here {
            self.latest = Some((settled.target.clone(), !settled.has_shown_move()));
        }
        let is_true = self.signs.has_live_position || settled.changes > 0;
        let (Target::Preset(preset), Some((aim, _)), true) =
            (settled.target, settled.rest, is_true)
        else {
            return false;
        };
        self.presets.insert(preset.clone(), aim).is_some_and(|last| !is_same_preset(last, aim))
    }
}

/// Where a head was when it got its order.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Start {
    There,
    Elsewhere,
    AtAnotherPreset,
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Unsettled,
    Settled,
    Stuck(String),
}

/// One move. Times count from the order.
pub struct Settling<'a> {
    target: &'a Target,
    timing: Timing,
    signs: Signs,
    start: Start,
    /// Where the target is, if that is known.
    goal: Option<Aim>,
    origin: Option<Aim>,
    /// Where it has been since when.
    rest: Option<(Aim, Duration)>,
    /// How often its position has changed.
    changes: u32,
    has_said_moving: bool,
    /// Since when it has not said that it is moving.
    idle_since: Option<Duration>,
}

impl Settling<'_> {
    /// Takes in a status that was true at some moment of `asked`.
    pub fn observe(&mut self, status: Status, asked: Range<Duration>) -> Progress {
        if status.has_given_up && *self.target != Target::Here {
            return Progress::Stuck("the head gave up the move".into());
        }
        self.record(status, asked.end);
        let now = asked.start;
        if (self.rest.is_some() && status.aim.is_none()) || !self.is_at_rest(now) {
            return Progress::Unsettled;
        }
        match (self.target, status.aim) {
            (Target::Here, _) => Progress::Settled,
            (Target::Aim(goal), Some(at)) if at.degrees_from(*goal) > ARRIVED => {
                self.stuck_if(self.is_stalled(now), &format!("stopped at {at}, short of {goal}"))
            }
            (Target::Aim(goal), at) if !self.has_zoomed(at, *goal, now) => Progress::Unsettled,
            _ => self.arrival(now),
        }
    }

    /// Whether a head that had settled has since been moved, as by someone with a joystick.
    pub fn is_disturbed(&self, status: Status) -> bool {
        let has_left = self.rest.zip(status.aim).is_some_and(|((a, _), b)| differs(a, b));
        has_left || (self.idle_since.is_some() && status.is_moving == Some(true))
    }

    /// Whether the head has given any sign of this move.
    pub fn has_shown_move(&self) -> bool {
        self.changes > 0 || self.has_told_of_end()
    }

    /// Whether nothing that the head has said shows that it obeys presets, or is at this one.
    pub fn is_unconfirmed(&self) -> bool {
        matches!(self.target, Target::Preset(_))
            && self.start == Start::Unknown
            && !self.has_shown_move()
            && !self.is_position_live()
    }

    /// Whether an earlier move that is still under way would have shown.
    pub fn would_show_motion(&self) -> bool {
        self.signs.would_show_motion(self.rest.is_some())
    }

    fn record(&mut self, status: Status, now: Duration) {
        if let Some(aim) = status.aim
            && self.rest.is_none_or(|(rest, _)| differs(rest, aim))
        {
            if let Some((_, since)) = self.rest.filter(|_| self.changes > 0) {
                let earlier = self.signs.refresh.filter(|_| self.changes > 1);
                let gap = now.saturating_sub(since);
                self.signs.refresh = Some(earlier.map_or(gap, |earlier| earlier.min(gap)));
            }
            self.changes += u32::from(self.rest.replace((aim, now)).is_some());
        }
        self.idle_since = match status.is_moving {
            Some(true) => None,
            _ => self.idle_since.or(Some(now)),
        };
        self.has_said_moving |= status.is_moving == Some(true);
        self.signs.says_idle |= status.is_moving == Some(false);
        self.signs.has_live_position |= self.changes > 1;
        self.signs.has_live_status |= self.has_told_of_end();
    }

    /// Whether nothing that can be believed says that the head is moving.
    fn is_at_rest(&self, now: Duration) -> bool {
        let has_lasted = |since| now >= since + self.timing.settle;
        let is_idle = match self.idle_since {
            Some(since) => has_lasted(since),
            None if self.is_position_live() && (self.changes > 0 || self.start == Start::There) => {
                self.is_stalled(now)
            }
            None => {
                let is_status_stuck = !self.signs.says_idle
                    || self.is_position_live()
                    || self.changes > 0
                    || self.start == Start::There;
                is_status_stuck && self.is_stalled(now) && self.is_overdue(now)
            }
        };
        is_idle && self.rest.is_none_or(|(_, since)| now >= since + self.time_to_rest())
    }

    /// How long the position must stand to show rest: until it has been refreshed, at least.
    fn time_to_rest(&self) -> Duration {
        let refresh = self.signs.refresh.unwrap_or_default();
        self.timing.settle.max(refresh + refresh.min(SLOW_REFRESH))
    }

    fn has_zoomed(&self, at: Option<Aim>, goal: Aim, now: Duration) -> bool {
        match at.and_then(|at| at.zoom_from(goal)) {
            // A lens may end where the protocol's range does not.
            Some(off) => off <= ZOOM_ARRIVED || self.is_stalled(now),
            None if at.is_none() && self.has_told_of_end() => true,
            None => goal.zoom.is_none() || self.is_overdue(now),
        }
    }

    /// Whether a head that seems at rest, and at no wrong angles, has really made its move.
    fn arrival(&self, now: Duration) -> Progress {
        let settled_if = |is_due| if is_due { Progress::Settled } else { Progress::Unsettled };
        let is_at_angles = matches!(self.target, Target::Aim(_)) && self.rest.is_some();
        let has_started = is_at_angles || now >= START_UP + self.timing.settle;
        let had_to_move = self.start == Start::Elsewhere
            || (self.start == Start::AtAnotherPreset && !self.has_said_moving);
        let is_ignored = |is_due| self.stuck_if(is_due, "did not move, though it is elsewhere");
        // A slow position stands still in mid-swing, so it shows an arrival only at a known goal.
        let is_prompt = self.signs.refresh.is_none_or(|refresh| refresh <= SLOW_REFRESH);
        let is_at_goal = is_at_angles
            || self.goal.zip(self.rest).is_some_and(|(goal, (at, _))| is_same_preset(at, goal));
        match self.origin.zip(self.rest) {
            _ if self.is_position_live() && self.changes == 0 && had_to_move => {
                is_ignored(self.is_stalled(now))
            }
            _ if self.is_position_live() && (is_prompt || is_at_goal) => settled_if(has_started),
            _ if self.has_told_of_end() => settled_if(has_started),
            // The position jumped, and may have been the goal before the head was there.
            Some((from, (to, _))) if self.changes > 0 && is_at_goal => {
                let travel = self.timing.to_turn(from.degrees_without_wrapping(to));
                settled_if(now >= START_UP + travel + self.timing.settle)
            }
            _ if self.changes > 0 => settled_if(self.is_overdue(now)),
            _ if had_to_move => is_ignored(self.is_overdue(now)),
            // A constant position may equal the angles asked for, but hardly those of a preset.
            _ if self.signs.has_live_status || (self.start == Start::There && !is_at_angles) => {
                settled_if(now >= START_UP + self.timing.settle)
            }
            _ => settled_if(self.is_overdue(now)),
        }
    }

    fn stuck_if(&self, is_due: bool, what: &str) -> Progress {
        let advice = match self.is_position_live() || self.changes > 0 {
            true => "",
            false => "; if it does move but never says so, add feedback = 'none'",
        };
        if is_due {
            Progress::Stuck(format!("the head {what}{advice}"))
        } else {
            Progress::Unsettled
        }
    }

    fn is_position_live(&self) -> bool {
        self.signs.has_live_position && self.rest.is_some()
    }

    fn has_told_of_end(&self) -> bool {
        self.has_said_moving && self.idle_since.is_some()
    }

    fn is_stalled(&self, now: Duration) -> bool {
        self.rest.is_none_or(|(_, since)| now >= since + STALL.max(self.time_to_rest()))
    }

    fn is_overdue(&self, now: Duration) -> bool {
        now >= self.timing.longest_move() + self.timing.settle
    }
}

fn differs(from: Aim, to: Aim) -> bool {
    from.degrees_from(to) > JITTER || from.zoom_from(to).is_some_and(|off| off > ZOOM_JITTER)
}

fn is_same_preset(a: Aim, b: Aim) -> bool {
    a.degrees_from(b) <= REPEATABILITY && a.zoom_from(b).is_none_or(|off| off <= ZOOM_ARRIVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_90: Target = Target::Aim(aim(90.0));
    const IDLE: Option<bool> = Some(false);

    const fn aim(pan: f64) -> Aim {
        Aim { pan, tilt: 0.0, zoom: None }
    }

    fn preset(token: &str) -> Target {
        Target::Preset(token.into())
    }

    fn tracker(is_trusted: bool) -> Tracker {
        Tracker::new(Timing { speed: 60.0, settle: Duration::from_millis(300) }, is_trusted)
    }

    /// When a move settles, in ms, or why it does not, for a head that is asked every 100 ms.
    fn run(
        tracker: &mut Tracker,
        to: &Target,
        head: impl Fn(u64) -> Status,
    ) -> Result<u64, String> {
        let mut settling = tracker.follow(to, head(0), None);
        for t in (0..20_000).step_by(100) {
            let now = Duration::from_millis(t);
            match settling.observe(head(t), now..now) {
                Progress::Unsettled => {}
                Progress::Stuck(why) => return Err(format!("{t}: {why}")),
                Progress::Settled => {
                    tracker.learn(&settling);
                    return Ok(t);
                }
            }
        }
        Err("never".into())
    }

    fn trusted(to: &Target, head: impl Fn(u64) -> Status) -> Result<u64, String> {
        run(&mut tracker(true), to, head)
    }

    fn doubted(to: &Target, head: impl Fn(u64) -> Status) -> Result<u64, String> {
        run(&mut tracker(false), to, head)
    }

    fn at(pan: f64, is_moving: Option<bool>) -> Status {
        Status { aim: Some(aim(pan)), is_moving, has_given_up: false }
    }

    /// A head that pans to 90° between these times.
    fn panning(t: u64, from: u64, to: u64, is_moving: Option<bool>) -> Status {
        at(90.0 * (t.clamp(from, to) - from) as f64 / (to - from) as f64, is_moving)
    }

    #[test]
    fn it_settles_after_it_has_arrived_whatever_it_claims() {
        for (target, is_trusted) in [(AT_90, true), (AT_90, false), (preset("1"), false)] {
            let settles =
                |head: &dyn Fn(u64) -> Status| run(&mut tracker(is_trusted), &target, head);
            assert_eq!(settles(&|t| panning(t, 800, 2000, None)), Ok(2300));
            assert_eq!(settles(&|t| panning(t, 800, 2000, IDLE)), Ok(2300));
            assert_eq!(settles(&|t| panning(t, 800, 2000, Some(t < 2500))), Ok(2800));
            assert_eq!(settles(&|t| panning(t, 800, 2000, Some(true))), Ok(5000));
            assert_eq!(settles(&|t| panning(t, 4900, 5000, Some(t < 5000))), Ok(5300));
        }
    }

    #[test]
    fn a_head_that_is_there_already_waits_only_if_it_cannot_know() {
        let there = |_| at(90.0, IDLE);
        assert_eq!(trusted(&AT_90, there), Ok(300));
        assert_eq!(trusted(&preset("1"), there), Ok(1300));
        assert_eq!(doubted(&Target::Here, |_| Status::FIXED), Ok(300));

        let mut proven = tracker(false);
        run(&mut proven, &preset("1"), |t| panning(t, 0, 1000, IDLE)).unwrap();
        assert_eq!(run(&mut proven, &preset("1"), there), Ok(1300));
    }

    #[test]
    fn a_head_that_shows_no_move_is_given_the_time_of_a_whole_turn() {
        let stuck_at_moving = Status { is_moving: Some(true), ..Status::FIXED };
        for status in [at(0.0, IDLE), Status::FIXED, Status::default(), stuck_at_moving] {
            let mut tracker = tracker(false);
            for token in ["1", "2", "1"] {
                assert_eq!(run(&mut tracker, &preset(token), |_| status), Ok(6300), "{status:?}");
            }
            assert_eq!(tracker.estimate(status, &preset("2"), None, true).as_secs(), 6);
        }
        assert_eq!(doubted(&AT_90, |_| at(90.0, IDLE)), Ok(6300));
        assert_eq!(trusted(&AT_90, |_| Status::default()), Ok(6300));
    }

    #[test]
    fn a_status_that_changes_is_believed_over_a_position_that_does_not() {
        let is_moving = |t| Some((500..8000).contains(&t));
        assert_eq!(doubted(&preset("1"), |t| at(0.0, is_moving(t))), Ok(8300));
        assert_eq!(
            doubted(&AT_90, |t| Status { is_moving: is_moving(t), ..Status::FIXED }),
            Ok(8300)
        );
    }

    #[test]
    fn a_position_that_jumps_to_the_goal_is_given_the_time_of_the_turn() {
        let jump = |t| panning(t, 0, 1, IDLE);
        assert_eq!(doubted(&AT_90, jump), Ok(2800));
        // Until a preset's position is known, the jump may be to anywhere along the way.
        let mut tracker = tracker(false);
        assert_eq!(run(&mut tracker, &preset("1"), jump), Ok(6300));
        assert_eq!(run(&mut tracker, &preset("1"), jump), Ok(2800));
    }

    #[test]
    fn a_position_that_is_seconds_old_is_not_taken_for_rest() {
        for (period, phase) in [(600, 0), (1000, 800), (1500, 300), (2000, 1800), (2000, 0)] {
            let slow = |t: u64| {
                let refreshed = ((t + phase) / period * period).saturating_sub(phase);
                panning(refreshed, 100, 4000, IDLE)
            };
            let mut tracker = tracker(false);
            for target in [preset("1"), preset("2"), preset("1"), AT_90] {
                let settled = run(&mut tracker, &target, slow).unwrap();
                assert!((4300..9000).contains(&settled), "{settled} ms, every {period} ms");
            }
        }
    }

    #[test]
    fn an_ignored_order_gives_no_photo() {
        let ignored = Err("3000: the head did not move, though it is elsewhere".to_owned());
        let mut tracker = tracker(false);
        run(&mut tracker, &preset("1"), |t| panning(t, 0, 1000, IDLE)).unwrap();
        assert_eq!(run(&mut tracker, &preset("2"), |_| at(90.0, IDLE)), ignored);
        assert_eq!(run(&mut tracker, &preset("1"), |_| at(20.0, IDLE)), ignored);
        let why = doubted(&AT_90, |_| Status::FIXED).unwrap_err();
        assert!(why.starts_with("6300: the head did not move") && why.ends_with("'none'"), "{why}");
    }

    #[test]
    fn the_lens_must_rest_too() {
        let lens = |zoom| Status { aim: Some(Aim { zoom, ..aim(0.0) }), ..Status::default() };
        let target = Target::Aim(Aim { zoom: Some(1.0), ..aim(0.0) });
        let zooming = |t: u64| (t.clamp(1000, 2000) - 1000) as f64 / 1000.0;
        assert_eq!(trusted(&target, |t| lens(Some(zooming(t)))), Ok(2300));
        assert_eq!(trusted(&target, |t| lens(Some(zooming(t) / 2.0))), Ok(5000));
        assert_eq!(trusted(&target, |_| lens(None)), Ok(6300));
    }

    #[test]
    fn a_head_that_stops_short_is_stuck() {
        let why = "3500: the head stopped at pan 45.0 tilt 0.0, short of pan 90.0 tilt 0.0";
        for is_moving in [None, Some(true)] {
            let jammed = |t: u64| panning(t.min(500), 0, 1000, is_moving);
            assert_eq!(doubted(&AT_90, jammed), Err(why.into()));
        }
    }

    #[test]
    fn pan_goes_round() {
        assert_eq!(trusted(&Target::Aim(aim(-270.0)), |t| panning(t, 0, 1000, None)), Ok(1300));
        let (from, to) = (at(170.0, IDLE), Target::Aim(aim(-160.0)));
        let millis = |is_endless| tracker(true).estimate(from, &to, None, is_endless).as_millis();
        assert_eq!((millis(true), millis(false)), (500, 5500));
    }
}
