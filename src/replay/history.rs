//! Plays a gateway's retained rows to an engine, in order of time.

use std::collections::HashMap;
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;
use std::vec::IntoIter;

use anyhow::{Error, Result};
use transom_sdk::{Reading, Schema, Text, Timestamp, Value};

use crate::catalog::{Catalog, Entry, Key, fold_case};
use crate::engine::saved::{Op, Window};
use crate::engine::{Engine, Input, Period, Retained, Row, time_of};
use crate::plan::Extent;

/// How many rows of each stream are in memory at a time.
const SLICE_ROWS: u64 = 1 << 18;

/// The rows of several streams, merged.
pub struct Timeline(Vec<Cursor>);

struct Cursor {
    retained: Retained,
    slices: IntoIter<Period>,
    rows: Peekable<IntoIter<Row>>,
}

impl Cursor {
    fn next_time(&mut self) -> Result<Option<Timestamp>> {
        while self.rows.peek().is_none()
            && let Some(slice) = self.slices.next()
        {
            self.rows = self.retained.rows(slice, None).map_err(Error::msg)?.into_iter().peekable();
        }
        Ok(self.rows.peek().map(|row| time_of(row)))
    }
}

impl Timeline {
    pub fn new(streams: impl IntoIterator<Item = Retained>, during: &Period) -> Self {
        let cursor = |retained: Retained| Cursor {
            slices: retained.slices(during.clone(), SLICE_ROWS).into_iter(),
            rows: Vec::new().into_iter().peekable(),
            retained,
        };
        Self(streams.into_iter().map(cursor).collect())
    }

    /// The earliest row that is left, with the place of its stream.
    pub fn next(&mut self) -> Result<Option<(usize, Row)>> {
        let mut earliest: Option<(Timestamp, usize)> = None;
        for (place, cursor) in self.0.iter_mut().enumerate() {
            earliest = earliest.into_iter().chain(cursor.next_time()?.map(|it| (it, place))).min();
        }
        Ok(earliest.and_then(|(_, place)| Some((place, self.0[place].rows.next()?))))
    }
}

/// Writes rows of one relation to another, which may be the first after an edit.
pub struct Conversion {
    table: Text,
    /// Where each of its columns is in the given rows.
    pub places: Vec<Option<usize>>,
}

impl Conversion {
    /// `entry` says what the columns of `to` used to be called.
    pub fn new(from: &Arc<Schema>, to: &Schema, entry: Option<&Entry>) -> Self {
        let place = |name: &Text| from.columns.iter().position(|it| fold_case(&it.name) == *name);
        let find = |name: Text| {
            let renames = entry.into_iter().flat_map(|entry| &entry.former.columns);
            let mut former = renames.filter(|(_, new)| *new == name);
            place(&name).or_else(|| former.find_map(|(old, _)| place(old)))
        };
        let places = to.columns.iter().map(|column| find(fold_case(&column.name))).collect();
        Self { table: to.name.clone(), places }
    }

    pub fn write<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Input {
        let values =
            |row: &[Value]| self.places.iter().map(|it| Some(row[(*it)?].clone())).collect();
        let readings = rows.into_iter().map(|row| Reading::Row(values(row))).collect();
        Input::Write { table: self.table.clone(), readings }
    }
}

/// How far behind the clock any of the queries may run.
pub fn lateness(catalog: &Catalog) -> Duration {
    let streams = catalog.entries().filter_map(|entry| entry.relation()?.time_by());
    streams.map(|(_, lateness)| lateness).max().unwrap_or_default()
}

/// How far back a result of `queries` may depend on rows, through windows and timers that go by
/// time. Each query comes after those that it reads.
pub fn reach(engine: &Engine, queries: impl IntoIterator<Item = Key>) -> Duration {
    let mut reaches = HashMap::<Text, Duration>::new();
    for key in queries {
        let Some(program) = engine.program_of(key.name()) else { continue };
        let mut by_node = Vec::<Duration>::new();
        for node in &program.nodes {
            let own = match &node.op {
                Op::Scan(scan) => {
                    reaches.get(&fold_case(&scan.schema.name)).copied().unwrap_or_default()
                }
                Op::Held { period, .. } | Op::Throttle { period, .. } => {
                    period.horizon().to_duration().saturating_mul(9) / 8
                }
                Op::Window(
                    Window::Range(period)
                    | Window::Sliding { range: period, .. }
                    | Window::Session { gap: period, .. },
                ) => period.to_duration().saturating_mul(9) / 8,
                Op::Frame { frame, .. } => match frame.extent {
                    Extent::Range { start: Some(range), .. } => {
                        range.to_duration().saturating_mul(9) / 8
                    }
                    _ => Duration::ZERO,
                },
                Op::Match { recognizer, .. } => {
                    recognizer.within.unwrap_or_default().to_duration().saturating_mul(9) / 8
                }
                _ => Duration::ZERO,
            };
            let below = node.inputs.iter().map(|input| by_node[*input]).max();
            by_node.push(own.saturating_add(below.unwrap_or_default()));
        }
        reaches.insert(key.name().clone(), by_node.pop().unwrap_or_default());
    }
    reaches.into_values().max().unwrap_or_default()
}
