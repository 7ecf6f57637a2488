//! PostgreSQL's templates for times, such as `YYYY-MM-DD HH24:MI`, and numbers, such as `FM990.00`.

use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;
use transom_sdk::{Interval, Timestamp, Zone};

use self::Field::{Directive, LastDigits, Number, Unsupported};
use super::argument::{FromText, text_argument};
use crate::expr::calendar::{HOUR, MINUTE, SECOND};
use crate::expr::limits::MAX_PATTERN_BYTES;
use crate::expr::outcome::{NoValue, Outcome, fault, quoted};

/// What a pattern stands for. Only a directive can also be read.
#[derive(Clone, Copy)]
enum Field {
    /// One of `strftime`'s.
    Directive(&'static str),
    /// The end of what a directive writes.
    LastDigits(&'static str, usize),
    /// A number, and the width to which zeros fill it.
    Number(fn(&ZonedDateTime) -> i32, usize),
    Unsupported,
}

/// The patterns that count wherever they stand.
const COMMON: &[(&str, Field)] = &[
    ("YYYY", Directive("%Y")),
    ("YY", Directive("%y")),
    ("IYYY", Directive("%G")),
    ("IW", Directive("%V")),
    ("ID", Directive("%u")),
    ("Q", Directive("%q")),
    ("MONTH", Directive("%B")),
    ("MON", Directive("%b")),
    ("MM", Directive("%m")),
    ("DAY", Directive("%A")),
    ("DY", Directive("%a")),
    ("DDD", Directive("%j")),
    ("DD", Directive("%d")),
    ("HH24", Directive("%H")),
    ("HH12", Directive("%I")),
    ("HH", Directive("%I")),
    ("MI", Directive("%M")),
    ("SS", Directive("%S")),
    ("MS", Directive("%3f")),
    ("US", Directive("%6f")),
    ("AM", Directive("%p")),
    ("PM", Directive("%p")),
    ("TZH:TZM", Directive("%:z")),
    ("TZHTZM", Directive("%z")),
    ("TZ", Directive("%Z")),
    ("OF", Directive("%:::z")),
];

/// PostgreSQL's other patterns. They count only in a word of patterns, so `Week` has no `W`.
const RARE: &[(&str, Field)] = &[
    ("YYY", LastDigits("%Y", 3)),
    ("Y", LastDigits("%Y", 1)),
    ("IYY", LastDigits("%G", 3)),
    ("IY", LastDigits("%G", 2)),
    ("I", LastDigits("%G", 1)),
    ("WW", Number(|time| (i32::from(time.day_of_year()) + 6) / 7, 2)),
    ("W", Number(|time| (i32::from(time.day()) + 6) / 7, 1)),
    ("D", Number(|time| time.weekday().to_sunday_one_offset().into(), 1)),
    ("SSSS", Number(seconds_of_day, 1)),
    ("SSSSS", Number(seconds_of_day, 1)),
    ("FF1", Directive("%1f")),
    ("FF2", Directive("%2f")),
    ("FF3", Directive("%3f")),
    ("FF4", Directive("%4f")),
    ("FF5", Directive("%5f")),
    ("FF6", Directive("%6f")),
    ("A.M.", Unsupported),
    ("P.M.", Unsupported),
    ("AD", Unsupported),
    ("A.D.", Unsupported),
    ("BC", Unsupported),
    ("B.C.", Unsupported),
    ("CC", Unsupported),
    ("FX", Unsupported),
    ("IDDD", Unsupported),
    ("J", Unsupported),
    ("RM", Unsupported),
    ("SP", Unsupported),
    ("TM", Unsupported),
    ("TZH", Unsupported),
    ("TZM", Unsupported),
    ("Y,YYY", Unsupported),
];

/// The full names of months and days are padded to this, the longest.
const NAME_WIDTH: usize = 9;

fn seconds_of_day(time: &ZonedDateTime) -> i32 {
    time.time().duration_since(Time::MIN).as_secs() as i32
}

/// A template for writing a timestamp. What is not a pattern stands for itself.
pub struct Template<'a>(Vec<Piece<'a>>);

enum Piece<'a> {
    Plain(&'a str),
    Pattern(Pattern<'a>),
}

struct Pattern<'a> {
    written: &'a str,
    field: Field,
    /// No `FM` before it.
    is_padded: bool,
    /// The `th` or `TH` after it.
    ordinal: Option<&'a str>,
}

text_argument!(Template<'a>);

impl<'a> FromText<'a> for Template<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        let pieces = pieces(text, RARE)?;
        match pieces.iter().find_map(|piece| match piece {
            Piece::Pattern(Pattern { written, field: Unsupported, .. }) => Some(written),
            _ => None,
        }) {
            Some(written) => Err(fault(format!(
                "the pattern {written} is not supported; if it is text, put it in double quotes"
            ))),
            None => Ok(Self(pieces)),
        }
    }
}

