//! Decision records, and what an open instant has gathered for its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use transom_sdk::{Schema, Text, Timestamp};

use super::{DecisionId, Fields, Outcome};
use crate::engine::batch::Row;
use crate::plan::CallSite;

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
    pub steps: VecDeque<DecisionStep>,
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
pub struct DecisionStep {
    pub at: Timestamp,
    /// The query that took the step, if it is another one that read this one's result.
    pub follower: Option<Text>,
    pub note: Note,
}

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

/// What an open instant has gathered for its decision record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    pub event: Vec<Change>,
    pub causes: Vec<DecisionId>,
    /// How far each event has come towards each call that would serve it.
    pub events: BTreeMap<CallSite, BTreeMap<Row, Stage>>,
    /// The groups for which no further candidate is tried.
    pub closed: BTreeSet<Row>,
    pub has_many_groups: bool,
    /// Whether `LIMIT` or `THROTTLE` has held a row back.
    pub was_limited: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    NoCandidate,
    Candidates,
    Called,
}

/// An event that wanted a call, which no service was there to take.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unserved {
    pub function: Text,
    pub event: Fields,
    pub reason: Text,
}
