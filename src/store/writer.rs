//! The thread that commits. Whatever gathers while it syncs goes into its next transaction.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::Sequence;
use super::buffer::Batch;
use super::database::Database;
use super::shared::{FLUSH_INTERVAL, NotStored, Store};

/// How long changes that only a sink needs are given to reach it, rather than be written.
const LINGER: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_micros(250);
const RETRY: Duration = Duration::from_secs(1);

pub struct Writer {
    store: Store,
    thread: JoinHandle<Result<(), NotStored>>,
}

impl Writer {
    pub fn start(store: Store, mut database: Database) -> Result<Self> {
        let shared = store.clone();
        let thread = thread::Builder::new().name("store".into()).spawn(move || {
            while let Some(until) = shared.next_commit() {
                shared.linger(until);
                _ = shared.commit(&mut database, until);
            }
            let latest = shared.state().buffer.latest;
            shared.commit(&mut database, latest)
        });
        Ok(Self { store, thread: thread.context("cannot start the store's thread")? })
    }

    /// Writes all that is left, and closes the database.
    pub fn finish(self) -> Result<()> {
        self.store.state().is_closing = true;
        self.store.0.rescheduled.notify_one();
        let written = self.thread.join().map_err(|_| anyhow!("the store failed"))?;
        written.context("whatever came after the last commit is lost")
    }
}

impl Store {
    /// Waits until a commit is due, and says which instants it must cover.
    fn next_commit(&self) -> Option<Sequence> {
        let has_failed = self.failure().is_some();
        let mut state = self.state();
        let earliest = if has_failed { Instant::now() + RETRY } else { state.last_commit };
        while !state.is_closing {
            let Some((due, until)) = state.next else {
                self.0.rescheduled.wait(&mut state);
                continue;
            };
            let now = Instant::now();
            let wait = due.max(earliest).saturating_duration_since(now);
            if wait.is_zero() {
                (state.next, state.last_commit) = (None, now);
                return Some(until);
            }
            self.0.rescheduled.wait_for(&mut state, wait);
        }
        None
    }

    fn linger(&self, until: Sequence) {
        let deadline = Instant::now() + LINGER;
        let may_be_spared = || {
            let buffer = &self.state().buffer;
            !buffer.has_unsaved_record() && buffer.has_unsaved(until)
        };
        while may_be_spared() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The broker's changes go with any commit that is needed. They tell which messages have been
    /// taken, so that commit covers every instant so far.
    fn take_batch(&self, until: Sequence) -> Batch {
        let Some(take_changes) = self.0.broker.take_changes.get() else {
            return self.state().buffer.take(until);
        };
        let _between_commits = self.0.broker.between_commits.blocking_lock();
        let mut state = self.state();
        if !state.buffer.has_unsaved(until) {
            return state.buffer.take(until);
        }
        let latest = state.buffer.latest;
        let mut batch = state.buffer.take(latest);
        drop(state);
        batch.broker.extend(take_changes());
        batch
    }

    /// Makes the instants up to `until` durable, and tells those who wait.
    pub(super) fn commit(&self, database: &mut Database, until: Sequence) -> Result<(), NotStored> {
        let batch = self.take_batch(until);
        let written = if batch.is_empty() { Ok(()) } else { database.write(&batch) };
        let mut state = self.state();
        match written {
            Ok(()) => state.buffer.written(&batch),
            Err(_) => state.buffer.put_back(batch),
        }
        let buffer = &state.buffer;
        let durable = buffer.durable;
        if written.is_err()
            || buffer.has_unsaved(buffer.latest)
            || buffer.backlogs.values().any(|backlog| backlog.has_moved_on())
        {
            self.commit_by(&mut state, Instant::now() + FLUSH_INTERVAL);
        }
        drop(state);
        let failure = written.clone().err();
        self.0.failure.send_if_modified(|last| std::mem::replace(last, failure) != *last);
        self.0.durable.send_replace(durable);
        written
    }
}
