//! Fills `sys.errors`, `sys.calls` and `sys.queries`.

use std::time::Duration;

use transom_sdk::{Text, Timestamp, Value};

use super::circuit::Unserved;
use super::decision::{Note, object};
use super::dispatch::{Attempted, Caller, Outcome, QueryId, Request};
use super::query::Destination;
use super::{Engine, Output, Row};
use crate::catalog::system::{CALLS, ERRORS, QUERIES, SERVICES};

/// The most faults of one query at one instant that are shown one by one.
const MAX_FAULTS: usize = 100;
/// How far behind `sys.queries` may be for those who follow it.
const CENSUS_PERIOD: Duration = Duration::from_secs(1);

impl Engine {
    /// Adds a row to a system stream. What an observer caused is shown to watchers but read by no query.
    fn append(&mut self, stream: &str, row: Row, is_observers: bool) {
        if !is_observers {
            self.table_to_change(stream).into_iter().for_each(|table| table.stage(row.clone(), 1));
        } else if let Some(table) = self.tables.get(stream).filter(|table| table.watchers > 0) {
            self.emit(Output::Changes {
                relation: table.schema.clone(),
                at: self.now.time,
                changes: vec![(row, 1)],
            });
        }
    }

    pub(super) fn report(&mut self, source: Text, message: String, is_observers: bool) {
        let message = Text::from(message);
        self.append(
            ERRORS,
            Row::from([source.clone().into(), message.clone().into()]),
            is_observers,
        );
        self.emit(Output::Problem { source, message });
    }

    /// Reports the faults of the expressions that a query has just evaluated.
    pub(super) fn report_faults(&mut self, id: QueryId) {
        let mut faults = std::mem::take(&mut self.evaluator.env.faults);
        let Some(query) = self.queries.get_mut(&id).filter(|_| !faults.is_empty()) else { return };
        query.gauge.errors += faults.len() as i64;
        let Caller { name, is_observer, .. } = query.circuit.caller().clone();
        if faults.len() > MAX_FAULTS {
            let more = faults.split_off(MAX_FAULTS).len();
            faults.push(format!("and {more} more faults"));
        }
        let source = name.unwrap_or_else(|| "SELECT".into());
        faults.into_iter().for_each(|fault| self.report(source.clone(), fault, is_observer));
    }

    pub(super) fn report_attempt(&mut self, Attempted { request, key, sent, outcome }: Attempted) {
        let Request { owner, method, target, .. } = &request;
        let input = object(
            method.function.inputs.iter().map(|input| &input.name).zip(target.inputs.iter()),
        );
        let duration = sent.map_or(Duration::ZERO, |sent| self.now.time.since(sent)).as_secs_f64();
        let (query, error) = (owner.caller.name.clone(), outcome.error().cloned());
        let row = [
            key.into(),
            query.into(),
            target.service.clone().into(),
            target.function.clone().into(),
            input.into(),
            outcome.word().into(),
            error.into(),
            duration.into(),
        ];
        self.append(CALLS, Row::from(row), owner.caller.is_observer);
        match (&outcome, self.queries.get_mut(&owner.caller.id)) {
            (Outcome::Ok(_), _) => self.services.saw(&target.service, self.now.time),
            (_, Some(query)) => query.gauge.errors += 1,
            (_, None) => {}
        }
        self.note_call(&request, sent, outcome, false);
    }

    pub(super) fn note_call(
        &mut self,
        request: &Request,
        sent: Option<Timestamp>,
        outcome: Outcome,
        is_cached: bool,
    ) {
        let (Some(decision), function) = (request.owner.decision, &request.method.function) else {
            return;
        };
        let note = Note::Call {
            service: request.target.service.clone(),
            function: function.name.clone(),
            inputs: function
                .inputs
                .iter()
                .map(|input| input.name.clone())
                .zip(request.target.inputs.iter().cloned())
                .collect(),
            sent,
            outcome,
            outputs: function.outputs.iter().map(|output| output.name.clone()).collect(),
            is_cached,
        };
        self.decisions.note(decision, self.now.time, note);
    }

    /// An event that no service could serve is a failed call with no service.
    pub(super) fn report_unserved(&mut self, caller: &Caller, unserved: Unserved) {
        let Unserved { function, event, reason } = unserved;
        let row = [
            Value::Null,
            caller.name.clone().into(),
            Value::Null,
            function.into(),
            object(event.iter().map(|(name, value)| (name, value))).into(),
            "failed".into(),
            reason.into(),
            0.0.into(),
        ];
        self.append(CALLS, Row::from(row), caller.is_observer);
        self.queries.entry(caller.id).and_modify(|query| query.gauge.errors += 1);
    }

