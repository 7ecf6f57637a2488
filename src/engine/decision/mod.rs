//! Decision records: for each event that reaches a call, what was tried, chosen and done, and why.

mod render;

use std::collections::VecDeque;
use std::sync::Arc;

pub use render::object;
use serde::{Deserialize, Serialize};
use transom_sdk::{Schema, Text, Timestamp, Value};

use super::batch::Row;
use super::dispatch::{DecisionId, Outcome};

/// How many records are kept.
const MAX_DECISIONS: usize = 1000;
/// How many steps a record keeps. Of more, it keeps the first and the last.
const MAX_STEPS: usize = 200;
/// How many rows of an event, an answer or a result a record keeps.
pub const MAX_ROWS: usize = 8;

/// What one instant of one query did about its services.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    pub id: DecisionId,
    /// A one-time statement has no name.
    pub query: Option<Text>,
    pub at: Timestamp,
    pub event: Vec<Change>,
    /// The decisions whose results made up the event.
    pub causes: Vec<DecisionId>,
    pub steps: VecDeque<Step>,
    /// How many steps were dropped from the middle.
    pub omitted: usize,
}

/// A row that entered or left a relation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub relation: Arc<Schema>,
    pub row: Row,
    pub weight: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub at: Timestamp,
    /// The query that took the step, if it is another one that read this one's result.
    pub follower: Option<Text>,
    pub note: Note,
}

/// Names with their values.
pub type Fields = Vec<(Text, Value)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Note {
    /// The services of a virtual table that met the event.
    Candidates {
        table: Text,
        services: Vec<Text>,
    },
    Rejected {
        service: Text,
        reason: Text,
        values: Fields,
    },
    Chosen {
        service: Text,
        values: Fields,
    },
    Call {
        service: Text,
        function: Text,
        inputs: Fields,
        sent: Option<Timestamp>,
        outcome: Outcome,
        outputs: Vec<Text>,
        is_cached: bool,
    },
    Unserved {
        reason: Text,
    },
    /// What the query's result got, which may be nothing.
    Result(Vec<Change>),
}

impl Decision {
    /// Whether `service` took part.
    pub fn involves(&self, service: &str) -> bool {
        self.steps.iter().any(|step| match &step.note {
            Note::Candidates { services, .. } => {
                services.iter().any(|name| name.eq_ignore_ascii_case(service))
            }
            Note::Rejected { service: name, .. }
            | Note::Chosen { service: name, .. }
            | Note::Call { service: name, .. } => name.eq_ignore_ascii_case(service),
            Note::Unserved { .. } | Note::Result(_) => false,
        })
    }

    fn push(&mut self, step: Step) {
        if self.steps.len() == MAX_STEPS {
            self.steps.remove(MAX_STEPS / 2);
            self.omitted += 1;
        }
        self.steps.push_back(step);
    }
}

/// The latest decisions, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Decisions {
    records: VecDeque<Decision>,
    last_id: DecisionId,
}

impl Decisions {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.records.iter()
    }

    pub fn open(
        &mut self,
        query: Option<Text>,
        at: Timestamp,
        event: Vec<Change>,
        causes: Vec<DecisionId>,
    ) -> DecisionId {
        if self.records.len() == MAX_DECISIONS {
            self.records.pop_front();
        }
        self.last_id += 1;
        self.records.push_back(Decision {
            id: self.last_id,
            query,
            at,
            event,
            causes,
            steps: VecDeque::new(),
            omitted: 0,
        });
        self.last_id
    }

    /// Adds a step to a record. What was done is also told to the records that caused it.
    pub fn note(&mut self, id: DecisionId, at: Timestamp, note: Note) {
        let Some(decision) = self.get_mut(id) else { return };
        let is_deed = matches!(note, Note::Call { .. } | Note::Unserved { .. } | Note::Result(_));
        let followed =
            is_deed.then(|| (decision.causes.clone(), decision.query.clone(), note.clone()));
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
        let mut untold: std::collections::BTreeSet<_> = causes.iter().copied().collect();
        // A cause is always older, so going from the newest tells each once.
        while let Some(id) = untold.pop_last() {
            if let Some(decision) = self.get_mut(id) {
                decision.push(Step { at, follower: query.cloned(), note: note.clone() });
                untold.extend(&decision.causes);
            }
        }
    }

    fn get_mut(&mut self, id: DecisionId) -> Option<&mut Decision> {
        let index = id.checked_sub(self.records.front()?.id)?;
        self.records.get_mut(usize::try_from(index).ok()?)
    }
}
