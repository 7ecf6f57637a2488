use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use jiff::civil;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A time zone.
pub type Zone = jiff::tz::TimeZone;

/// Nanoseconds since 1970 in UTC, which covers the years 1678 to 2261.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The timestamp that many nanoseconds after 1970 began.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since 1970 began.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// That much later, or the end of time.
    #[inline]
    pub fn saturating_add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(saturating_nanos(duration)))
    }

    /// That much earlier, or the beginning of time.
    #[inline]
    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(saturating_nanos(duration)))
    }

    /// The time that has passed since `earlier`, or zero if it is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(earlier.0.min(self.0)))
    }
}

#[inline]
fn saturating_nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + jiff::SignedDuration::from_nanos(timestamp.0)
    }
}

impl TryFrom<jiff::Timestamp> for Timestamp {
    type Error = std::num::TryFromIntError;

    fn try_from(timestamp: jiff::Timestamp) -> Result<Self, Self::Error> {
        timestamp.as_nanosecond().try_into().map(Self)
    }
}

/// A day of the calendar, in no zone. Like a [`Timestamp`], it is in the years 1678 to 2261.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "civil::Date")]
pub struct Date(civil::Date);

impl Date {
    /// The day that it is in `zone` at that time.
    pub fn of(at: Timestamp, zone: &Zone) -> Result<Self, Error> {
        zone.to_datetime(at.into()).date().try_into()
    }

    /// The day's first moment in `zone`, which is 01:00 where daylight saving skips midnight.
    pub fn start(self, zone: &Zone) -> Timestamp {
        let start = self.0.to_zoned_datetime(zone.clone()).and_then(|day| day.start_of_day());
        // Every date is within a timestamp's range.
        start.ok().and_then(|start| start.timestamp().try_into().ok()).unwrap_or_default()
    }
}

impl From<Date> for civil::Date {
    fn from(date: Date) -> Self {
        date.0
    }
}

impl TryFrom<civil::Date> for Date {
    type Error = Error;

    fn try_from(date: civil::Date) -> Result<Self, Error> {
        match date.year() {
            1678..=2261 => Ok(Self(date)),
            _ => Err(Error::new(format!("{date} is outside the years 1678 to 2261"))),
        }
    }
}

/// A length of time. Months and days are kept apart because the calendar decides how long they are.
///
/// Intervals compare as in PostgreSQL, with 30 days to a month and 24 hours to a day.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Interval {
    /// Calendar months.
    pub months: i32,
    /// Calendar days.
    pub days: i32,
    /// Elapsed nanoseconds.
    pub nanos: i64,
}

impl Interval {
    const NANOS_A_DAY: i128 = 86_400_000_000_000;

    /// That many elapsed nanoseconds.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self { months: 0, days: 0, nanos }
    }

    /// The length in nanoseconds, with 30 days to a month and 24 hours to a day.
    pub fn nominal_nanos(self) -> i128 {
        let days = i128::from(self.months) * 30 + i128::from(self.days);
        days * Self::NANOS_A_DAY + i128::from(self.nanos)
    }

    /// The nominal length as a duration, or zero if it is negative.
    pub fn to_duration(self) -> Duration {
        Duration::from_nanos(u64::try_from(self.nominal_nanos().max(0)).unwrap_or(u64::MAX))
    }
}

impl From<Duration> for Interval {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl PartialEq for Interval {
    fn eq(&self, other: &Self) -> bool {
        self.nominal_nanos() == other.nominal_nanos()
    }
}

impl Eq for Interval {}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Interval {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nominal_nanos().cmp(&other.nominal_nanos())
    }
}

impl Hash for Interval {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nominal_nanos().hash(state);
    }
}
