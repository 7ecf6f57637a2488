//! A query between two plans: taken out of the engine, perhaps set aside, and carried on from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Schema, Text, Timestamp, Zone};

use super::feed::{Delivery, Source};
use super::{Query, Statistics};
use crate::catalog::fold_case;
use crate::engine::batch::{Batch, consolidate, negate};
use crate::engine::circuit::{Carryover, Circuit};
use crate::engine::dispatch::Dispatcher;
use crate::engine::exchange::{Bridges, Exchange};
use crate::engine::saved::{
    CallId, CallResult, Caller, DecisionId, Op, Predecessor, QueryId, RemovedQuery,
};
use crate::engine::table::{Renames, Tables, by_name};
use crate::engine::time::{Stamp, WallClock};
use crate::expr::Env;

/// A query that has been taken out of the engine, for another to carry on from.
#[derive(Debug)]
pub struct Retired {
    pub id: QueryId,
    /// The deployment that it belonged to, if it spanned nodes.
    pub deployment: Option<Text>,
    predecessor: Option<Box<Predecessor<Circuit>>>,
    draining: Vec<Circuit>,
    /// The rows that it had been sent and had yet to take.
    arrivals: Vec<(Stamp, Arc<Schema>, Batch, Vec<DecisionId>)>,
    /// Its bridges, and its inputs with what has come over those.
    exchange: Option<(Exchange, Vec<Source>)>,
    statistics: Statistics,
}

impl Retired {
    /// The relations that it read, in lower case.
    pub fn relations(&self) -> BTreeSet<Text> {
        self.predecessor.as_ref().map(|it| it.circuit.program().relations()).unwrap_or_default()
    }

    /// Has it know the relation `key`, and some of its columns, by other names.
    pub fn rename(&mut self, key: &Text, renames: &Renames) {
        self.redirect(key, renames);
        self.arrivals.iter_mut().for_each(|(_, schema, ..)| renames.apply(key, schema));
    }

    /// Has its results under way, and its state, go by the new names of its own columns.
    pub fn rename_result(&mut self, renames: &Renames) {
        let circuits = self.predecessor.iter_mut().map(|it| &mut it.circuit);
        for circuit in circuits.chain(&mut self.draining).filter(|_| !renames.columns.is_empty()) {
            circuit.rename_result(|name| renames.column(name));
        }
    }

    /// Has it take the rows that it has already seen for rows of the relation `key`.
    pub fn redirect(&mut self, key: &Text, renames: &Renames) {
        let scans = self.predecessor.iter_mut().flat_map(|it| it.circuit.scans_mut());
        scans.for_each(|scan| renames.apply(key, &mut scan.schema));
    }

    /// Has its windows be filled from what is retained, even if the plan stays the same.
    pub fn having_missed(mut self, rewritten: Vec<usize>) -> Self {
        if let Some(predecessor) = &mut self.predecessor {
            (predecessor.has_missed, predecessor.rewritten) = (true, rewritten);
        }
        self
    }

    /// What is kept of it while it is out of the rules. Its events under way are given up, and so
    /// are the calls that it has not sent, which `dispatcher` no longer has.
    pub fn set_aside(
        self,
        name: Text,
        until: Timestamp,
        dispatcher: &Dispatcher,
    ) -> Option<RemovedQuery> {
        let mut state = self.predecessor?.map(Circuit::save);
        state.removed_at.get_or_insert(state.stamp.time);
        state.has_other_bridges = true;
        let circuit = &mut state.circuit;
        (circuit.instants, circuit.finished) = Default::default();
        for (node, items) in circuit.program.nodes.iter().zip(&mut circuit.states) {
            let Op::Bind(_) = node.op else { continue };
            let call = circuit.program.invocation(node.inputs[0]);
            let is_action = call.is_some_and(|it| it.method.function.is_action);
            items.retain_mut(|item| {
                let is_sent = item.number(0).is_some_and(|it| dispatcher.has_call(CallId(it)));
                if is_action && is_sent {
                    item.ending.get_or_insert(CallResult::InDoubt);
                }
                item.ending.is_some()
            });
        }
        Some(RemovedQuery { name, state, deployment: self.deployment, until })
    }

