//! Dates and times in the spellings that spreadsheets and loggers use.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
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

/// When a zone's letters are looked up, if no date goes with them.
const RECENT: DateTime = DateTime::constant(2024, 1, 1, 0, 0, 0, 0);

#[derive(
    Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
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
            (?<hour>[0-9]{1,2}) (?<minute>[:.h]?[0-9]{2}|:[0-9])? (?<second>[:.]?[0-9]{2}|:[0-9])?
            (?:[.,](?<fraction>[0-9]{1,9}))?
            \s* (?:(?<half>[ap])\.?m\.?)?
            \s* (?: (?<utc>z|utc|gmt)? \s? (?<offset>[-+][0-9]{1,2}(?::?[0-9]{2})?)?
                  | \(? (?<letters>[a-z]{3,5}) \)? ) )?
        $";
    Regex::new(pattern).unwrap()
});

/// A zone as a heading names it: `GMT-05:00`, `Europe/Paris` or `(CET)`.
#[expect(clippy::unwrap_used, reason = "the pattern is fixed, and tested")]
static ZONE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?:^|[^A-Za-z]) (?<utc>(?i:utc|gmt)) (?:\s?(?<offset>[-+][0-9]{1,2}(?::?[0-9]{2})?))?
            (?:$|[^A-Za-z])
        | (?<name>(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific)/[-A-Za-z_/]+)
        | [(\[] (?<letters>[A-Z]{1,3}[DEST]T) (?:/[A-Z]{3,5})? [)\]]";
    Regex::new(pattern).unwrap()
});

/// What a cell says of a time.
#[derive(Debug, Clone, Copy)]
pub struct Time {
    pub first: Timestamp,
    /// The second time that the wall clock showed the same, if it was set back.
    pub second: Option<Timestamp>,
}

impl From<Timestamp> for Time {
    fn from(first: Timestamp) -> Self {
        Self { first, second: None }
    }
}

/// The zone of the times under `heading`, which is `zone` unless the heading names another.
pub fn zone_of_heading(heading: &str, zone: &Zone) -> Result<Zone, String> {
    let Some(named) = ZONE.captures(heading) else { return Ok(zone.clone()) };
    match (named.name("name"), named.name("letters")) {
        (Some(name), _) => crate::format::time::zone(name.as_str()),
        // People write the winter's letters for the whole year.
        (_, Some(letters)) => offset_named(letters.as_str(), zone, RECENT).map(|_| zone.clone()),
        _ => written_offset(&named)
            .map(Zone::fixed)
            .ok_or_else(|| format!("`{}` names no offset that there is", excerpt(heading))),
    }
}

pub fn without_zone(heading: &str) -> Cow<'_, str> {
    ZONE.replace(heading, "")
}

fn written_offset(captures: &Captures) -> Option<Offset> {
    let Some(offset) = captures.name("offset").map(|it| it.as_str()) else {
        return captures.name("utc").map(|_| Offset::UTC);
    };
    let digits = offset[1..].replace(':', "");
    let number: i32 = digits.parse().ok()?;
    let minutes = if digits.len() > 2 { number / 100 * 60 + number % 100 } else { number * 60 };
    Offset::from_seconds(minutes * if offset.starts_with('-') { -60 } else { 60 }).ok()
}

/// Letters such as CST stand for several offsets in the world, but for one in a zone.
fn offset_named(letters: &str, zone: &Zone, near: DateTime) -> Result<Offset, String> {
    let near = zone.to_timestamp(near).unwrap_or_default();
    let changes = zone.preceding(near).take(2).chain(zone.following(near).take(2));
    let times = std::iter::once(near).chain(changes.map(|change| change.timestamp()));
    let mut offsets = times.map(|time| zone.to_offset_info(time));
    let named = offsets.find(|offset| offset.abbreviation().eq_ignore_ascii_case(letters));
    named.map(|named| named.offset()).ok_or_else(|| {
        let name = zone.iana_name().unwrap_or("the zone in use");
        format!("`{letters}` is not a time of {name}; give the zone that it is of with `--zone`")
    })
}

impl Dates {
    /// The order that these cells can only be in.
    pub(super) fn infer<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let dates =
            cells.filter(|cell| cell.len() >= 6 && !is_iso(cell) && cell.parse::<f64>().is_err());
        let mut shown = dates.filter_map(|cell| match *candidates(&DATE_TIME.captures(cell)?) {
            [(order @ (Self::Dmy | Self::Mdy), _)] => Some(order),
            _ => None,
        });
        let first = shown.next()?;
        shown.all(|other| other == first).then_some(first)
    }
}

