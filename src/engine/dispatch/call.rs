//! What follows from a call's terms and its state, and what the dispatcher reports of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{CallError, Function, Text, Timestamp, Value, Zone};

use crate::catalog::Method;
use crate::engine::batch::Row;
use crate::engine::saved::{
    AttemptId, Call, CallId, CallOptions, CallResult, CallState, Caller, Outcome, Owner, Request,
    Target,
};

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

impl Request {
    pub(super) fn is_action(&self) -> bool {
        self.method.function.is_action
    }

    /// When it is too late to send. A kept call never is.
    pub(super) fn expiry(&self) -> Option<Timestamp> {
        let origin = self.owner.origin.filter(|_| self.method.policy.is_expire_stated());
        let expiry = origin.unwrap_or(self.owner.caused).saturating_add(self.method.policy.expire);
        self.terms.keep.is_none().then_some(expiry)
    }

    /// When the search that it belongs to is over.
    pub(super) fn cutoff(&self) -> Option<Timestamp> {
        let within = self.terms.within.filter(|_| self.terms.keep.is_none())?;
        Some(self.owner.caused.saturating_add(within))
    }
}

impl Call {
    pub fn new(request: Request) -> Self {
        let state = CallState::Resting(request.owner.run.stamp.time);
        Self {
            request,
            state,
            failures: 0,
            unreached: 0,
            successes: 0,
            rows: 1,
            is_unwanted: false,
            timer: None,
        }
    }

    pub fn wake_time(&self, state: CallState) -> Option<Timestamp> {
        let (expiry, cutoff) = (self.request.expiry(), self.request.cutoff());
        match state {
            CallState::Waiting | CallState::Parked => expiry.into_iter().chain(cutoff).min(),
            CallState::Sent(_) => cutoff,
            CallState::Resting(until) => expiry.into_iter().chain(cutoff).chain([until]).min(),
        }
    }

    /// Whether later actions of its query on its device must wait for it. The rows of a `KEEP`
    /// query all stand together, so one that keeps failing need not hold up the others.
    pub fn is_guard(&self, state: CallState) -> bool {
        let CallOptions { keep, leads_to_action, .. } = self.request.terms;
        match state {
            CallState::Resting(_) => {
                keep.is_none() && (leads_to_action || self.request.is_action())
            }
            CallState::Waiting | CallState::Parked | CallState::Sent(_) => leads_to_action,
        }
    }

    /// Whether it is a kept action that only waits to be repeated.
    pub fn is_done_for_now(&self) -> bool {
        matches!(self.state, CallState::Resting(_)) && self.successes > 0 && self.failures == 0
    }

    pub fn may_try_again_after(&self, outcome: &Outcome) -> bool {
        let is_repeatable =
            !self.request.is_action() || self.request.method.policy.is_at_least_once;
        is_repeatable || !matches!(outcome, Outcome::Unknown(_))
    }
}

/// A cost in seconds as device time. A negative one is no time at all.
pub fn device_time(seconds: &Value) -> Option<Duration> {
    // No real cost comes near it, and any number of such costs can be summed.
    const LONGEST: f64 = 1e9;
    seconds.as_f64().map(|seconds| Duration::from_secs_f64(seconds.clamp(0.0, LONGEST)))
}

impl CallResult {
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
#[derive(Debug, Clone)]
pub struct Attempted {
    pub request: Request,
    pub key: Text,
    /// Never, if it failed while it waited.
    pub sent: Option<Timestamp>,
    pub outcome: Outcome,
}

/// What the dispatcher has to tell the engine.
#[derive(Debug, Clone)]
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
    Cached {
        request: Request,
        rows: Arc<[Row]>,
    },
    Ended {
        call: CallId,
        owner: Owner,
        ending: CallResult,
        outcome: Outcome,
    },
    /// An action with `RETRY` has ended without being done, for all that is known.
    GaveUp {
        caller: Caller,
        target: Target,
        outcome: Outcome,
    },
    /// The service has hung, or answers again.
    Health {
        service: Text,
    },
}
