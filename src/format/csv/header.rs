//! Finds the header below any titles, and matches its headings with a table's columns.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io::{Cursor, Read};
use std::rc::Rc;

use clap::ValueEnum;
use transom_sdk::{Column, Type, excerpt, nearest};

use super::records::{Record, Records};
use super::{Delimiter, dates};
use crate::format::{LineError, text, unknown};

/// The header is among this many rows, which are in this many bytes.
const SEARCHED_ROWS: usize = 50;
const SEARCHED_BYTES: u64 = 1 << 20;

const BRACKETS: &[char] = &['(', '['];

pub struct Header {
    record: Record,
    /// One that is there again is numbered: `Temp (°C)`, `Temp 2 (°C)`.
    headings: Vec<String>,
    /// Each cell whose heading is there again and fills no column, after the first with that heading.
    repeats: Vec<[usize; 2]>,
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
        // Where lines end in LF, a CR in a cell is part of its text.
        let has_returns = start.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\r');
        let open = |input: Box<dyn Read + 'a>, delimiter| match has_returns {
            true => Records::new(text::with_line_feeds(input), delimiter),
            false => Records::new(input, delimiter),
        };
        let start = Rc::<[u8]>::from(start);
        let names: &Vec<_> = &columns.iter().map(|it| wanted_spellings(&it.name)).collect();
        let delimiters =
            delimiter.as_ref().map_or(Delimiter::value_variants(), std::slice::from_ref);
        let candidates = delimiters.iter().flat_map(|&delimiter| {
            let mut records = open(Box::new(Cursor::new(start.clone())), delimiter);
            let records = std::iter::from_fn(move || records.next().ok().flatten());
            records.take(SEARCHED_ROWS).enumerate().map(move |(row, record)| {
                // A row that another delimiter would cut is no single heading.
                let is_uncut = |cell: &str| {
                    record.width() == 1 && before(cell, BRACKETS).contains([',', ';', '\t', '|'])
                };
                let named = record.cells().filter(|cell| {
                    column_named(names, cell).is_some_and(|(rank, _)| rank == 0 || !is_uncut(cell))
                });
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

        let mut records = open(Box::new(Cursor::new(start).chain(input)), delimiter);
        (0..row).try_for_each(|_| records.next().map(drop))?;
        let record = records.next()?.ok_or_else(|| LineError::new(1, "there is no header"))?;
        records.heeds_quotes = !record.has_needless_quotes();
        let (headings, repeats) = number_repeats(&record);
        let cells = vec![Vec::new(); columns.len()];
        let mut header = Self { record, headings, repeats, delimiter, cells };
        header.match_with(columns, names)?;
        Ok((header, records))
    }

    /// Gives each column the heading that is closest to its name.
    fn match_with(&mut self, columns: &[Column], names: &[[String; 5]]) -> Result<(), LineError> {
        let matches = self.headings.iter().enumerate().filter_map(|(cell, heading)| {
            column_named(names, heading).map(|(rank, position)| (position, rank, cell))
        });
        let mut matches: Vec<_> = matches.collect();
        matches.sort_unstable();
        for rivals in matches.chunk_by(|a, b| a.0 == b.0) {
            let (position, rank, cell) = rivals[0];
            if let Some(&(.., other)) = rivals.get(1).filter(|rival| rival.1 == rank) {
                let [one, other] = [cell, other].map(|cell| excerpt(&self.headings[cell]));
                let name = &columns[position].name;
                return Err(self.fault(format!("`{one}` and `{other}` both name column `{name}`")));
            }
            self.cells[position] = vec![cell];
        }
        self.repeats.retain(|[_, again]| !self.cells.iter().any(|cells| cells.contains(again)));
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

    /// The cells under these headings, or under the one that they make with commas between them.
    pub fn cells_under(&self, headings: &[impl AsRef<str>]) -> Result<Vec<usize>, String> {
        let cell = |wanted: &str| {
            let (name, ranked) = (wanted_spellings(wanted.trim()), self.headings.iter().zip(0..));
            let ranked = ranked.filter_map(|(it, cell)| Some((rank(&spellings(it), &name)?, cell)));
            ranked.min().ok_or_else(|| unknown("heading", wanted.trim(), self.record.cells()))
        };
        let headings: Vec<_> = headings.iter().map(AsRef::as_ref).collect();
        match cell(&headings.join(",")) {
            Ok((0 | 1, whole)) if self.headings[whole].contains(',') => Ok(vec![whole]),
            _ => headings.into_iter().map(|heading| Ok(cell(heading)?.1)).collect(),
        }
    }

    /// The headings of `cells` as one text.
    pub(super) fn text_above(&self, cells: &[usize]) -> Cow<'_, str> {
        self.record.joined(cells)
    }

    /// Refuses a row in which one of `cells` differs from another under the same heading.
    pub(super) fn check_repeats(&self, record: &Record, cells: &[usize]) -> Result<(), String> {
        let differs = |[first, again]: &&[usize; 2]| {
            cells.contains(first) && !["", record.cell(*first)].contains(&record.cell(*again))
        };
        self.repeats.iter().find(differs).map_or(Ok(()), |&[first, again]| {
            let [first, again] = [first, again].map(|cell| excerpt(&self.headings[cell]));
            Err(format!(
                "the heading `{first}` is there twice, over different values; rename one, or add \
                 a column for `{again}`"
            ))
        })
    }

    /// The headings whose cells go nowhere, unless they are among `used`.
    pub fn unused_headings<'a>(&'a self, used: &'a [usize]) -> impl Iterator<Item = &'a str> {
        let repeats: BTreeSet<_> = self.repeats.iter().map(|[_, again]| *again).collect();
        let is_unused = move |cell| {
            self.column_at(cell).is_none() && !used.contains(&cell) && !repeats.contains(&cell)
        };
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
        self.headings.len()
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

/// The headings, with a number in each that is there again, and where those and their firsts are.
fn number_repeats(record: &Record) -> (Vec<String>, Vec<[usize; 2]>) {
    let (mut seen, mut repeats) = (HashMap::new(), Vec::new());
    let headings = record.cells().enumerate().map(|(cell, heading)| {
        let (first, count) = seen.entry(heading.to_lowercase()).or_insert((cell, 0));
        *count += 1;
        if *count == 1 || heading.is_empty() {
            return heading.to_owned();
        }
        repeats.push([*first, cell]);
        let (name, unit) = heading.split_at(before(heading, BRACKETS).trim_end().len());
        format!("{name} {count}{unit}")
    });
    (headings.collect(), repeats)
}

/// Ever looser spellings of a heading: as it is, and then without case and punctuation, a unit in
/// brackets, a zone, and what follows a comma.
fn spellings(heading: &str) -> [String; 5] {
    let short = before(heading, BRACKETS);
    let (unzoned, first_part) = (dates::without_zone(short), before(short, &[',']));
    [heading.to_owned(), letters(heading), letters(short), letters(&unzoned), letters(first_part)]
}

/// The spellings of a name to which those of a heading are compared.
fn wanted_spellings(name: &str) -> [String; 5] {
    [name.to_owned(), letters(name), letters(before(name, BRACKETS)), letters(name), letters(name)]
}

/// The strictest spelling in which a heading and a name are the same.
fn rank(heading: &[String; 5], name: &[String; 5]) -> Option<usize> {
    heading.iter().zip(name).position(|(heading, name)| !name.is_empty() && heading == name)
}

fn before<'a>(text: &'a str, marks: &[char]) -> &'a str {
    text.split(marks).next().unwrap_or(text)
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The [`rank`] and the position of the column that `heading` names best.
fn column_named(names: &[[String; 5]], heading: &str) -> Option<(usize, usize)> {
    let heading = spellings(heading);
    let ranks = names.iter().map(|name| rank(&heading, name));
    ranks.enumerate().filter_map(|(position, rank)| Some((rank?, position))).min()
}
