//! Numbers, text, blobs and lengths of time.

use transom_sdk::{Blob, Interval, Text, Time, Value, Zone};

use super::{Parsed, Parser};
use crate::sql::ast::{Expr, ExprKind};
use crate::sql::lexer::Kind;
use crate::sql::limits::MIN_RECURRENCE;
use crate::sql::{Diagnostic, Span};

/// The units that make an interval of a number anywhere, with or without a final `S`. A short one
/// such as `h` could be an alias, so it must touch the number or stand where a duration is due.
const UNITS: [&str; 10] = [
    "NANOSECOND",
    "MICROSECOND",
    "MILLISECOND",
    "SECOND",
    "MINUTE",
    "HOUR",
    "DAY",
    "WEEK",
    "MONTH",
    "YEAR",
];

impl Parser<'_> {
    /// The literal that comes next, if one does.
    pub(super) fn literal(&mut self) -> Parsed<Option<Value>> {
        let next = self.ahead(1).kind;
        Ok(Some(match self.peek().kind {
            Kind::Number => self.quantity("")?,
            Kind::Symbol if self.at("-") && next == Kind::Number => {
                self.advance();
                self.quantity("-")?
            }
            Kind::String | Kind::EscapedString => self.string()?.into(),
            Kind::Blob => self.blob()?.into(),
            Kind::Word if self.at("INTERVAL") && matches!(next, Kind::String | Kind::Number) => {
                self.interval()?.into()
            }
            Kind::Word if self.eat("NULL") => Value::Null,
            Kind::Word if self.eat("TRUE") => true.into(),
            Kind::Word if self.eat("FALSE") => false.into(),
            _ => return Ok(None),
        }))
    }

    pub(super) fn string(&mut self) -> Parsed<Text> {
        let token = self.peek();
        let text = match token.kind {
            Kind::String => unquote(self.text(token)),
            Kind::EscapedString => unescape(self.text(token)).ok_or_else(|| {
                Diagnostic::error(token.span, "this text has an unknown escape")
                    .with_help(r"the escapes are \n, \r, \t, \\ and \'")
            })?,
            _ => return Err(self.expected("text in single quotes")),
        };
        self.advance();
        Ok(text.into())
    }

    fn blob(&mut self) -> Parsed<Blob> {
        let token = self.advance();
        let digits = unquote(self.text(token).trim_start_matches(['x', 'X']));
        hex::decode(digits).map(Blob::new).map_err(|_| {
            Diagnostic::error(token.span, "a BLOB is written as pairs of hex digits, like x'00ff'")
        })
    }

    /// A number, or an interval if a unit follows it.
    fn quantity(&mut self, sign: &str) -> Parsed<Value> {
        let touches =
            self.ahead(1).kind == Kind::Word && self.ahead(1).span.start == self.here().end;
        if touches || is_full_unit(self.text(self.ahead(1))) {
            return self.terms(sign).map(Value::from);
        }
        let token = self.advance();
        number(sign, self.text(token)).map_err(|why| Diagnostic::error(token.span, why))
    }

    /// A whole number that is not negative.
    pub(super) fn count(&mut self) -> Parsed<u64> {
        if self.at("(") {
            return self.parenthesized(|parser| parser.nested(1, Self::count));
        }
        let token = self.peek();
        match (token.kind, number("", self.text(token))) {
            (Kind::Number, Ok(Value::Integer(count))) => {
                self.advance();
                Ok(count.unsigned_abs())
            }
            _ => Err(self.expected("a whole number")),
        }
    }

    pub(super) fn positive_count(&mut self) -> Parsed<u64> {
        match self.count()? {
            0 => Err(Diagnostic::error(self.previous(), "this must be at least 1")),
            count => Ok(count),
        }
    }

    /// The time between things that happen by the clock alone.
    pub(super) fn recurrence(&mut self) -> Parsed<Interval> {
        let start = self.here();
        match self.duration()? {
            length if length.to_duration() >= MIN_RECURRENCE => Ok(length),
            _ => {
                let message = format!("this is too often: the limit is every {MIN_RECURRENCE:?}");
                Err(Diagnostic::error(self.since(start), message))
            }
        }
    }

    /// `[TIME] '02:30'`
    pub(super) fn tick_time(&mut self) -> Parsed<Time> {
        self.eat("TIME");
        Time::parse(&self.string()?, &Zone::UTC)
            .map_err(|why| Diagnostic::error(self.previous(), why.to_string()))
    }

    /// A [`Self::duration`], or any expression that may give one.
    pub(super) fn length(&mut self) -> Parsed<Expr> {
        let (position, start) = (self.position, self.here());
        if matches!(self.ahead(self.at("INTERVAL").into()).kind, Kind::Number | Kind::String) {
            let length = self.duration();
            if !self.has_any(self.position, "+ - * / ::") {
                return Ok(literal(length?, self.since(start)));
            }
            self.position = position;
        }
        self.expr()
    }

    /// A length of time that is more than zero.
    pub(super) fn duration(&mut self) -> Parsed<Interval> {
        let start = self.here();
        match self.duration_or_zero()? {
            length if length > Interval::default() => Ok(length),
            _ => Err(Diagnostic::error(self.since(start), "this must be longer than zero")),
        }
    }

    pub(super) fn duration_or_zero(&mut self) -> Parsed<Interval> {
        let start = self.here();
        let length = self.interval()?;
        if length.months < 0 || length.days < 0 || length.nanos < 0 {
            return Err(Diagnostic::error(self.since(start), "this cannot be negative"));
        }
        Ok(length)
    }

    /// `[INTERVAL] 5 MINUTES`, `[INTERVAL] '5 minutes'` or `[INTERVAL] '5' MINUTE`
    fn interval(&mut self) -> Parsed<Interval> {
        self.eat("INTERVAL");
        let start = self.here();
        match self.peek().kind {
            Kind::Number => return self.terms(""),
            Kind::String => {}
            _ => return Err(self.expected("a length of time such as `5 MINUTES`")),
        }
        let mut text = self.string()?.to_string();
        if text.trim().parse::<f64>().is_ok() && is_unit(self.text(self.peek())) {
            let unit = self.advance();
            text = format!("{text} {}", self.text(unit));
        }
        // Otherwise the unit would pass for an alias.
        if is_full_unit(self.text(self.peek()))
            && (text.contains(':') || self.has(self.position + 1, "TO"))
        {
            return Err(Diagnostic::error(self.here(), "a unit can follow only a bare number")
                .with_help("write the units inside the quotes, as in '1 minute 30 seconds'"));
        }
        text.parse::<Interval>()
            .map_err(|why| Diagnostic::error(self.since(start), why.to_string()))
    }

    /// `1 HOUR 30 MINUTES`
    fn terms(&mut self, sign: &str) -> Parsed<Interval> {
        let start = self.here();
        let mut text = String::new();
        while self.peek().kind == Kind::Number {
            let (amount, unit) = (self.advance(), self.peek());
            if !is_unit(self.text(unit)) {
                self.tried.extend(UNITS);
                return Err(self.expected("a unit of time such as `SECONDS`"));
            }
            self.advance();
            text += &format!("{sign}{} {} ", self.text(amount).replace('_', ""), self.text(unit));
        }
        text.parse().map_err(|_| {
            Diagnostic::error(self.since(start), "this length of time is out of range")
                .with_help("write it in plain digits, and a very long one in days")
        })
    }
}