    /// A removed query, which is to go on as the query `id`.
    pub fn take_back(removed: RemovedQuery, id: QueryId, env: &mut Env) -> Self {
        let caller = Caller { id, name: Some(removed.name), is_observer: false };
        let predecessor = removed.state.map(|it| Circuit::restore(it.clone(), &caller, env));
        let (deployment, predecessor) = (removed.deployment, Some(predecessor.into()));
        let (draining, arrivals, exchange, statistics) = Default::default();
        Self { id, deployment, predecessor, draining, arrivals, exchange, statistics }
    }
}

/// Whether the rows of an old bridge can be taken for those of a new one. A subtotal's column is
/// named by its place, which says nothing of what it means.
fn is_same_bridge(old: &Schema, new: &Schema) -> bool {
    let is_within = |one: &Schema, other: &Schema| {
        one.columns.iter().all(|column| other.columns.iter().any(|it| it.name == column.name))
    };
    old.name == new.name
        && !old.columns.iter().any(|column| column.name.starts_with('#'))
        && (is_within(old, new) || is_within(new, old))
}

impl Query {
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
            let remote = feed.remote_tables().map(|(node, rows)| (node, rows.to_batch()));
            let result =
                self.table.as_ref().and_then(|key| tables.get(key)).filter(|it| !it.is_stale);
            predecessor = Some(Box::new(Predecessor {
                is_closed: feed.is_closed(),
                tables: known.chain(remote).collect(),
                result: result.map(|table| table.held()).unwrap_or_default(),
                stamp: stamp.max(latest),
                circuit: self.circuit,
                removed_at: None,
                has_other_bridges: false,
                has_missed: false,
                rewritten: Vec::new(),
            }));
        }
        let Self { caller, draining, exchange, statistics, feed, .. } = self;
        let predecessor = predecessor.or(self.predecessor);
        let deployment = exchange.as_ref().map(|it| it.deployment.clone());
        let exchange = exchange.map(|exchange| (exchange, feed.sources));
        Retired { id: caller.id, deployment, predecessor, draining, arrivals, exchange, statistics }
    }

    /// Carries on from `retired`, and says what that does to the state.
    pub fn take_over(
        &mut self,
        retired: Retired,
        bridges: Option<&Bridges>,
        zone: &Zone,
    ) -> Option<Carryover> {
        let Retired { predecessor, draining, arrivals, exchange, statistics, .. } = retired;
        (self.predecessor, self.draining, self.statistics) = (predecessor, draining, statistics);
        let has_other_bridges = match (exchange, bridges) {
            (Some((exchange, sources)), Some(bridges)) if exchange.serves(bridges) => {
                self.exchange = Some(exchange);
                self.feed.take_remote_tables(&sources);
                false
            }
            (exchange, bridges) => exchange.is_some() || bridges.is_some(),
        };
        self.follow_bridges();
        let program = self.circuit.program().clone();
        for (stamp, old, changes, causes) in arrivals {
            let relation = &fold_case(&old.name);
            let mut scans = program.scans().filter(|(_, it)| !(it.is_remote && has_other_bridges));
            let scan = scans.find(|(_, it)| fold_case(&it.schema.name) == *relation);
            let schema = scan.map(|(_, scan)| &scan.schema);
            if let Some(schema) = schema.filter(|it| it.is_stream == old.is_stream) {
                let changes = by_name(changes, old.columns.iter().map(|it| &it.name), schema, zone);
                let (clock, causes) = (WallClock::default(), &causes[..]);
                self.feed.receive(
                    changes,
                    &Delivery { relation, schema, time_by: None, clock, stamp, causes },
                );
            }
        }

        let (old, start) = (self.predecessor.as_mut()?, self.start.as_ref()?);
        if old.removed_at.is_some() {
            old.stamp = start.stamp;
        }
        if has_other_bridges {
            old.has_other_bridges = true;
            for scan in old.circuit.scans_mut().filter(|it| it.is_remote && it.is_stream) {
                if !program.scans().any(|(_, new)| is_same_bridge(&scan.schema, &new.schema)) {
                    Arc::make_mut(&mut scan.schema).name = "a bridge as it was".into();
                }
            }
        }
        Some(Carryover::of(&old.circuit, &program, start))
    }
}
