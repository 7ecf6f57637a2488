//! Actions that were sent, but that the engine did not ask for again when it read the journal.
//!
//! A later version may read a journal differently, and a query on `sys.queries` sees figures that
//! are not in it. The engine could then take an action that was sent for one that is still to do.

use std::collections::HashMap;
use std::time::Duration;

use transom_sdk::Timestamp;

use super::entry::Fingerprint;

/// How long after the restart an equal action is taken for the same one.
const DOUBT_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct InDoubtActions {
    /// How many more of each action were sent than the engine knows of.
    surplus: HashMap<Fingerprint, i64>,
    until: Timestamp,
}

impl InDoubtActions {
    pub fn count(&mut self, action: Fingerprint, sent: i64) {
        let surplus = self.surplus.entry(action).or_default();
        *surplus += sent;
        if *surplus == 0 {
            self.surplus.remove(&action);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.surplus.is_empty()
    }

    pub fn restart(&mut self, now: Timestamp) {
        self.until = now.saturating_add(DOUBT_PERIOD);
    }

    /// Whether this action may have been sent already. Each doubt answers for one action.
    pub fn take(&mut self, action: Fingerprint, now: Timestamp) -> bool {
        let is_doubtful = now < self.until && self.surplus.get(&action).is_some_and(|n| *n > 0);
        if is_doubtful {
            self.count(action, -1);
        }
        is_doubtful
    }
}
