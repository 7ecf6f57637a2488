use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Time, Timestamp, Zone};

use super::{EPOCH, add_dates, first_moment, local, midnight, saturate, steady_local};

const SECOND: i128 = super::SECOND as i128;
const HOUR: i128 = super::HOUR as i128;
const DAY: i128 = super::DAY as i128;
const WEEK: i128 = 7 * DAY;
/// 1970 began on a Thursday.
const FIRST_MONDAY: i128 = 4 * DAY;

/// The boundaries of slides and ticks, aligned to local midnight.
///
/// Steps of up to an hour, and steps that do not divide a day, count elapsed time from each
/// midnight. Longer steps that divide a day follow the wall clock. Days are calendar days, weeks
/// start on Monday and months on the 1st.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Grid(Step, Option<Time>);

/// A grid is stored as its step, and the time of day of its boundaries if they have one.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Step(Interval),
    At { step: Interval, at: Time },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Elapsed nanoseconds, counted afresh from each midnight.
    Daily(i128),
    /// Elapsed nanoseconds since 1970, for a step such as 36 hours.
    Elapsed(i128),
    Wall(WallStep),
}

/// A step on the wall clock. Its boundaries are numbered from 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WallStep {
    Nanos(i128),
    Months(i128),
}

impl From<Grid> for Interval {
    fn from(grid: Grid) -> Self {
        match grid.0 {
            Step::Wall(WallStep::Months(months)) => Self { months: months as _, days: 0, nanos: 0 },
            Step::Daily(nanos) | Step::Elapsed(nanos) | Step::Wall(WallStep::Nanos(nanos)) => {
                Self { months: 0, days: (nanos / DAY) as _, nanos: (nanos % DAY) as _ }
            }
        }
    }
}

impl From<Grid> for Stored {
    fn from(grid: Grid) -> Self {
        let step = grid.into();
        grid.1.map_or(Self::Step(step), |at| Self::At { step, at })
    }
}

impl TryFrom<Stored> for Grid {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let grid = match stored {
            Stored::Step(step) => Self::new(step),
            Stored::At { step, at } => Self::new(step).and_then(|grid| grid.at(at)),
        };
        grid.ok_or("a step is not positive, or has a time of day and is no whole day")
    }
}

impl Grid {
    /// The grid with that step, if it is positive.
    pub fn new(step: Interval) -> Option<Self> {
        let nanos = step.nominal_nanos();
        let step = match step {
            _ if nanos <= 0 => return None,
            Interval { months, days: 0, nanos: 0 } => Step::Wall(WallStep::Months(months.into())),
            _ if nanos % DAY == 0 || (nanos > HOUR && DAY % nanos == 0) => {
                Step::Wall(WallStep::Nanos(nanos))
            }
            _ if nanos < DAY => Step::Daily(nanos),
            _ => Step::Elapsed(nanos),
        };
        Some(Self(step, None))
    }

    /// The same days, at that time on the wall clock, if its step is whole days.
    pub fn at(self, time: Time) -> Option<Self> {
        let Step::Wall(step) = self.0 else { return None };
        step.is_whole_days().then_some(Self(self.0, Some(time)))
    }

    /// The time that [`Self::at`] gave it.
    pub fn time_of_day(&self) -> Option<Time> {
        self.1
    }

    /// The last boundary at or before `at`.
    pub fn floor(&self, at: Timestamp, zone: &Zone) -> Timestamp {
        self.around(at, zone).0
    }

    /// The first boundary after `at`, or the end of time.
    pub fn next_after(&self, at: Timestamp, zone: &Zone) -> Timestamp {
        self.around(at, zone).1
    }

    /// Where the window of length `range` that ends at `boundary` starts.
    ///
    /// A range of whole steps reaches back that many boundaries, so tumbling windows neither
    /// overlap nor leave gaps when the clocks change, or where midnight cuts a step short.
    /// A later window never starts earlier.
    pub fn window_start(&self, boundary: Timestamp, range: Interval, zone: &Zone) -> Timestamp {
        let length = range.nominal_nanos();
        match (self.0, range) {
            (Step::Daily(step), Interval { months: 0, days: 0, .. }) if length % step == 0 => {
                daily_steps_back(boundary, step, length / step, zone)
            }
            (Step::Wall(wall @ WallStep::Nanos(step)), Interval { months: 0, .. })
                if length % step == 0 =>
            {
                wall.steps_back(boundary, length / step, zone)
            }
            (Step::Wall(wall @ WallStep::Months(step)), Interval { months, days: 0, nanos: 0 })
                if i128::from(months) % step == 0 =>
            {
                wall.steps_back(boundary, i128::from(months) / step, zone)
            }
            _ => self.subtract(boundary, range, zone),
        }
    }

