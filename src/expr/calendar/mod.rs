//! Calendar arithmetic in a time zone, right across daylight saving.

mod grid;
mod hours;
#[cfg(test)]
mod tests;

pub use grid::Grid;
pub use hours::Hours;
use jiff::Span;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset};
use transom_sdk::{Interval, Timestamp, Zone};

/// Nanoseconds in a second.
pub const SECOND: i64 = 1_000_000_000;
/// Nanoseconds in a minute.
pub const MINUTE: i64 = 60 * SECOND;
/// Nanoseconds in an hour.
pub const HOUR: i64 = 60 * MINUTE;
/// Nanoseconds in 24 hours.
pub const DAY: i64 = 24 * HOUR;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Adds months and days by the calendar, then elapsed time. `None` if that is out of range.
pub fn add(at: Timestamp, interval: Interval, zone: &Zone) -> Option<Timestamp> {
    let mut nanos = i128::from(at.nanos());
    if interval.months != 0 || interval.days != 0 {
        let moved = add_dates(local(at, zone), interval.months.into(), interval.days.into())?;
        nanos = zone.to_timestamp(moved).ok()?.as_nanosecond();
    }
    i64::try_from(nanos + i128::from(interval.nanos)).ok().map(Timestamp::from_nanos)
}

/// When a row of time `at` leaves the window (t − `range`, t].
///
/// That is `at + range`, unless the month it comes to is too short: no day of February is a month
/// after 31 January, so such a row stays until March begins.
pub fn expiry(at: Timestamp, range: Interval, zone: &Zone) -> Option<Timestamp> {
    if range.months != 0 {
        let start = local(at, zone);
        let end = add_dates(start, range.months.into(), 0)?;
        if end.day() != start.day() {
            let next_month = midnight(end.date().tomorrow().ok()?, zone);
            return add(next_month, Interval { months: 0, ..range }, zone);
        }
    }
    add(at, range, zone)
}

/// What the wall clock shows at that moment.
pub fn local(at: Timestamp, zone: &Zone) -> DateTime {
    zone.to_datetime(at.into())
}

/// The first moment of a day, which is 01:00 where daylight saving skips midnight.
pub fn midnight(date: Date, zone: &Zone) -> Timestamp {
    first_moment(date.to_datetime(Time::MIN), zone)
}

/// The first moment at which the wall clock shows `time` or later.
pub fn first_moment(time: DateTime, zone: &Zone) -> Timestamp {
    let nanos_at = |offset: Offset| {
        time.duration_since(EPOCH).as_nanos() - i128::from(offset.seconds()) * i128::from(SECOND)
    };
    saturate(match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => nanos_at(offset),
        AmbiguousOffset::Fold { before, .. } => nanos_at(before),
        AmbiguousOffset::Gap { after, .. } => {
            let before_jump = nanos_at(after);
            next_transition(saturate(before_jump), zone).map_or(before_jump, |t| t.as_nanosecond())
        }
    })
}

/// The first moment from `at` on when the wall clock shows `time`, or before that is set or starts
/// a new day.
pub fn next_showing(time: transom_sdk::Time, at: Timestamp, zone: &Zone) -> Timestamp {
    let shown = transom_sdk::Time::of(at, zone).nanos();
    let next = if time.nanos() >= shown { time.nanos() } else { DAY };
    let reached = i128::from(at.nanos()) + i128::from(next - shown);
    saturate(next_transition(at, zone).map_or(reached, |set| reached.min(set.as_nanosecond())))
}

fn next_transition(after: Timestamp, zone: &Zone) -> Option<jiff::Timestamp> {
    zone.following(after.into()).next().map(|transition| transition.timestamp())
}

/// The wall clock, but standing still through the second pass of a repeated hour.
fn steady_local(at: Timestamp, zone: &Zone) -> DateTime {
    let time = local(at, zone);
    let first = first_moment(time, zone);
    if first == at {
        return time;
    }
    next_transition(first, zone).map_or(time, |t| zone.to_offset(first.into()).to_datetime(t))
}

fn add_dates(time: DateTime, months: i64, days: i64) -> Option<DateTime> {
    let time = time.checked_add(Span::new().try_months(months).ok()?).ok()?;
    time.checked_add(Span::new().try_days(days).ok()?).ok()
}

fn saturate(nanos: i128) -> Timestamp {
    Timestamp::from_nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}
