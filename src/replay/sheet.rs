//! The rows of one table or stream, from a spreadsheet's export.

use std::io::Read;
use std::sync::Arc;

use transom_sdk::{Reading, Schema, Timestamp, Zone};

use super::line::{Line, Reader};
use super::{Options, events};
use crate::catalog::Catalog;
use crate::engine::Input;
use crate::format::LineError;
use crate::format::csv::{Header, Record, Sheet};
use crate::format::text::printable;

/// The headings that give a stream's times when `--time` names none.
const USUAL_TIME_HEADINGS: [&[&str]; 6] =
    [&["at"], &["timestamp"], &["datetime"], &["date", "time"], &["time"], &["date"]];

pub struct Rows<'a> {
    sheet: Sheet<'a>,
    schema: Arc<Schema>,
    zone: &'a Zone,
    /// The cells that, joined, give a row's time. With none, all rows are there from the start.
    time_cells: Vec<usize>,
    latest: Option<Timestamp>,
}

impl<'a> Rows<'a> {
    /// Beside other recordings, a table's sheet need not have the headings that `--time` names.
    pub fn open(
        content: impl Read + 'a,
        table: &str,
        catalog: &Catalog,
        options: &'a Options,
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
        Ok(Self { sheet, schema, zone: &options.zone, time_cells, latest: None })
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

    fn time(&mut self, record: &Record) -> Result<Timestamp, LineError> {
        let at = self.sheet.time(&record.joined(&self.time_cells));
        let mut at =
            at.map_err(|why| LineError::new(record.line, format!("the row's time: {why}")))?;
        // When the clocks go back, a log in local time has an hour twice.
        if Some(at) < self.latest {
            let local = self.zone.to_datetime(at.into());
            let again = self.zone.to_ambiguous_timestamp(local).later().ok();
            at = again
                .and_then(|it| it.as_nanosecond().try_into().ok())
                .map_or(at, Timestamp::from_nanos);
        }
        Ok(*self.latest.insert(at))
    }
}

fn usual_time_cells(header: &Header) -> Result<Vec<usize>, LineError> {
    let found = USUAL_TIME_HEADINGS.iter().find_map(|headings| header.cells_under(headings).ok());
    found.ok_or_else(|| header.fault("a stream's rows need times; name their heading with --time"))
}

impl Reader for Rows<'_> {
    fn next(&mut self) -> Result<Option<Line>, LineError> {
        let Some(record) = self.sheet.record()? else { return Ok(None) };
        let at = (!self.time_cells.is_empty()).then(|| self.time(&record)).transpose()?;
        let readings = vec![Reading::Row(self.sheet.row(&record)?)];
        let input = Input::Write { table: self.schema.name.clone(), readings };
        Ok(Some(Line { number: record.line, at, input: Some(input), cleared: None, script: None }))
    }
}
