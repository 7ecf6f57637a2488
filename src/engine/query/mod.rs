//! A running query: its circuit, the inputs that wait for it, and any plans that it has replaced.

mod feed;
mod registry;

use std::sync::Arc;
use std::time::Duration;

pub use feed::Delivery;
use feed::Feed;
pub use registry::Queries;
use transom_sdk::{Schema, Text, Timestamp, Value, Zone};

use super::batch::{Batch, consolidate, negate, value_size};
use super::circuit::{Carryover, Circuit, ExecutionContext, Handover, Histories, PhysicalPlan};
use super::exchange::{Bridges, Exchange};
use super::saved::{
    self, CallId, CallResult, Caller, DecisionId, Finished, InstantInput, Predecessor, Program,
    QueryId, Start, Unserved,
};
use super::table::{Renames, Tables, by_name};
use super::time::{RunKey, Stamp, WallClock};
use crate::catalog::fold_case;
use crate::expr::Env;

/// What a row is taken to add to the state when its size is not known.
const ROW_BYTES: usize = 32;

#[derive(Debug, Clone)]
pub struct Query {
    pub caller: Caller,
    /// The table that it fills, in lower case. A one-time `SELECT` has none.
    pub table: Option<Text>,
    pub circuit: Circuit,
    pub feed: Feed,
    pub exchange: Option<Exchange>,
    start: Option<Start>,
    predecessor: Option<Box<Predecessor<Circuit>>>,
    /// Earlier plans that are finishing their events, oldest first.
    draining: Vec<Circuit>,
    /// Whether history is in its first result.
    pub is_backfilled: bool,
    /// While its parts are being started on other nodes, what holds that up, if anything.
    pub deploying: Option<Option<Text>>,
    pub statistics: Statistics,
    /// How many queries lie between it and the stored tables. The shallower go first.
    depth: usize,
    /// Its place in the queue of timers.
    timer: Option<Stamp>,
}

/// What `sys.queries` says of a query.
///
/// Measuring the state takes time in proportion to it, so that is done only once enough has come in
/// to use up a good part of the room that was left. The cost to each row is then constant.
#[derive(Debug, Clone, Default)]
pub struct Statistics {
    /// The rows in its result table, or those that its stream has given.
    pub rows: i64,
    pub errors: i64,
    /// As last measured, and roughly how many bytes have come in since the limit was last checked.
    pub state_bytes: usize,
    inflow: usize,
}

impl Statistics {
    /// Notes changes to its result, which is part of its state.
    pub fn count(&mut self, changes: &Batch) {
        self.rows += changes.iter().map(|(_, weight)| weight).sum::<i64>();
        self.inflow = self.inflow.saturating_add(changes.len());
    }
}

/// A query that has been taken out of the engine, for another to carry on from.
#[derive(Debug)]
pub struct Retired {
    pub(super) id: QueryId,
    predecessor: Option<Box<Predecessor<Circuit>>>,
    draining: Vec<Circuit>,
    /// The rows that it had been sent and had yet to take.
    arrivals: Vec<(Stamp, Arc<Schema>, Batch, Vec<DecisionId>)>,
    exchange: Option<Exchange>,
    statistics: Statistics,
}

impl Retired {
    /// Has it know the relation `key`, and some of its columns, by other names.
    pub fn rename(&mut self, key: &Text, renames: &Renames) {
        let old_key = renames.relation.as_ref().unwrap_or(key);
        let scans = self.predecessor.iter_mut().flat_map(|it| it.circuit.scans_mut());
        let schemas = scans.map(|scan| &mut scan.schema);
        for schema in schemas.chain(self.arrivals.iter_mut().map(|(_, schema, ..)| schema)) {
            if fold_case(&schema.name) == *old_key {
                let schema = Arc::make_mut(schema);
                schema.name = key.clone();
                schema.columns.iter_mut().for_each(|it| it.name = renames.column(&it.name));
            }
        }
    }
}

