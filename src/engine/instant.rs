//! Closing an instant: changes go to queries, results to further queries, and calls to devices.

use transom_sdk::{Call, Text, Timestamp};

use super::batch::{Batch, canonical, copies, negate};
use super::circuit::{Finished, World};
use super::decision::{Change, MAX_ROWS, Note};
use super::dispatch::{CallId, DecisionId, Ending, Outcome, Owner, QueryId, Report};
use super::query::{Delivery, Destination, Query};
use super::time::{Phase, Stamp};
use super::{Answer, Engine, Output, Ticket, gauge};
use crate::catalog::Kind;

impl Engine {
    /// Closes the open instant, together with the timers that are due at it.
    pub fn commit(&mut self) {
        if self.now.phase == Phase::Main {
            self.dispatcher.fire_timers();
        }
        if self.grace.take_if(|grace| *grace <= self.now.time).is_some() {
            self.end_grace();
        }
        while let Some(id) = self.agenda.pop_due(self.now) {
            if let Some(query) = self.queries.get_mut(&id) {
                query.timer = None;
                self.ready.insert((query.depth, id));
            }
        }
        let takes_census = self.census.take_if(|census| *census <= self.now.time).is_some();
        if takes_census {
            self.take_census();
        }
        while self.pass() {}
        // What reading `sys.queries` does to a query's figures calls for no further census.
        if takes_census || self.driving.end.is_some() {
            self.census = None;
        }
    }

    /// Takes each query that has work one instant further, and says whether there is more to do.
    ///
    /// Queries go in order of depth, so each sees its tables and the queries that it reads change together.
    fn pass(&mut self) -> bool {
        while let Some(report) = self.dispatcher.poll() {
            self.follow_up(report);
        }
        for key in std::mem::take(&mut self.changed) {
            let Some(table) = self.tables.get_mut(&key) else { continue };
            let staged = std::mem::take(&mut table.staged);
            // Changes that cancel out can still reorder the rows.
            self.has_lasting_change |= !staged.is_empty() && table.is_lasting();
            let changes = if table.schema.is_stream { staged } else { canonical(staged) };
            self.publish(&key, self.now.time, self.now, changes, &[]);
        }
        let mut unfinished = Vec::new();
        while let Some(place @ (_, id)) = self.ready.pop_first() {
            self.run_query(id);
            unfinished.extend(
                self.queries.get(&id).filter(|query| query.circuit.has_finished()).map(|_| place),
            );
        }
        self.ready.extend(unfinished);
        if self.ready.is_empty() && !self.dispatcher.has_reports() {
            self.dispatcher.dispatch();
        }
        !self.ready.is_empty() || !self.changed.is_empty() || self.dispatcher.has_reports()
    }

