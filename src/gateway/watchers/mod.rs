//! Clients that follow the gateway's changes: watchers of one table, and recorders of them all.

mod queue;
pub mod recorder;

use std::collections::HashMap;
use std::sync::Arc;

use transom_sdk::{Change, Schema, Text, Timestamp};

use self::queue::{End, Reader, Writer, bounded};
use super::Failure;
use crate::engine::{Engine, Row};
use crate::format::changes::unweighted;

/// How many changes a watcher may be behind.
const MAX_LAG: usize = 100_000;
const MAX_WATCHERS: usize = 256;
/// How many changes a watcher takes at a time.
const BATCH: usize = 512;

/// The present rows of a table, and then its changes.
pub struct Watcher {
    pub schema: Arc<Schema>,
    present: std::vec::IntoIter<Row>,
    since: Timestamp,
    changes: Reader,
}

impl Watcher {
    /// Skips the present rows.
    #[cfg(feature = "demo")]
    pub fn changes_only(self) -> Self {
        Self { present: Default::default(), ..self }
    }

    /// Waits for at least one change. None is ever skipped: a watcher that falls behind ends.
    pub async fn next(&mut self) -> Result<Vec<Change>, End> {
        if self.present.len() > 0 {
            let rows = self.present.by_ref().take(BATCH);
            return Ok(rows.map(|row| Change::new(self.since, row, false)).collect());
        }
        let changes = self.changes.take(BATCH).await;
        if self.changes.dropped() > 0 { Err(End::TooSlow) } else { changes }
    }
}

/// The watchers of each table, by its name as declared. The engine is told of each, so that it sends changes.
#[derive(Default)]
pub struct Watchers(HashMap<Text, Vec<Writer>>);

impl Watchers {
    pub fn add_watcher(
        &mut self,
        engine: &mut Engine,
        schema: Arc<Schema>,
        present: Vec<Row>,
        now: Timestamp,
    ) -> Result<Watcher, Failure> {
        self.prune(engine);
        if self.0.values().flatten().count() >= MAX_WATCHERS {
            return Err(Failure::Busy(format!("there are {MAX_WATCHERS} watchers already")));
        }
        let (writer, changes) = bounded(MAX_LAG);
        engine.watch(&schema.name);
        self.0.entry(schema.name.clone()).or_default().push(writer);
        Ok(Watcher { schema, present: present.into_iter(), since: now, changes })
    }

    pub fn deliver(
        &mut self,
        engine: &mut Engine,
        schema: &Schema,
        at: Timestamp,
        changes: &[(Row, i64)],
    ) {
        self.retain(engine, &schema.name, |writer| {
            let is_whole = writer.extend(unweighted(at, changes));
            if !is_whole {
                tracing::warn!("a watcher of `{}` fell too far behind and is cut off", schema.name);
            }
            !writer.is_abandoned() && is_whole
        });
    }

    /// Ends the watchers of a table that was dropped or replaced.
    pub fn end(&mut self, table: &str) {
        for watcher in self.0.remove(table).unwrap_or_default() {
            watcher.close(End::Dropped);
        }
    }

    /// Forgets the watchers that left while their table was quiet.
    fn prune(&mut self, engine: &mut Engine) {
        for table in self.0.keys().cloned().collect::<Vec<_>>() {
            self.retain(engine, &table, |watcher| !watcher.is_abandoned());
        }
    }

    fn retain(&mut self, engine: &mut Engine, table: &str, stays: impl Fn(&Writer) -> bool) {
        let Some(watchers) = self.0.get_mut(table) else { return };
        for _ in watchers.extract_if(.., |watcher| !stays(watcher)) {
            engine.unwatch(table);
        }
        if watchers.is_empty() {
            self.0.remove(table);
        }
    }
}
