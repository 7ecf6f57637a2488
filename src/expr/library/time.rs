//! Dates and times, and the units and fields that `date_trunc` and `date_part` name.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use transom_sdk::{self as sdk, Interval, Timestamp, Zone};

use super::argument::{FromText, InZone, LocalDay, NamedZone, keyword, text_argument};
use super::arithmetic::from_wall_clock;
use super::function::functions;
use super::maths::{integer_to_places, to_places};
use super::sun::Crossing;
use super::template::{IntervalTemplate, NumberTemplate, ReadingTemplate, Template};
use crate::expr::calendar::{self, DAY, HOUR, Hours, MINUTE, SECOND, local};
use crate::expr::cast::round_to_integer;
use crate::expr::interval::{self, IntervalSum};
use crate::expr::outcome::{Outcome, fault, overflow};

functions! {
    /// A field: `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second`,
    /// `millisecond`, `microsecond`, `dow` (Sunday is 0), `isodow` (Sunday is 7), `doy`, `isoyear`,
    /// `decade`, `epoch` or `timezone`. Also written `extract(field FROM at)`.
    "date_part", "extract(isodow FROM TIMESTAMP '2026-03-01')" => "7" {
        (field: Field, at: Timestamp, zone: InZone) -> f64 { field.of_timestamp(at, &zone) }
        (field: Field, interval: Interval) -> f64 { field.of_interval(interval)? }
    }

    /// The start of the `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second`,
    /// `millisecond`, `microsecond` or `decade`.
    "date_trunc",
    "date_trunc('day', '2026-03-01 08:00Z', 'Europe/Paris')" => "2026-02-28T23:00:00Z" {
        (unit: Unit, at: Timestamp, zone: InZone) -> Timestamp { unit.truncate(at, &zone)? }
        (unit: Unit, interval: Interval) -> Interval { unit.truncate_interval(interval) }
    }

    /// The start of the bin of that length. Bins count elapsed time from `origin`, or without one
    /// are aligned as a window's `SLIDE` is.
    "date_bin", "date_bin('15 minutes', '2026-03-01 08:44Z')" => "2026-03-01T08:30:00Z" {
        (length: Interval, at: Timestamp, origin: Timestamp) -> Timestamp {
            bin(length, at, origin)?
        }
        (length: Interval, at: Timestamp, zone: InZone) -> Timestamp { bucket(length, at, &zone)? }
    }

    /// The start of the bucket of that length, as with `date_bin`. Days and months are those of the calendar.
    "time_bucket", "time_bucket('1 month', '2026-03-14 08:44Z')" => "2026-03-01T00:00:00Z" {
        (length: Interval, at: Timestamp, zone: InZone) -> Timestamp { bucket(length, at, &zone)? }
        (length: Interval, at: Timestamp, origin: Timestamp) -> Timestamp {
            bin(length, at, origin)?
        }
    }

    /// The year.
    "year", "year('2026-03-01')" => "2026" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).year().into() }
    }

    /// The month, from 1 to 12.
    "month", "month('2026-03-01')" => "3" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).month().into() }
    }

    /// The day of the month.
    "day" | "day_of_month", "day('2026-03-01')" => "1" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).day().into() }
    }

    /// The day of the year.
    "day_of_year", "day_of_year('2026-03-01')" => "60" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).day_of_year().into() }
    }

    /// The hour, from 0 to 23.
    "hour", "hour('2026-03-01 08:44Z', 'Asia/Tokyo')" => "17" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).hour().into() }
        (time: sdk::Time) -> i64 { time.nanos() / HOUR }
    }

    /// The minute.
    "minute", "minute('2026-03-01 08:44')" => "44" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).minute().into() }
        (time: sdk::Time) -> i64 { time.nanos() % HOUR / MINUTE }
    }

    /// The whole seconds.
    "second", "second('2026-03-01 08:44:05.25')" => "5" {
        (at: Timestamp, zone: InZone) -> i64 { local(at, &zone).second().into() }
        (time: sdk::Time) -> i64 { time.nanos() % MINUTE / SECOND }
    }

    /// The microseconds past the second.
    "microsecond", "microsecond('2026-03-01 08:44:05.25')" => "250000" {
        (at: Timestamp) -> i64 { at.nanos().rem_euclid(SECOND) / 1000 }
    }

    /// The day. With a zone, it is the midnight that starts the day there.
    "date", "date('2026-03-01 08:44')" => "2026-03-01" {
        (at: LocalDay) -> Date { at.0 }
        (at: Timestamp, zone: NamedZone) -> Timestamp {
            midnight(local(at, &zone.0).date(), &zone.0)?
        }
    }

    /// The last day of the month. With a zone, it is the midnight that starts that day there.
    "last_day", "last_day('2028-02-10')" => "2028-02-29" {
        (at: LocalDay) -> Date { at.0.last_of_month() }
        (at: Timestamp, zone: NamedZone) -> Timestamp {
            midnight(local(at, &zone.0).date().last_of_month(), &zone.0)?
        }
    }

    /// That day. With a zone, it is the midnight that starts the day there.
    "make_date", "make_date(2026, 3, 1)" => "2026-03-01" {
        (year: i64, month: i64, day: i64) -> Date { date(year, month, day)? }
        (year: i64, month: i64, day: i64, zone: NamedZone) -> Timestamp {
            midnight(date(year, month, day)?, &zone.0)?
        }
    }

    /// That time of day, as the interval since midnight. `::TIME` makes a TIME of it.
    "make_time", "make_time(8, 15, 0)" => "08:15:00" {
        (hour: i64, minute: i64, second: f64) -> Interval {
            Interval::from(time(hour, minute, second)?.duration_since(Time::MIN).unsigned_abs())
        }
    }

    /// The moment at which the wall clock shows that.
    "make_timestamp" | "make_timestamptz",
    "make_timestamp(2026, 7, 1, 8, 0, 0, 'Europe/Paris')" => "2026-07-01T06:00:00Z" {
        (
            year: i64, month: i64, day: i64, hour: i64, minute: i64, second: f64, zone: InZone
        ) -> Timestamp {
            from_wall_clock(date(year, month, day)?.to_datetime(time(hour, minute, second)?), &zone)?
        }
    }

    /// An interval of those parts.
    "make_interval", "make_interval(0, 0, 1, 2, 3)" => "9 days 03:00:00" {
        (
            years: i64 = 0, months: i64 = 0, weeks: i64 = 0, days: i64 = 0, hours: i64 = 0,
            minutes: i64 = 0, seconds: f64 = 0.0
        ) -> Interval {
            let parts = [
                (12, 0, 0, years), (1, 0, 0, months), (0, 7, 0, weeks), (0, 1, 0, days),
                (0, 0, HOUR, hours), (0, 0, MINUTE, minutes), (0, 0, 1, to_nanos(seconds)?),
            ];
            let add = |sum: IntervalSum, (months, days, nanos, times)| {
                sum.plus(Interval { months, days, nanos }, times)
            };
            parts.into_iter().fold(IntervalSum::default(), add).total()?
        }
    }

    /// The moment that many seconds after 1970 began, or the one written by a template.
    "to_timestamp", "to_timestamp('01/03/26 8:44', 'DD/MM/YY HH24:MI')" => "2026-03-01T08:44:00Z" {
        (seconds: i64) -> Timestamp {
            Timestamp::from_nanos(seconds.checked_mul(SECOND).ok_or_else(overflow)?)
        }
        (seconds: f64) -> Timestamp { Timestamp::from_nanos(to_nanos(seconds)?) }
        (text: &str, template: ReadingTemplate, zone: InZone) -> Timestamp {
            let (time, offset) = template.read(text)?;
            from_wall_clock(time, &offset.map_or_else(|| zone.clone(), Zone::fixed))?
        }
    }

    /// The day written by a template. With a zone, it is the midnight that starts the day there.
    "to_date", "to_date('1 Mar 2026', 'DD Mon YYYY')" => "2026-03-01" {
        (text: &str, template: ReadingTemplate) -> Date { template.read(text)?.0.date() }
        (text: &str, template: ReadingTemplate, zone: NamedZone) -> Timestamp {
            midnight(template.read(text)?.0.date(), &zone.0)?
        }
    }

    /// Writes a time, an interval or a number by a [template](#templates).
    "to_char",
    "to_char(TIMESTAMP '2026-03-01 08:44', 'Dy FMDD Mon, HH24:MI')" => "Sun 1 Mar, 08:44" {
        (at: Timestamp, template: Template, zone: InZone) -> String { template.write(at, &zone)? }
        (interval: Interval, template: IntervalTemplate) -> String { template.write(interval)? }
        (n: i64, template: NumberTemplate) -> String { template.write(&n.to_string()) }
        (x: f64, template: NumberTemplate) -> String {
            template.write(&to_places(x, template.places() as i64, f64::round).to_string())
        }
    }

    /// The timestamp that shows, in the gateway's zone or in `shown_in`, what the wall clock shows
    /// in `zone`. Also written `at AT TIME ZONE zone`. As in PostgreSQL, that converts back if `at`
    /// is itself made by `AT TIME ZONE` in the same expression, or is `TIMESTAMP '…'` with no offset.
    "timezone", "hour(TIMESTAMP '2026-03-01 08:00Z' AT TIME ZONE 'Asia/Tokyo')" => "17" {
        (zone: NamedZone, at: Timestamp, shown_in: InZone) -> Timestamp {
            from_wall_clock(local(at, &zone.0), &shown_in)?
        }
    }

    /// The difference in months, days and time on the wall clock.
    "age", "age('2026-03-15 12:00', '2026-01-01')" => "2 mons 14 days 12:00:00" {
        (end: Timestamp, start: Timestamp, zone: InZone) -> Interval {
            age(local(end, &zone), local(start, &zone))?
        }
    }

    /// Rounds the seconds to that many decimal places. Also written `at::TIMESTAMP(places)` and
    /// `interval::INTERVAL(places)`.
    "round_seconds", "round_seconds('2026-03-01 08:44:05.678', 1)" => "2026-03-01T08:44:05.7Z" {
        (at: Timestamp, places: i64) -> Timestamp {
            Timestamp::from_nanos(round_nanos(at.nanos(), places)?)
        }
        (interval: Interval, places: i64) -> Interval {
            Interval { nanos: round_nanos(interval.nanos, places)?, ..interval }
        }
        (time: sdk::Time, places: i64) -> sdk::Time {
            round_nanos(time.nanos(), places)?.try_into().map_err(|_| overflow())?
        }
    }

    /// Whether the wall clock is then from `since` up to `till`, as `during` tells of the present.
    /// The hours may cross midnight.
    "within_hours", "within_hours('2026-03-01 23:30', '22:00', '06:00')" => "true" {
        (at: Timestamp, since: sdk::Time, till: sdk::Time, zone: InZone) -> bool {
            Hours::new(since.into(), till.into(), None).contains(at, &zone)
        }
    }

    /// When the sun rises on that day, over a level horizon, or NULL if it does not. Degrees north
    /// and east are positive.
    "sunrise", "sunrise('2026-06-21', 48.85, 2.35)" => "2026-06-21T03:47:00Z" {
        (day: sdk::Date, latitude: f64, longitude: f64, zone: InZone) -> Option<Timestamp> {
            Crossing::Rise.time(day.into(), (latitude, longitude), &zone)?
        }
        (day: Timestamp, latitude: f64, longitude: f64, zone: InZone) -> Option<Timestamp> {
            Crossing::Rise.time(local(day, &zone).date(), (latitude, longitude), &zone)?
        }
    }

    /// When the sun sets after that day's noon, or NULL if it does not.
    "sunset", "sunset('2026-06-21', 48.85, 2.35)" => "2026-06-21T19:57:51Z" {
        (day: sdk::Date, latitude: f64, longitude: f64, zone: InZone) -> Option<Timestamp> {
            Crossing::Set.time(day.into(), (latitude, longitude), &zone)?
        }
        (day: Timestamp, latitude: f64, longitude: f64, zone: InZone) -> Option<Timestamp> {
            Crossing::Set.time(local(day, &zone).date(), (latitude, longitude), &zone)?
        }
    }

    /// Turns each 24 hours into a day.
    "justify_hours", "justify_hours(INTERVAL '27 hours')" => "1 day 03:00:00" {
        (interval: Interval) -> Interval {
            let nanos = Interval { months: 0, ..interval }.nominal_nanos();
            Interval { months: interval.months, ..interval::in_days(nanos)? }
        }
    }
}

