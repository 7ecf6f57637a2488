//! Keeps a long window that only an aggregation reads from growing with its rows.
//!
//! A small window is left whole, so that an edit can judge its rows again or aggregate them anew.

use transom_sdk::{Timestamp, Value};

use crate::engine::batch::{Batch, Map, Row, key_of, place_of, value_size};
use crate::engine::operator::summary::{Grouping, Totals};
use crate::engine::packed::{MAX_PACKED_TEXT, PackedRows, RowRef};
use crate::engine::saved::Program;
use crate::expr::Env;
use crate::expr::aggregate::Aggregate;

/// A window may have one row for this much of `max_state` before it is compacted.
const BYTES_A_ROW: usize = 2048;
/// Fewer rows than this are smaller than their summary.
const MIN_SUMMARISED: usize = 4;

/// A row of a window, with a time and its copies. One that has been replaced has no copies.
pub type Entry = (Timestamp, Row, i64);

/// The rows of a window, each with a time and its copies.
pub type TimedRows = PackedRows<(Timestamp, i64)>;

#[derive(Debug, Clone)]
pub struct Compactor {
    /// Its aggregates keep only their leaders.
    grouping: Grouping,
    threshold: usize,
    /// The number of rows that calls for the next pass: twice what the last left.
    due_at: usize,
    /// Keys whose text the rows share.
    keys: Map<Row, ()>,
}

impl Compactor {
    /// The one for the node `window`, if it can have one.
    pub fn of(program: &Program, window: usize) -> Option<Self> {
        let mut grouping = Grouping::above(program, window)?;
        grouping.aggregates.iter_mut().for_each(Aggregate::never_retract);
        let threshold = program.max_state / BYTES_A_ROW;
        Some(Self { grouping, threshold, due_at: threshold, keys: Map::default() })
    }

    /// Whether [`Self::thin`] is due for a window of this many rows.
    pub fn should_thin(&mut self, rows: usize) -> bool {
        self.is_due(rows) && self.grouping.aggregates.iter().all(Aggregate::selects)
    }

    /// Whether [`Self::merge_panes`] is.
    pub fn should_merge(&mut self, rows: usize) -> bool {
        self.is_due(rows) && !self.grouping.aggregates.iter().any(Aggregate::keeps_rows)
    }

    fn is_due(&mut self, rows: usize) -> bool {
        let next = self.threshold.max(2 * rows);
        let is_due = rows > self.due_at;
        self.due_at = if is_due { next } else { next.min(self.due_at) };
        is_due
    }

    /// Replaces the rows that a later one outdoes, such as a smaller value under `max`, and gives
    /// the changes. A group is left whole unless that takes half of it.
    pub fn thin(&self, rows: &mut [Entry], env: &mut Env) -> Batch {
        let Grouping { key, aggregates, .. } = &self.grouping;
        let mut groups = Map::<Row, (Totals, Vec<usize>, Vec<usize>)>::default();
        for (place, (_, row, copies)) in rows.iter().enumerate().rev() {
            let new = || (self.grouping.totals(), Vec::new(), Vec::new());
            let group = place_of(&mut groups, &key_of(row, key), new);
            let (later, all, needed) = &mut groups[group];
            let leaders = |totals: &Totals| -> Vec<_> {
                totals.accumulators.iter().zip(aggregates).map(|(it, of)| it.leader(of)).collect()
            };
            let before = leaders(later);
            self.grouping.add(later, row, *copies, env);
            needed.extend((all.is_empty() || before != leaders(later)).then_some(place));
            all.push(place);
        }
        let mut changes = Batch::new();
        for (_, all, needed) in groups.into_values().filter(|it| it.1.len() >= 2 * it.2.len()) {
            let summaries = needed.iter().map(|&it| (it, self.summary(rows, &[it], env))).collect();
            replace(rows, &all, summaries, &mut changes);
        }
        changes
    }

