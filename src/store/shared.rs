//! Where the driver, the sinks and the writer's thread meet.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use transom_sdk::{Change, Text, Zone};

use super::Sequence;
use super::backlog::Backlog;
use super::broker::BrokerLink;
use super::buffer::{CommitBuffer, SinkId};
use super::header::BacklogHeader;

/// How long what nobody waits for may stay unwritten, so that more can join it.
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

/// Why what was asked for is not on disk.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(pub(super) Text);

/// It is cheap to clone.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub struct Shared {
    state: Mutex<State>,
    /// For rows that wait while a column changes its type.
    zone: Zone,
    /// Tells the writer that its next commit is due sooner.
    pub rescheduled: Condvar,
    /// The latest durable instant.
    pub durable: watch::Sender<Sequence>,
    /// Why the last commit failed, if it did.
    pub failure: watch::Sender<Option<NotStored>>,
    pub broker: BrokerLink,
}

pub struct State {
    pub buffer: CommitBuffer,
    /// When the next commit is due, and the latest instant that it must cover.
    pub next: Option<(Instant, Sequence)>,
    /// When the last commit began.
    pub last_commit: Instant,
    /// Sinks end once they have nothing to write.
    pub is_draining: bool,
    pub is_closing: bool,
}

impl Store {
    pub(super) fn new(buffer: CommitBuffer, zone: Zone) -> Self {
        let last_commit = Instant::now();
        let state =
            State { buffer, next: None, last_commit, is_draining: false, is_closing: false };
        let (rescheduled, durable, failure, broker) = Default::default();
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            zone,
            rescheduled,
            durable,
            failure,
            broker,
        }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Has all the instants so far written by `deadline`, if no commit is due before then anyway.
    pub(super) fn commit_by(&self, state: &mut State, deadline: Instant) {
        if state.next.is_none_or(|(due, _)| deadline < due) {
            state.next = Some((deadline, state.buffer.latest));
            self.0.rescheduled.notify_one();
        }
    }

    /// Something to wait at until all the instants so far are durable. It hurries their commit.
    pub fn barrier(&self) -> Barrier {
        let mut state = self.state();
        let sequence = state.buffer.latest;
        if !state.buffer.has_unsaved(sequence) {
            return Barrier(None);
        }
        state.next = Some((Instant::now(), sequence));
        self.0.rescheduled.notify_one();
        Barrier(Some((self.clone(), sequence)))
    }

    /// Why the disk takes no writes at present, if it takes none.
    pub fn failure(&self) -> Option<NotStored> {
        self.0.failure.borrow().clone()
    }

    /// Follows [`Self::failure`].
    pub fn failures(&self) -> watch::Receiver<Option<NotStored>> {
        self.0.failure.subscribe()
    }

    /// Has each [`BacklogReader`] end once it is empty.
    pub fn drain(&self) {
        let mut state = self.state();
        state.is_draining = true;
        state.buffer.backlogs.values().for_each(|backlog| backlog.wake.notify_one());
    }

    /// The sinks that have changes waiting, and how many.
    pub fn backlogs(&self) -> Vec<(Text, usize)> {
        let state = self.state();
        let open = state.buffer.backlogs.values().filter(|it| it.header.set_aside.is_none());
        open.filter_map(waiting).collect()
    }

    /// Whose this backlog is, and how many changes wait in it, if any do.
    pub fn backlog(&self, id: SinkId) -> Option<(Text, usize)> {
        self.state().buffer.backlogs.get(&id).and_then(waiting)
    }

    /// Whose each backlog is.
    pub fn headers(&self) -> Vec<(SinkId, BacklogHeader)> {
        self.state()
            .buffer
            .backlogs
            .iter()
            .map(|(id, backlog)| (*id, backlog.header.clone()))
            .collect()
    }

    /// It takes over from any earlier reader of this sink.
    pub fn reader(&self, sink: SinkId) -> BacklogReader {
        let reader = BacklogReader { store: self.clone(), sink, wake: Arc::default() };
        reader.with(|backlog| backlog.change_reader(reader.wake.clone()));
        reader
    }
}

