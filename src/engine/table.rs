//! The rows of one relation, and its changes in the open instant.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use transom_sdk::{Schema, Timestamp, Value, Zone};

use super::batch::{Bag, Batch, Map, Row, extend, negate, pick};
use super::readers::Readers;
use crate::catalog::{Relation, Retention};
use crate::expr::calendar;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    pub schema: Arc<Schema>,
    contents: Contents,
    /// The changes that readers have yet to be told. They have been applied to a table's rows.
    pub staged: Batch,
    /// The continuous queries that read it.
    pub readers: Readers,
    #[serde(skip)]
    pub watchers: usize,
}

/// A row may go on past the schema's columns, with what only the engine reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Contents {
    Keyed { key: Vec<usize>, rows: Map<Row, Row> },
    Unkeyed(Bag),
    Stream(History),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct History {
    retention: Option<Retention>,
    time_by: Option<usize>,
    /// Each row followed by its timestamp and its number.
    rows: VecDeque<Row>,
    count: i64,
    is_full: bool,
}

impl History {
    fn is_retained(&self, row: &[Value], now: Timestamp, zone: &Zone) -> bool {
        let ([.., Value::Timestamp(at), _], Some(retention)) = (row, self.retention) else {
            return false;
        };
        calendar::add(*at, retention.period, zone).is_none_or(|end| end > now)
    }

    fn forget_expired(&mut self, now: Timestamp, zone: &Zone) {
        while self.rows.front().is_some_and(|oldest| !self.is_retained(oldest, now, zone)) {
            self.rows.pop_front();
        }
    }

    fn record(&mut self, arrivals: &Batch, at: Timestamp, zone: &Zone) -> bool {
        let Some(retention) = self.retention else { return false };
        self.forget_expired(at, zone);
        for row in super::batch::copies(arrivals.clone()) {
            self.count += 1;
            let at = self.time_by.map_or(at.into(), |column| row[column].as_timestamp(zone).into());
            self.rows.push_back(extend(&row, &[at, self.count.into()]));
        }
        let is_full =
            self.rows.drain(..self.rows.len().saturating_sub(retention.max_rows)).count() > 0;
        is_full && !std::mem::replace(&mut self.is_full, true)
    }
}

impl Table {
    pub fn new(relation: &Relation) -> Self {
        let schema = relation.schema.clone();
        let key: Vec<_> =
            (0..schema.columns.len()).filter(|position| schema.columns[*position].is_key).collect();
        let contents = match (schema.is_stream, key.is_empty()) {
            (true, _) => Contents::Stream(History::default()),
            (false, true) => Contents::Unkeyed(Bag::default()),
            (false, false) => Contents::Keyed { key, rows: Map::default() },
        };
        let mut table = Self {
            schema,
            contents,
            staged: Batch::new(),
            readers: Readers::default(),
            watchers: 0,
        };
        table.redefine(relation);
        table
    }

    /// Follows a new definition that has the same columns.
    pub fn redefine(&mut self, relation: &Relation) {
        self.schema = relation.schema.clone();
        if let Contents::Stream(history) = &mut self.contents {
            (history.retention, history.time_by) =
                (relation.retention, relation.time_by().map(|(column, _)| column));
        }
    }

    /// A table's present rows, or a stream's retained ones.
    pub fn rows(&self, now: Timestamp, zone: &Zone) -> Batch {
        match &self.contents {
            Contents::Keyed { rows, .. } => rows.values().map(|row| (row.clone(), 1)).collect(),
            Contents::Unkeyed(rows) => rows.to_batch(),
            Contents::Stream(history) => history
                .rows
                .iter()
                .filter(|row| history.is_retained(row, now, zone))
                .map(|row| (row.clone(), 1))
                .collect(),
        }
    }

    /// `changes` with only the columns of the schema.
    pub fn visible(&self, mut changes: Batch) -> Batch {
        let width = self.schema.columns.len();
        changes
            .iter_mut()
            .filter(|(row, _)| row.len() > width)
            .for_each(|(row, _)| *row = row[..width].into());
        changes
    }

    /// The row that has the key of `row`, or where there is no key, one equal to it.
    pub fn find(&self, row: &[Value]) -> Option<Row> {
        match &self.contents {
            Contents::Keyed { key, rows } => rows.get(&pick(row, key)).cloned(),
            Contents::Unkeyed(rows) => (rows.count(row) > 0).then(|| row.into()),
            Contents::Stream(_) => None,
        }
    }

    /// The row that `row` would displace.
    pub fn conflict(&self, row: &[Value]) -> Option<Row> {
        matches!(self.contents, Contents::Keyed { .. }).then(|| self.find(row)).flatten()
    }

    /// Inserts a row, in the place of any with its key.
    pub fn upsert(&mut self, row: Row) {
        match self.conflict(&row) {
            Some(old) if old == row => return,
            Some(old) => self.stage(old, -1),
            None => {}
        }
        self.stage(row, 1);
    }

    /// Deletes the row that [`Self::find`] gives, if there is one.
    pub fn delete(&mut self, row: &[Value]) {
        if let Some(old) = self.find(row) {
            self.stage(old, -1);
        }
    }

    pub fn stage(&mut self, row: Row, weight: i64) {
        self.apply(&row, weight);
        self.staged.push((row, weight));
    }

    /// Takes back all but the first `kept` of the staged changes.
    pub fn roll_back(&mut self, kept: usize) {
        for (row, weight) in negate(&self.staged.split_off(kept)) {
            self.apply(&row, weight);
        }
    }

    pub fn apply(&mut self, row: &Row, weight: i64) {
        match &mut self.contents {
            Contents::Keyed { key, rows } if weight > 0 => {
                _ = rows.insert(pick(row, key), row.clone())
            }
            Contents::Keyed { key, rows } => _ = rows.swap_remove(&pick(row, key)),
            Contents::Unkeyed(rows) => rows.add(row.clone(), weight),
            Contents::Stream(_) => {}
        }
    }

    /// Keeps a stream's rows if it retains any, and says whether that has begun to push out others early.
    pub fn retain(&mut self, arrivals: &Batch, at: Timestamp, zone: &Zone) -> bool {
        if let Contents::Stream(history) = &mut self.contents {
            history.record(arrivals, at, zone)
        } else {
            false
        }
    }

    /// Lets go of the rows that a quiet stream no longer shows.
    pub fn forget_expired(&mut self, now: Timestamp, zone: &Zone) {
        if let Contents::Stream(history) = &mut self.contents {
            history.forget_expired(now, zone);
        }
    }

    /// Whether its rows must survive a restart. The system tables' need not: they describe other state.
    pub fn is_lasting(&self) -> bool {
        let keeps_rows =
            !matches!(self.contents, Contents::Stream(History { retention: None, .. }));
        keeps_rows && !self.schema.name.starts_with("sys.")
    }

    /// The column that gives a stream's rows their timestamps.
    pub fn time_by(&self) -> Option<usize> {
        if let Contents::Stream(history) = &self.contents { history.time_by } else { None }
    }

    /// How many bytes a table's rows would take to save.
    pub fn saved_size(&self) -> usize {
        match &self.contents {
            Contents::Unkeyed(rows) if !rows.is_empty() => super::saved_size(rows),
            _ => 0,
        }
    }
}