fn is_full_unit(word: &str) -> bool {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(singular))
}

fn is_unit(word: &str) -> bool {
    word.starts_with(char::is_alphabetic) && format!("1 {word}").parse::<Interval>().is_ok()
}

fn number(sign: &str, written: &str) -> Result<Value, &'static str> {
    let digits = written.replace('_', "");
    if let Some(hex) = digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        return i64::from_str_radix(&format!("{sign}{hex}"), 16)
            .map(Value::from)
            .map_err(|_| "this is not a hexadecimal number that fits an INTEGER");
    }
    let signed = format!("{sign}{digits}");
    if digits.contains(['.', 'e', 'E']) {
        let float = signed.parse().ok().filter(|x: &f64| x.is_finite());
        return float.map(Value::float).ok_or("this number does not fit a FLOAT");
    }
    (signed.parse().map(Value::Integer))
        .map_err(|_| "this number does not fit an INTEGER; add `.0` to make it a FLOAT")
}

/// What is between the first and the last character, with doubled quotes made single.
pub(super) fn unquote(quoted: &str) -> String {
    let mut inside = quoted.chars();
    let quote = inside.next_back().map(String::from).unwrap_or_default();
    inside.next();
    inside.as_str().replace(&quote.repeat(2), &quote)
}

fn unescape(quoted: &str) -> Option<String> {
    let mut chars = quoted.get(2..)?.strip_suffix('\'')?.chars();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        text.push(match c {
            '\\' | '\'' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                itself @ ('\\' | '\'') => itself,
                _ => return None,
            },
            _ => c,
        });
    }
    Some(text)
}

pub(super) fn literal(value: impl Into<Value>, span: Span) -> Expr {
    Expr { kind: ExprKind::Literal(value.into()), span }
}
