//! Values to and from text and JSON. Reading is lenient, but never guesses or loses a part.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use serde_json::{Value as Tree, json};

use crate::{Blob, Date, Error, MessageBudget, Time, Timestamp, Type, Value, Zone, excerpt};

impl Value {
    /// Reads text that is plainly of type `ty`: `87.00`, `ON`, ` 6`. `nan` is NULL.
    pub fn parse(text: &str, ty: Type, zone: &Zone) -> Result<Self, Error> {
        let outcome = match ty {
            Type::Text => Ok(text.into()),
            Type::Blob => Ok(Blob::new(text.to_owned()).into()),
            Type::Timestamp => return Timestamp::parse(text, zone).map(Self::Timestamp),
            Type::Date => return Date::parse(text, zone).map(Self::Date),
            Type::Time => return Time::parse(text, zone).map(Self::Time),
            Type::Interval => return text.parse().map(Self::Interval),
            Type::Json => {
                MessageBudget::check_json(text.as_bytes())?;
                text.parse::<Tree>().map(Self::from).map_err(|_| "it is malformed")
            }
            Type::Boolean => parse_boolean(text.trim()),
            Type::Integer => parse_integer(text.trim()),
            Type::Float => parse_float(text.trim()).map(Self::float),
        };
        outcome.map_err(|why| mismatch(text, ty, why))
    }

    /// Reads JSON as leniently as [`parse`](Self::parse) reads text.
    ///
    /// A BLOB is a string, meaning its UTF-8 bytes, or `{"base64": "…"}`.
    pub fn from_json(json: &Tree, ty: Type, zone: &Zone) -> Result<Self, Error> {
        let misplaced = |found: &str| {
            let shown = excerpt(json.to_string());
            Error::new(format!("found {found} where {} was declared: {shown}", described(ty)))
        };
        match (json, ty) {
            (Tree::Null, _) => Ok(Self::Null),
            (_, Type::Json) => Ok(json.clone().into()),
            (Tree::String(text), _) => Self::parse(text, ty, zone),
            (Tree::Object(members), Type::Blob) => {
                let encoded = members.get("base64").and_then(Tree::as_str);
                let encoded = encoded.ok_or_else(|| misplaced("an object without `base64`"))?;
                let content =
                    BASE64.decode(encoded).map_err(|_| mismatch(encoded, ty, "bad base64"))?;
                Ok(Blob::new(content).into())
            }
            (Tree::Array(_) | Tree::Object(_), Type::Text) => Ok(json.to_string().into()),
            (Tree::Array(_), _) => Err(misplaced("an array")),
            (Tree::Object(_), _) => Err(misplaced("an object")),
            (Tree::Number(n), Type::Text | Type::Integer) if n.is_u64() => {
                Self::parse(&n.to_string(), ty, zone)
            }
            (Tree::Bool(_) | Tree::Number(_), _) => Self::untyped(json).convert(ty, zone),
        }
    }

    /// JSON with no declared type: scalars become scalars, and arrays and objects stay JSON.
    pub fn untyped(json: &Tree) -> Self {
        match json {
            Tree::Null => Self::Null,
            Tree::Bool(flag) => Self::Boolean(*flag),
            Tree::Number(n) => n.as_i64().map_or_else(|| n.as_f64().into(), Self::Integer),
            Tree::String(text) => text.as_str().into(),
            Tree::Array(_) | Tree::Object(_) => json.clone().into(),
        }
    }

