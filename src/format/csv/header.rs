//! Finds the header below any titles, and matches its headings with a table's columns.

use std::io::{Cursor, Read};

use clap::ValueEnum;
use transom_sdk::{Column, Type, nearest};

use super::Delimiter;
use super::records::{Record, Records};
use crate::format::{LineError, text, unknown};

/// The header is among this many rows, which are in this many bytes.
const SEARCHED_ROWS: usize = 50;
const SEARCHED_BYTES: u64 = 1 << 20;

pub struct Header {
    record: Record,
    pub(super) delimiter: Delimiter,
    /// For each column, the cells that fill it.
    cells: Vec<Vec<usize>>,
}

impl Header {
    /// The header is the row, cut by the delimiter, that names the most columns.
    pub(super) fn find<'a>(
        input: impl Read + 'a,
        columns: &[Column],
        delimiter: Option<Delimiter>,
    ) -> Result<(Self, Records<'a>), LineError> {
        let unreadable = |error| LineError::new(1, error);
        let (mut input, mut start) = (text::decode(input).map_err(unreadable)?, Vec::new());
        input.by_ref().take(SEARCHED_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        if start.starts_with(b"PK\x03\x04") {
            return Err(LineError::new(
                1,
                "this is a workbook or an archive; save the sheet as CSV",
            ));
        }
        let delimiters =
            delimiter.as_ref().map_or(Delimiter::value_variants(), std::slice::from_ref);
        let candidates = delimiters.iter().flat_map(|&delimiter| {
            let mut records = Records::new(start.as_slice(), delimiter);
            let records = std::iter::from_fn(move || records.next().ok().flatten());
            records.take(SEARCHED_ROWS).enumerate().map(move |(row, record)| {
                let named = record.cells().filter(|cell| column_named(columns, cell).is_some());
                (
                    std::cmp::Reverse(named.count()),
                    row,
                    std::cmp::Reverse(record.width()),
                    delimiter,
                )
            })
        });
        let best = candidates.min_by_key(|&(named, row, width, _)| (named, row, width));
        let (_, row, _, delimiter) =
            best.unwrap_or((Default::default(), 0, Default::default(), Delimiter::Comma));

        let mut records = Records::new(Cursor::new(start).chain(input), delimiter);
        (0..row).try_for_each(|_| records.next().map(drop))?;
        let record = records.next()?.ok_or_else(|| LineError::new(1, "there is no header"))?;
        let mut header = Self { record, delimiter, cells: vec![Vec::new(); columns.len()] };
        header.match_with(columns)?;
        Ok((header, records))
    }

    fn match_with(&mut self, columns: &[Column]) -> Result<(), LineError> {
        for (cell, heading) in self.record.cells().enumerate() {
            let Some(position) = column_named(columns, heading) else { continue };
            if !std::mem::replace(&mut self.cells[position], vec![cell]).is_empty() {
                return Err(
                    self.fault(format!("column `{}` is given twice", columns[position].name))
                );
            }
        }
        self.join_date_and_time(columns);
        let unfilled = || self.missing(columns);
        // Leaving out a misspelt heading would lose its values without a word.
        let is_misspelt =
            |heading: &&str| heading.len() > 2 && nearest(heading, unfilled()).is_some();
        if let Some(heading) = self.unused_headings(&[]).find(is_misspelt) {
            return Err(self.fault(unknown("column", heading, unfilled())));
        }
        if self.cells.iter().all(Vec::is_empty) {
            let names = unfilled().collect::<Vec<_>>().join(", ");
            return Err(self.fault(format!("no heading names a column; the columns are {names}")));
        }
        Ok(())
    }

    /// The headings `date` and `time` together fill a table's one TIMESTAMP column.
    fn join_date_and_time(&mut self, columns: &[Column]) {
        let mut timestamps = (0..columns.len()).filter(|&at| columns[at].ty == Type::Timestamp);
        if let (Some(position), None) = (timestamps.next(), timestamps.next())
            && let Ok(both) = self.cells_under(&["date", "time"])
            && self.cells[position].iter().all(|cell| both.contains(cell))
        {
            self.cells[position] = both;
        }
    }

    pub fn cells_under(&self, headings: &[impl AsRef<str>]) -> Result<Vec<usize>, String> {
        let cell = |wanted: &str| {
            let mut normalisers = NORMALISERS.iter();
            normalisers
                .find_map(|normalise| {
                    self.record.cells().position(|it| normalise(it) == normalise(wanted))
                })
                .ok_or_else(|| unknown("heading", wanted, self.record.cells()))
        };
        headings.iter().map(|heading| cell(heading.as_ref().trim())).collect()
    }

    /// The headings whose cells go nowhere, unless they are among `used`.
    pub fn unused_headings<'a>(&'a self, used: &'a [usize]) -> impl Iterator<Item = &'a str> {
        let is_unused = |cell| self.column_at(cell).is_none() && !used.contains(&cell);
        let headings = self.record.cells().enumerate();
        headings.filter_map(move |(cell, it)| (is_unused(cell) && !it.is_empty()).then_some(it))
    }

    /// The names of the columns that no heading fills.
    pub fn missing<'a>(&'a self, columns: &'a [Column]) -> impl Iterator<Item = &'a str> {
        let unfilled = columns.iter().zip(&self.cells).filter(|(_, cells)| cells.is_empty());
        unfilled.map(|(column, _)| column.name.as_str())
    }

    pub fn fault(&self, message: impl ToString) -> LineError {
        LineError::new(self.record.line, message)
    }

    pub(super) fn width(&self) -> usize {
        self.record.width()
    }

    pub(super) fn cells_of(&self, column: usize) -> Option<&[usize]> {
        self.cells.get(column).map(Vec::as_slice).filter(|cells| !cells.is_empty())
    }

    pub(super) fn column_at(&self, cell: usize) -> Option<usize> {
        self.cells.iter().position(|cells| cells.contains(&cell))
    }

    pub(super) fn is_repeated_by(&self, record: &Record) -> bool {
        self.width() > 1
            && record.cells().map(|it| it.trim_start_matches('\u{feff}')).eq(self.record.cells())
    }
}

/// Ever looser ways to compare a heading with a name: as it is, without case or punctuation, and
/// without a unit in brackets.
const NORMALISERS: [fn(&str) -> String; 3] =
    [str::to_owned, letters, |text| letters(text.split(['(', '[']).next().unwrap_or(text))];

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn column_named(columns: &[Column], heading: &str) -> Option<usize> {
    // A row that another delimiter would cut is no single heading.
    let is_whole =
        |text: &str| !text.split(['(', '[']).next().unwrap_or(text).contains([',', ';', '\t', '|']);
    let normalisers = if is_whole(heading) { &NORMALISERS[..] } else { &NORMALISERS[..1] };
    normalisers.iter().find_map(|normalise| {
        let heading = Some(normalise(heading)).filter(|heading| !heading.is_empty())?;
        columns.iter().position(|column| normalise(&column.name) == heading)
    })
}
