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
    table: Table,
    has_begun: bool,
}

impl Printer {
    pub fn new(format: RowFormat, headings: Vec<String>) -> Self {
        Self { format, table: Table::new(&headings), headings, has_begun: false }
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
                let header =
                    is_first.then(|| self.headings.iter().map(|it| it.as_str().into()).collect());
                header
                    .iter()
                    .chain(&rows)
                    .try_for_each(|row| writeln!(out, "{}", csv_line(row)))?;
            }
        }
        out.flush()
    }
}

fn csv_line(row: &[Json]) -> String {
    let cells: Vec<_> = row.iter().map(|value| Value::untyped(value).to_csv_cell()).collect();
    // Readers skip a blank line.
    Some(cells.join(",")).filter(|line| !line.is_empty()).unwrap_or_else(|| "\"\"".into())
}