    /// Fits what a device said into a column of type `ty`. Unlike a cast, it never rounds.
    ///
    /// A TIMESTAMP becomes the DATE or TIME that it is then in `zone`, and a DATE its midnight there.
    pub fn convert(&self, ty: Type, zone: &Zone) -> Result<Self, Error> {
        let refuse = |why| mismatch(&self.to_string(), ty, why);
        match (self, ty) {
            _ if self.type_of().is_none_or(|own| own == ty) => Ok(self.clone()),
            (Self::Json(json), _) => Self::from_json(json, ty, zone),
            (Self::Text(text), Type::Json) => {
                MessageBudget::check_json(text.as_bytes())?;
                Self::parse(text, ty, zone).or_else(|_| Ok(self.to_json().into()))
            }
            (Self::Text(text), _) => Self::parse(text, ty, zone),
            (_, Type::Json) => Ok(self.to_json().into()),
            (Self::Blob(_), _) => Err(refuse("it is a BLOB")),
            (_, Type::Text) => Ok(self.to_string().into()),
            (Self::Boolean(flag), Type::Integer | Type::Float) => {
                Self::Integer(i64::from(*flag)).convert(ty, zone)
            }
            (Self::Integer(n), Type::Float) => Ok(Self::Float(*n as f64)),
            (Self::Float(x), Type::Integer) => whole_number(*x).map_err(refuse),
            (Self::Timestamp(at), Type::Date) => Date::of(*at, zone).map(Self::Date),
            (Self::Date(date), Type::Timestamp) => Ok(date.start(zone).into()),
            (Self::Timestamp(at), Type::Time) => Ok(Time::of(*at, zone).into()),
            (Self::Time(time), Type::Interval) => Ok(Self::Interval((*time).into())),
            (Self::Interval(_) | Self::Integer(_) | Self::Float(_), Type::Time) => {
                Self::parse(&self.to_string(), ty, zone)
            }
            (Self::Integer(n), Type::Boolean | Type::Timestamp | Type::Date | Type::Interval) => {
                Self::parse(&n.to_string(), ty, zone)
            }
            (Self::Float(x), Type::Boolean | Type::Timestamp | Type::Date | Type::Interval) => {
                Self::parse(&x.to_string(), ty, zone)
            }
            _ => Err(refuse("it is of another type")),
        }
    }

    /// What users read. A BLOB is named and not spelt out: `{"sha256", "bytes", "type"}`.
    pub fn to_json(&self) -> Tree {
        match self {
            Self::Null => Tree::Null,
            Self::Boolean(flag) => (*flag).into(),
            Self::Integer(n) => (*n).into(),
            Self::Float(x) => (*x).into(),
            Self::Text(_)
            | Self::Timestamp(_)
            | Self::Date(_)
            | Self::Time(_)
            | Self::Interval(_) => self.to_string().into(),
            Self::Blob(blob) => json!({
                "sha256": blob.digest().to_string(),
                "bytes": blob.size(),
                "type": blob.media_type(),
            }),
            Self::Json(json) => Tree::clone(json),
        }
    }
}

/// As `CAST` to `TEXT` gives it. NULL is `NULL`, and a BLOB is its SHA-256.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.pad("NULL"),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Integer(n) => n.fmt(f),
            Self::Float(x) if *x == 0.0 || (1e-6..1e15).contains(&x.abs()) => x.fmt(f),
            Self::Float(x) => fmt::LowerExp::fmt(x, f),
            Self::Text(text) => text.fmt(f),
            Self::Timestamp(timestamp) => timestamp.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Interval(interval) => interval.fmt(f),
            Self::Blob(blob) => blob.digest().fmt(f),
            Self::Json(json) => json.fmt(f),
        }
    }
}

fn mismatch(text: &str, ty: Type, why: &str) -> Error {
    let article = match ty {
        Type::Integer | Type::Interval => "an ",
        Type::Text | Type::Json => "",
        _ => "a ",
    };
    Error::new(format!("`{}` is not {article}{ty}: {why}", excerpt(text)))
}

fn described(ty: Type) -> &'static str {
    match ty {
        Type::Boolean => "a boolean",
        Type::Integer | Type::Float => "a number",
        Type::Text => "text",
        Type::Timestamp => "a timestamp",
        Type::Date => "a date",
        Type::Time => "a time of day",
        Type::Interval => "an interval",
        Type::Blob => "a BLOB",
        Type::Json => "JSON",
    }
}

fn parse_boolean(word: &str) -> Result<Value, &'static str> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    if is_one_of(["true", "on", "1"]) {
        Ok(true.into())
    } else if is_one_of(["false", "off", "0"]) {
        Ok(false.into())
    } else {
        Err("expected true, false, on, off, 1 or 0")
    }
}

fn parse_integer(text: &str) -> Result<Value, &'static str> {
    let digits = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    digits.parse().map(Value::Integer).or_else(|_| whole_number(parse_float(text)?))
}

fn whole_number(x: f64) -> Result<Value, &'static str> {
    const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;
    if !x.is_finite() {
        Ok(Value::Null)
    } else if x.fract() != 0.0 {
        Err("it has a fraction")
    } else if x.abs() > LARGEST_EXACT {
        Err("it is too large")
    } else {
        Ok(Value::Integer(x as i64))
    }
}

fn parse_float(text: &str) -> Result<f64, &'static str> {
    text.parse().map_err(|_| {
        let unsigned = text.trim_start_matches(['+', '-']);
        let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        match rest.chars().next() {
            Some(_) if rest.len() == unsigned.len() => "expected a number",
            Some(',') => "comma in a number",
            Some(_) => "text after the number",
            None => "expected a number",
        }
    })
}
