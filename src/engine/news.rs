//! What an engine hears from other nodes, and from whoever looks after its deployments.

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp};

use crate::engine::{Row, Stamp};

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Parcel(Route, Parcel),
    /// The receiver has stored all the rows before this number.
    Kept(Route, u64),
    Deployment {
        id: Text,
        fate: Fate,
    },
    /// The rows of `sys.nodes`.
    Nodes(Vec<Row>),
}

/// The way of one bridge's rows from one node to another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub deployment: Text,
    pub bridge: usize,
    pub sender: Text,
    pub receiver: Text,
}

/// Some of the rows of a route, which are numbered from 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    /// The number of the oldest row that the sender could still send.
    pub oldest: u64,
    pub first: u64,
    /// No later row is earlier than this.
    pub until: Timestamp,
    pub rows: Vec<Carried>,
}

/// A change, with the instant that it belongs to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Carried {
    pub stamp: Stamp,
    pub row: Row,
    pub weight: i64,
}

/// What has become of a deployment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    /// Every part runs.
    Complete,
    /// None has been started, for this reason.
    Held(Text),
    /// A part's state is gone, so the query must start afresh.
    Lost(Text),
    /// A part has stopped, as the query would have on one node.
    Failed(Text),
}
