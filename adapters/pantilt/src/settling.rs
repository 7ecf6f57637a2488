//! Decides, from what a head says after an order, when it has come to rest. It does no I/O.
//!
//! No single sign is trusted: heads report "idle" before they start, "done" before they arrive,
//! and "moving" for ever.

use std::ops::Range;
use std::time::Duration;

use crate::{Aim, Status, Target};

/// A head this close to its target has arrived, in degrees.
const ARRIVED: f64 = 1.0;
const ZOOM_ARRIVED: f64 = 0.02;
/// Readings of a head at rest differ by no more than this, in degrees.
const JITTER: f64 = 0.15;
const ZOOM_JITTER: f64 = 0.002;
/// How long a head may take to start. Until then, rest at an unknown target proves nothing.
pub const START_UP: Duration = Duration::from_secs(1);
/// A head that has not moved for this long is not going to.
const STALL: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Unsettled,
    Settled,
    Stuck(String),
}

/// One move. Times count from the order.
pub struct Settling<'a> {
    target: &'a Target,
    /// How long the head must be seen at rest.
    settle: Duration,
    /// The longest that any move takes, for the axes that a head tells nothing of.
    longest_move: Duration,
    /// Where it has been since when.
    rest: Option<(Aim, Duration)>,
    has_moved: bool,
    /// Since when it has not said that it is moving.
    idle_since: Option<Duration>,
}

impl<'a> Settling<'a> {
    pub fn new(target: &'a Target, settle: Duration, longest_move: Duration) -> Self {
        Self { target, settle, longest_move, rest: None, has_moved: false, idle_since: None }
    }

    /// Takes in a status that was true at some moment of `asked`.
    pub fn observe(&mut self, status: Status, asked: Range<Duration>) -> Progress {
        if status.has_given_up && *self.target != Target::Here {
            return Progress::Stuck("the head gave up the move".into());
        }
        let now = asked.start;
        if let Some(aim) = status.aim
            && self.rest.is_none_or(|(rest, _)| has_stirred(rest, aim))
        {
            self.has_moved |= self.rest.replace((aim, asked.end)).is_some();
        }
        self.idle_since = match status.is_moving {
            Some(true) => None,
            _ => self.idle_since.or(Some(asked.end)),
        };
        let is_idle = self.idle_since.is_some_and(|since| now >= since + self.settle);
        let is_overdue = now >= self.longest_move + self.settle;
        let has_started = now >= START_UP + self.settle;

        let Some((aim, since)) = status.aim.and(self.rest) else {
            let is_heard = status.is_moving.is_some() && self.rest.is_none();
            let is_due = *self.target == Target::Here || (is_heard && has_started) || is_overdue;
            return settled_if(is_idle && is_due);
        };
        let is_stalled = now >= since + STALL.max(self.settle);
        let is_at_rest = (now >= since + self.settle && is_idle) || is_stalled;
        match *self.target {
            Target::Here => settled_if(is_at_rest),
            // Some heads report no new position until they arrive.
            Target::Preset(_) if self.idle_since.is_none() && !self.has_moved => {
                settled_if(is_stalled && is_overdue)
            }
            Target::Preset(_) => settled_if(is_at_rest && has_started),
            Target::Aim(target) if aim.degrees_from(target) > ARRIVED => {
                match is_stalled && is_idle {
                    true => {
                        Progress::Stuck(format!("the head stopped at {aim}, short of {target}"))
                    }
                    false => Progress::Unsettled,
                }
            }
            Target::Aim(target) => settled_if(match aim.zoom_from(target) {
                // A lens may end where the protocol's range does not.
                Some(off) if off > ZOOM_ARRIVED => is_stalled,
                None if target.zoom.is_some() => is_at_rest && is_overdue,
                _ => is_at_rest,
            }),
        }
    }

    /// Whether a head that had settled has since been moved, as by someone with a joystick.
    pub fn is_disturbed(&self, status: Status) -> bool {
        let has_left = self.rest.zip(status.aim).is_some_and(|((a, _), b)| has_stirred(a, b));
        has_left || (self.idle_since.is_some() && status.is_moving == Some(true))
    }
}

