//! Dates and times in the spellings that spreadsheets and loggers use.

use std::sync::LazyLock;

use jiff::SignedDuration;
use jiff::civil::Date;
use regex::{Captures, Regex};
use serde::Deserialize;
use transom_sdk::{Timestamp, Zone, excerpt};

use super::hint_help;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Spreadsheets count days from here, which puts the years 2000 to 2099 in this range.
const DAY_ZERO: Date = Date::constant(1899, 12, 30);
const LIKELY_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dates {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
    /// Year, month, day
    Ymd,
    /// A spreadsheet's count of days
    Days,
    /// Seconds since 1970
    Seconds,
}

#[expect(clippy::unwrap_used, reason = "the pattern is fixed, and tested")]
static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix)^
        (?: (?:mon|tue|wed|thu|fri|sat|sun)[a-z]* [,.]? \s+ )?
        (?: (?<a>[0-9]{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?<gap>[-/.,\s]+)
            (?<b>[0-9]{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s]+
            (?<c>[0-9]{4}|[0-9]{1,2})
          | (?<year>[12][0-9]{3}) (?<month>[0-9]{2}) (?<day>[0-9]{2}) )
        (?: (?:[T_,\s]|at)*
            (?<hour>[0-9]{1,2}) (?:[:.h]?(?<minute>[0-9]{2}))? (?:[:.]?(?<second>[0-9]{2}))?
            (?:[.,](?<fraction>[0-9]{1,9}))?
            \s* (?:(?<half>[ap])\.?m\.?)?
            \s* (?<utc>z|utc|gmt)? (?<offset>[-+][0-9]{2}(?::?[0-9]{2})?)? )?
        $";
    Regex::new(pattern).unwrap()
});

impl Dates {
    /// The order that these cells can only be in.
    pub(super) fn infer<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let dates = cells.filter(|cell| cell.len() >= 6 && cell.parse::<f64>().is_err());
        let mut shown = dates.filter_map(|cell| match *candidates(&DATE_TIME.captures(cell)?) {
            [(order @ (Self::Dmy | Self::Mdy), _)] => Some(order),
            _ => None,
        });
        let first = shown.next()?;
        shown.all(|other| other == first).then_some(first)
    }
}

/// Reads a time. The first bare number settles what the later ones are.
pub fn read(text: &str, dates: &mut Option<Dates>, zone: &Zone) -> Result<Timestamp, String> {
    let captures = DATE_TIME.captures(text);
    let number = text.replace(',', ".");
    let ambiguous = |what: &str, hints| {
        format!("`{}` may be {what}; {}", excerpt(text), hint_help("dates", hints))
    };
    let standard = match (number.parse::<f64>(), captures, *dates) {
        (Ok(days), _, Some(Dates::Days)) => from_days(days),
        (Ok(days), _, None) if LIKELY_DAYS.contains(&days) => {
            return Err(ambiguous(
                "a spreadsheet's count of days, or seconds",
                ["days", "seconds"],
            ));
        }
        (Ok(_), Some(captures), None) if text.len() == 8 && !candidates(&captures).is_empty() => {
            return Err(ambiguous("a date, or seconds", ["ymd", "seconds"]));
        }
        (Ok(_), Some(captures), order) if order == Some(Dates::Ymd) || text.len() == 14 => {
            candidates(&captures).first().and_then(|&(_, date)| with_time(date, &captures))
        }
        (Ok(_), ..) => {
            dates.get_or_insert(Dates::Seconds);
            Some(number)
        }
        (Err(_), Some(captures), order) => {
            let candidates = candidates(&captures);
            match (candidates.iter().find(|(it, _)| Some(*it) == order), candidates.as_slice()) {
                (None, [(_, one), (_, other), ..]) if one != other => {
                    let [one, other] = [one, other].map(|date| date.strftime("%-d %B %Y"));
                    return Err(ambiguous(&format!("{one} or {other}"), ["dmy", "mdy"]));
                }
                (None, [(_, date), ..]) | (Some((_, date)), _) => with_time(*date, &captures),
                (None, []) => None,
            }
        }
        (Err(_), None, _) => None,
    };
    let time = standard.and_then(|standard| Timestamp::parse(&standard, zone).ok());
    time.map_or_else(|| Timestamp::parse(text, zone).map_err(|why| why.to_string()), Ok)
}

/// Each order in which the three parts make a date.
fn candidates(captures: &Captures) -> Vec<(Dates, Date)> {
    let part = |name| captures.name(name).map_or("", |part| part.as_str());
    let (a, b, c) = (part("a"), part("b"), part("c"));
    let orders = match a.len() {
        0 => vec![(Dates::Ymd, [part("year"), part("month"), part("day")])],
        4 if a.parse::<i16>().is_ok() => vec![(Dates::Ymd, [a, b, c])],
        // Nobody writes the month first with points.
        _ if part("gap").starts_with('.') && a.parse::<i8>().is_ok() => {
            vec![(Dates::Dmy, [c, b, a])]
        }
        _ => vec![(Dates::Dmy, [c, b, a]), (Dates::Mdy, [c, a, b])],
    };
    orders.into_iter().filter_map(|(order, parts)| Some((order, date(parts)?))).collect()
}

fn date([year, month, day]: [&str; 3]) -> Option<Date> {
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (2, year @ ..69) => 2000 + year,
        (2, year) => 1900 + year,
        (4, year) => year,
        _ => return None,
    };
    let named = || (1..).zip(MONTHS).find(|(_, name)| name.starts_with(&month.to_lowercase()));
    let month = month.parse().ok().or_else(|| Some(named()?.0))?;
    Date::new(year, month, day.parse().ok()?).ok()
}

/// `date` at the time of day that was spelt, in ISO 8601.
fn with_time(date: Date, captures: &Captures) -> Option<String> {
    let part = |name, default| captures.name(name).map_or(default, |part| part.as_str());
    let hour: u8 = part("hour", "0").parse().ok()?;
    let hour = match part("half", "") {
        "" => hour,
        _ if !(1..=12).contains(&hour) => return None,
        "a" | "A" => hour % 12,
        _ => hour % 12 + 12,
    };
    let (minute, second, fraction) =
        (part("minute", "00"), part("second", "00"), part("fraction", "0"));
    let offset = part("offset", if captures.name("utc").is_some() { "Z" } else { "" });
    Some(format!("{date}T{hour:02}:{minute}:{second}.{fraction}{offset}"))
}

/// A spreadsheet keeps a time of day to about a millisecond.
fn from_days(days: f64) -> Option<String> {
    let date = DAY_ZERO.checked_add(jiff::Span::new().try_days(days.floor() as i64).ok()?).ok()?;
    let time = SignedDuration::from_millis((days.fract() * 86_400_000.0).round() as i64);
    Some(date.at(0, 0, 0, 0).checked_add(time).ok()?.to_string())
}
