//! Clients that follow the gateway's changes: watchers of one table, and recorders of them all.

pub mod recorder;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use transom_sdk::{Change, Schema, Text, Timestamp};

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
    queue: Arc<Queue>,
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
        loop {
            {
                let mut state = self.queue.state.lock();
                match (state.changes.len().min(BATCH), state.end) {
                    (0, None) => {}
                    (0, Some(end)) => return Err(end),
                    (count, _) => return Ok(state.changes.drain(..count).collect()),
                }
            }
            self.queue.changed.notified().await;
        }
    }
}

/// Why no more changes will come.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum End {
    #[error("the table was dropped or replaced")]
    Dropped,
    #[error("the gateway is stopping")]
    Stopping,
    #[error("this watcher fell too far behind; watch again to get the present rows")]
    TooSlow,
}

/// The changes that wait for one watcher.
#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    changes: VecDeque<Change>,
    end: Option<End>,
}

/// The driver's end of a queue, which never waits.
struct Writer(Arc<Queue>);

impl Writer {
    /// Says whether the changes fit. If not, the watcher ends at once.
    fn extend(&self, changes: impl Iterator<Item = Change>) -> bool {
        let mut state = self.0.state.lock();
        state.changes.extend(changes.take(MAX_LAG + 1));
        if state.changes.len() > MAX_LAG {
            *state = State { changes: VecDeque::new(), end: Some(End::TooSlow) };
        }
        self.0.changed.notify_one();
        state.end.is_none()
    }

    fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The watcher gets what is queued, and then the first `end` that was given.
    fn close(&self, end: End) {
        self.0.state.lock().end.get_or_insert(end);
        self.0.changed.notify_one();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.close(End::Stopping);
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
        let queue = Arc::<Queue>::default();
        engine.watch(&schema.name);
        self.0.entry(schema.name.clone()).or_default().push(Writer(queue.clone()));
        Ok(Watcher { schema, present: present.into_iter(), since: now, queue })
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

#[cfg(test)]
mod tests {
    use super::*;

    async fn first_batch(count: usize) -> Result<usize, End> {
        let (queue, since) = (Arc::<Queue>::default(), Timestamp::default());
        let change = Change::new(since, Arc::new([]), false);
        Writer(queue.clone()).extend(std::iter::repeat_n(change, count));
        let schema = Arc::new(Schema::new("t", Vec::new(), true));
        let mut watcher = Watcher { schema, present: Default::default(), since, queue };
        watcher.next().await.map(|changes| changes.len())
    }

    #[tokio::test]
    async fn the_end_comes_after_what_is_queued_unless_that_is_too_much() {
        assert_eq!(first_batch(0).await, Err(End::Stopping));
        assert_eq!(first_batch(MAX_LAG).await, Ok(BATCH));
        assert_eq!(first_batch(MAX_LAG + 1).await, Err(End::TooSlow));
    }
}
