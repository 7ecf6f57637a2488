//! The thread that commits. Whatever gathers while it syncs goes into its next transaction.
//! It also reads backlogs back, as their sinks get to them.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::Sequence;
use super::backlog_tables::Stretch;
use super::buffer::{Batch, Heads, SinkId};
use super::database::Database;
use super::shared::{CONFIRM_INTERVAL, FLUSH_INTERVAL, Health, NotStored, Store};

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
            while let Some(until) = shared.await_commit() {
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
    fn await_commit(&self) -> Option<Sequence> {
        let has_failed = self.0.health.borrow().failure.is_some();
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
        let was_sweeping = database.is_sweeping();
        let is_needed = was_sweeping || !batch.is_empty();
        let written = if is_needed { database.write(&batch) } else { Ok(Heads::new()) };
        let completed = batch.completes.filter(|_| written.is_ok());
        completed.into_iter().for_each(|id| _ = self.0.checkpointed.send_replace(id));
        if (completed.is_some() || was_sweeping) && !database.is_sweeping() {
            let least = self.budget().state_limit() / 16;
            let room = database.room_for_state().max(0).cast_unsigned().max(least);
            self.0.journal_limit.store((room / 2).try_into().unwrap_or(usize::MAX), Relaxed);
        }
        let written = match written {
            Ok(heads) => {
                let giving_way = self.state().buffer.written(&batch, heads);
                for sink in giving_way {
                    self.report(format!(
                        "backlogs have used up their room, so the rows that were set aside for \
                         the sink `{sink}` are being dropped, oldest first"
                    ));
                }
                Ok(())
            }
            Err(why) => {
                self.state().buffer.put_back(batch);
                Err(why)
            }
        };
        let failure = written.clone().and(self.read_ahead(database)).err();
        let health = Health { failure, shortage: database.shortage() };

        let mut state = self.state();
        let buffer = &state.buffer;
        let durable = buffer.durable;
        if buffer.has_parts() || database.is_sweeping() {
            self.commit_by(&mut state, Instant::now());
        } else if buffer.backlogs.values().any(|backlog| backlog.has_moved_on()) {
            self.commit_by(&mut state, Instant::now() + CONFIRM_INTERVAL);
        } else if health != Health::default() || buffer.has_unsaved(buffer.latest) {
            self.commit_by(&mut state, Instant::now() + FLUSH_INTERVAL);
        }
        drop(state);
        self.0.health.send_if_modified(|last| std::mem::replace(last, health) != *last);
        self.0.durable.send_replace(durable);
        written
    }

    /// Brings the changes into memory that sinks will want next.
    pub(super) fn read_ahead(&self, database: &Database) -> Result<(), NotStored> {
        let mut due: Vec<(SinkId, i64)> = (self.state().buffer.backlogs.iter())
            .filter_map(|(sink, backlog)| Some((*sink, backlog.next_to_read()?)))
            .collect();
        while let Some((sink, next)) = due.pop() {
            let stretch = database.read_backlog(sink, next)?;
            let mut state = self.state();
            let Some(backlog) = state.buffer.backlogs.get_mut(&sink) else { continue };
            let mut lost = 0;
            match stretch {
                Stretch::Changes(first, changes) => backlog.read_ahead(first, changes),
                Stretch::Damaged(numbers) => lost = backlog.skip_damaged(numbers),
            }
            due.extend(backlog.next_to_read().filter(|it| *it > next).map(|it| (sink, it)));
            if lost > 0 {
                let name = backlog.header.sink.clone();
                drop(state);
                self.report(format!("rows for the sink `{name}` are damaged, and lost: {lost}"));
            }
        }
        Ok(())
    }

    fn report(&self, problem: String) {
        self.state().problems.push(problem);
        self.0.has_problems.notify_one();
    }
}
