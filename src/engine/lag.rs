//! Queries that lag, because a step of theirs is being taken on another thread.
//!
//! Their input waits meanwhile, and so do the queries that read them, each at the first instant
//! for which something may yet come. So every result is what it would have been, and only later.

use transom_sdk::Timestamp;

use super::saved::QueryId;
use super::{Effect, Engine, Offload, Output, Task};
use crate::catalog::fold_case;

impl Engine {
    /// Says which steps are handed to the driver as tasks from now on.
    pub fn set_offload(&mut self, offload: Offload) {
        self.offload = offload;
    }

    /// Whether any query lags. The engine cannot be saved or copied until none does.
    pub fn is_lagging(&self) -> bool {
        !self.queries.lagging.is_empty()
    }

    /// Whether the query of this name has yet to give results that were due by `time`.
    pub fn lags_behind(&self, name: &str, time: Timestamp) -> bool {
        let lag = self.is_lagging().then(|| self.tables.get(&fold_case(name))?.lag).flatten();
        lag.is_some_and(|since| since.time <= time)
    }

    /// Whether any query has.
    pub fn any_lags_behind(&self, time: Timestamp) -> bool {
        let lags = self.queries.lagging.iter().filter_map(|id| self.queries.get(*id)?.lag.since);
        lags.min().is_some_and(|since| since.time <= time)
    }

    /// Whether the query `key` still waits for this task. An edit may have ended it meanwhile.
    pub fn awaits(&self, key: &str, task: &Task) -> bool {
        self.queries.find(key).is_some_and(|query| query.circuit.task() == Some(task))
    }

    /// Has every query catch up, here and now.
    pub fn settle(&mut self) {
        if !self.is_lagging() {
            return;
        }
        let offload = std::mem::take(&mut self.offload);
        self.queries.lagging.clone().into_iter().for_each(|id| self.resume(id));
        self.run_queries();
        self.offload = offload;
    }

    /// Settles if a query that writes to a table lags, since later input could overtake its writes.
    /// Says whether it did.
    pub(super) fn settle_for_writers(&mut self) -> bool {
        let result = |id: &QueryId| self.tables.get(self.queries.get(*id)?.table.as_ref()?);
        let mut results = self.queries.lagging.iter().filter_map(result);
        let has_writer = results.any(|table| table.definition.write.is_some());
        if has_writer {
            self.settle();
        }
        has_writer
    }

    /// [`Self::settle`] for what was under way when the gateway went down. Calls wait for the restart.
    pub(super) fn settle_recovered(&mut self) {
        if self.is_lagging() {
            self.hold_calls();
            self.settle();
        }
    }

    /// Has a query go on from its task in the open instant.
    pub(super) fn resume(&mut self, id: QueryId) {
        if let Some(query) = self.queries.get_mut(id) {
            query.lag.is_task_done = true;
        }
        self.queries.wake(id);
        self.note_effect(Effect::Lasting);
    }

    /// Whether a query reads one that lags.
    pub(super) fn is_held(&self, id: QueryId) -> bool {
        self.is_lagging() && self.queries.get(id).is_some_and(|it| it.lag.inputs_since.is_some())
    }

    /// A query has run. Hands out any task that it has made, and tells its readers how far it is.
    pub(super) fn follow_lag(&mut self, id: QueryId) {
        let Some(query) = self.queries.get_mut(id) else { return };
        let (Some(key), was) = (query.table.clone(), query.lag.since) else { return };
        if let Some(task) = query.take_new_task() {
            self.driver.outputs.push_back(Output::Task { query: key.clone(), task });
        }
        let since = query.update_lag(self.now);
        if since.is_some() {
            self.queries.lagging.insert(id);
        } else {
            self.queries.lagging.remove(&id);
        }
        self.note_effect(Effect::Lasting);
        if since != was {
            self.tables.get_mut(&key).into_iter().for_each(|table| table.lag = since);
            self.queries.wake_readers(&key, &self.tables);
        }
    }
}
