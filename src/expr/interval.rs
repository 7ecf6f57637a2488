//! Arithmetic on intervals.

use transom_sdk::Interval;

use super::cast::round_to_integer;
use super::outcome::{Outcome, overflow};
use crate::expr::calendar::DAY;

const DAYS_A_MONTH: i128 = 30;

/// A sum of intervals, wide enough to pass out of an interval's range and come back.
#[derive(Debug, Clone, Copy, Default)]
pub struct IntervalSum {
    pub months: i128,
    pub days: i128,
    pub nanos: i128,
}

impl IntervalSum {
    /// The sum with `times` more of `interval`.
    pub fn plus(self, interval: Interval, times: i64) -> Self {
        let add = |sum: i128, part: i64| sum.wrapping_add(i128::from(part) * i128::from(times));
        Self {
            months: add(self.months, interval.months.into()),
            days: add(self.days, interval.days.into()),
            nanos: add(self.nanos, interval.nanos),
        }
    }

    /// The sum as an interval.
    pub fn total(self) -> Outcome<Interval> {
        Ok(Interval {
            months: self.months.try_into().map_err(|_| overflow())?,
            days: self.days.try_into().map_err(|_| overflow())?,
            nanos: self.nanos.try_into().map_err(|_| overflow())?,
        })
    }

    /// Divides by a number other than zero. Parts of months become days, and parts of days hours.
    pub fn divided_by(self, divisor: i64) -> Outcome<Interval> {
        let divisor = i128::from(divisor);
        let days = self.days.saturating_add(self.months % divisor * DAYS_A_MONTH);
        let nanos = self.nanos.saturating_add(days % divisor * i128::from(DAY));
        Self { months: self.months / divisor, days: days / divisor, nanos: nanos / divisor }.total()
    }
}

impl From<Interval> for IntervalSum {
    fn from(interval: Interval) -> Self {
        Self::default().plus(interval, 1)
    }
}

/// That many nanoseconds, as days of 24 hours and the rest.
pub fn in_days(nanos: i128) -> Outcome<Interval> {
    let day = i128::from(DAY);
    IntervalSum { months: 0, days: nanos / day, nanos: nanos % day }.total()
}

/// An interval that many times over.
pub fn times(interval: Interval, factor: i64) -> Outcome<Interval> {
    IntervalSum::default().plus(interval, factor).total()
}

/// Scales each part of an interval. Parts of months become days, and parts of days hours.
pub fn scale(interval: Interval, apply: impl Fn(f64) -> f64) -> Outcome<Interval> {
    let whole = |x: f64| round_to_integer(x).map(i128::from).ok_or_else(overflow);
    let months = apply(interval.months.into());
    let days = apply(interval.days.into()) + months.fract() * DAYS_A_MONTH as f64;
    let nanos = apply(interval.nanos as f64) + days.fract() * DAY as f64;
    IntervalSum { months: whole(months.trunc())?, days: whole(days.trunc())?, nanos: whole(nanos)? }
        .total()
}