    /// [`Self::floor`] and [`Self::next_after`] at once.
    pub fn around(&self, at: Timestamp, zone: &Zone) -> (Timestamp, Timestamp) {
        let count_from = |origin: Timestamp, step: i128| {
            let floor = nanos(at) - (nanos(at) - nanos(origin)).rem_euclid(step);
            (saturate(floor), saturate(floor + step))
        };
        match self.0 {
            Step::Daily(step) => {
                let (today, tomorrow) = WallStep::DAY.around(at, zone);
                let (floor, next) = count_from(today, step);
                (floor, next.min(tomorrow))
            }
            Step::Elapsed(step) => count_from(midnight(EPOCH.date(), zone), step),
            Step::Wall(step) => match self.1 {
                Some(time) => step.around_time(time, at, zone),
                None => step.around(at, zone),
            },
        }
    }

    fn subtract(&self, boundary: Timestamp, range: Interval, zone: &Zone) -> Timestamp {
        let start = match range {
            Interval { months: 0, days: 0, .. } => Some(boundary),
            _ => self.subtract_dates(boundary, range, zone).map(|time| first_moment(time, zone)),
        };
        saturate(start.map_or(i128::MIN, |start| nanos(start) - i128::from(range.nanos)))
    }

    fn subtract_dates(&self, end: Timestamp, range: Interval, zone: &Zone) -> Option<DateTime> {
        let falls_on_midnights = matches!(self.0, Step::Wall(step) if step.is_whole_days());
        let end = steady_local(end, zone);
        let mut start = add_dates(end, -i64::from(range.months), 0)?;
        if falls_on_midnights {
            start = start.start_of_day();
        } else if start.day() != end.day() {
            // The 29th to the 31st of March would each run through the 28th of February again.
            start = start.tomorrow().ok()?.start_of_day();
        }
        add_dates(start, 0, -i64::from(range.days))
    }
}

impl WallStep {
    const DAY: Self = Self::Nanos(DAY);

    fn around(self, at: Timestamp, zone: &Zone) -> (Timestamp, Timestamp) {
        let number = self.number_at(at, zone);
        (self.boundary(number, zone), self.boundary(number + 1, zone))
    }

    /// The same, with each boundary moved from its midnight to `time`.
    fn around_time(self, time: Time, at: Timestamp, zone: &Zone) -> (Timestamp, Timestamp) {
        let moved = |number| self.boundary_at(time, number, zone);
        let number = self.number_at(at, zone);
        let number = number - i128::from(moved(number) > at);
        (moved(number), moved(number + 1))
    }

    fn is_whole_days(self) -> bool {
        !matches!(self, Self::Nanos(step) if step < DAY)
    }

    /// The number of the last boundary at or before `at`.
    fn number_at(self, at: Timestamp, zone: &Zone) -> i128 {
        let time = local(at, zone);
        let mut number = match self {
            Self::Nanos(step) => {
                (time.duration_since(EPOCH).as_nanos() - origin(step)).div_euclid(step)
            }
            Self::Months(step) => (i128::from(time.year() - 1970) * 12
                + i128::from(time.month() - 1))
            .div_euclid(step),
        };
        // A clock that was set back has already passed later boundaries.
        while at.nanos() < i64::MAX && self.boundary(number + 1, zone) <= at {
            number += 1;
        }
        number
    }

    fn boundary(self, number: i128, zone: &Zone) -> Timestamp {
        self.boundary_at(Time::default(), number, zone)
    }

    fn boundary_at(self, time: Time, number: i128, zone: &Zone) -> Timestamp {
        let later =
            |start: DateTime| start.saturating_add(SignedDuration::from_nanos(time.nanos()));
        let end_of_time = || saturate(if number < 0 { i128::MIN } else { i128::MAX });
        self.wall_time(number).map_or_else(end_of_time, |start| first_moment(later(start), zone))
    }

    fn wall_time(self, number: i128) -> Option<DateTime> {
        match self {
            Self::Nanos(step) => {
                let nanos = number * step + origin(step);
                let seconds = (nanos / SECOND).try_into().ok()?;
                EPOCH.checked_add(SignedDuration::new(seconds, (nanos % SECOND) as i32)).ok()
            }
            Self::Months(step) => {
                let months = number * step;
                let year = (1970 + months.div_euclid(12)).try_into().ok()?;
                Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok().map(DateTime::from)
            }
        }
    }

    fn steps_back(self, boundary: Timestamp, steps: i128, zone: &Zone) -> Timestamp {
        let previous = self.number_at(saturate(nanos(boundary) - 1), zone);
        self.boundary(previous + 1 - steps, zone)
    }
}

fn origin(step: i128) -> i128 {
    if step % WEEK == 0 { FIRST_MONDAY } else { 0 }
}

/// Walks back a day at a time, since days differ in how many boundaries they have.
fn daily_steps_back(mut end: Timestamp, step: i128, mut steps: i128, zone: &Zone) -> Timestamp {
    while steps > 0 && end.nanos() > i64::MIN {
        let (start, _) = WallStep::DAY.around(saturate(nanos(end) - 1), zone);
        let boundaries = (nanos(end) - nanos(start) + step - 1) / step;
        if steps <= boundaries {
            return saturate(nanos(start) + (boundaries - steps) * step);
        }
        steps -= boundaries;
        end = start;
    }
    end
}

fn nanos(at: Timestamp) -> i128 {
    at.nanos().into()
}