const BAD_BIN: &str = "a bin's length must be positive, and have no months if it has an origin";

fn midnight(date: Date, zone: &Zone) -> Outcome<Timestamp> {
    from_wall_clock(date.into(), zone).map(|_| calendar::midnight(date, zone))
}

/// That day of the calendar.
fn date(year: i64, month: i64, day: i64) -> Outcome<Date> {
    let date =
        || Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok();
    date().ok_or_else(|| fault(format!("there is no date {year}-{month:02}-{day:02}")))
}

/// That time of day.
fn time(hour: i64, minute: i64, second: f64) -> Outcome<Time> {
    let start = || Time::new(hour.try_into().ok()?, minute.try_into().ok()?, 0, 0).ok();
    let start = start().filter(|_| (0.0..60.0).contains(&second));
    let seconds = SignedDuration::from_nanos(to_nanos(second)?);
    start
        .map(|start| start.saturating_add(seconds))
        .ok_or_else(|| fault(format!("there is no time {hour:02}:{minute:02}:{second:02}")))
}

/// Seconds as they are written, so that 1700000000.1 gains no stray nanoseconds.
fn to_nanos(seconds: f64) -> Outcome<i64> {
    let written = seconds.abs().to_string();
    let fraction = written.find('.').and_then(|point| written[point..].parse::<f64>().ok());
    let nanos = || {
        let fraction = round_to_integer(fraction.unwrap_or(0.0).copysign(seconds) * 1e9)?;
        round_to_integer(seconds.trunc())?.checked_mul(SECOND)?.checked_add(fraction)
    };
    nanos().ok_or_else(overflow)
}

