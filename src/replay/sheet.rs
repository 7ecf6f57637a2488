//! The rows of one table or stream, from a spreadsheet's export.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use transom_sdk::{Reading, Schema, Timestamp, Value};

use super::line::{Line, Reader};
use super::{Options, events};
use crate::catalog::Catalog;
use crate::engine::Input;
use crate::format::LineError;
use crate::format::csv::Sheet;
use crate::format::text::printable;
use crate::format::timed_rows::usual_time_cells;

/// A sheet that has this many rows in order of time is taken to be sorted, and is not held in memory.
const SORTED_ROWS: usize = 1_000_000;

/// A row, after its time and its line.
type Row = (Option<Timestamp>, u64, Vec<Option<Value>>);

pub struct Rows<'a> {
    sheet: Sheet<'a>,
    schema: Arc<Schema>,
    /// The cells that, joined, give a row's time. With none, all rows are there from the start.
    time_cells: Vec<usize>,
    ahead: VecDeque<Row>,
}

impl<'a> Rows<'a> {
    /// Beside other recordings, a table's sheet need not have the headings that `--time` names.
    pub fn open(
        content: impl Read + 'a,
        table: &str,
        catalog: &Catalog,
        options: &Options,
        is_alone: bool,
    ) -> Result<Self, LineError> {
        let relation = events::writable(catalog, table).map_err(|why| LineError::new(1, why))?;
        let schema = relation.schema.clone();
        let sheet = Sheet::open(content, &schema.columns, options.hints, &options.zone)?;
        let time_cells = match sheet.header.cells_under(&options.time_columns) {
            Ok(cells) if cells.is_empty() && schema.is_stream => usual_time_cells(&sheet.header)?,
            Ok(cells) => cells,
            Err(_) if !schema.is_stream && !is_alone => Vec::new(),
            Err(why) => return Err(sheet.header.fault(why)),
        };
        let mut rows = Self { sheet, schema, time_cells, ahead: VecDeque::new() };
        rows.sort()?;
        Ok(rows)
    }

    /// Exports list one meter after another, or the newest row first.
    fn sort(&mut self) -> Result<(), LineError> {
        let (mut rows, mut is_sorted) = (Vec::<Row>::new(), true);
        while (!is_sorted || rows.len() < SORTED_ROWS)
            && let Some(row) = self.read()?
        {
            is_sorted &= rows.last().is_none_or(|last| last.0 <= row.0);
            rows.push(row);
        }
        rows.sort_by_key(|(at, ..)| *at);
        self.ahead = rows.into();
        Ok(())
    }

    /// Words on where the sheet and its table differ.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unused_headings: Vec<_> = self.sheet.header.unused_headings(&self.time_cells).collect();
        let missing: Vec<_> = self.sheet.header.missing(&self.schema.columns).collect();
        [("headings that are left out", unused_headings), ("columns that have no heading", missing)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {}", printable(&names.join(", "))))
    }

    fn read(&mut self) -> Result<Option<Row>, LineError> {
        let Some(record) = self.sheet.record()? else { return Ok(None) };
        let at = (!self.time_cells.is_empty()).then(|| self.sheet.time(&record, &self.time_cells));
        let at = at.transpose();
        let at = at.map_err(|why| LineError::new(record.line, format!("the row's time: {why}")))?;
        Ok(Some((at, record.line, self.sheet.row(&record)?)))
    }
}

impl Reader for Rows<'_> {
    fn next(&mut self) -> Result<Option<Line>, LineError> {
        let row = self.ahead.pop_front().map_or_else(|| self.read(), |row| Ok(Some(row)))?;
        Ok(row.map(|(at, number, row)| {
            let (table, readings) = (self.schema.name.clone(), vec![Reading::Row(row)]);
            let input = Some(Input::Write { table, readings });
            Line { number, at, input, cleared: None, script: None }
        }))
    }
}
