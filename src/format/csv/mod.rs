//! Rows from CSV, as people and spreadsheets save it.
//!
//! The start of a file is read ahead to infer its dialect. What that does not settle is never
//! guessed: the error names the [`Hints`] that would.

mod dates;
mod header;
mod numbers;
mod records;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::Read;

use serde::Deserialize;
use transom_sdk::{Column, Date, Timestamp, Type, Value, Zone, excerpt};

use self::dates::Dates;
pub use self::header::Header;
use self::numbers::Decimal;
pub use self::records::Record;
use self::records::Records;
use super::LineError;

/// How many cells are looked at to tell how numbers and dates are written.
const SAMPLE_CELLS: usize = 1_000_000;

/// What spreadsheets and loggers put where there is no value.
const NULL_WORDS: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "null", "nan"];

/// What settles a file that can be read in two ways.
#[derive(Debug, Clone, Copy, Default, Deserialize, clap::Args, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Hints {
    /// What separates a CSV file's cells [default: what its header shows]
    #[arg(long)]
    #[param(inline)]
    delimiter: Option<Delimiter>,
    /// Its decimal mark, where 1,234 or 1.234 leaves doubt
    #[arg(long)]
    #[param(inline)]
    decimal: Option<Decimal>,
    /// How it writes dates, where 03/04/2025 or a bare number leaves doubt
    #[arg(long)]
    #[param(inline)]
    dates: Option<Dates>,
    /// Which cells to leave out of rows that are longer than the header
    #[arg(long)]
    #[param(inline)]
    unnamed: Option<Unnamed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
enum Delimiter {
    Comma,
    Semicolon,
    Tab,
    Bar,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
enum Unnamed {
    First,
    Last,
}

/// Says how to give a hint, on the command line and over HTTP.
fn hint_help(hint: &str, [one, other]: [&str; 2]) -> String {
    format!("say `--{hint} {one}` or `--{hint} {other}` (over HTTP, `?{hint}={one}`)")
}

/// The rows of a file, for a table.
pub struct Sheet<'a> {
    pub header: Header,
    columns: Vec<Column>,
    ahead: VecDeque<Record>,
    /// The other records, or why they cannot be read.
    records: Result<Records<'a>, LineError>,
    hints: Hints,
    /// How many cells at the start of each row have no heading.
    unnamed_first: usize,
    zone: Zone,
}

impl<'a> Sheet<'a> {
    pub fn open(
        input: impl Read + 'a,
        columns: &[Column],
        mut hints: Hints,
        zone: &Zone,
    ) -> Result<Self, LineError> {
        let (header, mut records) = Header::find(input, columns, hints.delimiter)?;
        let mut ahead = VecDeque::new();
        let records = loop {
            match records.next() {
                Ok(Some(record)) => ahead.push_back(record),
                Ok(None) => break Ok(records),
                Err(error) => break Err(error),
            }
            if ahead.len() * header.width() >= SAMPLE_CELLS {
                break Ok(records);
            }
        };
        let widest = ahead.iter().map(Record::width).max().unwrap_or_default();
        let unnamed = widest.saturating_sub(header.width());
        let unnamed_first = if hints.unnamed == Some(Unnamed::First) { unnamed } else { 0 };
        let is_text = |cell| header.column_at(cell).is_some_and(|at| columns[at].ty == Type::Text);
        let evidence = || {
            let cells =
                ahead.iter().flat_map(|record| record.cells().skip(unnamed_first).enumerate());
            cells.filter(|(cell, _)| !is_text(*cell)).map(|(_, text)| text)
        };
        hints.decimal = hints.decimal.or_else(|| Decimal::infer(evidence(), header.delimiter));
        hints.dates = hints.dates.or_else(|| Dates::infer(evidence()));
        Ok(Self {
            header,
            columns: columns.to_vec(),
            ahead,
            records,
            hints,
            unnamed_first,
            zone: zone.clone(),
        })
    }

    /// The next row that holds anything, with a cell for each heading.
    pub fn record(&mut self) -> Result<Option<Record>, LineError> {
        loop {
            let record = match (self.ahead.pop_front(), &mut self.records) {
                (Some(record), _) => Some(record),
                (None, Ok(records)) => records.next()?,
                (None, Err(error)) => return Err(LineError::new(error.line, &error.message)),
            };
            match record {
                // Files that were joined end to end.
                Some(record) if self.header.is_repeated_by(&record) => {}
                Some(record) => return self.fit(record).map(Some),
                None => return Ok(None),
            }
        }
    }

    fn fit(&self, record: Record) -> Result<Record, LineError> {
        let (cells, headings) = (record.width(), self.header.width());
        match self.hints.unnamed {
            Some(Unnamed::First) => Ok(record.without_first(self.unnamed_first)),
            None if cells > headings => {
                let fix = hint_help("unnamed", ["first", "last"]);
                let message = format!(
                    "there are {cells} cells under {headings} headings; to leave out those that \
                     have none, {fix}; or, if a decimal comma splits one, `--delimiter semicolon`"
                );
                Err(LineError::new(record.line, message))
            }
            _ => Ok(record),
        }
    }

    /// A place for each column, filled where it has a heading.
    pub fn row(&mut self, record: &Record) -> Result<Vec<Option<Value>>, LineError> {
        let mut row = Vec::with_capacity(self.columns.len());
        for position in 0..self.columns.len() {
            let text = self.header.cells_of(position).map(|cells| record.joined(cells));
            let value = text.map(|text| self.value(&text, self.columns[position].ty)).transpose();
            let name = &self.columns[position].name;
            row.push(
                value.map_err(|why| {
                    LineError::new(record.line, format!("column `{name}`: {why}"))
                })?,
            );
        }
        Ok(row)
    }

    pub fn time(&mut self, text: &str) -> Result<Timestamp, String> {
        dates::read(text, &mut self.hints.dates, &self.zone)
    }

    fn date(&mut self, text: &str) -> Result<Value, String> {
        // In a column of days, `20250304` leaves no doubt.
        let is_compact = text.len() == 8 && self.hints.dates != Some(Dates::Seconds);
        match Date::parse(text, &self.zone) {
            Ok(date) if is_compact && text.parse::<u32>().is_ok() => Ok(date.into()),
            _ => Date::of(self.time(text)?, &self.zone)
                .map(Value::from)
                .map_err(|why| why.to_string()),
        }
    }

    fn value(&mut self, text: &str, ty: Type) -> Result<Value, String> {
        let plain = match ty {
            Type::Text | Type::Blob if !text.is_empty() => strip_formula_guard(text).into(),
            _ if NULL_WORDS.iter().any(|none| none.eq_ignore_ascii_case(text)) => {
                return Ok(Value::Null);
            }
            Type::Timestamp => return self.time(text).map(Value::from),
            Type::Date => return self.date(text),
            Type::Integer | Type::Float => numbers::plain(text, self.hints.decimal)?,
            Type::Boolean => in_english(text).into(),
            _ => text.into(),
        };
        Value::parse(&plain, ty, &self.zone).map_err(|why| match plain == text {
            true => why.to_string(),
            false => format!("{why} (it is written `{}`)", excerpt(text)),
        })
    }
}

/// Takes off the apostrophe that keeps a spreadsheet from seeing a formula.
fn strip_formula_guard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(text)
}

/// Spreadsheets write TRUE and FALSE in their user's language.
fn in_english(word: &str) -> &str {
    match word.to_lowercase().as_str() {
        "vrai" | "wahr" | "verdadero" | "vero" | "waar" | "verdadeiro" => "true",
        "faux" | "falsch" | "falso" | "onwaar" => "false",
        _ => word,
    }
}
