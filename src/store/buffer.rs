//! What is not on disk yet, and how far the disk has got.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use transom_sdk::{Change, Schema, Text};

use super::Sequence;
use super::backlog::{Backlog, Update};
use super::broker::BrokerChanges;
use super::header::{BacklogHeader, SetAside};
use crate::engine::Renames;

pub type SinkId = i64;
/// The number of the oldest change that the disk has kept, for the backlogs that a commit touched.
pub type Heads = BTreeMap<SinkId, i64>;

/// What an instant adds to the engine's saved state.
pub enum Record<'a> {
    Entries(&'a [u8]),
    Checkpoint(Vec<u8>),
}

/// What an instant does to the backlogs.
#[derive(Default)]
pub struct BacklogChanges {
    pub opened: Vec<OpenBacklog>,
    pub set_aside: Vec<(SinkId, Arc<SetAside>)>,
    pub closed: Vec<SinkId>,
    pub changes: Vec<(SinkId, Change)>,
    /// Whether the instant must be on disk before they go out, even if it changed no state.
    pub needs_record: bool,
}

/// A sink gets the backlog `id`, which is new or was another's.
pub struct OpenBacklog {
    pub id: SinkId,
    /// In lower case.
    pub sink: Text,
    pub schema: Arc<Schema>,
    /// What became of the columns of the rows that wait.
    pub renames: Renames,
}

impl BacklogChanges {
    pub fn is_empty(&self) -> bool {
        self.opened.is_empty()
            && self.set_aside.is_empty()
            && self.closed.is_empty()
            && self.changes.is_empty()
    }
}

/// Numbers the checkpoints of one run, from 1.
pub type CheckpointId = u64;

/// A checkpoint that is not whole on the disk yet.
pub struct PendingCheckpoint {
    pub id: CheckpointId,
    /// Where it belongs among the entries that have yet to be written, until those are.
    pub mark: Option<usize>,
    /// Those that have yet to be written, once it has been encoded.
    pub parts: VecDeque<Part>,
}

pub struct Part {
    pub number: i64,
    pub is_last: bool,
    pub packed: Vec<u8>,
    /// The size of all the parts.
    pub whole_bytes: u64,
}

#[derive(Default)]
pub struct CommitBuffer {
    /// It takes the place of all before it, and `entries` follow it.
    checkpoint: Option<(CheckpointId, Vec<u8>)>,
    entries: Vec<u8>,
    /// A checkpoint that is being made beside the journal.
    pub pending: Option<PendingCheckpoint>,
    /// The latest that was begun, of either kind.
    pub last_checkpoint: CheckpointId,
    pub backlogs: BTreeMap<SinkId, Backlog>,
    closed: Vec<SinkId>,
    /// Those of commits that failed.
    broker: BrokerChanges,
    pub latest: Sequence,
    /// The latest instant with a record.
    pub recorded: Sequence,
    pub durable: Sequence,
    /// Whether the last commit failed.
    pub is_failing: bool,
}