impl Query {
    pub fn new(
        caller: Caller,
        physical: PhysicalPlan,
        lateness: Duration,
        exchange: Option<Exchange>,
    ) -> Self {
        Self::around(Circuit::new(physical, caller.clone()), caller, lateness, exchange)
    }

    fn around(
        circuit: Circuit,
        caller: Caller,
        lateness: Duration,
        exchange: Option<Exchange>,
    ) -> Self {
        let mut query = Self {
            table: caller.name.as_ref().map(|name| fold_case(name)),
            caller,
            feed: Feed::new(circuit.program(), lateness, exchange.as_ref()),
            circuit,
            exchange,
            start: None,
            predecessor: None,
            draining: Vec::new(),
            is_backfilled: false,
            deploying: None,
            statistics: Statistics::default(),
            depth: 0,
            timer: None,
        };
        query.follow_bridges();
        query
    }

    /// Has it start in the open instant, at `now`.
    pub fn plan_start(&mut self, now: Stamp, tables: &Tables) {
        // History knows nothing of a query's hours, or of what other nodes have had.
        let fills = self.exchange.is_none() && self.circuit.program().schedule.is_none();
        let streams = self.feed.sources.iter().filter(|source| source.is_stream && fills);
        let counts = streams.filter_map(|it| Some((it.node, tables.get(&it.relation)?.count())));
        let retained = counts.filter(|(_, count)| *count > 0).collect();
        let (unloaded, backfilled) = Default::default();
        self.start = Some(Start { stamp: self.feed.behind(now), unloaded, backfilled, retained });
    }

    pub fn skip_history(&mut self) {
        self.start.iter_mut().for_each(|start| start.retained.clear());
    }

    pub fn save(&self) -> saved::Query {
        let unloaded = self.feed.sources.iter().filter(|it| it.is_unloaded).map(|it| it.node);
        let predecessor = self.predecessor.as_deref().map(|it| {
            let (circuit, tables, result) =
                (it.circuit.save(), it.tables.clone(), it.result.clone());
            Predecessor { circuit, is_closed: it.is_closed, tables, result, stamp: it.stamp }
        });
        saved::Query {
            caller: self.caller.clone(),
            circuit: self.circuit.save(),
            start: self.start.clone().map(|start| Start { unloaded: unloaded.collect(), ..start }),
            first_rows: self.feed.first_rows.clone(),
            waiting: self.feed.waiting.clone().into_iter().collect(),
            lateness: self.feed.lateness,
            schedule: self.circuit.program().schedule.as_ref().map(|_| self.feed.schedule),
            frontiers: self.feed.frontiers.clone(),
            exchange: self.exchange.as_ref().map(Exchange::save),
            predecessor,
            draining: self.draining.iter().map(Circuit::save).collect(),
            is_backfilled: self.is_backfilled,
            rows: self.statistics.rows,
            errors: self.statistics.errors,
        }
    }

    pub fn restore(saved: saved::Query, env: &mut Env) -> Self {
        let mut restore = |circuit| Circuit::restore(circuit, &saved.caller, env);
        let predecessor = saved.predecessor.map(|it| {
            let Predecessor { circuit, is_closed, tables, result, stamp } = it;
            Box::new(Predecessor { circuit: restore(circuit), is_closed, tables, result, stamp })
        });
        let draining = saved.draining.into_iter().map(&mut restore).collect();
        let (circuit, exchange) = (restore(saved.circuit), saved.exchange.map(Exchange::restore));
        let mut query = Self::around(circuit, saved.caller, saved.lateness, exchange);
        for source in &mut query.feed.sources {
            source.is_unloaded =
                saved.start.as_ref().is_some_and(|it| it.unloaded.contains(&source.node));
        }
        query.feed.first_rows = saved.first_rows;
        query.feed.waiting.extend(saved.waiting);
        query.feed.schedule = saved.schedule.unwrap_or_default();
        for (input, frontier) in saved.frontiers {
            if query.feed.sources.iter().any(|source| source.relation == input) {
                query.feed.wait_for(&input, Some(frontier));
            }
        }
        let statistics = Statistics {
            rows: saved.rows,
            errors: saved.errors,
            state_bytes: 0,
            inflow: usize::MAX,
        };
        let (start, is_backfilled) = (saved.start, saved.is_backfilled);
        Self { start, predecessor, draining, is_backfilled, statistics, ..query }
    }

