//! The decision records that are kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp};

use super::{Change, Decision, Note, Step};
use crate::engine::dispatch::DecisionId;

/// How many records are kept.
const MAX_DECISIONS: usize = 1000;

/// The latest decisions. The query that has most makes room for a new one, so that polling every
/// second does not push out last night's alarm.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Decisions {
    records: BTreeMap<DecisionId, Decision>,
    by_query: BTreeMap<Option<Text>, VecDeque<DecisionId>>,
    last_id: DecisionId,
}

impl Decisions {
    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.records.values()
    }

    pub fn open(
        &mut self,
        query: Option<Text>,
        at: Timestamp,
        mut event: Vec<Change>,
        causes: Vec<DecisionId>,
    ) -> DecisionId {
        if self.records.len() == MAX_DECISIONS {
            self.make_room();
        }
        event.iter_mut().for_each(Change::abridge);
        self.last_id += 1;
        let (id, steps) = (self.last_id, VecDeque::new());
        self.by_query.entry(query.clone()).or_default().push_back(id);
        // A statement's result goes to whoever sent it, and is not waited for here.
        let is_finished = query.is_none();
        let decision = Decision {
            id,
            query,
            at,
            event,
            causes,
            steps,
            omitted: 0,
            is_finished,
            has_failure: false,
        };
        self.records.insert(id, decision);
        id
    }

    fn make_room(&mut self) {
        // Of those that have equally many, the one with the oldest record.
        let share =
            |ids: &&mut VecDeque<_>| (ids.len(), ids.front().copied().map(std::cmp::Reverse));
        if let Some(id) = self.by_query.values_mut().max_by_key(share).and_then(VecDeque::pop_front)
        {
            self.records.remove(&id);
        }
        self.by_query.retain(|_, ids| !ids.is_empty());
    }

    /// Adds a step to a record. What was done is also told to the records that caused it.
    pub fn note(&mut self, id: DecisionId, at: Timestamp, mut note: Note) {
        let Some(decision) = self.records.get_mut(&id) else { return };
        note.abridge();
        let followed = (note.is_deed() && !decision.causes.is_empty())
            .then(|| (decision.causes.clone(), decision.query.clone(), note.clone()));
        decision.is_finished |= matches!(note, Note::Result(_));
        decision.push(Step { at, follower: None, note });
        if let Some((causes, query, note)) = followed {
            self.note_follower(&causes, query.as_ref(), at, &note);
        }
    }

    /// Tells `causes`, and their causes in turn, what another query made of their results.
    pub fn note_follower(
        &mut self,
        causes: &[DecisionId],
        query: Option<&Text>,
        at: Timestamp,
        note: &Note,
    ) {
        let mut note = note.clone();
        note.abridge();
        let mut untold: BTreeSet<_> = causes.iter().copied().collect();
        // A cause is always older, so going from the newest tells each once.
        while let Some(id) = untold.pop_last() {
            if let Some(decision) = self.records.get_mut(&id) {
                decision.push(Step { at, follower: query.cloned(), note: note.clone() });
                untold.extend(&decision.causes);
            }
        }
    }
}
