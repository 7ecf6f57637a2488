//! Sets queries running.

use std::collections::BTreeSet;
use std::time::Duration;

use transom_sdk::Text;

use crate::catalog::system::{CALLS, ERRORS, QUERIES};
use crate::catalog::{Keep, Key};
use crate::engine::Engine;
use crate::engine::campus::Joining;
use crate::engine::circuit::{Settings, build};
use crate::engine::dispatch::{Caller, QueryId};
use crate::engine::gauge::{DEFAULT_MAX_STATE, Gauge};
use crate::engine::inheritance::Inheritance;
use crate::engine::query::{Destination, Feed, Query};
use crate::expr::calendar::{self, Hours};
use crate::plan::{Op, Plan, Reading};

/// A continuous query's plan, and how it is to run.
#[derive(Debug)]
pub struct Launch {
    pub plan: Plan,
    pub hours: Option<Hours>,
    pub keep: Option<Keep>,
    pub is_unordered: bool,
    pub max_state: usize,
    pub joining: Option<Joining>,
    /// What `EXPLAIN` says of its parts.
    pub layout: Vec<String>,
}

impl Launch {
    pub fn of(plan: Plan) -> Self {
        let (max_state, layout) = (DEFAULT_MAX_STATE, Vec::new());
        Self {
            plan,
            hours: None,
            keep: None,
            is_unordered: false,
            max_state,
            joining: None,
            layout,
        }
    }
}

impl Engine {
    /// Starts the query that fills the table `key`, in the place of any that did.
    pub(super) fn start_continuous(&mut self, key: &Text, launch: Launch) {
        let predecessor = self.named_queries.get(key).cloned();
        // It keeps the id, so that calls under way still find it and stay in order with its own.
        let id = predecessor.clone().and_then(Result::ok).unwrap_or_else(|| self.new_query_id());
        let upstream = self.catalog.upstream(&launch.plan.uses);
        let is_observer =
            [CALLS, ERRORS].iter().any(|stream| upstream.contains(&Key::relation(stream)));
        let caller = Caller {
            id,
            name: self.tables.get(key).map(|table| table.schema.name.clone()),
            is_observer,
        };
        let mut query = self.assemble(
            &launch,
            caller,
            Destination::Table { name: key.clone(), is_stale: predecessor.is_some() },
        );
        if let Some(old) = self.unlink_query(id) {
            query.circuit.inheritance = self.inherit(&old, &launch.plan);
            self.dispatcher.cancel_calls_of(id, |request| request.terms.keep.is_some());
            self.table_to_change(QUERIES)
                .into_iter()
                .for_each(|table| table.delete(&[old.circuit.caller().name.clone().into()]));
        }
        // A kept call's late success shows at the query's latest instant, so that one sees them all.
        self.subscribe(id, &query, launch.keep.is_none());
        self.queries.insert(id, query);
        self.named_queries.insert(key.clone(), Ok(id));
        self.set_depth(id);
        if let Some(joining) = launch.joining {
            self.join_campus(id, joining);
        }
        self.take_up_frontiers(id);
        self.pass_on_frontier(key);
        self.ready.insert((self.queries[&id].depth, id));
        self.show_query(key);
    }

    /// Makes a query a reader of its sources: of all their rows, or of those that it would not drop.
    fn subscribe(&mut self, id: QueryId, query: &Query, is_indexed: bool) {
        #[cfg(test)]
        let is_indexed = is_indexed && !self.driving.skips_index;
        let sources = &query.feed.sources;
        for relation in sources.iter().map(|source| &source.relation).collect::<BTreeSet<_>>() {
            let scans = sources.iter().filter(|source| source.relation == *relation);
            let conditions: Option<_> =
                scans.map(|scan| query.circuit.condition_after(scan.node)).collect();
            if let Some(table) = self.tables.get_mut(relation) {
                table.readers.add(id, conditions.filter(|_| is_indexed));
            }
        }
    }

    /// Starts a query that is answered as the open instant closes, or when its calls have ended.
    pub(super) fn start_one_time(&mut self, plan: &Plan) -> QueryId {
        let id = self.new_query_id();
        let launch = Launch::of(plan.clone());
        let query = self.assemble(
            &launch,
            Caller { id, name: None, is_observer: false },
            Destination::Answer(plan.column_names()),
        );
        query.feed.sources.iter().for_each(|source| _ = self.refresh(&source.relation));
        self.queries.insert(id, Query { depth: usize::MAX, ..query });
        self.ready.insert((usize::MAX, id));
        id
    }

    fn assemble(&self, launch: &Launch, caller: Caller, destination: Destination) -> Query {
        let Launch { plan, hours, keep, is_unordered, max_state, .. } = launch;
        let settings = Settings {
            keep: *keep,
            is_scheduled: hours.is_some(),
            is_unordered: *is_unordered,
            row_limit: Gauge::row_limit(*max_state),
        };
        let (circuit, sources) = build(plan, caller, settings);
        let streams = sources.iter().filter(|source| source.reading == Reading::Stream);
        let is_continuous = matches!(destination, Destination::Table { .. });
        let inherited = sources
            .iter()
            .filter(|_| is_continuous)
            .map(|source| self.lateness_of(&source.relation));
        let lateness = streams
            .filter_map(|source| self.catalog.relation(&source.relation)?.time_by())
            .map(|(_, lateness)| lateness)
            .chain(inherited)
            .max();
        let feed = Feed::new(
            sources,
            lateness.unwrap_or_default(),
            hours.clone(),
            plan.calls().next().is_some(),
        );
        Query {
            gauge: Gauge::new(*max_state, circuit.saved_size()),
            circuit,
            destination,
            feed,
            depth: 0,
            timer: None,
        }
    }

    /// How far behind the query runs that fills the relation `key`, if one does.
    pub(in crate::engine) fn lateness_of(&self, key: &str) -> Duration {
        let query = self.named_queries.get(key).and_then(|id| self.queries.get(id.as_ref().ok()?));
        query.map(|query| query.feed.lateness).unwrap_or_default()
    }

    /// The actions that stand in `old`. Their rows reach the successor's calls within its holds.
    fn inherit(&self, old: &Query, successor: &Plan) -> Inheritance {
        let holds = successor.nodes().into_iter().filter_map(|node| {
            if let Op::Held { period, .. } = node.op { Some(period) } else { None }
        });
        let until = holds.fold(self.now.time, |until, period| {
            calendar::add(until, period, self.zone()).unwrap_or(until)
        });
        let mut inheritance = Inheritance::new(until);
        old.circuit.bequeath(&mut inheritance);
        inheritance
    }

    /// Puts a query below those that it reads, and its readers below it.
    fn set_depth(&mut self, id: QueryId) {
        let mut unsettled = vec![id];
        while let Some(query) = unsettled.pop().and_then(|id| self.queries.get(&id)) {
            let read = query.feed.sources.iter().filter_map(|source| {
                self.queries.get(self.named_queries.get(&source.relation)?.as_ref().ok()?)
            });
            let (id, depth) =
                (query.circuit.caller().id, read.map(|read| read.depth).max().unwrap_or(0) + 1);
            if depth == query.depth {
                continue;
            }
            if let Destination::Table { name, .. } = &query.destination {
                unsettled.extend(
                    self.tables.get(name).into_iter().flat_map(|table| table.readers.iter()),
                );
            }
            if self.ready.remove(&(query.depth, id)) {
                self.ready.insert((depth, id));
            }
            self.queries.entry(id).and_modify(|query| query.depth = depth);
        }
    }
}
