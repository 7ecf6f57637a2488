//! Lengths of time that are written as bare numbers, with the unit in their heading.

use std::borrow::Cow;

use transom_sdk::{Type, Value, Zone, excerpt};

use super::dates::Dates;
use super::{Hints, numbers};

/// The units that count at the end of a heading with no brackets. `Day` or `Mon` may mean otherwise.
const PLAIN_UNITS: [&str; 5] = ["seconds", "minutes", "hours", "days", "weeks"];

/// `text` as an interval is written.
pub fn with_unit<'a>(text: &'a str, heading: &str, hints: &Hints) -> Result<Cow<'a, str>, String> {
    let number = numbers::plain(text, hints.decimal)?;
    if !number.parse().is_ok_and(|it: f64| it != 0.0) {
        return Ok(text.into());
    }
    let hinted = match hints.dates {
        Some(Dates::Days) => Some("days".to_owned()),
        Some(Dates::Seconds) => Some("seconds".to_owned()),
        _ => None,
    };
    let unit = unit_of(heading).or(hinted).ok_or_else(|| {
        let text = excerpt(text);
        format!("`{text}` has no unit; write one, as in `{text} min`, or end the heading with one, as in `(min)`")
    })?;
    Ok(format!("{number} {unit}").into())
}

fn unit_of(heading: &str) -> Option<String> {
    let heading = heading.trim_end_matches(|it: char| !it.is_alphabetic()).to_lowercase();
    let rest = heading.trim_end_matches(char::is_alphabetic);
    let (unit, is_set_off) = (&heading[rest.len()..], rest.trim_end().ends_with(['(', '[', ',']));
    let is_unit =
        is_set_off && Value::parse(&format!("1 {unit}"), Type::Interval, &Zone::UTC).is_ok();
    (is_unit || PLAIN_UNITS.contains(&unit)).then(|| unit.to_owned())
}
