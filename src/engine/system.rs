//! Fills `sys.errors`, `sys.calls` and `sys.queries`.

use std::collections::BTreeSet;
use std::time::Duration;

use transom_sdk::{Text, Timestamp, Value};

use super::dispatch::Attempted;
use super::exchange::MAX_SENDER_LAG;
use super::query::Query;
use super::saved::{Caller, Outcome, QueryId, Request, Unserved};
use super::trace::object;
use super::{Engine, Output, Row};
use crate::catalog::system::{CALLS, ERRORS, QUERIES, SERVICES};
use crate::catalog::{Bridge, fold_case, some_of};

/// The most faults of one query at one instant that are shown one by one.
const MAX_FAULTS: usize = 100;
/// How far behind `sys.queries` may be for those who follow it.
const STATISTICS_PERIOD: Duration = Duration::from_secs(1);

impl Engine {
    /// Adds a row to a system stream. What an observer caused is shown to watchers but read by no query.
    fn append(&mut self, stream: &str, row: Row, caller: &Caller) {
        if !caller.is_observer {
            self.tables.upsert(stream, row);
        } else if let Some(table) = self.tables.get(stream).filter(|table| table.watchers > 0) {
            let (relation, at) = (table.schema().clone(), self.now.time);
            self.emit(Output::Changes { relation, at, changes: vec![(row, 1)] });
        }
    }

    /// Reports the faults of the expressions that a query has just evaluated.
    pub(super) fn report_faults(&mut self, id: QueryId) {
        let mut faults = std::mem::take(&mut self.evaluator.env.faults);
        let Some(query) = self.queries.get_mut(id).filter(|_| !faults.is_empty()) else { return };
        query.statistics.errors += faults.len() as i64;
        if faults.len() > MAX_FAULTS {
            let more = faults.split_off(MAX_FAULTS).len();
            faults.push(format!("and {more} more faults"));
        }
        let caller = query.caller.clone();
        faults.into_iter().for_each(|message| self.report_error(&caller, message.into()));
    }

    pub(super) fn report_error(&mut self, caller: &Caller, message: Text) {
        let source = caller.name.clone().unwrap_or_else(|| "SELECT".into());
        self.append(ERRORS, Row::from([source.clone().into(), message.clone().into()]), caller);
        if caller.is_observer {
            self.emit(Output::Problem { source, message });
        }
    }

    fn count_error(&mut self, caller: &Caller) {
        self.queries.get_mut(caller.id).into_iter().for_each(|query| query.statistics.errors += 1);
    }

    pub(super) fn report_attempt(&mut self, Attempted { request, key, sent, outcome }: Attempted) {
        let Request { owner, method, target, .. } = &request;
        let inputs = method.function.inputs.iter().map(|input| &input.name);
        let row = [
            key.into(),
            owner.caller.name.clone().into(),
            target.service.clone().into(),
            target.function.clone().into(),
            object(inputs.zip(target.inputs.iter())).into(),
            outcome.word().into(),
            outcome.error().cloned().into(),
            sent.map_or(Duration::ZERO, |sent| self.now.time.since(sent)).as_secs_f64().into(),
        ];
        self.append(CALLS, Row::from(row), &owner.caller);
        match outcome {
            Outcome::Ok(_) => self.services.saw(&target.service, self.now.time),
            _ => self.count_error(&owner.caller),
        }
        self.decisions.see_call(&request, (sent, self.now.time), outcome, false);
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
        self.append(CALLS, Row::from(row), caller);
        self.count_error(caller);
    }

    /// Brings a system table up to date in the open instant, and says whether it is one that needs it.
    pub fn refresh_table(&mut self, name: &str) -> bool {
        match fold_case(name).as_str() {
            QUERIES => self.show_queries(),
            SERVICES => self
                .services
                .iter()
                .for_each(|it| self.tables.upsert(SERVICES, self.services.row(it))),
            _ => return false,
        }
        true
    }

    /// A query has worked, so `sys.queries` will soon be out of date for those who follow it.
    pub(super) fn plan_statistics(&mut self) {
        let is_followed =
            || self.tables.get(QUERIES).is_some_and(|it| it.watchers > 0 || !it.readers.is_empty());
        if self.statistics_due.is_none() && is_followed() {
            self.statistics_due = Some(self.now.time.saturating_add(STATISTICS_PERIOD));
        }
    }

    pub(super) fn show_queries(&mut self) {
        for key in self.queries.named().keys().cloned().collect::<Vec<_>>() {
            self.show_query(&key);
        }
    }

    /// Updates the row of `sys.queries` for the query with this name in lower case.
    pub fn show_query(&mut self, key: &Text) {
        let name = self.tables.get(key).map_or(key, |table| &table.schema().name).clone().into();
        let failure = self.failure_of(key).cloned();
        let row = match (self.queries.find_mut(key), failure) {
            (Some(query), _) => {
                query.measure(&self.tables);
                let frontier = query.feed.frontier().filter(|frontier| frontier.nanos() > i64::MIN);
                let oldest = query.oldest_open().into_iter().chain(frontier).min();
                let lag = oldest.map_or(Duration::ZERO, |oldest| self.now.time.since(oldest));
                let ((state, reason), figures) =
                    (state_of(query, self.now.time), &query.statistics);
                [
                    name,
                    state.into(),
                    figures.rows.into(),
                    (figures.state_bytes as i64).into(),
                    lag.max(query.feed.lateness).as_secs_f64().into(),
                    figures.errors.into(),
                    reason.into(),
                ]
            }
            (None, Some(reason)) => [
                name,
                "failed".into(),
                Value::Null,
                0.into(),
                Value::Null,
                Value::Null,
                reason.into(),
            ],
            (None, None) => return,
        };
        self.tables.upsert(QUERIES, Row::from(row));
    }
}

/// The `state` and the `reason` of a query that has not failed.
fn state_of(query: &Query, now: Timestamp) -> (&'static str, Option<Text>) {
    if let Some(deploying) = &query.deploying {
        return ("deploying", deploying.obstacle.clone());
    }
    let senders = query.exchange.iter().flat_map(|exchange| exchange.senders());
    let late = senders.filter(|(_, sender)| now.since(sender.until) > MAX_SENDER_LAG);
    let late: BTreeSet<_> = late.map(|(name, _)| name.clone()).collect();
    let output = query.exchange.as_ref().and_then(|exchange| exchange.output.as_ref());
    let reason = match output.map_or(0, |output| output.waiting()) {
        _ if !late.is_empty() => {
            let mut inputs = query.exchange.iter().flat_map(|exchange| exchange.inputs());
            let holds_up = |bridge: &Bridge| {
                !query.feed.takes_late(&bridge.schema.name)
                    && bridge.peers.iter().any(|peer| late.contains(peer))
            };
            let has_others = inputs.clone().flat_map(|it| &it.peers).any(|it| !late.contains(it));
            let does =
                if has_others && !inputs.any(holds_up) { "goes on without" } else { "waits for" };
            format!("it {does} {}", some_of(&Vec::from_iter(late)))
        }
        waiting @ 1.. => format!("rows that wait for its bridge: {waiting}"),
        0 if query.feed.is_closed() => "it is outside its schedule".to_owned(),
        0 => return ("running", None),
    };
    ("running", Some(reason.into()))
}