    /// Replaces a group's rows in each pane with one summary, and gives the changes. A pane's rows
    /// enter and leave together, and `pane_end` says when the pane of a row's time ends.
    pub fn merge_panes(
        &self,
        mut rows: &mut [Entry],
        pane_end: &mut dyn FnMut(Timestamp) -> Timestamp,
        env: &mut Env,
    ) -> Batch {
        let mut changes = Batch::new();
        while let Some((start, ..)) = rows.first() {
            let end = pane_end(*start);
            let pane;
            (pane, rows) = rows.split_at_mut(rows.partition_point(|(at, ..)| *at < end).max(1));
            let mut groups = Map::<Row, Vec<usize>>::default();
            for (place, (_, row, _)) in pane.iter().enumerate() {
                let group = place_of(&mut groups, &key_of(row, &self.grouping.key), Vec::new);
                groups[group].push(place);
            }
            for all in groups.values().filter(|all| all.len() >= MIN_SUMMARISED) {
                let summary = self.summary(pane, all, env);
                replace(pane, all, vec![(all[0], summary)], &mut changes);
            }
        }
        changes
    }

    fn summary(&self, rows: &[Entry], places: &[usize], env: &mut Env) -> Row {
        let mut totals = self.grouping.totals();
        for (_, row, copies) in places.iter().map(|place| &rows[*place]) {
            self.grouping.add(&mut totals, row, *copies, env);
        }
        self.grouping.summary(&rows[places[0]].1, &totals)
    }

    /// `row`, sharing its key's text with the others of its group if that is too long to be packed.
    fn share_key(&mut self, row: &Row) -> Option<Row> {
        let key = &self.grouping.key;
        let is_long =
            |it: &usize| matches!(&row[*it], Value::Text(it) if it.len() > MAX_PACKED_TEXT);
        if !key.iter().any(is_long) {
            return None;
        }
        if self.keys.len() > self.threshold {
            self.keys.clear();
        }
        let place = place_of(&mut self.keys, &key_of(row, key), || ());
        let (shared, ()) = self.keys.get_index(place)?;
        let value =
            |column| key.iter().position(|it| *it == column).map_or(&row[column], |it| &shared[it]);
        Some((0..row.len()).map(value).cloned().collect())
    }
}

/// Adds a row to a window. In a large one the text of its key is not counted, since the
/// aggregation counts that once for the group.
pub fn push(
    rows: &mut TimedRows,
    (time, row, copies): (Timestamp, &Row, i64),
    by: Option<&mut Compactor>,
) {
    let size = 1 + size_of_val(&time) + row.iter().map(value_size).sum::<usize>();
    let Some(compactor) = by.filter(|it| rows.len() > it.threshold) else {
        return rows.push(row, (time, copies), size);
    };
    let key = compactor.grouping.key.iter().map(|it| &row[*it]);
    let texts: usize = key.filter(|value| matches!(value, Value::Text(_))).map(value_size).sum();
    let shared = compactor.share_key(row);
    rows.push(shared.as_ref().unwrap_or(row), (time, copies), size.saturating_sub(texts));
}

/// Lets `compact` replace some of a window's rows.
pub fn rewrite<T>(
    rows: &mut TimedRows,
    compactor: &mut Compactor,
    compact: impl FnOnce(&Compactor, &mut [Entry]) -> T,
) -> T {
    let entry = |(row, (time, copies)): (RowRef<'_>, _)| (time, row.to_row(), copies);
    let mut entries: Vec<Entry> = std::mem::take(rows).iter().map(entry).collect();
    let outcome = compact(compactor, &mut entries);
    for (time, row, copies) in entries.into_iter().filter(|(.., copies)| *copies != 0) {
        push(rows, (time, &row, copies), Some(compactor));
    }
    outcome
}

/// Takes out the rows at `places`, and puts each summary at its place.
fn replace(
    rows: &mut [Entry],
    places: &[usize],
    summaries: Vec<(usize, Row)>,
    changes: &mut Batch,
) {
    for place in places {
        let (_, row, copies) = &mut rows[*place];
        changes.push((row.clone(), -std::mem::take(copies)));
    }
    for (place, summary) in summaries {
        changes.push((summary.clone(), 1));
        rows[place] = (rows[place].0, summary, 1);
    }
}