#[cfg(feature = "broker")]
impl Store {
    /// Has each commit also write what `take_changes` gives.
    pub fn attach_broker(
        &self,
        take_changes: impl Fn() -> super::broker::BrokerChanges + Send + Sync + 'static,
    ) {
        self.0.broker.take_changes.get_or_init(|| Box::new(take_changes));
    }

    /// Counts the broker's changes as an instant that is not on disk yet.
    pub fn broker_changed(&self) {
        let (mut state, now) = (self.state(), Instant::now());
        state.buffer.add(Some(super::buffer::Record::Entries(&[])), &mut Default::default(), now);
        self.commit_by(&mut state, now + FLUSH_INTERVAL);
    }

    /// Keeps a commit from starting until the result is dropped.
    pub async fn hold_commits(&self) -> tokio::sync::OwnedMutexGuard<()> {
        self.0.broker.between_commits.clone().lock_owned().await
    }
}

fn waiting(backlog: &Backlog) -> Option<(Text, usize)> {
    (backlog.len() > 0).then(|| (backlog.header.sink.clone(), backlog.len()))
}

#[derive(Clone, Default)]
#[must_use]
pub struct Barrier(Option<(Store, Sequence)>);

impl Barrier {
    /// After an error the instants may still become durable, when the disk takes writes again.
    pub async fn wait(self) -> Result<(), NotStored> {
        let Some((store, sequence)) = self.0 else { return Ok(()) };
        let (mut durable, mut failures) = (store.0.durable.subscribe(), store.failures());
        loop {
            let failure = failures.borrow_and_update().clone();
            if *durable.borrow_and_update() >= sequence {
                return Ok(());
            }
            failure.map_or(Ok(()), Err)?;
            tokio::select! {
                _ = durable.changed() => {}
                _ = failures.changed() => {}
            }
        }
    }
}

/// A sink's end of its backlog.
pub struct BacklogReader {
    store: Store,
    sink: SinkId,
    wake: Arc<Notify>,
}

impl BacklogReader {
    fn with<T>(&self, work: impl FnOnce(&mut Backlog) -> T) -> Option<T> {
        self.store.state().buffer.backlogs.get_mut(&self.sink).map(work)
    }

    /// Up to `limit` of the oldest changes that may go out now, with the number of the first.
    /// There is nothing once no more will ever come, or another reader has taken over.
    pub fn peek(&self, limit: usize) -> Option<(i64, Vec<Change>)> {
        let State { buffer, is_draining, .. } = &mut *self.store.state();
        let backlog = buffer.backlogs.get_mut(&self.sink);
        let backlog = backlog.filter(|backlog| Arc::ptr_eq(&backlog.wake, &self.wake))?;
        backlog.shed(Instant::now());
        let zone = &self.store.0.zone;
        (backlog.len() > 0 || !*is_draining).then(|| backlog.peek(limit, buffer.durable, zone))
    }

    /// Like [`Self::peek`], but waits for at least one change.
    pub async fn next(&self, limit: usize) -> Option<(i64, Vec<Change>)> {
        loop {
            match self.peek(limit)? {
                (_, changes) if changes.is_empty() => self.wake.notified().await,
                oldest => return Some(oldest),
            }
        }
    }

    /// The changes before the number `until` are with the target, or never will be.
    pub fn confirm(&self, until: i64) {
        let mut state = self.store.state();
        let Some(backlog) = state.buffer.backlogs.get_mut(&self.sink) else { return };
        backlog.forget(until);
        if backlog.has_moved_on() {
            self.store.commit_by(&mut state, Instant::now() + FLUSH_INTERVAL);
        }
    }

    /// How many changes have been dropped since the gateway started.
    pub fn dropped(&self) -> u64 {
        self.with(|backlog| backlog.dropped).unwrap_or_default()
    }
}