impl Template<'_> {
    /// Writes a timestamp as the wall clock shows it.
    pub fn write(&self, at: Timestamp, zone: &Zone) -> Outcome<String> {
        let time = jiff::Timestamp::from(at).to_zoned_datetime(zone.clone());
        let format = |directive| strtime::format(directive, &time).map_err(fault);
        write(&self.0, |field| match field {
            Directive(directive) => format(directive),
            LastDigits(directive, count) => {
                format(directive).map(|mut all| all.split_off(all.len().saturating_sub(count)))
            }
            Number(number, width) => Ok(format!("{:0width$}", number(&time))),
            Unsupported => Err(NoValue::Null),
        })
    }
}

/// A template for writing an interval, in which a lone `d` is text.
pub struct IntervalTemplate<'a>(Vec<Piece<'a>>);

text_argument!(IntervalTemplate<'a>);

impl<'a> FromText<'a> for IntervalTemplate<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        let rare: Vec<_> = RARE.iter().copied().filter(|(name, _)| name.len() > 1).collect();
        let template = Self(pieces(text, &rare)?);
        template.write(Interval::default()).map(|_| template)
    }
}

impl IntervalTemplate<'_> {
    /// Writes an interval's days, hours, minutes and seconds.
    pub fn write(&self, Interval { days, nanos, .. }: Interval) -> Outcome<String> {
        write(&self.0, |field| {
            let (number, width) = match field {
                Directive("%d") => (days.into(), 2),
                Directive("%H") => (nanos / HOUR, 2),
                Directive("%M") => (nanos % HOUR / MINUTE, 2),
                Directive("%S") => (nanos % MINUTE / SECOND, 2),
                Directive("%3f") => (nanos % SECOND / 1_000_000, 3),
                _ => return Err(fault("an INTERVAL has only DD, HH24, MI, SS and MS")),
            };
            Ok(format!("{}{:0width$}", if number < 0 { "-" } else { "" }, number.abs()))
        })
    }
}

/// A template for reading a time.
pub struct ReadingTemplate<'a> {
    written: &'a str,
    /// The same for `strptime`.
    format: String,
}

text_argument!(ReadingTemplate<'a>);

impl<'a> FromText<'a> for ReadingTemplate<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        let (mut format, mut seen) = (String::new(), Vec::new());
        for piece in pieces(text, RARE)? {
            match piece {
                Piece::Plain(plain) => format += &plain.replace('%', "%%"),
                Piece::Pattern(Pattern {
                    written,
                    field: Directive(directive),
                    ordinal: None,
                    ..
                }) => {
                    if seen.contains(&directive) {
                        return Err(fault(format!(
                            "{written} is in the template twice; case is ignored, and a time is \
                             written 'YYYY-MM-DD HH24:MI:SS'"
                        )));
                    }
                    seen.push(directive);
                    format += directive;
                }
                Piece::Pattern(Pattern { written, ordinal, .. }) => {
                    let ordinal = ordinal.unwrap_or_default();
                    return Err(fault(format!("the pattern {written}{ordinal} cannot be read")));
                }
            }
        }
        Ok(Self { written: text, format })
    }
}

impl ReadingTemplate<'_> {
    /// Reads a time, and its offset if the template has one. Missing parts are 1970-01-01's.
    pub fn read(&self, text: &str) -> Outcome<(DateTime, Option<Offset>)> {
        BrokenDownTime::parse(&self.format, text.trim()).and_then(complete).map_err(|why| {
            fault(format!("{} does not fit {}: {why}", quoted(text), quoted(self.written)))
        })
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
    let time = Time::new(
        read.hour().unwrap_or(0),
        read.minute().unwrap_or(0),
        read.second().unwrap_or(0),
        read.subsec_nanosecond().unwrap_or(0),
    )?;
    Ok((read.to_date()?.to_datetime(time), read.offset()))
}