    /// Accounts for the events that a query, which is about to go, has not finished with.
    pub(super) fn report_unfinished(&mut self, id: QueryId) {
        let unfinished = self.with_world(id, |query, world| {
            (query.circuit.caller().clone(), query.circuit.cut_short(world))
        });
        if let Some((caller, events)) = unfinished {
            events.into_iter().for_each(|unserved| self.report_unserved(&caller, unserved));
        }
    }

    /// Why a query cannot go on, if it has outgrown its bounds.
    pub(super) fn check_state(&mut self, id: QueryId) -> Option<String> {
        let query = self.queries.get_mut(&id)?;
        query.gauge.count_rows(std::mem::take(&mut query.circuit.meter.rows));
        let (max_state, meter) = (query.gauge.max_state, &query.circuit.meter);
        if meter.has_overflowed {
            return Some(format!(
                "one instant made more than {} rows, or compared far more, which is too many for its max_state of {max_state} bytes",
                meter.row_limit
            ));
        }
        let size = query.gauge.could_be_over().then(|| self.measure(id))?;
        (size > max_state)
            .then(|| format!("its state of {size} bytes passed its max_state of {max_state}"))
    }

    fn measure(&mut self, id: QueryId) -> usize {
        let Some(query) = self.queries.get_mut(&id) else { return 0 };
        let result = match &query.destination {
            Destination::Table { name, .. } => {
                self.tables.get(name).map_or(0, |table| table.saved_size())
            }
            Destination::Answer(_) => 0,
        };
        query.gauge.record(query.circuit.saved_size() + query.feed.saved_size() + result);
        query.gauge.state_bytes
    }

    /// Brings a system table up to date for a one-time read, and says whether `key` is one that needs it.
    pub(super) fn refresh(&mut self, key: &str) -> bool {
        match key {
            QUERIES => self.take_census(),
            SERVICES => self.show_all_services(),
            _ => return false,
        }
        true
    }

    /// A query has worked, so `sys.queries` will soon be out of date for those who follow it.
    pub(super) fn plan_census(&mut self) {
        if self.census.is_none()
            && self
                .tables
                .get(QUERIES)
                .is_some_and(|table| table.watchers > 0 || !table.readers.is_empty())
        {
            self.census = Some(self.now.time.saturating_add(CENSUS_PERIOD));
        }
    }

    pub(super) fn take_census(&mut self) {
        for name in self.named_queries.keys().cloned().collect::<Vec<_>>() {
            self.show_query(&name);
        }
    }

    /// Updates the row of `sys.queries` for the query with this name in lower case.
    pub(super) fn show_query(&mut self, key: &Text) {
        let Some(standing) = self.named_queries.get(key).cloned() else { return };
        let name = self.tables.get(key).map_or(key, |table| &table.schema.name).clone();
        if let Ok(id) = standing
            && self.queries.get(&id).is_some_and(|query| query.gauge.is_stale())
        {
            self.measure(id);
        }
        let hindrance = standing.as_ref().ok().and_then(|id| self.hindrance(*id));
        let row = match standing.map(|id| self.queries.get(&id)) {
            Ok(Some(query)) => {
                let waited = query
                    .circuit
                    .oldest_open()
                    .into_iter()
                    .chain(query.feed.frontier().filter(|frontier| frontier.nanos() > i64::MIN))
                    .min()
                    .map_or(Duration::ZERO, |oldest| self.now.time.since(oldest));
                let (gauge, lag) = (&query.gauge, waited.max(query.feed.lateness).as_secs_f64());
                let closure = query.feed.is_closed().then(|| "it is outside its schedule".into());
                let (state, reason) = hindrance.unwrap_or(("running", closure));
                [
                    name.into(),
                    state.into(),
                    gauge.rows.into(),
                    (gauge.state_bytes as i64).into(),
                    lag.into(),
                    gauge.errors.into(),
                    reason.into(),
                ]
            }
            Ok(None) => return,
            Err(reason) => [
                name.into(),
                "failed".into(),
                Value::Null,
                0.into(),
                Value::Null,
                Value::Null,
                reason.into(),
            ],
        };
        self.table_to_change(QUERIES)
            .into_iter()
            .for_each(|table| table.upsert(Row::from(row.clone())));
    }
}
