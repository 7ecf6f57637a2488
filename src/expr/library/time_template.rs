//! PostgreSQL's templates for writing and reading times, such as `YYYY-MM-DD HH24:MI`.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;
use transom_sdk::{Interval, Timestamp, Zone};

use crate::expr::calendar::{HOUR, MINUTE, SECOND};
use crate::expr::limits::append;
use crate::expr::outcome::{Outcome, fault, quoted};

/// Each pattern with its `strftime` directive. One that starts another comes after it.
const PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("IYYY", "%G"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
    ("MONTH", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("DAY", "%A"),
    ("DY", "%a"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("TZH:TZM", "%:z"),
    ("TZHTZM", "%z"),
    ("TZ", "%Z"),
    ("OF", "%:::z"),
];

/// The full names of months and days are padded to this, the longest.
const NAME_WIDTH: usize = 9;

/// A template. Any text is one: what is not a pattern stands for itself.
pub struct Template<'a>(pub &'a str);

enum Piece<'a> {
    Plain(&'a str),
    Pattern { written: &'a str, directive: &'static str, is_padded: bool },
}

impl Template<'_> {
    /// Writes a timestamp as the wall clock shows it.
    pub fn write(&self, at: Timestamp, zone: &Zone) -> Outcome<String> {
        let time = jiff::Timestamp::from(at).to_zoned_datetime(zone.clone());
        self.write_with(|directive| strtime::format(directive, &time).map_err(fault))
    }

    /// Writes an interval's days, hours, minutes and seconds.
    pub fn write_interval(&self, interval: Interval) -> Outcome<String> {
        let Interval { days, nanos, .. } = interval;
        self.write_with(|directive| {
            let (number, width) = match directive {
                "%d" => (days.into(), 2),
                "%H" => (nanos / HOUR, 2),
                "%M" => (nanos % HOUR / MINUTE, 2),
                "%S" => (nanos % MINUTE / SECOND, 2),
                "%3f" => (nanos % SECOND / 1_000_000, 3),
                _ => return Err(fault("an INTERVAL has only DD, HH24, MI, SS and MS")),
            };
            Ok(format!("{}{:0width$}", if number < 0 { "-" } else { "" }, number.abs()))
        })
    }

    /// Reads a time, and its offset if the template has one. Missing parts are 1970-01-01's.
    pub fn read(&self, text: &str) -> Outcome<(DateTime, Option<Offset>)> {
        let mut format = String::new();
        for piece in self.pieces() {
            match piece {
                Piece::Plain(plain) => append(&mut format, &plain.replace('%', "%%"))?,
                Piece::Pattern { directive, .. } => append(&mut format, directive)?,
            }
        }
        BrokenDownTime::parse(format, text.trim()).and_then(complete).map_err(|why| {
            fault(format!("{} does not fit {}: {why}", quoted(text), quoted(self.0)))
        })
    }

    fn write_with(&self, field: impl Fn(&str) -> Outcome<String>) -> Outcome<String> {
        let mut text = String::new();
        for piece in self.pieces() {
            match piece {
                Piece::Plain(plain) => append(&mut text, plain)?,
                Piece::Pattern { written, directive, is_padded } => {
                    let field = in_case_of(written, field(directive)?);
                    append(&mut text, &pad(field, directive, is_padded))?;
                }
            }
        }
        Ok(text)
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let piece;
            (piece, rest) = pattern(rest).or_else(|| plain(rest))?;
            Some(piece)
        })
    }
}

fn pattern(template: &str) -> Option<(Piece<'_>, &str)> {
    let split = |text, start: &str| {
        str::split_at_checked(text, start.len())
            .filter(|(head, _)| head.eq_ignore_ascii_case(start))
    };
    let unpadded = split(template, "FM").map(|(_, rest)| rest);
    PATTERNS.iter().find_map(|&(name, directive)| {
        let (written, rest) = split(unpadded.unwrap_or(template), name)?;
        Some((Piece::Pattern { written, directive, is_padded: unpadded.is_none() }, rest))
    })
}

/// One character, or a text in double quotes.
fn plain(template: &str) -> Option<(Piece<'_>, &str)> {
    let (plain, rest) = match template.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
        None => template.split_at(template.chars().next()?.len_utf8()),
    };
    Some((Piece::Plain(plain), rest))
}

/// `MON` gives `MAR`, `Mon` gives `Mar` and `mon` gives `mar`.
fn in_case_of(pattern: &str, field: String) -> String {
    if pattern.starts_with(char::is_lowercase) {
        field.to_lowercase()
    } else if pattern.contains(char::is_lowercase) {
        field
    } else {
        field.to_uppercase()
    }
}

fn pad(field: String, directive: &str, is_padded: bool) -> String {
    match (directive, is_padded) {
        ("%B" | "%A", true) => format!("{field:NAME_WIDTH$}"),
        (_, false) if !directive.ends_with(['f', 'z', 'Z']) => {
            field.parse::<i64>().map_or(field, |number| number.to_string())
        }
        _ => field,
    }
}

fn complete(mut read: BrokenDownTime) -> Result<(DateTime, Option<Offset>), jiff::Error> {
    if read.iso_week().is_none() {
        read.set_year(read.year().or(Some(1970)))?;
        if read.day_of_year().is_none() {
            read.set_month(read.month().or(Some(1)))?;
            read.set_day(read.day().or(Some(1)))?;
        }
    }
    let time = jiff::civil::Time::new(
        read.hour().unwrap_or(0),
        read.minute().unwrap_or(0),
        read.second().unwrap_or(0),
        read.subsec_nanosecond().unwrap_or(0),
    )?;
    Ok((read.to_date()?.to_datetime(time), read.offset()))
}
