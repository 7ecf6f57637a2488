//! Home Assistant's functions of dates and times.

use std::fmt;
use std::sync::Arc;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{ErrorKind, State, Value};
use transom_sdk::Zone;

use super::arguments::{Arguments, float};
use super::{Outcome, invalid};

pub const FUNCTIONS: &[&str] = &[
    "as_datetime",
    "as_local",
    "as_timestamp",
    "now",
    "timedelta",
    "timestamp_custom",
    "timestamp_local",
    "timestamp_utc",
    "utcnow",
];

/// The arguments of `timedelta`, each with its seconds.
const UNITS: &[(&str, f64)] = &[
    ("days", 86_400.0),
    ("seconds", 1.0),
    ("microseconds", 1e-6),
    ("milliseconds", 1e-3),
    ("minutes", 60.0),
    ("hours", 3600.0),
    ("weeks", 604_800.0),
];

/// Python's `datetime`.
#[derive(Debug)]
struct Time(ZonedDateTime);

/// Python's `timedelta`, in seconds.
#[derive(Debug)]
struct Delta(f64);

pub fn call(name: &str, arguments: &[Value], zone: &Zone) -> Outcome {
    let it = Arguments::new(arguments);
    let given = || Time::read(it.value()?, zone);
    let given_in =
        |zone: &Zone| Ok::<_, minijinja::Error>(Time(given()?.0.with_time_zone(zone.clone())));
    let now_in = |zone: &Zone| {
        Ok(Value::from_object(Time(Timestamp::now().to_zoned_datetime(zone.clone()))))
    };
    match name {
        "now" => now_in(zone),
        "utcnow" => now_in(&Zone::UTC),
        "as_datetime" => it.or_default(1, || given().map(Value::from_object)),
        "as_local" => given_in(zone).map(Value::from_object),
        "as_timestamp" => it.or_default(1, || Ok(given()?.seconds().into())),
        "timestamp_local" => it.or_default(1, || Ok(given_in(zone)?.iso('T').into())),
        "timestamp_utc" => it.or_default(1, || Ok(given_in(&Zone::UTC)?.iso('T').into())),
        "timestamp_custom" => it.or_default(3, || {
            let is_local = it.get(2, "local").is_none_or(|flag| flag.is_true());
            let format = it.get(1, "date_format").unwrap_or("%Y-%m-%d %H:%M:%S".into());
            given_in(&if is_local { zone.clone() } else { Zone::UTC })?.format(&format)
        }),
        _ => {
            let parts = UNITS.iter().enumerate();
            let parts = parts.map(|(position, (unit, size))| Ok(it.number(position, unit)? * size));
            parts.sum::<Outcome<f64>>().map(|seconds| Value::from_object(Delta(seconds)))
        }
    }
}

/// The seconds of a `timedelta`, or of a `datetime` since 1970.
pub fn seconds(value: &Value) -> Option<f64> {
    let delta = || value.downcast_object_ref::<Delta>().map(|delta| delta.0);
    value.downcast_object_ref().map(Time::seconds).or_else(delta)
}

/// `left + sign * right`, if those are times that can be added so.
pub fn add(left: &Value, right: &Value, sign: f64) -> Option<Value> {
    let change = sign * seconds(right)?;
    match (left.downcast_object_ref::<Time>(), right.downcast_object_ref::<Time>()) {
        (Some(time), None) => {
            let later = time.0.checked_add(SignedDuration::try_from_secs_f64(change).ok()?);
            Some(Value::from_object(Time(later.ok()?)))
        }
        (None, Some(_)) => None,
        (_, Some(_)) if sign > 0.0 => None,
        _ => Some(Value::from_object(Delta(seconds(left)? + change))),
    }
}

impl Time {
    /// A `datetime`, seconds since 1970, or ISO 8601 text, which is local unless it has an offset.
    fn read(value: &Value, zone: &Zone) -> Outcome<Self> {
        if let Some(Self(time)) = value.downcast_object_ref() {
            return Ok(Self(time.clone()));
        } else if let Ok(seconds) = float(value) {
            let time =
                SignedDuration::try_from_secs_f64(seconds).and_then(Timestamp::from_duration);
            return Ok(Self(time.map_err(invalid)?.to_zoned_datetime(Zone::UTC)));
        }
        let text = value.to_string();
        let pieces = jiff::fmt::temporal::Pieces::parse(&text).map_err(invalid)?;
        let zone = pieces.to_numeric_offset().map_or(zone.clone(), Zone::fixed);
        let time = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
        time.to_zoned_datetime(zone).map(Self).map_err(invalid)
    }

    fn seconds(&self) -> f64 {
        self.0.timestamp().as_duration().as_secs_f64()
    }

    fn iso(&self, separator: char) -> String {
        let fraction = if self.0.subsec_nanosecond() < 1000 { "" } else { "%.6f" };
        self.0.strftime(&format!("%F{separator}%T{fraction}%:z")).to_string()
    }

    fn format(&self, format: &Value) -> Outcome {
        strtime::format(format.to_string(), &self.0).map(Value::from).map_err(invalid)
    }
}

impl Object for Time {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "year" => self.0.year().into(),
            "month" => self.0.month().into(),
            "day" => self.0.day().into(),
            "hour" => self.0.hour().into(),
            "minute" => self.0.minute().into(),
            "second" => self.0.second().into(),
            _ => return None,
        })
    }

    fn call_method(self: &Arc<Self>, _: &State, name: &str, arguments: &[Value]) -> Outcome {
        match (name, arguments) {
            ("isoformat", []) => Ok(self.iso('T').into()),
            ("timestamp", []) => Ok(self.seconds().into()),
            ("strftime", [format]) => self.format(format),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iso(' '))
    }
}

impl Object for Delta {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call_method(self: &Arc<Self>, _: &State, name: &str, _: &[Value]) -> Outcome {
        (name == "total_seconds").then(|| self.0.into()).ok_or(ErrorKind::UnknownMethod.into())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0 as i64;
        let (days, rest) = (whole.div_euclid(86_400), whole.rem_euclid(86_400));
        if days != 0 {
            write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?;
        }
        write!(f, "{}:{:02}:{:02}", rest / 3600, rest / 60 % 60, rest % 60)
    }
}
