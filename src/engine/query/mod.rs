//! A running query: its circuit, the inputs that wait for it, and any plans that it has replaced.

mod backfill;
mod feed;
mod registry;
mod retired;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use feed::Delivery;
use feed::Feed;
pub use registry::Queries;
pub use retired::Retired;
use transom_sdk::{Text, Timestamp, Value};

use super::batch::{Batch, value_size};
use super::circuit::{
    Circuit, ExecutionContext, Handover, Histories, PhysicalPlan, Task, gathered, reaches,
};
use super::exchange::Exchange;
use super::saved::{
    self, CallId, CallResult, Caller, Finished, InstantInput, Predecessor, Program, Refill, Start,
    Unserved,
};
use super::table::{Table, Tables, time_of};
use super::time::{RunKey, Stamp, WallClock, sooner};
use crate::catalog::fold_case;
use crate::expr::Env;

/// What a row is taken to add to the state when its size is not known.
const ROW_BYTES: usize = 32;
/// A query that lags by more than this cannot keep up. Its steps are then taken in their instants,
/// which slows its sources down.
const MAX_LAG: Duration = Duration::from_secs(10);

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
    /// What has become of the windows beneath its first result.
    pub refill: Refill,
    pub deploying: Option<Deploying>,
    pub statistics: Statistics,
    pub lag: Lag,
    /// How many queries lie between it and the stored tables. The shallower go first.
    depth: usize,
    /// Its place in the queue of timers.
    timer: Option<Stamp>,
    /// Whether it is in the queue of those that have something to do.
    is_ready: bool,
}

/// How a query waits for a task: its own, or that of a query which it reads.
#[derive(Debug, Clone, Default)]
pub struct Lag {
    /// The first instant for which its readers may yet get changes.
    pub since: Option<Stamp>,
    /// The same for the queries that it reads.
    pub inputs_since: Option<Stamp>,
    is_task_given: bool,
    pub is_task_done: bool,
}

