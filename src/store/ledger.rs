//! What is not on disk yet, and how far the disk has got.

use std::collections::BTreeMap;
use std::time::Instant;

use transom_sdk::Change;

use super::Mark;
use super::backlog::{Backlog, Update};

pub type SinkId = i64;

/// What an instant adds to the engine's saved state.
pub enum Record<'a> {
    Steps(&'a [u8]),
    Checkpoint(Vec<u8>),
}

#[derive(Default)]
pub struct Ledger {
    /// It takes the place of all before it, and `steps` follow it.
    checkpoint: Option<Vec<u8>>,
    steps: Vec<u8>,
    pub backlogs: BTreeMap<SinkId, Backlog>,
    closed: Vec<SinkId>,
    pub sealed: Mark,
    /// The latest instant with a record.
    recorded: Mark,
    pub durable: Mark,
}

/// One transaction, after which every instant up to `mark` is durable.
pub struct Batch {
    mark: Mark,
    pub checkpoint: Option<Vec<u8>>,
    pub steps: Vec<u8>,
    pub closed: Vec<SinkId>,
    pub updates: Vec<(SinkId, Update)>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        let has_record = self.checkpoint.is_some() || !self.steps.is_empty();
        !has_record && self.closed.is_empty() && self.updates.is_empty()
    }
}

impl Ledger {
    pub fn new(backlogs: BTreeMap<SinkId, Backlog>) -> Self {
        Self { backlogs, ..Self::default() }
    }

    /// Adds an instant. Its changes are saved with its record, or not at all.
    pub fn seal(
        &mut self,
        record: Option<Record>,
        changes: impl Iterator<Item = (SinkId, Change)>,
        now: Instant,
    ) {
        self.sealed += 1;
        let is_held = record.is_some();
        if let Some(record) = record {
            self.recorded = self.sealed;
            match record {
                Record::Steps(steps) => self.steps.extend_from_slice(steps),
                Record::Checkpoint(state) => (self.checkpoint, self.steps) = (Some(state), vec![]),
            }
        }
        for (sink, change) in changes {
            let Some(backlog) = self.backlogs.get_mut(&sink) else { continue };
            backlog.push(change, self.sealed, is_held, now);
            if !is_held {
                backlog.wake.notify_one();
            }
        }
    }

    pub fn close(&mut self, sink: SinkId) -> Option<Backlog> {
        self.closed.push(sink);
        self.backlogs.remove(&sink).inspect(|backlog| backlog.wake.notify_one())
    }

    pub fn has_unsaved_record(&self) -> bool {
        self.recorded > self.durable
    }

    /// Whether a crash would lose anything of the instants up to `until`.
    pub fn has_unsaved(&self, until: Mark) -> bool {
        self.has_unsaved_record() || self.backlogs.values().any(|sink| sink.has_unsaved(until))
    }

    /// All records, and the changes that still wait up to the last of them or up to `until`.
    pub fn take(&mut self, until: Mark) -> Batch {
        let mark = until.max(self.recorded).max(self.durable);
        let update = |(sink, backlog): (&SinkId, &Backlog)| Some((*sink, backlog.update(mark)?));
        Batch {
            mark,
            checkpoint: self.checkpoint.take(),
            steps: std::mem::take(&mut self.steps),
            closed: std::mem::take(&mut self.closed),
            updates: self.backlogs.iter().filter_map(update).collect(),
        }
    }

    pub fn written(&mut self, batch: &Batch) {
        self.durable = batch.mark;
        for (sink, update) in &batch.updates {
            if let Some(backlog) = self.backlogs.get_mut(sink) {
                backlog.updated(update);
                backlog.wake.notify_one();
            }
        }
    }

    /// Takes back a batch that could not be written.
    pub fn put_back(&mut self, Batch { checkpoint, mut steps, closed, .. }: Batch) {
        self.closed.extend(closed);
        if self.checkpoint.is_none() {
            steps.append(&mut self.steps);
            (self.checkpoint, self.steps) = (checkpoint, steps);
        }
    }
}