fn round_nanos(nanos: i64, places: i64) -> Outcome<i64> {
    integer_to_places(nanos, places.saturating_sub(9), |unit| unit / 2)
}

fn bucket(length: Interval, at: Timestamp, zone: &InZone<'_>) -> Outcome<Timestamp> {
    zone.floor(length, at).ok_or_else(|| fault(BAD_BIN))
}

fn bin(length: Interval, at: Timestamp, origin: Timestamp) -> Outcome<Timestamp> {
    if length.months != 0 || length.nominal_nanos() <= 0 {
        return Err(fault(BAD_BIN));
    }
    let (at, origin) = (i128::from(at.nanos()), i128::from(origin.nanos()));
    let start = at - (at - origin).rem_euclid(length.nominal_nanos());
    start.try_into().map(Timestamp::from_nanos).map_err(|_| overflow())
}

fn age(end: DateTime, start: DateTime) -> Outcome<Interval> {
    if end < start {
        return interval::times(age(start, end)?, -1);
    }
    let clock = end.time().duration_since(start.time()).as_nanos() as i64;
    let days = i32::from(end.day() - start.day()) - i32::from(clock < 0);
    let months = i32::from(end.year() - start.year()) * 12 + i32::from(end.month() - start.month());
    // As in PostgreSQL, a month that is borrowed is the one in which the span starts.
    let (months, days) = if days < 0 {
        (months - 1, days + i32::from(start.days_in_month()))
    } else {
        (months, days)
    };
    Ok(Interval { months, days, nanos: clock.rem_euclid(DAY) })
}