/// One transaction, after which every instant up to `mark` is durable.
pub struct Batch {
    sequence: Sequence,
    pub checkpoint: Option<Vec<u8>>,
    pub entries: Vec<u8>,
    /// Where a pending checkpoint belongs among `entries`, and a part of it.
    pub mark: Option<usize>,
    pub part: Option<Part>,
    /// The checkpoint that it completes.
    pub completes: Option<CheckpointId>,
    pub closed: Vec<SinkId>,
    pub updates: BTreeMap<SinkId, Update>,
    pub broker: BrokerChanges,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        let has_record =
            self.checkpoint.is_some() || self.part.is_some() || !self.entries.is_empty();
        !has_record && self.closed.is_empty() && self.updates.is_empty() && self.broker.is_empty()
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
        BacklogChanges { opened, set_aside, closed, changes, .. }: &mut BacklogChanges,
    ) -> Vec<(Text, usize)> {
        for OpenBacklog { id, sink, schema, renames } in opened.drain(..) {
            match self.backlogs.get_mut(&id) {
                Some(backlog) => {
                    let header = backlog.header.take_over(sink, schema, &renames);
                    backlog.set_header(header);
                }
                None => {
                    _ = self.backlogs.insert(id, Backlog::new(BacklogHeader::new(sink, schema)))
                }
            }
        }
        for (id, set_aside) in set_aside.drain(..) {
            let Some(backlog) = self.backlogs.get_mut(&id) else { continue };
            let header = BacklogHeader { set_aside: Some(set_aside), ..backlog.header.clone() };
            backlog.set_header(header);
        }
        let closed = closed.drain(..).filter_map(|sink| self.close(sink));
        let discarded =
            closed.filter(|it| it.len() > 0).map(|it| (it.header.sink.clone(), it.len())).collect();

        self.latest += 1;
        let is_held = record.is_some();
        if let Some(record) = record {
            self.recorded = self.latest;
            match record {
                Record::Entries(entries) => self.entries.extend_from_slice(entries),
                Record::Checkpoint(state) => {
                    self.last_checkpoint += 1;
                    self.checkpoint = Some((self.last_checkpoint, state));
                    (self.entries, self.pending) = (vec![], None);
                }
            }
        }
        for (sink, change) in changes.drain(..) {
            let Some(backlog) = self.backlogs.get_mut(&sink) else { continue };
            backlog.push(change, self.latest, is_held, !self.is_failing);
            if !is_held || self.is_failing {
                backlog.wake.notify_one();
            }
        }
        changes.shrink_to(1 << 10);
        discarded
    }

    /// Begins a checkpoint of the instants so far, the last of which must have had entries.
    pub fn begin_checkpoint(&mut self) -> CheckpointId {
        self.last_checkpoint += 1;
        let (id, mark) = (self.last_checkpoint, Some(self.entries.len()));
        self.pending = Some(PendingCheckpoint { id, mark, parts: VecDeque::new() });
        id
    }

    /// Whether parts of a checkpoint are ready to be written.
    pub fn has_parts(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.parts.is_empty())
    }

    fn close(&mut self, sink: SinkId) -> Option<Backlog> {
        self.closed.push(sink);
        self.backlogs.remove(&sink).inspect(|backlog| backlog.wake.notify_one())
    }

    /// The latest instant whose changes may go out. A disk that fails must not hold an alarm back.
    pub fn released(&self) -> Sequence {
        if self.is_failing { self.latest } else { self.durable }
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
        let (id, checkpoint) = self.checkpoint.take().unzip();
        let mark = self.pending.as_mut().and_then(|pending| pending.mark.take());
        // A part waits for the whole checkpoint that came before it.
        let part = self
            .pending
            .as_mut()
            .filter(|_| id.is_none())
            .and_then(|pending| pending.parts.pop_front());
        let completed = self.pending.take_if(|_| part.as_ref().is_some_and(|part| part.is_last));
        Batch {
            sequence,
            checkpoint,
            mark,
            part,
            completes: completed.map(|pending| pending.id).or(id),
            entries: std::mem::take(&mut self.entries),
            closed: std::mem::take(&mut self.closed),
            updates: self.backlogs.iter().filter_map(update).collect(),
            broker: std::mem::take(&mut self.broker),
        }
    }

    /// Gives the sinks whose backlogs were set aside, and have begun to give way.
    pub fn written(&mut self, batch: &Batch, heads: Heads) -> Vec<Text> {
        (self.durable, self.is_failing) = (batch.sequence, false);
        let mut giving_way = Vec::new();
        for (sink, head) in heads {
            let Some(backlog) = self.backlogs.get_mut(&sink) else { continue };
            let is_untouched = backlog.header.set_aside.is_some() && backlog.dropped == 0;
            if backlog.updated(batch.updates.get(&sink), head) > 0 && is_untouched {
                giving_way.push(backlog.header.sink.clone());
            }
            backlog.wake.notify_one();
        }
        giving_way
    }

    /// Takes back a batch that could not be written. A checkpoint in parts is given up.
    pub fn put_back(&mut self, batch: Batch) {
        let Batch { checkpoint, mut entries, completes, closed, broker, .. } = batch;
        let checkpoint = completes.zip(checkpoint);
        self.pending = None;
        self.broker = broker;
        self.closed.extend(closed);
        self.is_failing = true;
        self.backlogs.values().for_each(|backlog| backlog.wake.notify_one());
        if self.checkpoint.is_none() {
            entries.append(&mut self.entries);
            (self.checkpoint, self.entries) = (checkpoint, entries);
        }
    }
}
