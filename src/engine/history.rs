//! What a driver does with the history of streams: it reads it, and keeps its files.

use std::collections::BTreeSet;

use transom_sdk::{Text, Timestamp, Value};

use super::Engine;
use super::batch::Row;
use super::define::QuerySpec;
use super::saved::{ArchiveChange, Coverage, Program, TableDef};
use super::table::{ArchiveStatus, HistoryMode, Period, RecentRows, Retained, Table};
use crate::catalog::fold_case;
use crate::expr::Env;

impl Engine {
    pub fn set_history_mode(&mut self, mode: HistoryMode) {
        self.tables.archives.mode = mode;
    }

    /// What the stream of this name retains, if it says `retain`.
    pub fn retained(&self, name: &str) -> Option<Retained> {
        self.tables.retained(&fold_case(name), self.now.time, self.zone())
    }

    /// Whether some of the rows that this stream retains are in files.
    pub fn has_files(&self, name: &str) -> bool {
        self.tables.has_files(&fold_case(name))
    }

    /// What the query of this name runs, if it is running.
    pub fn program_of(&self, name: &str) -> Option<&Program> {
        Some(self.queries.find(&fold_case(name))?.circuit.program())
    }

    /// The time before which the query of this name has given all its results, if it is running.
    pub fn progress_of(&self, name: &str) -> Option<Timestamp> {
        Some(self.queries.find(&fold_case(name))?.progress(self.now))
    }

    pub fn coverage_of(&self, name: &str) -> Coverage {
        self.tables.get(&fold_case(name)).map(|it| it.coverage.clone()).unwrap_or_default()
    }

    pub(super) fn change_archive(&mut self, change: ArchiveChange) -> Result<(), String> {
        let loaded = change.loaded();
        self.tables.change_archive(change)?;
        loaded.into_iter().for_each(|(key, period)| self.note_load(key, &period));
        Ok(())
    }

    /// Notes that the queries which depend on the stream `key` have missed rows of `period`.
    /// Those that read a retained query learn of it when that one is backfilled.
    fn note_load(&mut self, key: Text, period: &Period) {
        let (mut unvisited, mut seen) = (vec![key], BTreeSet::new());
        while let Some(key) = unvisited.pop() {
            let readers = self.tables.get(&key).into_iter().flat_map(|it| it.readers.iter());
            let results = readers.filter_map(|id| self.queries.get(id)?.table.clone());
            for result in results.filter(|it| seen.insert(it.clone())).collect::<Vec<_>>() {
                match self.tables.get_mut(&result) {
                    Some(table) if table.definition.is_archived() => table.coverage.miss(period),
                    _ => unvisited.push(result),
                }
            }
        }
    }

    /// Has the query `key` carry on from itself, as after an edit, with its windows filled anew.
    pub(super) fn refill(&mut self, key: &Text) {
        let has_missed = self.coverage_of(key).missed.is_some();
        let query = self.queries.find(key).filter(|it| has_missed && it.exchange.is_none());
        let Some(query) = query else { return };
        let sources = query.feed.sources.iter();
        let rewritten = sources.filter(|it| self.queries.find(&it.relation).is_some());
        let rewritten = rewritten.map(|source| source.node).collect();
        let (physical, is_observer) = (query.circuit.plan(), query.caller.is_observer);
        let retired = self.retire_query(key).map(|it| it.having_missed(rewritten));
        let spec = QuerySpec { physical, is_observer, bridges: None, donors: Vec::new() };
        self.start_query(key, spec, retired);
    }

    pub fn has_any_files(&self) -> bool {
        !self.tables.archives.is_empty()
    }

    /// Whether enough has happened, since this last said so, for rows or files to need attention.
    pub fn take_is_history_due(&mut self) -> bool {
        self.tables.archives.take_is_due()
    }

    pub fn recent_rows(&mut self) -> Vec<RecentRows> {
        self.forget_expired();
        self.tables.recent_rows()
    }

    pub fn archive_status(&self) -> Vec<ArchiveStatus> {
        self.tables.archive_status(self.now.time, self.zone())
    }
}

/// Makes rows of values as a write to the relation would, with its defaults and its checks.
pub fn row_maker(
    definition: TableDef,
) -> impl Fn(Vec<Option<Value>>, &mut Env) -> Result<Row, String> {
    let table = Table::new(definition);
    move |values, env| {
        let row = table.complete(values, env)?;
        table.check(&row, env).map(|()| row)
    }
}
