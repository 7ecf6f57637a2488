//! What is not on disk yet, and how far the disk has got.

use std::collections::BTreeMap;
use std::time::Instant;

use transom_sdk::{Change, Text, Zone};

use super::Sequence;
use super::backlog::{Backlog, Label, Update};

pub type SinkId = i64;

/// What an instant adds to the engine's saved state.
pub enum Record<'a> {
    Entries(&'a [u8]),
    Checkpoint(Vec<u8>),
}

/// What an instant does to the backlogs.
#[derive(Default)]
pub struct BacklogChanges {
    /// Those that are new or get a new label, each with any other whose changes it takes over.
    pub opened: Vec<(SinkId, Label, Option<SinkId>)>,
    pub closed: Vec<SinkId>,
    pub changes: Vec<(SinkId, Change)>,
}

impl BacklogChanges {
    pub fn is_empty(&self) -> bool {
        self.opened.is_empty() && self.closed.is_empty() && self.changes.is_empty()
    }
}

#[derive(Default)]
pub struct CommitBuffer {
    /// It takes the place of all before it, and `entries` follow it.
    checkpoint: Option<Vec<u8>>,
    entries: Vec<u8>,
    pub backlogs: BTreeMap<SinkId, Backlog>,
    closed: Vec<SinkId>,
    pub latest: Sequence,
    /// The latest instant with a record.
    recorded: Sequence,
    pub durable: Sequence,
}

/// One transaction, after which every instant up to `mark` is durable.
pub struct Batch {
    sequence: Sequence,
    pub checkpoint: Option<Vec<u8>>,
    pub entries: Vec<u8>,
    pub closed: Vec<SinkId>,
    pub updates: Vec<(SinkId, Update)>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        let has_record = self.checkpoint.is_some() || !self.entries.is_empty();
        !has_record && self.closed.is_empty() && self.updates.is_empty()
    }
}

impl CommitBuffer {
    pub fn new(backlogs: BTreeMap<SinkId, Backlog>) -> Self {
        Self { backlogs, ..Self::default() }
    }

    /// Adds an instant. What it does to the backlogs is saved with its record, or not at all. Says
    /// which sinks it closed with how many changes unsent.
    pub fn add(
        &mut self,
        record: Option<Record>,
        BacklogChanges { opened, closed, changes }: &mut BacklogChanges,
        zone: &Zone,
        now: Instant,
    ) -> Vec<(Text, usize)> {
        for (sink, label, earlier) in opened.drain(..) {
            let inherited = earlier.and_then(|earlier| self.close(earlier)).into_iter();
            let inherited = inherited.flat_map(|backlog| backlog.into_changes(&label.schema, zone));
            changes.splice(..0, inherited.map(|change| (sink, change)).collect::<Vec<_>>());
            let backlog = self.backlogs.entry(sink).or_insert_with(|| Backlog::new(label.clone()));
            backlog.label = label;
        }
        let closed = closed.drain(..).filter_map(|sink| self.close(sink));
        let discarded =
            closed.filter(|it| it.len() > 0).map(|it| (it.label.sink.clone(), it.len())).collect();

        self.latest += 1;
        let is_held = record.is_some();
        if let Some(record) = record {
            self.recorded = self.latest;
            match record {
                Record::Entries(entries) => self.entries.extend_from_slice(entries),
                Record::Checkpoint(state) => {
                    (self.checkpoint, self.entries) = (Some(state), vec![])
                }
            }
        }
        for (sink, change) in changes.drain(..) {
            let Some(backlog) = self.backlogs.get_mut(&sink) else { continue };
            backlog.push(change, self.latest, is_held, now);
            if !is_held {
                backlog.wake.notify_one();
            }
        }
        changes.shrink_to(1 << 10);
        discarded
    }

    fn close(&mut self, sink: SinkId) -> Option<Backlog> {
        self.closed.push(sink);
        self.backlogs.remove(&sink).inspect(|backlog| backlog.wake.notify_one())
    }

    pub fn has_unsaved_record(&self) -> bool {
        self.recorded > self.durable
    }

    /// Whether a crash would lose anything of the instants up to `until`.
    pub fn has_unsaved(&self, until: Sequence) -> bool {
        self.has_unsaved_record() || self.backlogs.values().any(|sink| sink.has_unsaved(until))
    }

    /// All records, and the changes that still wait up to the last of them or up to `until`.
    pub fn take(&mut self, until: Sequence) -> Batch {
        let sequence = until.max(self.recorded).max(self.durable);
        let update =
            |(sink, backlog): (&SinkId, &Backlog)| Some((*sink, backlog.update(sequence)?));
        Batch {
            sequence,
            checkpoint: self.checkpoint.take(),
            entries: std::mem::take(&mut self.entries),
            closed: std::mem::take(&mut self.closed),
            updates: self.backlogs.iter().filter_map(update).collect(),
        }
    }

    pub fn written(&mut self, batch: &Batch) {
        self.durable = batch.sequence;
        for (sink, update) in &batch.updates {
            if let Some(backlog) = self.backlogs.get_mut(sink) {
                backlog.updated(update);
                backlog.wake.notify_one();
            }
        }
    }

    /// Takes back a batch that could not be written.
    pub fn put_back(&mut self, Batch { checkpoint, mut entries, closed, .. }: Batch) {
        self.closed.extend(closed);
        if self.checkpoint.is_none() {
            entries.append(&mut self.entries);
            (self.checkpoint, self.entries) = (checkpoint, entries);
        }
    }
}