/// Reads a time. The first bare number settles what the later ones are.
pub fn read(text: &str, dates: &mut Option<Dates>, zone: &Zone) -> Result<Time, String> {
    // Long files are mostly in ISO 8601, which reads many times faster without the pattern.
    if is_iso(text)
        && let Ok(pieces) = jiff::fmt::temporal::Pieces::parse(text)
        && pieces.time_zone_annotation().is_none()
        && let local = pieces.date().to_datetime(pieces.time().unwrap_or_default())
        && let Some(time) = place(local, pieces.to_numeric_offset(), zone)
    {
        return Ok(time);
    }
    let captures = DATE_TIME.captures(text);
    let number = text.replace(',', ".");
    let ambiguous = |what: &str, hints| {
        format!("`{}` may be {what}; {}", excerpt(text), hint_help("dates", hints))
    };
    let local = match (number.parse::<f64>(), &captures, *dates) {
        (Ok(days), _, Some(Dates::Days)) => from_days(days),
        (Ok(days), _, None) if LIKELY_DAYS.contains(&days) => {
            return Err(ambiguous(
                "a spreadsheet's count of days, or seconds",
                ["days", "seconds"],
            ));
        }
        (Ok(_), Some(captures), None) if text.len() == 8 && !candidates(captures).is_empty() => {
            return Err(ambiguous("a date, or seconds", ["ymd", "seconds"]));
        }
        (Ok(_), Some(captures), order) if order == Some(Dates::Ymd) || text.len() == 14 => {
            candidates(captures).first().and_then(|&(_, date)| with_time(date, captures))
        }
        (Ok(_), ..) => {
            dates.get_or_insert(Dates::Seconds);
            return Timestamp::parse(&number, zone).map(Time::from).map_err(|why| why.to_string());
        }
        (Err(_), Some(captures), order) => {
            let candidates = candidates(captures);
            match (candidates.iter().find(|(it, _)| Some(*it) == order), candidates.as_slice()) {
                (None, [(_, one), (_, other), ..]) if one != other => {
                    let [one, other] = [one, other].map(|date| date.strftime("%-d %B %Y"));
                    return Err(ambiguous(&format!("{one} or {other}"), ["dmy", "mdy"]));
                }
                (None, [(_, date), ..]) | (Some((_, date)), _) => with_time(*date, captures),
                (None, []) => None,
            }
        }
        (Err(_), None, _) => None,
    };
    let offset = match (local, captures.as_ref().and_then(|captures| captures.name("letters"))) {
        (Some(local), Some(letters)) => Some(offset_named(letters.as_str(), zone, local)?),
        _ => captures.as_ref().and_then(written_offset),
    };
    let has_bad_offset = offset.is_none() && captures.is_some_and(|it| it.name("offset").is_some());
    match local.filter(|_| !has_bad_offset).and_then(|local| place(local, offset, zone)) {
        Some(time) => Ok(time),
        None => Timestamp::parse(text, zone).map(Time::from).map_err(|why| why.to_string()),
    }
}

/// Reads a time of day: a clock's, a spreadsheet's fraction of a day, or the end of a whole time.
pub fn time_of_day(
    text: &str,
    dates: &mut Option<Dates>,
    zone: &Zone,
) -> Result<transom_sdk::Time, String> {
    let parse = |text: &str| transom_sdk::Time::parse(text, zone).map_err(|why| why.to_string());
    let number = text.replace(',', ".");
    let Ok(days) = number.parse::<f64>() else {
        let mut whole = || read(text, dates, zone).ok().filter(|_| text.contains(':'));
        return parse(text)
            .or_else(|why| whole().map(|time| transom_sdk::Time::of(time.first, zone)).ok_or(why));
    };
    let has_minutes = number.split_once('.').is_some_and(|(_, minutes)| minutes.len() == 2);
    let is_fraction = (0.0..1.0).contains(&days);
    match parse(&number.replace('.', ":")).ok().filter(|_| has_minutes) {
        Some(time) if !is_fraction || days == 0.0 => Ok(time),
        Some(time) if *dates != Some(Dates::Days) => Err(format!(
            "`{}` may be {time} or a spreadsheet's fraction of a day; write it with a colon, or for \
             the fraction say `--dates days` (over HTTP, `?dates=days`)",
            excerpt(text)
        )),
        _ => match from_days(days).filter(|_| is_fraction || *dates == Some(Dates::Days)) {
            Some(time) => Ok(time.time().into()),
            None => parse(text),
        },
    }
}

fn is_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [b'1' | b'2', _, _, _, b'-', _, _, b'-', ..])
}

/// When the wall clock showed `local`, at `offset` or else in `zone`.
fn place(local: DateTime, offset: Option<Offset>, zone: &Zone) -> Option<Time> {
    let at = |offset: Offset| {
        let nanos = offset.to_timestamp(local).ok()?.as_nanosecond();
        nanos.try_into().ok().map(Timestamp::from_nanos)
    };
    let Some(offset) = offset else {
        return match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. } => at(offset).map(Time::from),
            AmbiguousOffset::Fold { before, after } => {
                Some(Time { first: at(before)?, second: at(after) })
            }
        };
    };
    at(offset).map(Time::from)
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

/// `date` at the time of day that was spelt.
fn with_time(date: Date, captures: &Captures) -> Option<DateTime> {
    let part = |name| captures.name(name).map_or("", |part| part.as_str());
    let number = |name| part(name).trim_start_matches([':', '.', 'h', 'H']).parse().unwrap_or(0);
    let hour: i8 = match (part("half"), number("hour")) {
        ("", hour) => hour,
        ("a" | "A", hour @ 1..=12) => hour % 12,
        (_, hour @ 1..=12) => hour % 12 + 12,
        _ => return None,
    };
    match (hour, number("minute"), number("second"), format!("{:0<9}", part("fraction")).parse()) {
        // Meters end a day's last interval at 24:00.
        (24, 0, 0, Ok(0)) => date.tomorrow().ok().map(DateTime::from),
        (hour, minute, second, nanos) => {
            let second = if second == 60 { 59 } else { second };
            Some(date.to_datetime(jiff::civil::Time::new(hour, minute, second, nanos.ok()?).ok()?))
        }
    }
}

/// A spreadsheet keeps a time of day to about a millisecond.
fn from_days(days: f64) -> Option<DateTime> {
    let date = DAY_ZERO.checked_add(jiff::Span::new().try_days(days.floor() as i64).ok()?).ok()?;
    let time = SignedDuration::from_millis((days.fract() * 86_400_000.0).round() as i64);
    date.at(0, 0, 0, 0).checked_add(time).ok()
}
