//! Where the driver, the sinks and the writer's thread meet.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use transom_sdk::{Change, Schema, Text, Zone};

use super::Sequence;
use super::backlog::Backlog;
use super::broker::BrokerLink;
use super::budget::{DiskBudget, Shortage};
use super::buffer::{CheckpointId, CommitBuffer, SinkId};
use super::header::BacklogHeader;

/// How long what nobody waits for may stay unwritten, so that more can join it.
/// A commit writes some ten kilobytes however little is in it, and that wears out flash.
pub const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// The same for the news that a sink has delivered rows, which a crash would have it send again.
pub const CONFIRM_INTERVAL: Duration = Duration::from_millis(200);

/// Why what was asked for is not on disk.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(Text);

impl NotStored {
    pub fn new(why: impl ToString) -> Self {
        Self(why.to_string().into())
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Health {
    /// Why the last commit failed, if it did.
    pub failure: Option<NotStored>,
    /// With no failure, commits are made from the reserve.
    pub shortage: Option<Shortage>,
}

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
    /// The latest checkpoint that is on disk.
    pub checkpointed: watch::Sender<CheckpointId>,
    pub health: watch::Sender<Health>,
    /// Tells of new [`State::problems`].
    pub has_problems: Notify,
    budget: DiskBudget,
    /// The size at which the journal must give way to a checkpoint, to stay within the budget.
    pub journal_limit: AtomicUsize,
    pub broker: BrokerLink,
}

pub struct State {
    pub buffer: CommitBuffer,
    /// When the next commit is due, and the latest instant that it must cover.
    pub next: Option<(Instant, Sequence)>,
    /// When the last commit began.
    pub last_commit: Instant,
    /// The size of the latest checkpoint, and the time that it took to make.
    pub checkpoint_cost: (usize, Duration),
    /// Sinks end once they have nothing to write.
    pub is_draining: bool,
    pub is_closing: bool,
    /// For `sys.errors`.
    pub problems: Vec<String>,
}

impl Store {
    pub(super) fn new(buffer: CommitBuffer, budget: DiskBudget, zone: Zone) -> Self {
        let (next, checkpoint_cost, is_draining, is_closing, problems) = Default::default();
        let last_commit = Instant::now();
        let state =
            State { buffer, next, last_commit, checkpoint_cost, is_draining, is_closing, problems };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            zone,
            rescheduled: Condvar::new(),
            durable: watch::Sender::default(),
            checkpointed: watch::Sender::default(),
            health: watch::Sender::default(),
            has_problems: Notify::new(),
            budget,
            broker: BrokerLink::default(),
            journal_limit: usize::MAX.into(),
        }))
    }

    pub fn budget(&self) -> &DiskBudget {
        &self.0.budget
    }

    pub(super) fn journal_limit(&self) -> usize {
        self.0.journal_limit.load(Relaxed)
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

    /// Something to wait at for the commit that is planned for the instants so far, if they need one.
    pub fn next_commit(&self) -> Barrier {
        let buffer = &self.state().buffer;
        Barrier(buffer.has_unsaved_record().then(|| (self.clone(), buffer.recorded)))
    }

    /// Waits for a checkpoint that begins after this call to be on disk, and says whether it came.
    pub fn next_checkpoint(&self, within: Duration) -> impl Future<Output = bool> + use<> {
        let (last, mut health) = (self.state().buffer.last_checkpoint, self.health());
        let mut checkpointed = self.0.checkpointed.subscribe();
        async move {
            tokio::select! {
                biased;
                written = checkpointed.wait_for(|id| *id > last) => written.is_ok(),
                _ = health.wait_for(|health| health.failure.is_some()) => false,
                () = tokio::time::sleep(within) => false,
            }
        }
    }

    /// Why nothing should be added that can wait: commits fail, or are made from the reserve.
    pub fn failure(&self) -> Option<NotStored> {
        let Health { failure, shortage } = self.0.health.borrow().clone();
        failure.or(shortage.map(NotStored::new))
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.health.subscribe()
    }

    /// Waits for what the user should know of, though it stops nothing.
    pub async fn problems(&self) -> Vec<String> {
        self.0.has_problems.notified().await;
        std::mem::take(&mut self.state().problems)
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
        let (store, wake) = (self.clone(), Arc::default());
        let mut reader = BacklogReader { store, sink, wake, schema: None };
        reader.schema = reader.with(|backlog| {
            backlog.change_reader(reader.wake.clone());
            backlog.header.schema.clone()
        });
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
        state.buffer.add(Some(super::buffer::Record::Entries(&[])), &mut Default::default());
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
        let (mut durable, mut health) = (store.0.durable.subscribe(), store.health());
        loop {
            let failure = health.borrow_and_update().failure.clone();
            if *durable.borrow_and_update() >= sequence {
                return Ok(());
            }
            failure.map_or(Ok(()), Err)?;
            tokio::select! {
                _ = durable.changed() => {}
                _ = health.changed() => {}
            }
        }
    }
}

/// A sink's end of its backlog.
pub struct BacklogReader {
    store: Store,
    sink: SinkId,
    wake: Arc<Notify>,
    /// That of the changes which it gives, unless the backlog was gone from the start.
    pub schema: Option<Arc<Schema>>,
}

impl BacklogReader {
    fn with<T>(&self, work: impl FnOnce(&mut Backlog) -> T) -> Option<T> {
        self.store.state().buffer.backlogs.get_mut(&self.sink).map(work)
    }

    /// Up to `limit` of the oldest changes that may go out now, with the number of the first.
    /// There is nothing once no more will ever come, or another reader has taken over.
    pub fn peek(&self, limit: usize) -> Option<(i64, Vec<Change>)> {
        let State { buffer, is_draining, .. } = &*self.store.state();
        let (backlog, zone) = (self.own(buffer)?, &self.store.0.zone);
        (backlog.len() > 0 || !*is_draining).then(|| backlog.peek(limit, buffer.released(), zone))
    }

    /// The newest change that is at hand and may go out, with its number.
    pub fn newest(&self) -> Option<(i64, Change)> {
        let buffer = &self.store.state().buffer;
        self.own(buffer)?.newest(buffer.released(), &self.store.0.zone)
    }

    fn own<'a>(&self, buffer: &'a CommitBuffer) -> Option<&'a Backlog> {
        buffer.backlogs.get(&self.sink).filter(|backlog| Arc::ptr_eq(&backlog.wake, &self.wake))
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
        if backlog.next_to_read().is_some() {
            self.store.commit_by(&mut state, Instant::now());
        } else if backlog.has_moved_on() {
            self.store.commit_by(&mut state, Instant::now() + CONFIRM_INTERVAL);
        }
    }

    /// How many changes have been dropped since the gateway started.
    pub fn dropped(&self) -> u64 {
        self.with(|backlog| backlog.dropped).unwrap_or_default()
    }
}
