//! What a call is: who wants what of whom, on which terms, and how it ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{CallError, Function, Text, Timestamp, Value, Zone};

use crate::catalog::{Keep, Method};
use crate::engine::batch::Row;
use crate::engine::time::RunKey;

/// Names a call through all its attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(pub(super) i64);

impl CallId {
    pub fn from_value(value: &Value) -> Option<Self> {
        if let Value::Integer(number) = value { Some(Self(*number)) } else { None }
    }
}

impl From<CallId> for Value {
    fn from(call: CallId) -> Self {
        Self::Integer(call.0)
    }
}

/// Names one request sent to a device, so that its answer can be handed back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub(super) i64);

/// Names a continuous query, or a statement that is answered later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueryId(pub u64);

/// The number of a decision record.
pub type DecisionId = u64;

/// The instant of the query that waits for a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owner {
    pub caller: Caller,
    pub run: RunKey,
    /// What `EXPIRE` and `WITHIN` count from, in the dispatcher's time.
    pub caused: Timestamp,
    pub decision: Option<DecisionId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    pub id: QueryId,
    /// A statement has none.
    pub name: Option<Text>,
    /// Whether it reads `sys.calls` or `sys.errors`, so that what it causes is not fed back.
    pub is_observer: bool,
}

/// Which function of which service, with which inputs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub service: Text,
    pub function: Text,
    pub inputs: Row,
}

/// What the query adds to the interface's policy.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Terms {
    /// Whether it is tried until it ends `ok`, for as long as its row stands.
    pub keep: Option<Keep>,
    /// `WITHIN`, counted from the instant.
    pub within: Option<Duration>,
    /// Whether its row goes straight on to an action, which later instants must then not overtake.
    pub leads_to_action: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub owner: Owner,
    pub method: Method,
    pub target: Target,
    pub terms: Terms,
    /// What it adds to its device's load, for `BALANCED`.
    pub cost: Duration,
}

impl Request {
    pub(super) fn is_action(&self) -> bool {
        self.method.function.is_action
    }

    /// When it is too late to send. A kept call never is.
    pub(super) fn expiry(&self) -> Option<Timestamp> {
        let expiry = self.owner.caused.saturating_add(self.method.policy.expire);
        self.terms.keep.is_none().then_some(expiry)
    }

    /// When the search that it belongs to is over.
    pub(super) fn cutoff(&self) -> Option<Timestamp> {
        let within = self.terms.within.filter(|_| self.terms.keep.is_none())?;
        Some(self.owner.caused.saturating_add(within))
    }
}

/// A cost in seconds as device time. A negative one is no time at all.
pub fn device_time(seconds: &Value) -> Option<Duration> {
    // No real cost comes near it, and any number of such costs can be summed.
    const LONGEST: f64 = 1e9;
    seconds.as_f64().map(|seconds| Duration::from_secs_f64(seconds.clamp(0.0, LONGEST)))
}

/// How a call ended, as its query sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Ok(Arc<[Row]>),
    /// Another candidate may take over.
    Failed,
    /// None may: the action might have been done, or the search has run out of time.
    InDoubt,
}

impl Ending {
    pub fn is_ok(&self) -> bool {
        matches!(self, Self::Ok(_))
    }

    /// The same for a function whose outputs may have changed since: what does not fit is NULL.
    pub fn fitted_to(self, function: &Function) -> Self {
        let fit = |row: &Row| {
            let outputs = function.outputs.iter().enumerate();
            outputs
                .map(|(index, output)| {
                    row.get(index)
                        .filter(|value| value.type_of() == Some(output.ty))
                        .cloned()
                        .unwrap_or_default()
                })
                .collect()
        };
        if self.is_ok() { Self::Ok(self.rows().iter().map(fit).collect()) } else { self }
    }

    pub fn rows(&self) -> &[Row] {
        if let Self::Ok(rows) = self { rows } else { &[] }
    }
}

/// How one attempt ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ok(Arc<[Row]>),
    /// It surely was not done.
    Failed(Text),
    Unknown(Text),
}

impl Outcome {
    /// An answer in the types that the interface declares, whatever the adapter made of it.
    pub(super) fn read(function: &Function, rows: Vec<Vec<Value>>, zone: &Zone) -> Self {
        let read_row = |row: Vec<Value>| -> Result<Row, String> {
            if row.len() != function.outputs.len() {
                return Err(format!(
                    "the answer has {} values for {} outputs",
                    row.len(),
                    function.outputs.len()
                ));
            }
            let values = row.iter().zip(&function.outputs);
            values
                .map(|(value, output)| {
                    value
                        .convert(output.ty, zone)
                        .map_err(|error| format!("output `{}`: {error}", output.name))
                })
                .collect()
        };
        rows.into_iter()
            .map(read_row)
            .collect::<Result<_, _>>()
            .map_or_else(|error| Self::Unknown(error.into()), Self::Ok)
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Ok(_) => "ok",
            Self::Failed(_) => "failed",
            Self::Unknown(_) => "unknown",
        }
    }

    pub fn error(&self) -> Option<&Text> {
        match self {
            Self::Ok(_) => None,
            Self::Failed(error) | Self::Unknown(error) => Some(error),
        }
    }
}

impl From<&CallError> for Outcome {
    fn from(error: &CallError) -> Self {
        match error {
            CallError::Refused(_) | CallError::Unreachable(_) => {
                Self::Failed(error.to_string().into())
            }
            _ => Self::Unknown(error.to_string().into()),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())?;
        self.error().map_or(Ok(()), |error| write!(f, ": {error}"))
    }
}

/// An attempt that has ended: a row of `sys.calls`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempted {
    pub request: Request,
    pub key: Text,
    /// Never, if it failed while it waited.
    pub sent: Option<Timestamp>,
    pub outcome: Outcome,
}

/// What the dispatcher has to tell the engine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Report {
    Send {
        attempt: AttemptId,
        method: Method,
        target: Target,
        key: Text,
    },
    Ping {
        attempt: AttemptId,
        service: Text,
    },
    Abandon(AttemptId),
    Attempted(Attempted),
    /// A function was answered from its `CACHE`.
    Recalled {
        request: Request,
        rows: Arc<[Row]>,
    },
    Ended {
        call: CallId,
        owner: Owner,
        ending: Ending,
        outcome: Outcome,
    },
    /// The service has hung, or answers again.
    Health {
        service: Text,
    },
}