const MILLISECOND: i64 = SECOND / 1000;
const MICROSECOND: i64 = MILLISECOND / 1000;

/// A unit of time, by its length.
#[derive(Clone, Copy)]
pub enum Unit {
    Months(i32),
    Days(i32),
    Nanos(i64),
}

/// Something to read from a timestamp or an interval.
#[derive(Clone, Copy)]
pub enum Field {
    Unit(Unit),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
    Offset,
}

const FIELDS: &[(&str, Field)] = &[
    ("decade", Field::Unit(Unit::Months(120))),
    ("year", Field::Unit(Unit::Months(12))),
    ("quarter", Field::Unit(Unit::Months(3))),
    ("month", Field::Unit(Unit::Months(1))),
    ("week", Field::Unit(Unit::Days(7))),
    ("day", Field::Unit(Unit::Days(1))),
    ("hour", Field::Unit(Unit::Nanos(HOUR))),
    ("minute", Field::Unit(Unit::Nanos(MINUTE))),
    ("second", Field::Unit(Unit::Nanos(SECOND))),
    ("millisecond", Field::Unit(Unit::Nanos(MILLISECOND))),
    ("microsecond", Field::Unit(Unit::Nanos(MICROSECOND))),
    ("dow", Field::DayOfWeek),
    ("isodow", Field::IsoDayOfWeek),
    ("doy", Field::DayOfYear),
    ("isoyear", Field::IsoYear),
    ("epoch", Field::Epoch),
    ("timezone", Field::Offset),
];

text_argument!(Field);
text_argument!(Unit);

impl FromText<'_> for Field {
    fn parse(name: &str) -> Outcome<Self> {
        keyword(name.strip_suffix(['s', 'S']).unwrap_or(name), "field", FIELDS)
    }
}