fn pieces<'a>(mut rest: &'a str, rare: &[(&str, Field)]) -> Outcome<Vec<Piece<'a>>> {
    if rest.len() > MAX_PATTERN_BYTES {
        return Err(fault(format!("a template of more than {MAX_PATTERN_BYTES} bytes")));
    }
    let (mut pieces, mut is_quoted) = (Vec::new(), false);
    while let Some(first) = rest.chars().next() {
        if first == '"' {
            (is_quoted, rest) = (!is_quoted, &rest[1..]);
        } else if first.is_alphabetic() && !is_quoted {
            pieces.extend(word_of_patterns(&mut rest, rare).unwrap_or_else(|| word(&mut rest)));
        } else {
            let is_escape =
                |after: &&str| after.starts_with('"') || (is_quoted && !after.is_empty());
            rest = rest.strip_prefix('\\').filter(is_escape).unwrap_or(rest);
            pieces.extend(character(&mut rest));
        }
    }
    Ok(pieces)
}

/// Takes a word, if it has nothing but patterns.
fn word_of_patterns<'a>(text: &mut &'a str, rare: &[(&str, Field)]) -> Option<Vec<Piece<'a>>> {
    let (mut rest, mut pieces) = (*text, Vec::new());
    while rest.starts_with(char::is_alphabetic) {
        let mut pattern = pattern(&mut rest, rare)?;
        pattern.ordinal = take(&mut rest, "TH");
        pieces.push(Piece::Pattern(pattern));
    }
    *text = rest;
    Some(pieces)
}

/// Takes a word that has text in it.
fn word<'a>(rest: &mut &'a str) -> Vec<Piece<'a>> {
    let next = || {
        let is_in_word = rest.starts_with(char::is_alphabetic);
        is_in_word.then(|| pattern(rest, &[]).map(Piece::Pattern).or_else(|| character(rest)))?
    };
    std::iter::from_fn(next).collect()
}

/// Takes the longest pattern that comes next.
fn pattern<'a>(text: &mut &'a str, rare: &[(&str, Field)]) -> Option<Pattern<'a>> {
    let mut rest = *text;
    let is_padded = take(&mut rest, "FM").is_none();
    let fitting = COMMON.iter().chain(rare).filter(|(name, _)| take(&mut { rest }, name).is_some());
    let &(name, field) = fitting.max_by_key(|(name, _)| name.len())?;
    let written = take(&mut rest, name)?;
    *text = rest;
    Some(Pattern { written, field, is_padded, ordinal: None })
}

fn character<'a>(rest: &mut &'a str) -> Option<Piece<'a>> {
    let plain;
    (plain, *rest) = rest.split_at(rest.chars().next()?.len_utf8());
    Some(Piece::Plain(plain))
}

/// Takes `start`, in any case.
fn take<'a>(rest: &mut &'a str, start: &str) -> Option<&'a str> {
    let (head, tail) = rest.split_at_checked(start.len())?;
    head.eq_ignore_ascii_case(start).then(|| {
        *rest = tail;
        head
    })
}

fn write(pieces: &[Piece<'_>], value: impl Fn(Field) -> Outcome<String>) -> Outcome<String> {
    let text = |piece: &Piece<'_>| match piece {
        Piece::Plain(plain) => Ok((*plain).to_owned()),
        Piece::Pattern(pattern) => value(pattern.field).map(|value| pattern.lay_out(value)),
    };
    pieces.iter().map(text).collect()
}

impl Pattern<'_> {
    fn lay_out(&self, value: String) -> String {
        let number = value.parse::<i64>().ok();
        let text = match (self.field, number) {
            (Directive("%B" | "%A"), _) if self.is_padded => format!("{value:NAME_WIDTH$}"),
            (Directive(directive), _) if directive.ends_with(['f', 'z', 'Z']) => value,
            (_, Some(number)) if !self.is_padded => number.to_string(),
            _ => value,
        };
        let suffix = self.ordinal.zip(number).map(|(th, n)| in_case_of(th, ordinal_suffix(n)));
        in_case_of(self.written, &text) + &suffix.unwrap_or_default()
    }
}

