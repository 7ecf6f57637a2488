//! `CAST`.

use serde::de::IgnoredAny;
use transom_sdk::{Blob, Date, Time, Type, Value, Zone, excerpt};

/// Whether `CAST` goes from one type to the other.
pub fn can_cast(from: Type, to: Type) -> bool {
    let is_number = |ty| matches!(ty, Type::Boolean | Type::Integer | Type::Float);
    let holds_anything = |ty| matches!(ty, Type::Text | Type::Json);
    let is_time = |ty| matches!(ty, Type::Timestamp | Type::Date);
    let are_alike = (is_number(from) && is_number(to)) || (is_time(from) && is_time(to));
    let is_clock = matches!(
        (from, to),
        (Type::Timestamp | Type::Interval, Type::Time) | (Type::Time, Type::Interval)
    );
    from == to || holds_anything(from) || holds_anything(to) || are_alike || is_clock
}

/// The value as that type, or why it is not one. A FLOAT is rounded to an INTEGER, halves away from
/// zero, and a JSON string loses its quotes.
pub fn cast(value: &Value, to: Type, zone: &Zone) -> Result<Value, String> {
    let converted = match (value, to) {
        (Value::Float(x), Type::Integer) => {
            let rounded = round_to_integer(*x).map(Value::Integer);
            return rounded.ok_or_else(|| format!("overflow in the cast of {value} to INTEGER"));
        }
        (Value::Json(json), Type::Integer) if json.is_f64() => {
            return cast(&Value::untyped(json), to, zone);
        }
        (Value::Integer(_) | Value::Float(_), Type::Boolean) => {
            Ok((value.as_f64() != Some(0.0)).into())
        }
        (Value::Interval(length), Type::Time) => Ok(Time::default().wrapping_add(*length).into()),
        (Value::Blob(_), Type::Text) => Ok(value.to_string().into()),
        // A device means seconds since 1970 by a number, but a person means a day by `20260301`.
        (Value::Text(text), Type::Timestamp) if text.trim().len() == 8 => {
            let day = Date::parse(text, zone).ok().filter(|_| text.trim().parse::<u32>().is_ok());
            day.map_or_else(|| Value::parse(text, to, zone), |day| Ok(day.start(zone).into()))
        }
        (Value::Text(text), Type::Blob) if text.starts_with("\\x") => {
            let digits: String = text[2..].split_ascii_whitespace().collect();
            let bytes = hex::decode(digits).map(|bytes| Blob::new(bytes).into());
            return bytes
                .map_err(|why| format!("`{}` is not a BLOB: {why}", excerpt(text.as_str())));
        }
        (Value::Text(text), Type::Boolean) => match text.trim().to_ascii_lowercase().as_str() {
            "t" | "y" | "yes" => Ok(true.into()),
            "f" | "n" | "no" => Ok(false.into()),
            _ => Value::parse(text, to, zone),
        },
        (Value::Text(text), _) => Value::parse(text, to, zone),
        _ => value.convert(to, zone),
    };
    converted.map_err(|error| error.to_string())
}

/// The nearest integer, halves away from zero, if it is in range.
pub fn round_to_integer(x: f64) -> Option<i64> {
    const LIMIT: f64 = -(i64::MIN as f64);
    let rounded = x.round();
    (-LIMIT..LIMIT).contains(&rounded).then_some(rounded as i64)
}

/// Whether a text is JSON that could not be taken for a plain word or number.
pub fn is_json_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"'])
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
