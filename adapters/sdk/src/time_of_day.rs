//! Times of day, and how people write them.

use std::fmt;

use jiff::civil;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};

use crate::{Error, Interval, Timestamp, Zone, excerpt};

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;

/// A time on the wall clock, on no particular day: from 00:00 to 24:00, which is the day's end.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "i64")]
pub struct Time(i64);

impl Time {
    /// Nanoseconds since midnight, by the wall clock.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// What the wall clock shows in `zone` at that time.
    pub fn of(at: Timestamp, zone: &Zone) -> Self {
        zone.to_datetime(at.into()).time().into()
    }

    /// The time that the clock shows `by` later. Whole days and months make no difference.
    pub fn wrapping_add(self, by: Interval) -> Self {
        Self((self.0 + by.nanos.rem_euclid(DAY)) % DAY)
    }

    /// Reads `22:00`, `8:05:30.5`, `22h30` or `10 PM`. An ISO 8601 date with a time gives that time,
    /// in `zone` if it has an offset.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self, Error> {
        let text = text.trim();
        from_clock(&text.to_ascii_lowercase()).or_else(|| from_calendar(text, zone)).ok_or_else(
            || {
                let hint = "expected a time of day like 22:00, 06:30:15 or 10:00 PM";
                Error::new(format!("`{}` is not a TIME: {hint}", excerpt(text)))
            },
        )
    }
}

fn from_clock(text: &str) -> Option<Time> {
    let halves = [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)];
    let half = halves.iter().find_map(|(word, hours)| Some((text.strip_suffix(word)?, *hours)));
    let clock = half.map_or(text, |(clock, _)| clock.trim_end());
    let (hour, rest) = match clock.split_once([':', 'h']) {
        Some((hour, "")) if clock.ends_with('h') => (hour, "0"),
        Some(both) => both,
        // A bare number could be hours, minutes or seconds.
        None => half.map(|_| (clock, "0"))?,
    };
    let (minute, second) = rest.split_once(':').unwrap_or((rest, "0"));
    let (second, fraction) = second.split_once(['.', ',']).unwrap_or((second, "0"));
    let hour = match (digits(hour, 2)?, half) {
        (hour, None) => hour,
        (hour @ 1..=12, Some((_, start))) => start + hour % 12,
        _ => return None,
    };
    let [minute, second] = [minute, second].map(|part| digits(part, 2).filter(|n| *n < 60));
    let nanos = digits(fraction, 9)? * 10_i64.pow(9 - fraction.len() as u32);
    (((hour * 60 + minute?) * 60 + second?) * SECOND + nanos).try_into().ok()
}

fn digits(text: &str, most: usize) -> Option<i64> {
    let fits = text.len() <= most && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| fits)
}

fn from_calendar(text: &str, zone: &Zone) -> Option<Time> {
    let pieces = Pieces::parse(text).ok()?;
    let written = pieces.time()?;
    match pieces.offset() {
        Some(_) => Some(Time::of(Timestamp::parse(text, zone).ok()?, zone)),
        None => Some(written.into()),
    }
}

/// From nanoseconds since midnight.
impl TryFrom<i64> for Time {
    type Error = Error;

    fn try_from(nanos: i64) -> Result<Self, Error> {
        match nanos {
            0..=DAY => Ok(Self(nanos)),
            _ => Err(Error::new("a time of day is from 00:00 to 24:00")),
        }
    }
}

impl From<civil::Time> for Time {
    fn from(time: civil::Time) -> Self {
        Self(time.duration_since(civil::Time::MIN).as_nanos() as i64)
    }
}

/// 24:00 becomes midnight.
impl From<Time> for civil::Time {
    fn from(time: Time) -> Self {
        Self::MIN.wrapping_add(jiff::SignedDuration::from_nanos(time.0))
    }
}

/// The time since midnight.
impl From<Time> for Interval {
    fn from(time: Time) -> Self {
        Self::from_nanos(time.0)
    }
}

/// ISO 8601, without trailing zeros after the seconds: `22:00:00`.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Interval::from(*self).fmt(f)
    }
}
