//! Decision records: for each event that reaches a call, what was tried, chosen and done, and why.

mod abridge;
mod render;
mod store;

use std::collections::VecDeque;
use std::sync::Arc;

pub use render::object;
use serde::{Deserialize, Serialize};
pub use store::Decisions;
use transom_sdk::{Schema, Text, Timestamp, Value};

use super::batch::Row;
use super::dispatch::{DecisionId, Outcome};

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
    /// Whether the instant has had its result.
    pub is_finished: bool,
    /// Whether a call did not end `ok` or an event went unserved, here or in what followed.
    pub has_failure: bool,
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
        /// The first of them.
        services: Vec<Text>,
        count: usize,
        /// How many services of its interface there are, present or not.
        known: usize,
    },
    Rejected {
        service: Text,
        reason: Text,
        values: Fields,
    },
    /// A row that names no service went no further.
    Dropped {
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
        values: Fields,
    },
    /// Nothing more is tried, though there may be more to try.
    Halted {
        reason: Text,
    },
    /// What the query's result got, which may be nothing.
    Result(Vec<Change>),
}

impl Note {
    /// Whether it tells what was done, rather than what was considered.
    fn is_deed(&self) -> bool {
        matches!(self, Self::Call { .. } | Self::Result(_)) || self.is_failure()
    }

    fn is_failure(&self) -> bool {
        match self {
            Self::Call { outcome, .. } => outcome.error().is_some(),
            other => matches!(other, Self::Unserved { .. } | Self::Halted { .. }),
        }
    }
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
            Note::Dropped { .. }
            | Note::Unserved { .. }
            | Note::Halted { .. }
            | Note::Result(_) => false,
        })
    }

    fn push(&mut self, step: Step) {
        self.has_failure |= step.note.is_failure();
        if self.steps.len() == MAX_STEPS {
            self.steps.remove(MAX_STEPS / 2);
            self.omitted += 1;
        }
        self.steps.push_back(step);
    }
}
