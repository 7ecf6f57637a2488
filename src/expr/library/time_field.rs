//! The units and fields that `date_trunc` and `date_part` name.

use transom_sdk::{Interval, Timestamp, Zone};

use super::argument::{Spelled, keyword, spelled_argument};
use crate::expr::calendar::{self, DAY, Grid, HOUR, MINUTE, SECOND, local};
use crate::expr::outcome::{Outcome, fault, overflow};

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

spelled_argument!(Field);
spelled_argument!(Unit);

impl Spelled<'_> for Field {
    fn parse(name: &str) -> Outcome<Self> {
        keyword(name.strip_suffix(['s', 'S']).unwrap_or(name), "field", FIELDS)
    }
}

impl Spelled<'_> for Unit {
    fn parse(name: &str) -> Outcome<Self> {
        match Field::parse(name)? {
            Field::Unit(unit) => Ok(unit),
            _ => Err(fault(format!("'{name}' is not a unit of time"))),
        }
    }
}

impl Unit {
    /// The start of the unit that `at` is in.
    pub fn truncate(self, at: Timestamp, zone: &Zone) -> Outcome<Timestamp> {
        let step = match self {
            Self::Months(months) => Interval { months, days: 0, nanos: 0 },
            Self::Days(days) => Interval { months: 0, days, nanos: 0 },
            // Elapsed time is taken off, so that a repeated hour is two hours.
            Self::Nanos(step) => {
                let past = Interval::from_nanos(-(nanos_of_day(at, zone) % step));
                return calendar::add(at, past, zone).ok_or_else(overflow);
            }
        };
        let start = Grid::new(step).map(|grid| grid.floor(at, zone));
        start.filter(|start| start.nanos() > i64::MIN).ok_or_else(overflow)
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
