use jiff::{Span, civil};
use transom_sdk::{Date, Interval, Time, Timestamp, Zone};

use super::argument::InZone;
use super::function::functions;
use crate::expr::calendar;
use crate::expr::interval::{self, IntervalSum};
use crate::expr::outcome::{Outcome, fault, overflow};

functions! {
    /// Adds. Days and months are added to a timestamp by the calendar, in the gateway's zone. A
    /// number added to a date is days, and hours added to one are the wall clock's. A time of day
    /// goes round past midnight.
    "+", "TIMESTAMP '2026-01-31 08:00Z' + INTERVAL '1 month'" => "2026-02-28T08:00:00Z" {
        (a: i64, b: i64) -> i64 { a.checked_add(b).ok_or_else(overflow)? }
        (a: f64, b: f64) -> f64 { a + b }
        (date: Date, more: Interval, zone: InZone) -> Timestamp { shift_clock(date, more, &zone)? }
        (more: Interval, date: Date, zone: InZone) -> Timestamp { shift_clock(date, more, &zone)? }
        (at: Timestamp, more: Interval, zone: InZone) -> Timestamp { shift(at, more, &zone)? }
        (more: Interval, at: Timestamp, zone: InZone) -> Timestamp { shift(at, more, &zone)? }
        (a: Interval, b: Interval) -> Interval { IntervalSum::from(a).plus(b, 1).total()? }
        (date: Date, days: i64) -> civil::Date { add_days(date, days)? }
        (days: i64, date: Date) -> civil::Date { add_days(date, days)? }
        (date: Date, time: Time, zone: InZone) -> Timestamp { shift_clock(date, time.into(), &zone)? }
        (time: Time, date: Date, zone: InZone) -> Timestamp { shift_clock(date, time.into(), &zone)? }
        (time: Time, more: Interval) -> Time { time.wrapping_add(more) }
        (more: Interval, time: Time) -> Time { time.wrapping_add(more) }
    }

    /// Subtracts or negates. Between timestamps, a day is 24 hours.
    "-", "TIMESTAMP '2026-03-02 09:30Z' - TIMESTAMP '2026-03-01 08:00Z'" => "1 day 01:30:00" {
        (a: i64, b: i64) -> i64 { a.checked_sub(b).ok_or_else(overflow)? }
        (a: f64, b: f64) -> f64 { a - b }
        (a: Date, b: Date) -> Interval {
            interval::in_days(civil::Date::from(a).duration_since(b.into()).as_nanos())?
        }
        (a: Timestamp, b: Timestamp) -> Interval {
            interval::in_days(i128::from(a.nanos()) - i128::from(b.nanos()))?
        }
        (date: Date, less: Interval, zone: InZone) -> Timestamp {
            shift_clock(date, interval::times(less, -1)?, &zone)?
        }
        (at: Timestamp, less: Interval, zone: InZone) -> Timestamp {
            shift(at, interval::times(less, -1)?, &zone)?
        }
        (a: Interval, b: Interval) -> Interval { IntervalSum::from(a).plus(b, -1).total()? }
        (date: Date, days: i64) -> civil::Date { add_days(date, days.saturating_neg())? }
        (a: Time, b: Time) -> Interval { Interval::from_nanos(a.nanos() - b.nanos()) }
        (time: Time, less: Interval) -> Time { time.wrapping_add(interval::times(less, -1)?) }
        (a: i64) -> i64 { a.checked_neg().ok_or_else(overflow)? }
        (a: f64) -> f64 { -a }
        (a: Interval) -> Interval { interval::times(a, -1)? }
    }

    /// Multiplies.
    "*", "1.5 * INTERVAL '1 hour'" => "01:30:00" {
        (a: i64, b: i64) -> i64 { a.checked_mul(b).ok_or_else(overflow)? }
        (a: f64, b: f64) -> f64 { a * b }
        (a: Interval, b: i64) -> Interval { interval::times(a, b)? }
        (a: i64, b: Interval) -> Interval { interval::times(b, a)? }
        (a: Interval, b: f64) -> Interval { interval::scale(a, |part| part * b)? }
        (a: f64, b: Interval) -> Interval { interval::scale(b, |part| part * a)? }
    }

    /// Divides. Between integers it truncates.
    "/", "-7 / 2" => "-3" {
        (a: i64, b: i64) -> i64 { a.checked_div(divisor(b)?).ok_or_else(overflow)? }
        (a: f64, b: f64) -> f64 { a / divisor(b)? }
        (a: Interval, b: i64) -> Interval { IntervalSum::from(a).divided_by(divisor(b)?)? }
        (a: Interval, b: f64) -> Interval {
            divisor(b).and_then(|b| interval::scale(a, |x| x / b))?
        }
        (a: Interval, b: Interval) -> f64 {
            a.nominal_nanos() as f64 / divisor(b)?.nominal_nanos() as f64
        }
    }

    /// The remainder, which has the sign of the dividend.
    "%" | "mod", "-7 % 3" => "-1" {
        (a: i64, b: i64) -> i64 { a.wrapping_rem(divisor(b)?) }
        (a: f64, b: f64) -> f64 { a % divisor(b)? }
    }

    /// Raises to a power.
    "^" | "power" | "pow", "2 ^ 10" => "1024" {
        (base: f64, exponent: f64) -> f64 { base.powf(exponent) }
    }
}

/// The number, unless it is zero.
pub fn divisor<T: Default + PartialEq>(number: T) -> Outcome<T> {
    if number == T::default() { Err(fault("division by zero")) } else { Ok(number) }
}

fn add_days(date: Date, days: i64) -> Outcome<civil::Date> {
    let later =
        Span::new().try_days(days).and_then(|days| civil::Date::from(date).checked_add(days));
    later.map_err(|_| overflow())
}

/// The moment at which the wall clock shows that time.
pub fn from_wall_clock(time: civil::DateTime, zone: &Zone) -> Outcome<Timestamp> {
    zone.to_timestamp(time).ok().and_then(|at| at.try_into().ok()).ok_or_else(overflow)
}

/// Counts on the wall clock, so that a date and 8 hours is 08:00 even on the day when it changes.
fn shift_clock(date: Date, by: Interval, zone: &Zone) -> Outcome<Timestamp> {
    let in_utc = calendar::add(date.start(&Zone::UTC), by, &Zone::UTC).ok_or_else(overflow)?;
    from_wall_clock(calendar::local(in_utc, &Zone::UTC), zone)
}

fn shift(at: Timestamp, by: Interval, zone: &InZone) -> Outcome<Timestamp> {
    calendar::add(at, by, zone).ok_or_else(overflow)
}
