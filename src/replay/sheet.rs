//! The rows of one table or stream, from a spreadsheet's export.

use std::sync::Arc;

use transom_sdk::{Reading, Schema, Timestamp, Zone};

use super::feed::{Feed, Line};
use super::{Options, events};
use crate::catalog::Catalog;
use crate::engine::Input;
use crate::format::csv::{Layout, Record, Sheet};
use crate::format::{LineError, text, time, unknown};

/// The headings that give a stream's times when `--time` names none.
const USUAL_TIME_HEADINGS: [&[&str]; 5] =
    [&["at"], &["timestamp"], &["datetime"], &["date", "time"], &["time"]];

/// Spreadsheets count days from 1900, which puts the years 2000 to 2099 here.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 36_526..73_051;

/// A warning for a sheet whose first time could also be a spreadsheet's number for a date.
pub fn doubt(first: Timestamp) -> Option<&'static str> {
    SPREADSHEET_DAYS.contains(&(first.nanos() / 1_000_000_000)).then_some(
        "its times fall on 1 January 1970; if they are a spreadsheet's day numbers, export them \
         as dates, like 2026-03-02 10:00:00",
    )
}

pub struct Rows<'a> {
    sheet: Sheet<'a>,
    layout: Layout,
    schema: Arc<Schema>,
    zone: &'a Zone,
    /// The cells that, joined, give a row's time. With none, all rows are there from the start.
    time_cells: Vec<usize>,
}

impl<'a> Rows<'a> {
    /// Beside other recordings, a table's sheet need not have the headings that `--time` names.
    pub fn open(
        text: text::Utf8<'a>,
        table: &str,
        catalog: &Catalog,
        options: &'a Options,
        is_alone: bool,
    ) -> Result<Self, LineError> {
        let sheet = Sheet::open(text)?;
        let schema =
            events::writable(catalog, table).map_err(|why| sheet.fault(why))?.schema.clone();
        let layout = sheet.layout(&schema.columns)?;
        if layout.is_empty() {
            return Err(sheet.fault(format!("no heading is a column of `{}`", schema.name)));
        }
        let time_cells = match cells(&sheet, &options.time_columns) {
            Ok(cells) if cells.is_empty() && schema.is_stream => usual_time_cells(&sheet)?,
            Ok(cells) => cells,
            Err(_) if !schema.is_stream && !is_alone => Vec::new(),
            Err(why) => return Err(sheet.fault(why)),
        };
        Ok(Self { sheet, layout, schema, zone: &options.zone, time_cells })
    }

    /// Words on each heading whose cells go nowhere.
    pub fn strays(&self) -> impl Iterator<Item = &String> {
        let strays = self.layout.strays.iter();
        strays.filter(|(cell, _)| !self.time_cells.contains(cell)).map(|(_, words)| words)
    }

    fn time(&self, record: &Record) -> Result<Option<Timestamp>, LineError> {
        let parts: Vec<&str> = self.time_cells.iter().map(|&cell| record.cell(cell)).collect();
        let at = (!parts.is_empty()).then(|| time::instant(&parts.join(" "), self.zone));
        at.transpose().map_err(|why| LineError::new(record.line, format!("the row's time: {why}")))
    }
}

fn cells(sheet: &Sheet, headings: &[impl AsRef<str>]) -> Result<Vec<usize>, String> {
    let cell = |wanted: &str| {
        (sheet.headings().position(|heading| heading.to_lowercase() == wanted.to_lowercase()))
            .ok_or_else(|| unknown("heading", wanted, sheet.headings()))
    };
    headings.iter().map(|heading| cell(heading.as_ref().trim())).collect()
}

fn usual_time_cells(sheet: &Sheet) -> Result<Vec<usize>, LineError> {
    let found = USUAL_TIME_HEADINGS.iter().find_map(|headings| cells(sheet, headings).ok());
    found.ok_or_else(|| sheet.fault("a stream's rows need times; name their heading with --time"))
}

impl Feed for Rows<'_> {
    fn next(&mut self) -> Result<Option<Line>, LineError> {
        let Some(record) = self.sheet.record()? else { return Ok(None) };
        let at = self.time(&record)?;
        let readings =
            vec![Reading::Row(self.layout.row(&self.schema.columns, &record, self.zone)?)];
        let input = Input::Write { table: self.schema.name.clone(), readings };
        Ok(Some(Line { number: record.line, at, input, script: None }))
    }
}