    /// A query, and the rest of the engine for it to work with.
    pub(super) fn with_world<T>(
        &mut self,
        id: QueryId,
        work: impl FnOnce(&mut Query, &mut World<'_>) -> T,
    ) -> Option<T> {
        let query = self.queries.get_mut(&id)?;
        let mut world = World {
            now: self.now.time,
            clock: query.feed.clock(self.clock),
            last_serial: &mut self.last_serial,
            evaluator: &mut self.evaluator,
            dispatcher: &mut self.dispatcher,
            decisions: &mut self.decisions,
            services: &self.services,
        };
        let done = work(query, &mut world);
        let is_continuous = matches!(query.destination, Destination::Table { .. });
        self.has_inner_change |=
            std::mem::take(&mut query.circuit.meter.has_changed) && is_continuous;
        Some(done)
    }

    /// Gives a query the present rows of its tables if it has not had them, and runs what is due.
    pub(super) fn advance_query(&mut self, id: QueryId) {
        let (now, tables, zone) = (self.now, &mut self.tables, &self.evaluator.env.zone);
        if let Some(query) = self.queries.get_mut(&id).filter(|query| !query.feed.is_loaded()) {
            query.feed.load(now, |name| {
                let Some(table) = tables.get_mut(name) else { return Batch::new() };
                table.readers.note_loaded(id);
                table.rows(now.time, zone)
            });
        }
        let timers_until = self.driving.end.unwrap_or(now);
        self.with_world(id, |query, world| query.advance(now, timers_until, world));
    }

    fn run_query(&mut self, id: QueryId) {
        self.advance_query(id);
        self.report_faults(id);
        if let Some(reason) = self.check_state(id) {
            return self.fail_query(id, reason);
        }
        // Each result is an instant of its own to those who read it, so one comes out in each pass.
        while let Some(finished) =
            self.queries.get_mut(&id).and_then(|query| query.circuit.take_finished())
        {
            if self.release(id, finished) {
                break;
            }
        }
        if let Some(query) = self.queries.get_mut(&id).filter(|_| self.driving.end.is_none()) {
            let deadline = query.next_deadline(self.clock);
            self.agenda.reset(&mut query.timer, deadline, &id);
            if let (Some(_), Destination::Table { name, .. }) =
                (query.feed.frontier(), &query.destination)
            {
                let name = name.clone();
                self.pass_on_frontier(&name);
            }
        }
        self.plan_census();
    }

    /// Lets out the result of one instant, and says whether there was any.
    fn release(&mut self, id: QueryId, finished: Finished) -> bool {
        let Finished { stamp, mut changes, decision, causes, unserved } = finished;
        let Some(query) = self.queries.get_mut(&id) else { return false };
        let (caller, is_bridged) = (query.circuit.caller().clone(), query.feed.is_bridged);
        // The readers of a query that waits for other nodes wait with it.
        let arrival = match query.feed.frontier() {
            Some(_) => stamp,
            None => Stamp { time: self.now.time.saturating_sub(query.feed.lateness), ..self.now },
        };
        let (name, is_stale) = match &mut query.destination {
            Destination::Table { name, is_stale } => (name.clone(), std::mem::take(is_stale)),
            Destination::Answer(columns) => {
                let answer = Answer {
                    columns: std::mem::take(columns),
                    rows: copies(changes).collect(),
                    is_plan: false,
                };
                self.remove_query(id);
                self.emit(Output::Answered { ticket: Ticket(id), answer: Ok(answer) });
                return false;
            }
        };
        let Some(table) = self.tables.get_mut(&name) else { return false };
        query.gauge.rows += changes.iter().map(|(_, weight)| weight).sum::<i64>();
        if !table.schema.is_stream {
            if is_stale {
                changes.extend(negate(&table.rows(stamp.time, &self.evaluator.env.zone)));
            }
            changes = canonical(changes);
            changes.iter().for_each(|(row, weight)| table.apply(row, *weight));
        }
        if decision.is_some() || !causes.is_empty() {
            let change = |(row, weight): &(super::Row, i64)| Change {
                relation: table.schema.clone(),
                row: row.clone(),
                weight: *weight,
            };
            let result = Note::Result(changes.iter().take(MAX_ROWS).map(change).collect());
            match decision {
                Some(decision) => self.decisions.note(decision, self.now.time, result),
                None => self.decisions.note_follower(
                    &causes,
                    caller.name.as_ref(),
                    self.now.time,
                    &result,
                ),
            }
        }
        unserved.into_iter().for_each(|unserved| self.report_unserved(&caller, unserved));
        let has_changes = !changes.is_empty();
        if has_changes && is_bridged {
            self.send_on(id, stamp, &changes);
        }
        self.publish(
            &name,
            stamp.time,
            arrival,
            changes,
            &decision.map_or(causes, |decision| vec![decision]),
        );
        has_changes
    }

    /// Tells a relation's watchers and readers of its changes at `at`. To readers they arrive at
    /// `stamp`. A table's must be [`canonical`].
    pub(super) fn publish(
        &mut self,
        key: &str,
        at: Timestamp,
        stamp: Stamp,
        changes: Batch,
        causes: &[DecisionId],
    ) {
        let Some(table) = self.tables.get_mut(key) else { return };
        if changes.is_empty() {
            return;
        }
        self.has_lasting_change |= table.is_lasting();
        let pushed_out = table.retain(&changes, at, &self.evaluator.env.zone);
        let delivery = Delivery {
            relation: key,
            schema: &table.schema,
            time_by: table.time_by().map(|column| (column, self.evaluator.env.zone.clone())),
            clock: self.clock,
            stamp,
            causes,
        };
        let mut give = |id, changes: Batch| {
            if let Some(query) = self.queries.get_mut(&id) {
                self.has_lasting_change |= !query.feed.lateness.is_zero();
                query.gauge.count_bytes(gauge::bulk(&changes));
                query.gauge.count_rows(changes.len());
                query.feed.receive(changes, &delivery);
                self.ready.insert((query.depth, id));
            }
        };
        match causes {
            [] => table.readers.deal(&changes, &mut self.evaluator, give),
            // A decision's record names even the queries that made nothing of its result.
            _ => table.readers.iter().for_each(|id| give(id, changes.clone())),
        }
        let relation = table.schema.clone();
        if table.watchers > 0 {
            self.driving.outputs.push_back(Output::Changes {
                relation: relation.clone(),
                at,
                changes: table.visible(changes),
            });
        }
        if pushed_out
            && !matches!(
                self.catalog.relation(key).map(|relation| &relation.kind),
                Some(Kind::System)
            )
        {
            self.report(
                relation.name.clone(),
                "`retain` has reached its limit of rows, so the oldest now go before their time"
                    .to_owned(),
                false,
            );
        }
    }

    fn follow_up(&mut self, report: Report) {
        match report {
            Report::Send { attempt, method, target, key } => {
                let call = Call::new(method.function, target.inputs.to_vec(), key);
                self.emit(Output::Call { attempt, service: target.service, call });
            }
            Report::Ping { attempt, service } => self.emit(Output::Ping { attempt, service }),
            Report::Abandon(attempt) => self.emit(Output::Abandon(attempt)),
            Report::Attempted(attempted) => self.report_attempt(attempted),
            Report::Recalled { request, rows } => {
                self.note_call(&request, None, Outcome::Ok(rows), true)
            }
            Report::Ended { call, owner, ending, outcome } => {
                self.end_call(call, &owner, ending, outcome)
            }
            Report::Health { service } => self.update_service(&service, |_| ()),
        }
    }

    fn end_call(&mut self, call: CallId, owner: &Owner, ending: Ending, outcome: Outcome) {
        let id = owner.caller.id;
        if let Some(columns) = self.manual_calls.swap_remove(&id) {
            let answer = match outcome {
                Outcome::Ok(rows) => Ok(Answer { columns, rows: rows.to_vec(), is_plan: false }),
                other => Err(format!("the call ended {other}")),
            };
            return self.emit(Output::Answered { ticket: Ticket(id), answer });
        }
        let depth = self.with_world(id, |query, world| {
            query.answer(owner.run, call, ending, world);
            query.depth
        });
        self.ready.extend(depth.map(|depth| (depth, id)));
        self.report_faults(id);
    }

    /// Stops a query and forgets it, with the calls that it has not sent.
    pub(super) fn remove_query(&mut self, id: QueryId) -> Option<Query> {
        self.dispatcher.cancel_calls_of(id, |_| true);
        self.unlink_query(id)
    }

    pub(super) fn unlink_query(&mut self, id: QueryId) -> Option<Query> {
        self.report_unfinished(id);
        let mut query = self.queries.swap_remove(&id)?;
        self.agenda.reset(&mut query.timer, None, &id);
        self.leave_campus(id);
        for source in &query.feed.sources {
            if let Some(table) = self.tables.get_mut(&source.relation) {
                table.readers.remove(id);
            }
        }
        Some(query)
    }

    /// Stops a query that has outgrown its bounds. Its result stays as it was, and the others go on.
    pub(super) fn fail_query(&mut self, id: QueryId, reason: String) {
        let Some(query) = self.remove_query(id) else { return };
        match query.destination {
            Destination::Answer(_) => {
                self.emit(Output::Answered { ticket: Ticket(id), answer: Err(reason) })
            }
            Destination::Table { name, .. } => {
                let source: Text = query.circuit.caller().name.clone().unwrap_or_default();
                self.report(source, format!("the query has stopped: {reason}"), false);
                self.has_lasting_change = true;
                self.named_queries.insert(name.clone(), Err(reason.into()));
                self.pass_on_frontier(&name);
                self.show_query(&name);
            }
        }
    }
}