fn has_stirred(from: Aim, to: Aim) -> bool {
    from.degrees_from(to) > JITTER || from.zoom_from(to).is_some_and(|off| off > ZOOM_JITTER)
}

fn settled_if(is_settled: bool) -> Progress {
    if is_settled { Progress::Settled } else { Progress::Unsettled }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_90: Target = Target::Aim(Aim { pan: 90.0, tilt: 0.0, zoom: None });

    /// When the move ends, in ms, and how, for a head that is asked every 100 ms.
    fn end(target: &Target, head: impl Fn(u64) -> Status) -> Option<(u64, Progress)> {
        let ms = Duration::from_millis;
        let mut settling = Settling::new(target, ms(300), ms(6000));
        let progress = |t| (t, settling.observe(head(t), ms(t)..ms(t)));
        (0..20_000).step_by(100).map(progress).find(|(_, it)| *it != Progress::Unsettled)
    }

    fn settles(target: &Target, head: impl Fn(u64) -> Status) -> Option<u64> {
        end(target, head).filter(|(_, how)| *how == Progress::Settled).map(|(t, _)| t)
    }

    /// A head that pans to 90° between these times.
    fn panning(t: u64, from: u64, to: u64, is_moving: Option<bool>) -> Status {
        let pan = 90.0 * (t.clamp(from, to) - from) as f64 / (to - from) as f64;
        Status { aim: Some(Aim { pan, tilt: 0.0, zoom: Some(0.0) }), is_moving, ..Status::FIXED }
    }

    #[test]
    fn it_settles_after_it_has_arrived_whatever_it_claims() {
        for target in [AT_90, Target::Preset("1".into())] {
            assert_eq!(settles(&target, |t| panning(t, 800, 2000, None)), Some(2300));
            assert_eq!(settles(&target, |t| panning(t, 800, 2000, Some(false))), Some(2300));
            assert_eq!(settles(&target, |t| panning(t, 800, 2000, Some(t < 2500))), Some(2800));
            assert_eq!(settles(&target, |t| panning(t, 800, 2000, Some(true))), Some(5000));
            let told_late = |t| panning(t, 4900, 5000, Some(t < 5000));
            assert_eq!(settles(&target, told_late), Some(5300));
        }
    }

    #[test]
    fn a_head_that_is_there_already_waits_only_if_it_cannot_know() {
        let there = |t| panning(t + 1, 0, 1, None);
        assert_eq!(settles(&AT_90, there), Some(300));
        assert_eq!(settles(&Target::Preset("1".into()), there), Some(1300));
    }

    #[test]
    fn a_head_that_tells_less_is_given_longer() {
        let busy = |t| Status { is_moving: Some((500..4000).contains(&t)), ..Status::FIXED };
        assert_eq!(settles(&AT_90, busy), Some(4300));
        assert_eq!(settles(&AT_90, |_| Status::default()), Some(6300));
        assert_eq!(settles(&Target::Here, |_| Status::FIXED), Some(300));
    }

    #[test]
    fn the_lens_must_rest_too() {
        let aim = |zoom| Aim { pan: 0.0, tilt: 0.0, zoom };
        let lens = |zoom| Status { aim: Some(aim(zoom)), ..Status::default() };
        let target = Target::Aim(aim(Some(1.0)));
        let zooming = |t: u64| (t.clamp(1000, 2000) - 1000) as f64 / 1000.0;
        assert_eq!(settles(&target, |t| lens(Some(zooming(t)))), Some(2300));
        assert_eq!(settles(&target, |t| lens(Some(zooming(t) / 2.0))), Some(5000));
        assert_eq!(settles(&target, |_| lens(None)), Some(6300));
    }

    #[test]
    fn a_head_that_stops_short_is_stuck() {
        let why = "the head stopped at pan 45.0 tilt 0.0 zoom 0.00, short of pan 90.0 tilt 0.0";
        let jammed = |t: u64| panning(t.min(500), 0, 1000, None);
        assert_eq!(end(&AT_90, jammed), Some((3500, Progress::Stuck(why.into()))));
    }

    #[test]
    fn pan_goes_round() {
        let target = Target::Aim(Aim { pan: -270.0, tilt: 0.0, zoom: None });
        assert_eq!(settles(&target, |t| panning(t, 0, 1000, None)), Some(1300));
    }
}