/// A query's parts are being started on other nodes.
#[derive(Debug, Clone)]
pub struct Deploying {
    /// What holds that up.
    pub obstacle: Option<Text>,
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
            refill: Refill::default(),
            deploying: None,
            statistics: Statistics::default(),
            depth: 0,
            timer: None,
            lag: Lag::default(),
            is_ready: false,
        };
        query.follow_bridges();
        query
    }

    /// Has it start in the open instant, at `now`.
    pub fn plan_start(&mut self, now: Stamp, tables: &Tables, donors: Vec<saved::Donor>) {
        // History knows nothing of a query's hours, or of what other nodes have had.
        let fills = self.exchange.is_none() && self.circuit.program().schedule.is_none();
        let streams = self.feed.sources.iter().filter(|source| source.is_stream && fills);
        let counts = streams.filter_map(|it| Some((it.node, tables.get(&it.relation)?.count())));
        let retained = counts.filter(|(_, count)| *count > 0).collect();
        let (stamp, (unloaded, refills, resent_by)) = (self.feed.behind(now), Default::default());
        self.start = Some(Start { stamp, unloaded, refills, resent_by, retained, donors });
    }

    pub fn skip_history(&mut self) {
        self.start.iter_mut().for_each(|start| start.retained.clear());
    }

    pub fn save(&self) -> saved::Query {
        let unloaded = self.feed.sources.iter().filter(|it| it.is_unloaded).map(|it| it.node);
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
            predecessor: self.predecessor.as_ref().map(|it| it.map(Circuit::save)),
            draining: self.draining.iter().map(Circuit::save).collect(),
            refill: self.refill,
            remote_tables: self.feed.remote_tables().map(|(node, it)| (node, it.clone())).collect(),
            rows: self.statistics.rows,
            errors: self.statistics.errors,
        }
    }

    pub fn restore(saved: saved::Query, env: &mut Env) -> Self {
        let mut restore = |circuit| Circuit::restore(circuit, &saved.caller, env);
        let predecessor = saved.predecessor.map(|it| Box::new(it.map(|it| restore(it.clone()))));
        let draining = saved.draining.into_iter().map(&mut restore).collect();
        let (circuit, exchange) = (restore(saved.circuit), saved.exchange.map(Exchange::restore));
        let mut query = Self::around(circuit, saved.caller, saved.lateness, exchange);
        for source in &mut query.feed.sources {
            source.is_unloaded =
                saved.start.as_ref().is_some_and(|it| it.unloaded.contains(&source.node));
            if let Some((_, rows)) = saved.remote_tables.iter().find(|it| it.0 == source.node) {
                source.remote_rows = Some(rows.clone());
            }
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
        let (start, refill) = (saved.start, saved.refill);
        Self { start, predecessor, draining, refill, statistics, ..query }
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
        !self.feed.lateness.is_zero() || self.start.is_some() || self.lag.since.is_some()
    }

    /// The kept actions for which it has rows.
    pub fn kept_actions(&self) -> impl Iterator<Item = saved::KeptAction> {
        let circuits = self.earlier_circuits().chain([&self.circuit]);
        circuits.flat_map(Circuit::kept).flat_map(|(function, services)| {
            services.keys().map(|service| saved::KeptAction {
                service: service.clone(),
                function: function.clone(),
                query: self.caller.id,
            })
        })
    }

    /// Whether it has a row for `action`, with these `inputs` if they are given, or has yet to start
    /// and find out.
    pub fn may_keep(&self, action: &saved::KeptAction, inputs: Option<&super::Row>) -> bool {
        let own = self.circuit.kept().filter(|(function, _)| **function == action.function);
        let mut rows = own.filter_map(|(_, services)| services.get(&action.service));
        self.start.is_some() || rows.any(|rows| inputs.is_none_or(|it| rows.count(it) > 0))
    }

    fn earlier_circuits(&self) -> impl Iterator<Item = &Circuit> {
        self.draining.iter().chain(self.predecessor.iter().map(|it| &it.circuit))
    }

    fn circuits_mut(&mut self) -> impl Iterator<Item = &mut Circuit> {
        let predecessor = self.predecessor.iter_mut().map(|it| &mut it.circuit);
        self.draining.iter_mut().chain(predecessor).chain([&mut self.circuit])
    }

    fn next_timer(&self, clock: WallClock) -> Option<Stamp> {
        sooner(self.circuit.next_deadline(clock), self.feed.next_change(clock))
    }

    fn next_instant(&self, clock: WallClock) -> Option<Stamp> {
        sooner(self.feed.next_input(), self.next_timer(clock))
    }

    /// When it next has something to do, in the engine's time.
    fn next_deadline(&self, clock: WallClock) -> Option<Stamp> {
        let next = self.next_instant(self.feed.clock(clock));
        let next = next.filter(|next| self.start.is_none() && self.may_open(*next))?;
        let next = next.max(self.feed.ready_at(next)?.into());
        Some(Stamp { time: next.time.saturating_add(self.feed.lateness), ..next })
    }

    /// Whether no task holds up the instant `stamp`.
    fn may_open(&self, stamp: Stamp) -> bool {
        self.circuit.task().is_none() && self.lag.inputs_since.is_none_or(|since| stamp < since)
    }

    /// Whether its steps can be tasks. Instants that make calls or come from other nodes do not go
    /// through a circuit one at a time. A one-time query has a thread to itself if it is large.
    fn can_offload(&self) -> bool {
        self.table.is_some()
            && !self.circuit.has_calls()
            && self.exchange.is_none()
            && self.feed.frontiers.is_empty()
    }

    /// Notes how far the queries that it reads have got. A one-time query takes them as they are.
    pub fn note_lagging_inputs(&mut self, tables: &Tables) {
        let sources = self.feed.sources.iter().filter(|_| self.table.is_some());
        self.lag.inputs_since = sources.filter_map(|it| tables.get(&it.relation)?.lag).min();
    }

    pub fn take_new_task(&mut self) -> Option<Task> {
        let task = self.circuit.task().filter(|_| !self.lag.is_task_given)?;
        self.lag.is_task_given = true;
        Some(task.clone())
    }

    /// Works out [`Lag::since`], which never goes back.
    pub fn update_lag(&mut self, now: Stamp) -> Option<Stamp> {
        let Lag { since, inputs_since, .. } = self.lag;
        let is_behind = since.is_some() || self.circuit.task().is_some();
        let own = self.circuit.first_unreleased().filter(|_| is_behind);
        let own = own.map(|own| own.max(since.unwrap_or(self.feed.behind(now))));
        self.lag.since = sooner(own, inputs_since);
        self.lag.since
    }

    /// When the result of the instant `stamp`, which is let out `now`, arrives for its readers.
    pub fn arrival(&self, stamp: Stamp, now: Stamp) -> Stamp {
        match (self.feed.frontier(), self.lag.since) {
            // They wait with a query that waits for other nodes.
            (Some(_), _) => stamp,
            (None, Some(since)) => stamp.max(since).min(self.feed.behind(now)),
            (None, None) => self.feed.behind(now),
        }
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
        if std::mem::take(&mut self.lag.is_task_done) {
            (exec.may_offload, self.lag.is_task_given) = (self.can_offload(), false);
            self.circuit.resume(exec);
        }
        let (horizon, timers_until) = (self.feed.behind(now), self.feed.behind(timers_until));
        while !self.circuit.meter.has_overflowed {
            let input = self.feed.next_input().filter(|stamp| *stamp <= horizon);
            let timer = self.next_timer(exec.clock).filter(|stamp| *stamp <= timers_until);
            let next = sooner(input, timer);
            let is_ready =
                |next: &Stamp| self.feed.ready_at(*next).is_some_and(|it| it <= horizon.time);
            let Some(stamp) = next.filter(|it| is_ready(it) && self.may_open(*it)) else { return };
            // The engine would check only between tasks, when the state cannot be measured.
            if self.lag.since.is_some() && self.check_state(tables).is_some() {
                return;
            }
            let mut opening = self.feed.waiting.remove(&stamp).unwrap_or_default();
            let history = std::mem::take(&mut opening.history);
            let keeps_up = self.lag.since.is_none() || horizon.time.since(stamp.time) < MAX_LAG;
            exec.may_offload = keeps_up && history.is_empty() && self.can_offload();
            if Some(stamp) < self.circuit.latest() && self.feed.may_be_late(&opening) {
                let (opening, schedule) = self.feed.open_late(stamp, opening, exec);
                self.circuit.open_late(stamp, opening, schedule, exec);
            } else {
                let (opening, schedule) = self.feed.open(stamp, opening, exec);
                self.circuit.open(stamp, opening, schedule, exec);
            }
            // History has an instant of its own, so that the news of the same time still fires.
            if !history.is_empty() {
                self.circuit.open_history(stamp, history, exec);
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
        let defined =
            Stamp { time: start.stamp.time.saturating_add(self.feed.lateness), ..start.stamp };
        for source in self.feed.sources.iter_mut().filter(|source| source.is_unloaded) {
            let table = tables.get_mut(&source.relation);
            let is_behind = |it: &&mut Table| it.is_stale || it.lag.is_some_and(|it| it <= defined);
            source.is_unloaded = self.table.is_some() && table.as_ref().is_some_and(is_behind);
            let Some(table) = table.filter(|_| !source.is_unloaded) else { continue };
            table.readers.note_loaded(self.caller.id);
            let refill = table.refill.filter(|(at, _)| self.table.is_some() && *at == now.time);
            start.refills.extend(refill.map(|(_, refill)| (source.node, refill)));
            // Nobody counts the rows that a one-time query passes over.
            let is_plain = self.table.is_none() && source.is_plain();
            let condition = self.circuit.condition_after(source.node).filter(|_| is_plain);
            let rows = source.read(table.rows_for(condition, now.time, exec.evaluator.muted()));
            self.feed.first_rows.get_or_insert_default().push((source.node, rows));
        }
        let is_resent = self.predecessor.as_ref().is_some_and(|it| it.has_other_bridges);
        let is_loaded = self.feed.sources.iter().all(|source| !source.is_unloaded)
            && (!is_resent || self.feed.load_remote_tables(self.exchange.as_ref(), start));
        let is_steady = self.predecessor.as_ref().is_none_or(|it| it.circuit.is_steady());
        let Some(start) = self.start.take_if(|_| is_loaded && is_steady) else { return false };

        let predecessor = self.predecessor.take();
        exec.dispatcher.release_kept(self.caller.id);
        let stamp = predecessor.as_ref().map_or(start.stamp, |it| it.stamp);
        let reaches = match start.retained.is_empty() {
            true => BTreeMap::new(),
            false => reaches(self.circuit.program(), stamp.time, &zone),
        };
        let history = |&(node, last): &(usize, i64)| {
            let source = self.feed.sources.iter().find(|source| source.node == node)?;
            let retained = tables.retained(&source.relation, now.time, &zone)?;
            let reach = reaches.get(&node)?;
            let (rows, shortfall) = backfill::fetch(&self.circuit, (node, last), &retained, reach);
            exec.evaluator.env.faults.extend(shortfall);
            Some((node, rows))
        };
        let histories: Histories = start.retained.iter().filter_map(history).collect();
        for (scan, _) in &start.retained {
            self.queue_history(*scan, stamp.time, tables, exec);
        }
        let old = predecessor.as_deref().filter(|it| !it.circuit.meter.has_overflowed);
        let first = |stamp, exec: &ExecutionContext<'_>| {
            self.feed.open(stamp, InstantInput::default(), exec)
        };
        let refill = Handover::start(&mut self.circuit, old, (&start, &histories), first, exec);
        let is_released = |call: &saved::Call| call.rows == 0 && call.request.terms.keep.is_some();
        exec.dispatcher.cancel_calls_of(self.caller.id, is_released);
        self.draining.extend(predecessor.map(|it| it.circuit));
        self.refill = refill.unwrap_or_default();
        if refill.is_none() {
            let first = if self.lag.since.is_some() { defined } else { now };
            self.feed.waiting.entry(first).or_default();
        }
        if let Some(result) = self.table.as_ref().and_then(|key| tables.get_mut(key)) {
            result.is_stale |= self.refill.has_history;
        }
        true
    }

    /// A query that runs behind starts at `start`, before the latest rows that are retained. Those
    /// of `scan` that it has not been sent wait for their time, and then join its windows and totals.
    fn queue_history(
        &mut self,
        scan: usize,
        start: Timestamp,
        tables: &mut Tables,
        exec: &mut ExecutionContext<'_>,
    ) {
        let (env, lateness) = (&mut exec.evaluator.env, self.feed.lateness);
        let source = self.feed.sources.iter().find(|it| it.node == scan && !lateness.is_zero());
        let retained = source.and_then(|it| tables.retained(&it.relation, exec.now, &env.zone));
        let Some(retained) = retained else { return };
        let ahead =
            start.saturating_add(Duration::from_nanos(1))..=exec.now.saturating_add(lateness);
        let mut rows = match retained.rows(ahead, self.circuit.condition_after(scan)) {
            Ok(rows) => rows,
            Err(why) => return env.faults.push(why),
        };
        let (mut sent, width) = (self.feed.waiting_rows(scan), retained.schema.columns.len());
        rows.retain(|row| !sent.take(&row[..width].into()));
        let Some((first, last)) = rows.first().zip(rows.last()) else { return };
        let result = self.table.as_ref().and_then(|key| tables.get_mut(key));
        if let Some(result) = result.filter(|it| it.definition.is_archived()) {
            result.coverage.miss(&(time_of(first)..=time_of(last)));
        }
        for (time, row) in gathered((self.circuit.program(), scan), &rows, exec.evaluator.muted()) {
            self.feed.waiting.entry(time.into()).or_default().history.push(row);
        }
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
        if self.draining.is_empty() && self.predecessor.is_none() {
            return Some((self.circuit.take_finished()?, None));
        }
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
        let bounds = bounds.chain(self.lag.since.map(|since| since.time));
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
        if self.circuit.task().is_none() && std::mem::take(&mut self.statistics.inflow) > 0 {
            let result = self.table.as_ref().and_then(|key| tables.get(key));
            self.statistics.state_bytes = self.circuit.state_size()
                + self.feed.state_size()
                + result.map_or(0, |table| table.state_size());
        }
    }
}