    /// Ends its reading. It must be done before the tables that it reads are given other shapes.
    pub fn retire(self, now: Stamp, clock: WallClock, tables: &Tables) -> Retired {
        let (program, feed) = (self.circuit.program().clone(), &self.feed);
        let is_event =
            |node| program.scans().any(|(at, it)| at == node && (it.is_stream || it.is_remote));
        let mut arrivals = Vec::new();
        for (stamp, opening) in &feed.waiting {
            for (node, changes) in opening.inputs.iter().filter(|(node, _)| is_event(*node)) {
                // Each scan of a relation is sent the same rows.
                let own = program.scans().find(|(at, _)| at == node).map(|(_, it)| &it.schema);
                let first =
                    program.scans().find(|(_, it)| Some(&it.schema) == own).map(|(at, _)| at);
                let own = own.filter(|_| first == Some(*node)).cloned();
                arrivals
                    .extend(own.map(|it| (*stamp, it, changes.clone(), opening.causes.clone())));
            }
        }

        let (mut predecessor, horizon) = (None, feed.behind(now));
        if let Some(latest) = self.circuit.latest() {
            let due =
                self.next_instant(feed.clock(clock)).filter(|due| *due < horizon).map(|it| it.time);
            let due = due.into_iter().chain(feed.frontier().filter(|it| *it <= horizon.time)).min();
            let stamp =
                due.map_or(horizon, |due| due.saturating_sub(Duration::from_nanos(1)).into());
            let known = feed.sources.iter().filter(|it| !is_event(it.node)).map(|source| {
                let rows = tables.get(&source.relation).map(|it| it.published());
                let mut rows = source.read(rows.unwrap_or_default());
                let unseen = feed.waiting.values().flat_map(|opening| &opening.inputs);
                unseen.filter(|it| it.0 == source.node).for_each(|it| rows.extend(negate(&it.1)));
                (source.node, consolidate(rows))
            });
            let result =
                self.table.as_ref().and_then(|key| tables.get(key)).filter(|it| !it.is_stale);
            predecessor = Some(Box::new(Predecessor {
                is_closed: feed.is_closed(),
                tables: known.collect(),
                result: result.map(|table| table.held()).unwrap_or_default(),
                stamp: stamp.max(latest),
                circuit: self.circuit,
            }));
        }
        let Self { caller, draining, exchange, statistics, .. } = self;
        let predecessor = predecessor.or(self.predecessor);
        Retired { id: caller.id, predecessor, draining, arrivals, exchange, statistics }
    }

    /// Carries on from `retired`, and says what that does to the state.
    ///
    /// Other nodes start their shares afresh with new `bridges`, so then this one does too, and the
    /// old plan only finishes its events.
    pub fn take_over(
        &mut self,
        retired: Retired,
        bridges: Option<&Bridges>,
        zone: &Zone,
    ) -> Option<Carryover> {
        let Retired { predecessor, draining, arrivals, exchange, statistics, .. } = retired;
        (self.draining, self.statistics) = (draining, statistics);
        match (exchange, bridges) {
            (None, None) => {}
            (Some(exchange), Some(bridges)) if exchange.serves(bridges) => {
                self.exchange = Some(exchange)
            }
            _ => {
                self.draining.extend(predecessor.map(|it| it.circuit));
                return None;
            }
        }
        self.follow_bridges();
        let program = self.circuit.program().clone();
        for (stamp, old, changes, causes) in arrivals {
            let relation = &fold_case(&old.name);
            let mut schemas = program.scans().map(|(_, scan)| &scan.schema);
            let Some(schema) = schemas.find(|it| fold_case(&it.name) == *relation) else {
                continue;
            };
            if schema.is_stream == old.is_stream {
                let changes = by_name(changes, old.columns.iter().map(|it| &it.name), schema, zone);
                let (clock, causes) = (WallClock::default(), &causes[..]);
                self.feed.receive(
                    changes,
                    &Delivery { relation, schema, time_by: None, clock, stamp, causes },
                );
            }
        }
        self.predecessor = predecessor;
        let retained = self.start.iter().flat_map(|start| &start.retained);
        let is_retained = |scan| retained.clone().any(|(node, _)| *node == scan);
        Some(Carryover::of(&self.predecessor.as_ref()?.circuit, &program, is_retained))
    }

