//! Timestamps, dates and intervals as text.

use std::fmt;
use std::str::FromStr;

use jiff::civil;
use jiff::fmt::temporal::Pieces;

use crate::{Date, Error, Interval, Timestamp, Zone, excerpt};

const SECOND: i128 = 1_000_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;
const MONTH: i128 = 30 * DAY;

impl Timestamp {
    /// Reads ISO 8601, where a time with no offset is in `zone`, or a number since 1970.
    ///
    /// Seconds, milliseconds, microseconds and nanoseconds are told apart by the number's size.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self, Error> {
        let text = text.trim();
        let refuse = |why| Error::new(format!("`{}` is not a TIMESTAMP: {why}", excerpt(text)));
        let nanos = nanos_from_epoch(text)
            .or_else(|| nanos_from_calendar(text, zone))
            .ok_or_else(|| refuse("expected a form like 2025-03-04T09:15:00Z"))?;
        let nanos = nanos.try_into().map_err(|_| refuse("it is outside the years 1678 to 2261"))?;
        Ok(Self::from_nanos(nanos))
    }
}

impl Date {
    /// Reads `2025-03-04` or `20250304`. Any other [time](Timestamp::parse) gives its day in `zone`.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self, Error> {
        let text = text.trim();
        let refuse = || {
            let hint = "expected a form like 2025-03-04, in the years 1678 to 2261";
            Error::new(format!("`{}` is not a DATE: {hint}", excerpt(text)))
        };
        let is_day_only = match text.len() {
            8 => text.bytes().all(|byte| byte.is_ascii_digit()),
            length => length == 10 && text.matches('-').count() == 2,
        };
        let date = if is_day_only {
            text.parse::<civil::Date>().map_err(|_| refuse())?.try_into()
        } else {
            Timestamp::parse(text, zone).and_then(|at| Self::of(at, zone))
        };
        date.map_err(|_| refuse())
    }
}

/// ISO 8601: `2025-03-04`.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        civil::Date::from(*self).fmt(f)
    }
}

fn nanos_from_epoch(text: &str) -> Option<i128> {
    let unit = match scaled(text, 1)?.unsigned_abs() {
        ..100_000_000_000 => SECOND,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1_000,
        _ => 1,
    };
    scaled(text, unit)
}

fn nanos_from_calendar(text: &str, zone: &Zone) -> Option<i128> {
    let text = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let instant = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(local),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(local),
    };
    Some(instant.ok()?.as_nanosecond())
}

/// A decimal number times `unit`, without the rounding that a float would bring.
fn scaled(decimal: &str, unit: i128) -> Option<i128> {
    let (sign, digits) = split_sign(decimal);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut all = whole.bytes().chain(fraction.bytes()).peekable();
    if all.peek().is_none() || !all.all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole: i128 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let part =
        fraction.bytes().rev().fold(0, |rest, digit| (rest + i128::from(digit - b'0') * unit) / 10);
    Some(sign * whole.checked_mul(unit)?.checked_add(part)?)
}

fn split_sign(text: &str) -> (i128, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// RFC 3339 in UTC, without trailing zeros.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from(*self).fmt(f)
    }
}

/// Reads `5 minutes`, `1 day 02:00:00`, `1.5 h`, `PT5M`, or a bare number of seconds.
impl FromStr for Interval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let interval = match scaled(&lower, SECOND) {
            Some(nanos) => nanos.try_into().ok().map(Self::from_nanos),
            None if split_sign(&lower).1.starts_with('p') => from_iso(&lower),
            None => from_terms(&lower),
        };
        interval.ok_or_else(|| {
            let hint = "expected a form like '5 minutes' or '01:30:00'";
            Error::new(format!("`{}` is not an INTERVAL: {hint}", excerpt(text)))
        })
    }
}

fn from_iso(text: &str) -> Option<Interval> {
    let span: jiff::Span = text.parse().ok()?;
    let elapsed = jiff::SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).ok()?;
    Some(Interval {
        months: i32::from(span.get_years()) * 12 + span.get_months(),
        days: span.get_weeks() * 7 + span.get_days(),
        nanos: elapsed.as_nanos().try_into().ok()?,
    })
}

/// A sum of terms, each a number with a unit or a clock's `HH:MM[:SS]` or `MM:SS.F`.
fn from_terms(text: &str) -> Option<Interval> {
    let mut total = Interval::default();
    let mut rest = text;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || "+-.:".contains(c));
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let (nanos, coarsest) = match unit {
            "" => (clock_nanos(number)?, 1),
            _ => unit_length(unit).and_then(|length| Some((scaled(number, length)?, length)))?,
        };
        // As in PostgreSQL, a fraction of a month spills into days, and one of a day into time.
        let (months, nanos) = if coarsest >= MONTH { divide(nanos, MONTH) } else { (0, nanos) };
        let (days, nanos) = if coarsest >= DAY { divide(nanos, DAY) } else { (0, nanos) };
        total = Interval {
            months: total.months.checked_add(months.try_into().ok()?)?,
            days: total.days.checked_add(days.try_into().ok()?)?,
            nanos: total.nanos.checked_add(nanos.try_into().ok()?)?,
        };
        rest = after.trim_start_matches([' ', ',']);
        if rest.is_empty() {
            return Some(total);
        }
    }
}

fn divide(nanos: i128, unit: i128) -> (i128, i128) {
    (nanos / unit, nanos % unit)
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn clock_nanos(text: &str) -> Option<i128> {
    let (sign, clock) = split_sign(text);
    let (hours, rest) = clock.split_once(':')?;
    let (hours, (minutes, seconds)) = match rest.split_once(':') {
        Some(both) => (hours, both),
        // As in PostgreSQL, two fields with a fraction are minutes and seconds.
        None if rest.contains('.') => ("0", (hours, rest)),
        None => (hours, (rest, "0")),
    };
    let part = |digits, unit| scaled(digits, unit).filter(|nanos| (0..60 * unit).contains(nanos));
    let within_hour = part(minutes, MINUTE)? + part(seconds, SECOND)?;
    Some(sign * scaled(hours, HOUR)?.checked_add(within_hour)?)
}

fn unit_length(unit: &str) -> Option<i128> {
    Some(match unit {
        "ns" | "nanosecond" | "nanoseconds" => 1,
        "us" | "µs" | "microsecond" | "microseconds" => 1_000,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => 1_000_000,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => 7 * DAY,
        "mon" | "mons" | "month" | "months" => MONTH,
        "y" | "yr" | "yrs" | "year" | "years" => 12 * MONTH,
        _ => return None,
    })
}

/// PostgreSQL's style: `1 day 02:00:00`.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calendar = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        let mut terms: Vec<String> = (calendar.into_iter().filter(|&(count, _)| count != 0))
            .map(|(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" }))
            .collect();
        if self.nanos != 0 || terms.is_empty() {
            let sign = if self.nanos < 0 { "-" } else { "" };
            let (hours, rest) = divide(i128::from(self.nanos).abs(), HOUR);
            let (minutes, rest) = divide(rest, MINUTE);
            let (seconds, rest) = divide(rest, SECOND);
            let fraction = format!(".{rest:09}");
            let fraction = fraction.trim_end_matches(['0', '.']);
            terms.push(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"));
        }
        f.pad(&terms.join(" "))
    }
}