/// `MON` gives `MAR`, `Mon` gives `Mar` and `mon` gives `mar`.
fn in_case_of(pattern: &str, text: &str) -> String {
    if pattern.starts_with(char::is_lowercase) {
        text.to_lowercase()
    } else if pattern.contains(char::is_lowercase) {
        text.to_owned()
    } else {
        text.to_uppercase()
    }
}

fn ordinal_suffix(number: i64) -> &'static str {
    match (number.abs() % 100, number.abs() % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

/// `9` is a digit or a space, `0` always a digit, `,` a separator and `.` the point.
pub struct NumberTemplate<'a> {
    /// No `FM`, which drops spaces and the trailing zeros under a `9`.
    is_padded: bool,
    /// A leading `S`.
    shows_plus: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
}

text_argument!(NumberTemplate<'a>);

impl<'a> FromText<'a> for NumberTemplate<'a> {
    fn parse(text: &'a str) -> Outcome<Self> {
        let unpadded = text.strip_prefix("FM").or_else(|| text.strip_prefix("fm"));
        let signed = unpadded.unwrap_or(text).strip_prefix(['S', 's']);
        let digits = signed.or(unpadded).unwrap_or(text);
        let (whole, fraction) = match digits.split_once(['.', 'D', 'd']) {
            Some((whole, fraction)) => (whole, Some(fraction).filter(|places| !places.is_empty())),
            None => (digits, None),
        };
        let is_valid = text.len() <= MAX_PATTERN_BYTES
            && whole.chars().all(|c| "09,Gg".contains(c))
            && fraction.unwrap_or_default().chars().all(|c| "09".contains(c));
        if !is_valid {
            return Err(fault(format!("{} is not a template such as 'FM9,990.00'", quoted(text))));
        }
        Ok(Self { is_padded: unpadded.is_none(), shows_plus: signed.is_some(), whole, fraction })
    }
}

impl NumberTemplate<'_> {
    /// The number of decimal places.
    pub fn places(&self) -> usize {
        self.fraction.map_or(0, str::len)
    }

    /// Lays out a number in plain decimal that has no more places than the template.
    pub fn write(&self, number: &str) -> String {
        let size = number.trim_start_matches('-');
        let sign = match size != number && size != "0" {
            true => "-",
            false if self.shows_plus => "+",
            false => "",
        };
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let digits = match self.write_whole(whole) {
            Some(whole) => whole + &self.write_fraction(fraction),
            None => self.too_narrow(),
        };
        // Zero keeps one digit.
        let digits = if digits == "." { "0.".to_owned() } else { digits };
        let width = 1 + self.whole.len() + self.fraction.map_or(0, |places| 1 + places.len());
        let text = [sign, &digits].concat();
        if self.is_padded { format!("{text:>width$}") } else { text }
    }

    /// `None` if there are too many digits.
    fn write_whole(&self, digits: &str) -> Option<String> {
        let digits = if self.fraction.is_some() { digits.trim_start_matches('0') } else { digits };
        let first_zero = self.whole.find('0').unwrap_or(usize::MAX);
        let (mut digits, mut reversed) = (digits.chars().rev().peekable(), Vec::new());
        for (index, place) in self.whole.char_indices().rev() {
            if digits.peek().is_none() && index < first_zero {
                break;
            }
            reversed.push(if place.is_ascii_digit() { digits.next().unwrap_or('0') } else { ',' });
        }
        digits.next().is_none().then(|| reversed.into_iter().rev().collect())
    }

    fn write_fraction(&self, digits: &str) -> String {
        let Some(places) = self.fraction else { return String::new() };
        let width = if self.is_padded { places } else { places.trim_end_matches('9') }.len();
        format!(".{digits:0<width$}")
    }

    fn too_narrow(&self) -> String {
        let fraction = self.fraction.map(|places| format!(".{places}")).unwrap_or_default();
        [self.whole, &fraction].concat().replace(['0', '9'], "#").replace(['G', 'g'], ",")
    }
}