    /// Has it wait for its remote inputs as far as they have got, and says whether that is news.
    pub fn follow_bridges(&mut self) -> bool {
        let frontiers = self.exchange.iter().flat_map(Exchange::frontiers);
        frontiers
            .fold(false, |any, (it, frontier)| any | self.feed.wait_for(&it.schema.name, frontier))
    }

    pub fn receive(&mut self, changes: Batch, delivery: &Delivery<'_>) {
        let values = changes.iter().flat_map(|(row, _)| row.iter());
        let is_bulky =
            |value: &&Value| matches!(value, Value::Text(_) | Value::Json(_) | Value::Blob(_));
        let bytes =
            values.filter(is_bulky).map(value_size).sum::<usize>() + changes.len() * ROW_BYTES;
        self.statistics.inflow = self.statistics.inflow.saturating_add(bytes);
        self.feed.receive(changes, delivery);
    }

    /// Whether what it is sent may have to wait, for its time to come or for the query to start.
    pub fn holds_input(&self) -> bool {
        !self.feed.lateness.is_zero() || self.start.is_some()
    }

    fn earlier_circuits(&self) -> impl Iterator<Item = &Circuit> {
        self.draining.iter().chain(self.predecessor.iter().map(|it| &it.circuit))
    }

    fn circuits_mut(&mut self) -> impl Iterator<Item = &mut Circuit> {
        let predecessor = self.predecessor.iter_mut().map(|it| &mut it.circuit);
        self.draining.iter_mut().chain(predecessor).chain([&mut self.circuit])
    }

    fn next_timer(&self, clock: WallClock) -> Option<Stamp> {
        self.circuit.next_deadline(clock).into_iter().chain(self.feed.next_change(clock)).min()
    }

    fn next_instant(&self, clock: WallClock) -> Option<Stamp> {
        self.feed.waiting.keys().next().copied().into_iter().chain(self.next_timer(clock)).min()
    }

    /// When it next has something to do, in the engine's time.
    fn next_deadline(&self, clock: WallClock) -> Option<Stamp> {
        let next = self.next_instant(self.feed.clock(clock));
        let next = next.filter(|_| self.start.is_none())?;
        let next = next.max(self.feed.ready_at(next)?.into());
        Some(Stamp { time: next.time.saturating_add(self.feed.lateness), ..next })
    }

    /// Runs every instant that is complete at `now`, with timers only as far as `timers_until`.
    pub fn advance(
        &mut self,
        (now, timers_until): (Stamp, Stamp),
        tables: &mut Tables,
        exec: &mut ExecutionContext<'_>,
    ) {
        if self.start.is_some() && !self.try_start(now, tables, exec) {
            return;
        }
        let (horizon, timers_until) = (self.feed.behind(now), self.feed.behind(timers_until));
        while !self.circuit.meter.has_overflowed {
            let input = self.feed.waiting.keys().next().copied().filter(|stamp| *stamp <= horizon);
            let timer = self.next_timer(exec.clock).filter(|stamp| *stamp <= timers_until);
            let next = input.into_iter().chain(timer).min();
            let is_ready =
                |next: &Stamp| self.feed.ready_at(*next).is_some_and(|it| it <= horizon.time);
            let Some(stamp) = next.filter(is_ready) else { return };
            let opening = self.feed.waiting.remove(&stamp).unwrap_or_default();
            if Some(stamp) < self.circuit.latest() && self.feed.may_be_late(&opening) {
                let (opening, schedule) = self.feed.open_late(stamp, opening, exec);
                self.circuit.open_late(stamp, opening, schedule, exec);
            } else {
                let (opening, schedule) = self.feed.open(stamp, opening, exec);
                self.circuit.open(stamp, opening, schedule, exec);
            }
        }
    }

