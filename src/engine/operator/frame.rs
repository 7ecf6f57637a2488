use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Interval, Timestamp, Value};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::engine::saved::{Item, ItemKind};
use crate::engine::time::{Stamp, Timers};
use crate::expr::aggregate::Accumulator;
use crate::expr::{Env, calendar};
use crate::plan::{Extent, Frame};

/// `sum(x) OVER (PARTITION BY k ROWS …)`: each row, followed by an aggregate of its frame.
#[derive(Debug, Clone)]
pub struct Framed {
    frame: Arc<Frame>,
    key: Vec<usize>,
    /// The columns that the aggregate reads.
    columns: Vec<usize>,
    partitions: Map<Row, Partition>,
    /// When each key's last row leaves a `RANGE`.
    forgetting: Timers<Row>,
}

#[derive(Debug, Clone)]
struct Partition {
    /// The rows that have yet to enter the frame or to leave it, oldest first.
    rows: VecDeque<(Timestamp, Row)>,
    /// How many of them are in the accumulator.
    entered: usize,
    accumulator: Accumulator,
    forget_at: Option<Timestamp>,
}

fn later(time: Timestamp, length: Interval, env: &Env) -> Timestamp {
    calendar::add(time, length, &env.zone).unwrap_or(Timestamp::from_nanos(i64::MAX))
}

impl Partition {
    /// The aggregate for a row at `now`, which comes `after` that many of the rows.
    fn value(
        &mut self,
        frame: &Frame,
        now: Timestamp,
        mut after: usize,
        cx: &mut Context<'_>,
    ) -> Value {
        let aggregate = &frame.aggregate;
        while let Some((time, row)) = self.rows.get(self.entered)
            && match frame.extent {
                Extent::Rows { end, .. } => {
                    (self.entered as u64).saturating_add(end) <= after as u64
                }
                Extent::Range { end, .. } => later(*time, end, cx.env(1)) <= now,
            }
        {
            self.accumulator.update(aggregate, row, 1, cx.env(1));
            if frame.extent.is_running() {
                self.rows.pop_front();
                let Some(rest) = after.checked_sub(1) else { break };
                after = rest;
            } else {
                self.entered += 1;
            }
        }
        while let Some((time, row)) = self.rows.front().filter(|_| self.entered > 0)
            && match frame.extent {
                Extent::Rows { start, .. } => start.is_some_and(|start| after as u64 > start),
                Extent::Range { start, .. } => {
                    start.is_some_and(|it| later(*time, it, cx.env(1)) < now)
                }
            }
        {
            self.accumulator.update(aggregate, row, -1, cx.env(-1));
            self.rows.pop_front();
            (self.entered, after) = (self.entered - 1, after.saturating_sub(1));
        }
        self.accumulator.value(aggregate, cx.env(1))
    }
}

impl Framed {
    pub fn new(frame: Arc<Frame>, key: Vec<usize>, columns: Vec<usize>) -> Self {
        Self { frame, key, columns, partitions: Map::default(), forgetting: Timers::default() }
    }

    /// Where the partition of `key` is.
    fn place(&mut self, key: Row) -> usize {
        let entry = self.partitions.entry(key);
        let place = entry.index();
        entry.or_insert_with(|| Partition {
            rows: VecDeque::new(),
            entered: 0,
            accumulator: Accumulator::new(&self.frame.aggregate),
            forget_at: None,
        });
        place
    }

    fn push(&mut self, place: usize, time: Timestamp, row: Row, env: &Env) {
        let Some((key, partition)) = self.partitions.get_index_mut(place) else { return };
        partition.rows.push_back((time, row));
        if let Extent::Range { start: Some(start), .. } = self.frame.extent
            && !self.frame.is_of_history
        {
            let leaves = later(time, start, env).saturating_add(Duration::from_nanos(1));
            self.forgetting.reset(&mut partition.forget_at, Some(leaves), key);
        }
    }

    /// The time of a row of history.
    fn time_of(&self, row: &Row) -> Option<Timestamp> {
        let column = self.columns.first().filter(|_| self.frame.is_of_history)?;
        if let Value::Timestamp(time) = row[*column] { Some(time) } else { None }
    }

    /// Takes in a row, and gives its partition with the number of rows there that are before it.
    fn arrive(&mut self, row: &Row, time: Timestamp, cx: &mut Context<'_>) -> (usize, usize) {
        let (place, row) = (self.place(pick(row, &self.key)), pick(row, &self.columns));
        let (before, (argument, _)) =
            (self.partitions[place].rows.len(), self.frame.aggregate.argument());
        if !self.frame.skips_nulls || !argument.eval(&row, cx.env(-1)).is_null() {
            self.push(place, time, row, cx.env(1));
        }
        (place, before)
    }
}

impl Operator for Framed {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        // A schedule empties a frame as it does a window. A total and a `lag` go on.
        if !cx.moment.is_open && !self.frame.extent.is_running() && !self.frame.skips_nulls {
            (self.partitions, self.forgetting) = Default::default();
        }
        while let Some(key) = self.forgetting.pop_due(cx.now()) {
            self.partitions.swap_remove(&key);
        }
        let rows: Vec<_> =
            copies(arrivals).map(|row| (self.time_of(&row).unwrap_or(cx.now()), row)).collect();
        // The rows of an instant have one time, so each is in the `RANGE` of the others.
        let is_range = matches!(self.frame.extent, Extent::Range { .. });
        let mut output = Batch::with_capacity(rows.len());
        for peers in rows.chunk_by(|a, b| is_range && a.0 == b.0) {
            let places: Vec<_> =
                peers.iter().map(|(time, row)| self.arrive(row, *time, cx)).collect();
            for ((time, row), (place, before)) in peers.iter().zip(places) {
                let after = if is_range { usize::MAX } else { before };
                let value = self.partitions[place].value(&self.frame, *time, after, cx);
                output.push((extend(row, &[value]), 1));
            }
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.forgetting.next().map(Stamp::from)
    }

    /// Each key, then its rows with their times, and what a running aggregate has of earlier ones.
    fn save(&self, save: Save<'_>) {
        for (key, Partition { rows, accumulator, .. }) in &self.partitions {
            save(Item::new(ItemKind::Key, key, 1));
            rows.iter().for_each(|(time, row)| save(Item::row(row, 1).at(*time)));
            if self.frame.extent.is_running() {
                accumulator.save(&mut |values, count| {
                    save(Item::new(ItemKind::Accumulator, &values.into(), count))
                });
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        let mut place = None;
        for Item { kind, row, copies, time, .. } in items {
            match (kind, place, time) {
                (ItemKind::Key, ..) => place = Some(self.place(row)),
                (ItemKind::Row, Some(place), Some(time)) => self.push(place, time, row, env),
                (ItemKind::Accumulator, Some(place), _) if self.frame.extent.is_running() => {
                    self.partitions[place].accumulator.restore(&self.frame.aggregate, &row, copies)
                }
                _ => {}
            }
        }
    }
}
