use std::fmt;
use std::ops::Range;

use jiff::civil::{Date, Time, Weekday};
use serde::{Deserialize, Serialize};
use transom_sdk::{Timestamp, Zone};

use super::{first_moment, local};

const DAY_NAMES: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
const EVERY_DAY: [bool; 7] = [true; 7];

/// Hours of the day on the wall clock, from `start` up to but not including `stop`.
///
/// They may cross midnight, and equal times mean 24 hours. A time that daylight saving skips means
/// the next valid one, and a repeated time happens once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hours {
    start: Time,
    stop: Time,
    /// The days on which the hours start, from Monday.
    days: [bool; 7],
}

impl Hours {
    /// Hours that start on each of `days`, or every day.
    pub fn new(start: Time, stop: Time, days: Option<Vec<Weekday>>) -> Self {
        let days = days.map_or(EVERY_DAY, |days| {
            std::array::from_fn(|index| days.iter().any(|&day| day_index(day) == index))
        });
        Self { start, stop, days }
    }

    /// Whether `at` is within the hours.
    pub fn contains(&self, at: Timestamp, zone: &Zone) -> bool {
        self.periods_from(at, zone, 3).any(|period| period.contains(&at))
    }

    /// The first moment after `at` when [`Self::contains`] changes, if it ever does.
    pub fn next_change(&self, at: Timestamp, zone: &Zone) -> Option<Timestamp> {
        // Over two weeks, since daylight saving can skip the only period of one.
        const HORIZON_DAYS: usize = 17;
        let is_within = self.contains(at, zone);
        self.periods_from(at, zone, HORIZON_DAYS)
            .flat_map(|period| [period.start, period.end])
            .find(|&edge| edge > at && self.contains(edge, zone) != is_within)
    }

    /// The periods that start on that many days, counted from the day before `at`.
    fn periods_from(
        &self,
        at: Timestamp,
        zone: &Zone,
        days: usize,
    ) -> impl Iterator<Item = Range<Timestamp>> {
        let yesterday = local(at, zone).date().yesterday().ok();
        std::iter::successors(yesterday, |date| date.tomorrow().ok())
            .take(days)
            .filter(|date| self.days[day_index(date.weekday())])
            .filter_map(|date| self.period(date, zone))
    }

    fn period(&self, date: Date, zone: &Zone) -> Option<Range<Timestamp>> {
        let last_date = if self.start < self.stop { date } else { date.tomorrow().ok()? };
        let moment = |date: Date, time| first_moment(date.to_datetime(time), zone);
        Some(moment(date, self.start)..moment(last_date, self.stop))
    }
}

fn day_index(day: Weekday) -> usize {
    day.to_monday_zero_offset() as usize
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.stop)?;
        if self.days != EVERY_DAY {
            let days = DAY_NAMES.into_iter().zip(self.days);
            let names: Vec<_> = days.filter_map(|(name, is_on)| is_on.then_some(name)).collect();
            write!(f, " on {}", names.join(", "))?;
        }
        Ok(())
    }
}
