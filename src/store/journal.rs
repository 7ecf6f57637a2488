//! A driver's way to its instance, which notes what is done and keeps what turns out to matter.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use transom_sdk::{Call, Digest, Text, Timestamp, Zone};

use super::buffer::{BacklogChanges, Record};
use super::codec;
use super::entry::{JournalEntry, fingerprint};
use super::in_doubt::InDoubtActions;
use super::receipts::Receipts;
use super::sealing::SealingKey;
use super::shared::{FLUSH_INTERVAL, Store};
use crate::ddl::saved::{self, Checkpoint};
use crate::ddl::{CampusInput, Instance, Outcome, Prepared, Reload, Reply, Rules};
use crate::engine::saved::Blobs;
use crate::engine::{Effect, Engine, Input, Output, Refusal};
use crate::sql::Diagnostic;
use crate::sql::ast::{ObjectKind, Statement};

/// A journal is replaced by a checkpoint when it is this long, and longer than the last checkpoint…
const MAX_BYTES: usize = 4 << 20;
/// …or would take this long to read back, and longer than a few checkpoints would to make.
const MAX_WORK: Duration = Duration::from_millis(300);
/// The least time between commits that only sinks wait for.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(5);

pub struct Journal {
    store: Store,
    key: SealingKey,
    /// Those of the open instant.
    entries: Vec<u8>,
    has_input: bool,
    wants_checkpoint: bool,
    /// The size and the work of the instants since the last checkpoint, and of that itself.
    since_checkpoint: Cost,
    checkpoint: Cost,
    pub(super) in_doubt: InDoubtActions,
    pub receipts: Receipts,
    forgets_receipts: bool,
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
        let (entries, has_input, wants_checkpoint, since_checkpoint, checkpoint) =
            Default::default();
        Self {
            store,
            key,
            entries,
            has_input,
            wants_checkpoint,
            since_checkpoint,
            checkpoint,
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
        self.wants_checkpoint = true;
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
        if let Output::Call { service, call, .. } = &output
            && call.function.is_action
        {
            self.note(&JournalEntry::Acted(fingerprint(service, call)));
        }
        Some(output)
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
        work: Duration,
    ) -> Vec<(Text, usize)> {
        let effect = instance.engine.take_effect();
        let has_cause = std::mem::take(&mut self.has_input) || !backlogs.is_empty();
        if effect > Effect::None {
            self.since_checkpoint.work += work;
        }
        // What time alone did inside a query it will do again, so an idle gateway writes nothing.
        let is_kept = self.wants_checkpoint
            || effect == Effect::Lasting
            || (effect == Effect::Inner && has_cause);
        while is_kept && let Some(receipts) = self.receipts.pop_unsaved() {
            self.note(&JournalEntry::Receipts(receipts));
        }
        // Forgetting saves no others, or input that changes nothing would keep the disk busy.
        let is_kept = is_kept | std::mem::take(&mut self.forgets_receipts);
        let mut discarded = Vec::new();
        if is_kept || !backlogs.is_empty() {
            let checkpoint = (is_kept && self.is_checkpoint_due()).then(|| self.save(instance));
            let entries = is_kept.then_some(Record::Entries(&self.entries));
            let (now, is_awaited) = (Instant::now(), is_kept && !backlogs.changes.is_empty());
            let mut state = self.store.state();
            discarded = state.buffer.add(checkpoint.or(entries), backlogs);
            let deadline = if is_awaited {
                state.last_commit + MIN_COMMIT_INTERVAL
            } else {
                now + FLUSH_INTERVAL
            };
            self.store.commit_by(&mut state, deadline);
        }
        self.entries.clear();
        self.entries.shrink_to(1 << 16);
        discarded
    }

    fn is_checkpoint_due(&mut self) -> bool {
        let (since, last) = (&mut self.since_checkpoint, &self.checkpoint);
        since.bytes += self.entries.len();
        std::mem::take(&mut self.wants_checkpoint)
            || since.bytes > MAX_BYTES.max(last.bytes).min(self.store.journal_limit())
            || since.work > MAX_WORK.max(last.work * 4)
    }

    fn save(&mut self, instance: &Instance) -> Record<'static> {
        let started = Instant::now();
        let receipts = self.receipts.save(|source| instance.catalog().relation(source).is_some());
        let mut checkpoint = Checkpoint { receipts, ..instance.save() };
        for definition in checkpoint.definitions.iter_mut().filter(|it| may_have_adapter(it.kind)) {
            definition.sql = self.key.seal(std::mem::take(&mut definition.sql));
        }
        let state = codec::encode(&checkpoint);
        drop(checkpoint);
        self.checkpoint = Cost { bytes: state.len(), work: started.elapsed() };
        self.since_checkpoint = Cost::default();
        Record::Checkpoint(state)
    }

    /// The blobs that a table, a query, a call or a backlog refers to. It is called between instants.
    pub fn blobs_in_use(&self, engine: &mut Engine) -> HashSet<Digest> {
        let mut blobs = Blobs::default();
        engine.forget_expired();
        blobs.add_engine(&engine.save());
        let backlogs = &mut self.store.state().buffer.backlogs;
        blobs.0.extend(backlogs.values_mut().flat_map(|backlog| backlog.blobs()));
        blobs.0
    }
}

fn may_have_adapter(kind: ObjectKind) -> bool {
    use ObjectKind::{Discovery, Node, Service, Sink, Stream, Table};
    matches!(kind, Discovery | Node | Service | Sink | Stream | Table)
}
