//! Prints the rows that a gateway sends.

use std::io::{self, BufWriter, IsTerminal, Write};

use serde_json::Value as Json;
use transom_sdk::Value;

use crate::format::table::Table;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum RowFormat {
    /// Aligned columns, for people
    Text,
    /// A JSON object on each line
    Json,
    /// With a header, and safe to open in a spreadsheet
    Csv,
}

impl RowFormat {
    pub fn for_standard_output() -> Self {
        if io::stdout().is_terminal() { Self::Text } else { Self::Json }
    }
}

/// Prints rows under one header, as many at a time as have come.
pub struct Printer {
    format: RowFormat,
    headings: Vec<String>,
    /// The places of the columns whose type is `JSON`.
    json_columns: Vec<usize>,
    table: Table,
    has_begun: bool,
}

impl Printer {
    pub fn new(format: RowFormat, headings: Vec<String>, json_columns: Vec<usize>) -> Self {
        Self { format, table: Table::new(&headings), headings, json_columns, has_begun: false }
    }

    pub fn print(&mut self, rows: Vec<Vec<Json>>) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        match self.format {
            RowFormat::Text => self.table.write(&mut out, &rows)?,
            RowFormat::Json => {
                let object = |row| Json::from_iter(self.headings.iter().cloned().zip(row));
                rows.into_iter().try_for_each(|row| writeln!(out, "{}", object(row)))?;
            }
            RowFormat::Csv => {
                if is_first {
                    let headings = self.headings.iter().map(|it| it.as_str().into());
                    writeln!(out, "{}", csv_line(headings))?;
                }
                for row in rows {
                    let values = row.into_iter().enumerate().map(|(at, it)| self.value(at, it));
                    writeln!(out, "{}", csv_line(values))?;
                }
            }
        }
        out.flush()
    }

    /// A string in a `JSON` column stays JSON, so that `"123"` does not read back as a number.
    fn value(&self, place: usize, json: Json) -> Value {
        match json.is_string() && self.json_columns.contains(&place) {
            true => json.into(),
            false => Value::untyped(&json),
        }
    }
}

fn csv_line(row: impl Iterator<Item = Value>) -> String {
    let cells: Vec<_> = row.map(|value| value.to_csv_cell()).collect();
    // Readers skip a blank line.
    Some(cells.join(",")).filter(|line| !line.is_empty()).unwrap_or_else(|| "\"\"".into())
}
