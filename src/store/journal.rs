//! A driver's way to its instance, which notes what is done and keeps what turns out to matter.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use transom_sdk::{Call, Digest, Text, Timestamp, Zone};

use super::buffer::{BacklogChanges, Record};
use super::checkpoint::{self, Encoding};
use super::codec;
use super::entry::{JournalEntry, fingerprint};
use super::in_doubt::InDoubtActions;
use super::receipts::Receipts;
use super::sealing::SealingKey;
use super::shared::{FLUSH_INTERVAL, State, Store};
use crate::ddl::saved;
use crate::ddl::{CampusInput, Instance, Outcome, Prepared, Reload, Reply, Rules};
use crate::engine::{Effect, Engine, Input, Output, Refusal};
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

/// A journal is replaced by a checkpoint when it is this long, and longer than the last checkpoint…
const MAX_BYTES: usize = 4 << 20;
/// …or would take this long to read back, and longer than a few checkpoints would to make.
const MAX_WORK: Duration = Duration::from_millis(300);
/// A checkpoint waits for a moment at which no query lags, but not past this much work.
const MAX_LAGGING_WORK: Duration = Duration::from_secs(120);
/// The least time between commits that only sinks wait for.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(5);

pub struct Journal {
    store: Store,
    key: Arc<SealingKey>,
    /// Those of the open instant.
    entries: Vec<u8>,
    has_input: bool,
    wanted: Option<CheckpointKind>,
    encoding: Option<Box<Encoding>>,
    /// The size and the work of the instants since the last checkpoint.
    since_checkpoint: Cost,
    pub(super) in_doubt: InDoubtActions,
    pub receipts: Receipts,
    forgets_receipts: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum CheckpointKind {
    /// It is made in its instant, and stands for that instant's entries.
    Whole,
    /// It is made [beside the journal](super::checkpoint).
    InParts,
}

#[derive(Default)]
struct Cost {
    bytes: usize,
    work: Duration,
}

impl Journal {
    pub(super) fn new(
        store: Store,
        key: SealingKey,
        in_doubt: InDoubtActions,
        receipts: Receipts,
    ) -> Self {
        let (entries, has_input, wanted, encoding, since_checkpoint) = Default::default();
        Self {
            store,
            key: key.into(),
            entries,
            has_input,
            wanted,
            encoding,
            since_checkpoint,
            in_doubt,
            receipts,
            forgets_receipts: false,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    fn note(&mut self, entry: &JournalEntry<'_>) {
        codec::append(&mut self.entries, entry);
    }

    /// Has the open instant saved whole, because its entries do not tell what it does.
    pub fn checkpoint(&mut self) {
        self.wanted = Some(CheckpointKind::Whole);
    }

    /// Has a checkpoint made when that holds nothing up.
    pub fn checkpoint_soon(&mut self) {
        self.wanted.get_or_insert(CheckpointKind::InParts);
    }

    /// Closes the open instant.
    pub fn close(&self, engine: &mut Engine) {
        engine.commit();
        if self.wanted == Some(CheckpointKind::Whole) {
            engine.settle();
        }
    }

    /// Opens the first instant of a run.
    pub fn restart(&mut self, instance: &mut Instance, now: Timestamp, skew: Duration, zone: Zone) {
        instance.restart(now, skew, zone);
        self.in_doubt.restart(now);
        self.checkpoint();
    }

    pub fn begin(&mut self, engine: &mut Engine, now: Timestamp) {
        self.note(&JournalEntry::Begin(now));
        engine.begin(now);
    }

    pub fn admit(&mut self, engine: &mut Engine, input: Input) -> Result<(), Refusal> {
        let (before, entry) = (self.entries.len(), JournalEntry::Input(input));
        self.note(&entry);
        if let JournalEntry::Input(input) = entry {
            engine.handle(input).inspect_err(|_| self.entries.truncate(before))?;
        }
        self.has_input = true;
        Ok(())
    }

    pub fn handle_campus(&mut self, instance: &mut Instance, input: CampusInput) {
        let entry = JournalEntry::Campus(input);
        self.note(&entry);
        if let JournalEntry::Campus(input) = entry {
            instance.handle_campus(input);
        }
        self.has_input = true;
    }

    /// Carries out a statement from a request.
    pub fn execute(
        &mut self,
        instance: &mut Instance,
        statement: &Statement,
        prepared: Prepared,
    ) -> Result<Reply, Diagnostic> {
        let reply = instance.execute(prepared)?;
        self.note(&JournalEntry::Statement(self.key.seal(statement.to_string())));
        self.has_input |= !matches!(reply, Reply::Rows(_) | Reply::Later(_));
        Ok(reply)
    }

    pub fn reload(
        &mut self,
        instance: &mut Instance,
        rules: &Rules,
        reload: Reload,
    ) -> Vec<Outcome> {
        instance.note_rules(rules);
        if reload.is_empty() {
            return Vec::new();
        }
        self.note(&JournalEntry::Rules(self.key.seal(rules.text().into()).into()));
        self.has_input = true;
        instance.apply_reload(rules, reload)
    }

    /// Brings a system table up to date, for a reader after this instant.
    pub fn refresh(&mut self, engine: &mut Engine, table: &str) {
        if engine.refresh_table(table) {
            self.note(&JournalEntry::Refresh(table.into()));
        }
    }

    /// Stores what [`Receipts::confirm`] gave.
    pub fn forget_receipts(&mut self, forgotten: saved::Receipts) {
        self.note(&JournalEntry::Receipts(forgotten));
        self.forgets_receipts = true;
    }

    pub fn hold_calls(&mut self, engine: &mut Engine) {
        self.note(&JournalEntry::HoldCalls);
        engine.hold_calls();
    }

    /// The engine's next output. An action must wait at a barrier made after [`Self::commit`].
    pub fn poll(&mut self, engine: &mut Engine) -> Option<Output> {
        let output = engine.poll()?;
        match &output {
            Output::Call { service, call, .. } if call.function.is_action => {
                self.note(&JournalEntry::Acted(fingerprint(service, call)))
            }
            Output::Task { task, .. } => self.note(&JournalEntry::Offloaded(task.id.clone())),
            _ => {}
        }
        Some(output)
    }

    /// Counts work that was done on another thread, which a replay would have to do again.
    pub fn count_work(&mut self, work: Duration) {
        self.since_checkpoint.work += work;
    }

    /// Whether an action that the engine asks for may have been sent before the restart.
    pub fn is_in_doubt(&mut self, engine: &Engine, service: &Text, call: &Call) -> bool {
        !self.in_doubt.is_empty() && self.in_doubt.take(fingerprint(service, call), engine.now())
    }

    /// Ends an instant whose outputs have been polled, and that took `work`. It is stored together
    /// with what it does to `backlogs`, or not at all. Says which of those it closed with how many
    /// changes unsent.
    pub fn commit(
        &mut self,
        instance: &mut Instance,
        backlogs: &mut BacklogChanges,
        work: impl FnOnce() -> Duration,
    ) -> Vec<(Text, usize)> {
        let effect = instance.engine.take_effect();
        let has_cause = std::mem::take(&mut self.has_input) || !backlogs.is_empty();
        if effect > Effect::None {
            self.since_checkpoint.work += work();
        }
        // What time alone did inside a query it will do again, so an idle gateway writes nothing.
        let is_kept = self.wanted.is_some()
            || backlogs.needs_record
            || effect == Effect::Lasting
            || (effect == Effect::Inner && has_cause);
        while is_kept && let Some(receipts) = self.receipts.pop_unsaved() {
            self.note(&JournalEntry::Receipts(receipts));
        }
        // Forgetting saves no others, or input that changes nothing would keep the disk busy.
        let is_kept = is_kept | std::mem::take(&mut self.forgets_receipts);
        let mut discarded = Vec::new();
        if is_kept || !backlogs.is_empty() {
            discarded = self.add_to_buffer(instance, is_kept, backlogs);
        }
        self.entries.clear();
        self.entries.shrink_to(1 << 16);
        discarded
    }

    fn add_to_buffer(
        &mut self,
        instance: &Instance,
        is_kept: bool,
        backlogs: &mut BacklogChanges,
    ) -> Vec<(Text, usize)> {
        let store = self.store.clone();
        let mut state = store.state();
        let due =
            is_kept.then(|| self.checkpoint_due(&state, instance.engine.is_lagging())).flatten();
        let record = match due {
            Some(CheckpointKind::Whole) => {
                Some(MutexGuard::unlocked(&mut state, || self.save(instance)))
            }
            _ => is_kept.then_some(Record::Entries(&self.entries)),
        };
        let is_awaited = is_kept && !backlogs.changes.is_empty();
        let discarded = state.buffer.add(record, backlogs);
        if is_awaited {
            let deadline = state.last_commit + MIN_COMMIT_INTERVAL;
            store.commit_by(&mut state, deadline);
        } else if state.next.is_none() {
            store.commit_by(&mut state, Instant::now() + FLUSH_INTERVAL);
        }
        if due == Some(CheckpointKind::InParts) {
            let id = state.buffer.begin_checkpoint();
            drop(state);
            let (receipts, key) = (self.begin_checkpoint(instance), self.key.clone());
            self.encoding =
                Some(Encoding { id, instance: instance.clone(), receipts, key, store }.into());
        }
        discarded
    }

    /// Whether the journal has grown enough to give way to a checkpoint, and if so of which kind.
    fn checkpoint_due(&mut self, state: &State, is_lagging: bool) -> Option<CheckpointKind> {
        let (since, (bytes, work)) = (&mut self.since_checkpoint, state.checkpoint_cost);
        since.bytes += self.entries.len();
        let limit = self.store.journal_limit();
        let is_due = self.wanted.is_some()
            || since.bytes > MAX_BYTES.max(bytes).min(limit)
            || since.work > MAX_WORK.max(work * 4);
        // One in parts needs room beside the one that it replaces.
        let lacks_room = since.bytes + 2 * bytes > limit || state.buffer.is_failing;
        let is_overdue =
            lacks_room || since.bytes > 4 * MAX_BYTES.max(bytes) || since.work > MAX_LAGGING_WORK;
        match self.wanted {
            Some(CheckpointKind::Whole) => self.wanted,
            _ if !is_due => None,
            // The next instant has the queries catch up.
            _ if is_lagging && is_overdue => {
                self.checkpoint();
                None
            }
            _ if is_lagging => None,
            _ if lacks_room => Some(CheckpointKind::Whole),
            _ => state.buffer.pending.is_none().then_some(CheckpointKind::InParts),
        }
    }

    fn begin_checkpoint(&mut self, instance: &Instance) -> Vec<saved::Receipts> {
        (self.wanted, self.since_checkpoint) = Default::default();
        self.receipts.save(|source| instance.catalog().relation(source).is_some())
    }

    fn save(&mut self, instance: &Instance) -> Record<'static> {
        let (started, receipts) = (Instant::now(), self.begin_checkpoint(instance));
        let state = checkpoint::encode(instance, receipts, &self.key);
        self.store.state().checkpoint_cost = (state.len(), started.elapsed());
        Record::Checkpoint(state)
    }

    /// The work that a checkpoint needs, if one has just been begun. The driver must have it run.
    pub fn take_encoding(&mut self) -> Option<Box<Encoding>> {
        self.encoding.take()
    }

    /// The blobs that backlogs refer to.
    pub fn blobs_in_backlogs(&self) -> HashSet<Digest> {
        self.store.state().buffer.backlogs.values_mut().flat_map(|it| it.blobs()).collect()
    }
}