impl FromText<'_> for Unit {
    fn parse(name: &str) -> Outcome<Self> {
        match Field::parse(name)? {
            Field::Unit(unit) => Ok(unit),
            _ => Err(fault(format!("'{name}' is not a unit of time"))),
        }
    }
}

impl Unit {
    /// The start of the unit that `at` is in.
    pub fn truncate(self, at: Timestamp, zone: &InZone<'_>) -> Outcome<Timestamp> {
        let step = match self {
            Self::Months(months) => Interval { months, days: 0, nanos: 0 },
            Self::Days(days) => Interval { months: 0, days, nanos: 0 },
            // Elapsed time is taken off, so that a repeated hour is two hours.
            Self::Nanos(step) => {
                let past = Interval::from_nanos(-(nanos_of_day(at, zone) % step));
                return calendar::add(at, past, zone).ok_or_else(overflow);
            }
        };
        zone.floor(step, at).filter(|start| start.nanos() > i64::MIN).ok_or_else(overflow)
    }

    /// An interval without its parts that are smaller than the unit.
    pub fn truncate_interval(self, interval: Interval) -> Interval {
        let Interval { months, days, nanos } = interval;
        match self {
            Self::Months(step) => Interval { months: months - months % step, days: 0, nanos: 0 },
            Self::Days(step) => Interval { months, days: days - days % step, nanos: 0 },
            Self::Nanos(step) => Interval { months, days, nanos: nanos - nanos % step },
        }
    }
}

impl Field {
    /// The field as the wall clock shows it.
    pub fn of_timestamp(self, at: Timestamp, zone: &Zone) -> f64 {
        let date = local(at, zone).date();
        match self {
            Self::Unit(Unit::Months(1)) => date.month().into(),
            Self::Unit(Unit::Months(3)) => ((date.month() + 2) / 3).into(),
            Self::Unit(Unit::Months(months)) => (i32::from(date.year()) * 12 / months).into(),
            Self::Unit(Unit::Days(1)) => date.day().into(),
            Self::Unit(Unit::Days(_)) => date.iso_week_date().week().into(),
            Self::Unit(Unit::Nanos(unit)) => clock_field(nanos_of_day(at, zone), unit),
            Self::DayOfWeek => date.weekday().to_sunday_zero_offset().into(),
            Self::IsoDayOfWeek => date.weekday().to_monday_one_offset().into(),
            Self::DayOfYear => date.day_of_year().into(),
            Self::IsoYear => date.iso_week_date().year().into(),
            Self::Epoch => seconds(at.nanos().into()),
            Self::Offset => zone.to_offset(at.into()).seconds().into(),
        }
    }

    /// The field of an interval. For `epoch`, a year is 365.25 days, and another month 30.
    pub fn of_interval(self, interval: Interval) -> Outcome<f64> {
        const YEAR_BEYOND_12_MONTHS: i128 = (5 * DAY + 6 * HOUR) as i128;
        let Interval { months, days, nanos } = interval;
        Ok(match self {
            Self::Unit(Unit::Months(1)) => (months % 12).into(),
            Self::Unit(Unit::Months(3)) => (months % 12 / 3 + 1).into(),
            Self::Unit(Unit::Months(unit)) => (months / unit).into(),
            Self::Unit(Unit::Days(unit)) => (days / unit).into(),
            Self::Unit(Unit::Nanos(unit)) => clock_field(nanos, unit),
            Self::Epoch => {
                seconds(interval.nominal_nanos() + i128::from(months / 12) * YEAR_BEYOND_12_MONTHS)
            }
            _ => return Err(fault("a field that an INTERVAL does not have")),
        })
    }
}

/// The time of day on the wall clock.
fn nanos_of_day(at: Timestamp, zone: &Zone) -> i64 {
    local(at, zone).time().duration_since(jiff::civil::Time::MIN).as_nanos() as i64
}

/// Seconds and their fractions are each the whole of the part past the minute.
fn clock_field(nanos: i64, unit: i64) -> f64 {
    match unit {
        HOUR => (nanos / HOUR) as f64,
        MINUTE => (nanos % HOUR / MINUTE) as f64,
        _ => (nanos % MINUTE) as f64 / unit as f64,
    }
}

fn seconds(nanos: i128) -> f64 {
    let second = i128::from(SECOND);
    match nanos.unsigned_abs() >> f64::MANTISSA_DIGITS {
        0 => nanos as f64 / SECOND as f64,
        _ => (nanos / second) as f64 + (nanos % second) as f64 / SECOND as f64,
    }
}
