//! Rows of the past, each with its own time, from CSV or JSON Lines of any length.

use std::io::{BufRead, BufReader, Read};

use transom_sdk::{Column, Timestamp, Value, Zone};

use super::csv::{Header, Hints, Sheet};
use super::json::{Lines, Object, RowReader, describe_error};
use super::{LineError, text, time};

/// The headings that give a stream's times when none is named.
const USUAL_TIME_HEADINGS: [&[&str]; 7] = [
    &["at"],
    &["timestamp"],
    &["datetime"],
    &["date", "time"],
    &["time"],
    &["date"],
    &["last_changed"],
];

/// How to read a CSV file.
pub struct CsvOptions {
    pub hints: Hints,
    /// The headings that, joined, give a row's time.
    pub time_headings: Vec<String>,
}

/// Takes a row's time, if it has one apart from its columns, and its values.
pub type Take<'a> = &'a mut dyn FnMut(Option<Timestamp>, Vec<Option<Value>>) -> Result<(), String>;

pub fn usual_time_cells(header: &Header) -> Result<Vec<usize>, LineError> {
    let found = USUAL_TIME_HEADINGS.iter().find_map(|headings| header.cells_under(headings).ok());
    found.ok_or_else(|| header.fault("a stream's rows need times; name their heading with --time"))
}

/// Gives `take` each row, and says which headings were left out. Unless `needs_time`, a column has
/// the rows' times.
pub fn read(
    input: impl Read,
    (columns, needs_time): (&[Column], bool),
    options: &CsvOptions,
    zone: &Zone,
    take: Take<'_>,
) -> Result<Vec<String>, LineError> {
    let mut input = BufReader::new(input);
    let start = input.fill_buf().map_err(|why| LineError::new(1, why))?;
    if start.trim_ascii_start().starts_with(b"{") {
        return read_json(input, columns, zone, take).map(|()| Vec::new());
    }
    let mut sheet = Sheet::open(input, columns, options.hints, zone)?;
    let time_cells = match sheet.header.cells_under(&options.time_headings) {
        _ if !needs_time => Vec::new(),
        Ok(cells) if cells.is_empty() => usual_time_cells(&sheet.header)?,
        cells => cells.map_err(|why| sheet.header.fault(why))?,
    };
    while let Some(record) = sheet.record()? {
        let at = needs_time.then(|| sheet.time(&record, &time_cells)).transpose();
        let at = at.map_err(|why| LineError::new(record.line, format!("the row's time: {why}")))?;
        take(at, sheet.row(&record)?).map_err(|why| LineError::new(record.line, why))?;
    }
    Ok(sheet.header.unused_headings(&time_cells).map(str::to_owned).collect())
}

/// Each line is an object of a row's columns, and `at`.
fn read_json(
    input: impl Read,
    columns: &[Column],
    zone: &Zone,
    take: Take<'_>,
) -> Result<(), LineError> {
    let is_column = columns.iter().any(|column| column.name.eq_ignore_ascii_case("at"));
    let mut row = |line: &str| {
        let mut object: Object = serde_json::from_str(line).map_err(|why| describe_error(&why))?;
        let at = if is_column { object.get("at").cloned() } else { object.shift_remove("at") };
        let at = at.map(|at| at.as_str().map_or_else(|| at.to_string(), str::to_owned));
        let at = at.map(|at| time::instant(&at, zone).map_err(|why| format!("`at`: {why}")));
        take(at.transpose()?, RowReader { zone, folder: None }.table_row(columns, object)?)
    };
    let mut lines = Lines::new(text::decode(input).map_err(|why| LineError::new(1, why))?);
    while let Some((number, line)) = lines.next().transpose()? {
        row(line.trim()).map_err(|why| LineError::new(number, why))?;
    }
    Ok(())
}