    /// Takes the rows of its tables, and the state of its predecessor. It must wait while a query
    /// that it reads is starting too, and while events under way can still change that state.
    fn try_start(
        &mut self,
        now: Stamp,
        tables: &mut Tables,
        exec: &mut ExecutionContext<'_>,
    ) -> bool {
        let (Some(start), zone) = (&mut self.start, exec.evaluator.env.zone.clone()) else {
            return true;
        };
        for source in self.feed.sources.iter_mut().filter(|source| source.is_unloaded) {
            let table = tables.get_mut(&source.relation);
            source.is_unloaded =
                self.table.is_some() && table.as_ref().is_some_and(|it| it.is_stale);
            let Some(table) = table.filter(|_| !source.is_unloaded) else { continue };
            table.readers.note_loaded(self.caller.id);
            let is_history = self.table.is_some() && table.backfilled_at == Some(now.time);
            start.backfilled.extend(is_history.then_some(source.node));
            let rows = source.read(table.rows(now.time, &zone));
            self.feed.first_rows.get_or_insert_default().push((source.node, rows));
        }
        let is_loaded = self.feed.sources.iter().all(|source| !source.is_unloaded);
        let is_steady = self.predecessor.as_ref().is_none_or(|it| it.circuit.is_steady());
        let Some(start) = self.start.take_if(|_| is_loaded && is_steady) else { return false };

        let predecessor = self.predecessor.take();
        exec.dispatcher.release_kept(self.caller.id);
        let history = |&(node, last): &(usize, i64)| {
            let source = self.feed.sources.iter().find(|source| source.node == node)?;
            let rows = tables.get(&source.relation)?.retained(now.time, &zone);
            Some((node, rows.filter(|row| row.last() <= Some(&last.into())).collect()))
        };
        let program = self.circuit.program();
        let has_windows = program.nodes.iter().any(|node| matches!(node.op, saved::Op::Window(_)));
        let histories: Histories =
            start.retained.iter().filter(|_| has_windows).filter_map(history).collect();
        let mut is_backfilled = None;
        if predecessor.is_some() || !histories.is_empty() || !start.backfilled.is_empty() {
            let old = predecessor.as_deref().filter(|it| !it.circuit.meter.has_overflowed);
            let first = |stamp, exec: &ExecutionContext<'_>| {
                self.feed.open(stamp, InstantInput::default(), exec)
            };
            is_backfilled =
                Handover::start(&mut self.circuit, old, (&start, &histories), first, exec);
        }
        let is_released = |call: &saved::Call| call.rows == 0 && call.request.terms.keep.is_some();
        exec.dispatcher.cancel_calls_of(self.caller.id, is_released);
        self.draining.extend(predecessor.map(|it| it.circuit));
        self.is_backfilled = is_backfilled == Some(true);
        if is_backfilled.is_none() {
            self.feed.waiting.entry(now).or_default();
        }
        if let Some(result) = self.table.as_ref().and_then(|key| tables.get_mut(key)) {
            result.is_stale |= self.is_backfilled;
        }
        true
    }

    /// Hands over how a call ended.
    pub fn answer(
        &mut self,
        run: RunKey,
        call: CallId,
        ending: CallResult,
        exec: &mut ExecutionContext<'_>,
    ) {
        let was_awaited = self.circuits_mut().any(|it| it.answer(run, call, &ending, exec));
        if !was_awaited && ending.is_ok() {
            match &mut self.predecessor {
                Some(old) => old.circuit.answer_late(call, ending, old.is_closed, exec),
                None => self.circuit.answer_late(call, ending, self.feed.is_closed(), exec),
            }
        }
    }

    /// The next result, with its plan if that is an earlier one.
    pub fn take_finished(&mut self) -> Option<(Finished, Option<Arc<Program>>)> {
        self.draining.retain(|circuit| !circuit.is_idle() || circuit.has_finished());
        let is_ordered = self.circuit.program().is_ordered;
        for circuit in &mut self.draining {
            match circuit.take_finished() {
                Some(finished) => return Some((finished, Some(circuit.program().clone()))),
                None if is_ordered => return None,
                None => {}
            }
        }
        let Some(old) = &mut self.predecessor else {
            return Some((self.circuit.take_finished()?, None));
        };
        let (finished, program) = (old.circuit.take_finished()?, old.circuit.program());
        old.result.extend(finished.changes.iter().filter(|_| !program.is_stream).cloned());
        Some((finished, Some(program.clone())))
    }

    /// Whether [`Self::take_finished`] has anything to give.
    pub fn has_finished(&self) -> bool {
        for circuit in self.earlier_circuits().chain([&self.circuit]) {
            if circuit.has_finished() || (!circuit.is_idle() && self.circuit.program().is_ordered) {
                return circuit.has_finished();
            }
        }
        false
    }

    /// The query is going, so its open instants will have no result. Gives their events.
    pub fn abort(&mut self, exec: &mut ExecutionContext<'_>) -> Vec<Unserved> {
        self.circuits_mut().flat_map(|circuit| circuit.abort(exec)).collect()
    }

    /// The time of the oldest instant that is not finished.
    pub fn oldest_open(&self) -> Option<Timestamp> {
        self.earlier_circuits().chain([&self.circuit]).filter_map(Circuit::oldest_open).min()
    }

    /// The time before which it has given all its results.
    pub fn progress(&self, now: Stamp) -> Timestamp {
        let circuits = self.earlier_circuits().chain([&self.circuit]);
        let start =
            self.predecessor.iter().map(|it| it.stamp).chain(self.start.iter().map(|it| it.stamp));
        let bounds = circuits.filter_map(Circuit::oldest_unreleased).chain(start.map(|it| it.time));
        bounds.chain(self.feed.frontier()).fold(self.feed.behind(now).time, Ord::min)
    }

    /// Whether what outlasts an instant has changed since this was last asked.
    fn take_has_changed(&mut self) -> bool {
        let changes = self.circuits_mut().map(|it| std::mem::take(&mut it.meter.has_changed));
        changes.fold(false, |any, has_changed| any | has_changed) && self.table.is_some()
    }

    /// Why it cannot go on, if it has outgrown its bounds.
    pub fn check_state(&mut self, tables: &Tables) -> Option<String> {
        let (max_state, meter) = (self.circuit.program().max_state, &mut self.circuit.meter);
        if meter.has_overflowed {
            return Some(format!(
                "one instant made more than {} rows, or compared far more, which is too many for \
                 its max_state of {max_state} bytes",
                meter.row_limit
            ));
        }
        let Statistics { state_bytes, inflow, .. } = &mut self.statistics;
        *inflow = inflow.saturating_add(std::mem::take(&mut meter.rows).saturating_mul(ROW_BYTES));
        if *inflow > (max_state.saturating_sub(*state_bytes) / 2).max(*state_bytes / 8) {
            self.measure(tables);
        }
        let size = self.statistics.state_bytes;
        (size > max_state)
            .then(|| format!("its state of {size} bytes passed its max_state of {max_state}"))
    }

    /// Brings the size of its state up to date.
    pub fn measure(&mut self, tables: &Tables) {
        if std::mem::take(&mut self.statistics.inflow) > 0 {
            let result = self.table.as_ref().and_then(|key| tables.get(key));
            self.statistics.state_bytes = self.circuit.state_size()
                + self.feed.state_size()
                + result.map_or(0, |table| table.state_size());
        }
    }
}
