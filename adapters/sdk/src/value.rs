use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{Blob, Date, Interval, Json, Text, Time, Timestamp, Zone};

/// The type of a column, a parameter or an expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Type {
    /// True or false.
    Boolean,
    /// A signed 64-bit integer.
    Integer,
    /// A finite 64-bit floating-point number.
    Float,
    /// Unicode text.
    Text,
    /// A point in time.
    Timestamp,
    /// A length of time.
    Interval,
    /// Bytes, such as a photo.
    Blob,
    /// A JSON document.
    Json,
    /// A day of the calendar.
    Date,
    /// A time of day.
    Time,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Integer => "INTEGER",
            Self::Float => "FLOAT",
            Self::Text => "TEXT",
            Self::Timestamp => "TIMESTAMP",
            Self::Interval => "INTERVAL",
            Self::Blob => "BLOB",
            Self::Json => "JSON",
            Self::Date => "DATE",
            Self::Time => "TIME",
        })
    }
}

/// One value of a row.
///
/// Values are totally ordered, with NULL last and equal to itself. That is the order of sorted
/// output, not SQL's three-valued comparison. The serde form is for saving state; see
/// [`Value::to_json`] for what users and devices read.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// See [`Type::Boolean`].
    Boolean(bool),
    /// See [`Type::Integer`].
    Integer(i64),
    /// See [`Type::Float`]. Make one with [`Value::float`].
    Float(f64),
    /// See [`Type::Text`].
    Text(Text),
    /// See [`Type::Timestamp`].
    Timestamp(Timestamp),
    /// See [`Type::Interval`].
    Interval(Interval),
    /// See [`Type::Blob`].
    Blob(Blob),
    /// See [`Type::Json`].
    Json(Json),
    /// See [`Type::Date`].
    Date(Date),
    /// See [`Type::Time`].
    Time(Time),
}

impl Value {
    /// A float, or NULL for NaN and the infinities. Negative zero becomes zero.
    #[inline]
    pub fn float(x: f64) -> Self {
        if x.is_finite() { Self::Float(x + 0.0) } else { Self::Null }
    }

    /// The value's type. NULL has none.
    #[inline]
    pub fn type_of(&self) -> Option<Type> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(_) => Type::Boolean,
            Self::Integer(_) => Type::Integer,
            Self::Float(_) => Type::Float,
            Self::Text(_) => Type::Text,
            Self::Timestamp(_) => Type::Timestamp,
            Self::Interval(_) => Type::Interval,
            Self::Blob(_) => Type::Blob,
            Self::Json(_) => Type::Json,
            Self::Date(_) => Type::Date,
            Self::Time(_) => Type::Time,
        })
    }

    /// Whether this is NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The text, if this is text.
    pub fn as_text(&self) -> Option<&Text> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if this is an integer or a float.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(n) => Some(n as f64),
            Self::Float(x) => Some(x),
            _ => None,
        }
    }

    /// The time, if this is a timestamp, or a date, which starts at its midnight in `zone`.
    pub fn as_timestamp(&self, zone: &Zone) -> Option<Timestamp> {
        match *self {
            Self::Timestamp(at) => Some(at),
            Self::Date(date) => Some(date.start(zone)),
            _ => None,
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            // A month is as long as 30 days, but a row with one cannot stand in for a row with the other.
            (Self::Interval(a), Self::Interval(b)) => {
                (a, a.months, a.days).cmp(&(b, b.months, b.days))
            }
            (Self::Blob(a), Self::Blob(b)) => a.cmp(b),
            (Self::Json(a), Self::Json(b)) => a.cmp(b),
            (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            _ => (self.is_null(), self.type_of()).cmp(&(other.is_null(), other.type_of())),
        }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0xFF),
            Self::Boolean(value) => value.hash(state),
            Self::Integer(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Text(value) => value.hash(state),
            Self::Timestamp(value) => value.hash(state),
            Self::Interval(value) => value.hash(state),
            Self::Blob(value) => value.hash(state),
            Self::Json(value) => value.hash(state),
            Self::Date(value) => value.hash(state),
            Self::Time(value) => value.hash(state),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Boolean, i64 => Integer, &str => Text, String => Text, Text => Text,
    Timestamp => Timestamp, Interval => Interval, Blob => Blob, Json => Json,
    serde_json::Value => Json, Date => Date, Time => Time,
}

impl From<f64> for Value {
    fn from(x: f64) -> Self {
        Self::float(x)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
