//! What a replaced query leaves to its successor, so that no action is repeated for an unchanged row.

use serde::{Deserialize, Serialize};
use transom_sdk::Timestamp;

use super::batch::Map;
use super::dispatch::{CallId, Ending, Target};

/// The actions of the rows that stood when the query was replaced.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inheritance {
    actions: Map<Target, Vec<CallId>>,
    endings: Map<CallId, Ending>,
    /// A row that reaches its action later than this has not stood all along.
    until: Timestamp,
}

impl Inheritance {
    pub fn new(until: Timestamp) -> Self {
        Self { until, ..Self::default() }
    }

    pub fn add(&mut self, target: Target, call: CallId) {
        self.actions.entry(target).or_default().push(call);
    }

    /// Notes how an action ended while it had no row.
    pub fn record(&mut self, call: CallId, ending: Ending) {
        if !self.actions.is_empty() && !self.endings.get(&call).is_some_and(Ending::is_ok) {
            self.endings.insert(call, ending);
        }
    }

    /// An action of `target` that has been started already, and its ending if it has one.
    pub fn take(
        &mut self,
        target: &Target,
        instant: Timestamp,
    ) -> Option<(CallId, Option<Ending>)> {
        if instant > self.until {
            *self = Self::default();
        }
        let call = self.actions.get_mut(target)?.pop()?;
        Some((call, self.endings.swap_remove(&call)))
    }
}
