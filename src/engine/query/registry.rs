//! All the queries: which there are, what each reads, and which have something to do.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use transom_sdk::{Text, Timestamp, Zone};

use super::Query;
use crate::engine::batch::Map;
use crate::engine::saved::{QueryId, RemovedQuery, Route};
use crate::engine::table::Tables;
use crate::engine::time::{ClockStep, Stamp, Timers, WallClock};
use crate::expr::Env;

/// Names are in lower case.
#[derive(Debug, Clone, Default)]
pub struct Queries {
    running: Map<QueryId, Query>,
    /// The continuous ones: each one's id, or why it has stopped.
    named: Map<Text, Result<QueryId, Text>>,
    /// Those that have left the rules, and may come back.
    pub removed: Map<Text, RemovedQuery>,
    /// Those that have remote inputs or a remote output.
    bridged: BTreeSet<QueryId>,
    /// When each next has something to do.
    timers: Timers<QueryId, Stamp>,
    /// Those that have something to do in this instant, by depth.
    ready: BinaryHeap<Reverse<(usize, QueryId)>>,
    /// Those that wait for a task, their own or another's.
    pub lagging: BTreeSet<QueryId>,
    /// Whether a window, a timer or the like has changed.
    has_changed: bool,
    #[cfg(test)]
    skips_index: bool,
}

impl Queries {
    pub fn get(&self, id: QueryId) -> Option<&Query> {
        self.running.get(&id)
    }

    pub fn get_mut(&mut self, id: QueryId) -> Option<&mut Query> {
        self.running.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Query> {
        self.running.values()
    }

    /// Each continuous query's id, or why it has stopped.
    pub fn named(&self) -> &Map<Text, Result<QueryId, Text>> {
        &self.named
    }

    pub fn id_of(&self, key: &str) -> Option<QueryId> {
        self.named.get(key)?.as_ref().ok().copied()
    }

    pub fn find(&self, key: &str) -> Option<&Query> {
        self.get(self.id_of(key)?)
    }

    pub fn find_mut(&mut self, key: &str) -> Option<&mut Query> {
        self.get_mut(self.id_of(key)?)
    }

    pub fn bridged(&self) -> impl Iterator<Item = &Query> {
        self.bridged.iter().filter_map(|id| self.get(*id))
    }

    pub fn receiver_of(&self, route: &Route) -> Option<&Query> {
        self.bridged().find(|it| it.exchange.as_ref().is_some_and(|it| it.sender(route).is_some()))
    }

    /// How far behind the query runs that fills the relation `key`, if one does.
    pub fn lateness_of(&self, key: &str) -> Duration {
        self.find(key).map(|query| query.feed.lateness).unwrap_or_default()
    }

    /// Adds a query, and makes a continuous one a reader of its sources.
    pub fn insert(&mut self, mut query: Query, tables: &mut Tables) {
        let id = query.caller.id;
        query.is_ready = false;
        self.bridged.extend(query.exchange.as_ref().map(|_| id));
        let Some(key) = query.table.clone() else {
            query.depth = usize::MAX;
            self.running.insert(id, query);
            return;
        };
        // A kept call's late success shows at the query's latest instant, so that one sees them all.
        let is_indexed = query.circuit.program().calls().all(|call| call.terms.keep.is_none());
        #[cfg(test)]
        let is_indexed = is_indexed && !self.skips_index;
        let sources = &query.feed.sources;
        for relation in sources.iter().map(|source| &source.relation).collect::<BTreeSet<_>>() {
            let scans = sources.iter().filter(|source| source.relation == *relation);
            let conditions: Option<_> =
                scans.map(|it| query.circuit.condition_after(it.node)).collect();
            if let Some(table) = tables.get_mut(relation) {
                table.readers.add(id, conditions.filter(|_| is_indexed));
            }
        }
        self.running.insert(id, query);
        self.named.insert(key, Ok(id));
        self.set_depth(id, tables);
    }

    /// Takes a query out, and forgets its name.
    pub fn remove(&mut self, id: QueryId, tables: &mut Tables) -> Option<Query> {
        let mut query = self.running.swap_remove(&id)?;
        self.timers.reset(&mut query.timer, None, &id);
        if query.is_ready {
            self.ready.retain(|Reverse((_, other))| *other != id);
        }
        self.bridged.remove(&id);
        if self.lagging.remove(&id)
            && let Some(result) = query.table.as_ref().and_then(|key| tables.get_mut(key))
        {
            result.lag = None;
        }
        query.table.iter().for_each(|key| self.forget(key));
        for source in &query.feed.sources {
            tables.get_mut(&source.relation).into_iter().for_each(|it| it.readers.remove(id));
        }
        Some(query)
    }

    pub fn mark_failed(&mut self, key: Text, reason: Text) {
        self.named.insert(key, Err(reason));
    }

    pub fn forget(&mut self, key: &str) {
        self.named.swap_remove(key);
    }

    /// Puts a query below those that it reads, and its readers below it.
    fn set_depth(&mut self, id: QueryId, tables: &Tables) {
        let mut unsettled = vec![id];
        while let Some(query) = unsettled.pop().and_then(|id| self.get(id)) {
            let read = query.feed.sources.iter().filter_map(|source| self.find(&source.relation));
            let (id, depth) = (query.caller.id, read.map(|it| it.depth).max().unwrap_or(0) + 1);
            if depth == query.depth {
                continue;
            }
            let result = query.table.as_ref().and_then(|key| tables.get(key));
            unsettled.extend(result.into_iter().flat_map(|table| table.readers.iter()));
            if query.is_ready {
                self.ready.retain(|Reverse((_, other))| *other != id);
                self.ready.push(Reverse((depth, id)));
            }
            self.running[&id].depth = depth;
        }
    }

    /// Has a query run in the open instant.
    pub fn wake(&mut self, id: QueryId) {
        if let Some(query) = self.running.get_mut(&id).filter(|query| !query.is_ready) {
            query.is_ready = true;
            self.ready.push(Reverse((query.depth, id)));
        }
    }

    pub fn wake_readers(&mut self, key: &str, tables: &Tables) {
        tables.get(key).into_iter().flat_map(|it| it.readers.iter()).for_each(|id| self.wake(id));
    }

    /// Tells the readers of the table `key` that an edit has let in its rows of the instant `stamp`.
    pub fn note_edit(&mut self, key: &str, stamp: Stamp, tables: &Tables) {
        for id in tables.get(key).into_iter().flat_map(|it| it.readers.iter()) {
            self.get_mut(id).into_iter().for_each(|query| query.feed.note_edit(stamp));
        }
    }

    pub fn wake_due(&mut self, now: Stamp) {
        while let Some(id) = self.timers.pop_due(now) {
            self.running[&id].timer = None;
            self.wake(id);
        }
    }

    /// Has every query look at the clock again at `now`, and catch up by itself.
    pub fn skip_to(&mut self, now: Stamp) {
        for (id, query) in &mut self.running {
            query.feed.wake_all(now);
            self.timers.reset(&mut query.timer, Some(now), id);
        }
    }

    /// The gateway has been down until `now`. A query that gives other nodes its rows misses no tick.
    pub fn make_up_ticks(&mut self, now: Timestamp, clock: WallClock, zone: &Zone) {
        for query in self.running.values_mut() {
            if query.feed.clock(clock).stepped_at == clock.stepped_at {
                query.circuit.make_up_ticks(now, zone);
            }
        }
    }

    /// Moves every query across a step of the clock, and says by which step each one's instants went.
    pub fn move_clock(
        &mut self,
        step: ClockStep,
        now: Timestamp,
        zone: &Zone,
        env: &mut Env,
    ) -> Map<QueryId, ClockStep> {
        let mut steps = Map::default();
        for (id, query) in &mut self.running {
            let mut saved = query.save();
            steps.insert(*id, saved.move_clock(step, now, zone));
            let old = std::mem::replace(query, Query::restore(saved, env));
            query.circuit.annotate(&old.circuit.plan());
            (query.deploying, query.depth, query.timer) = (old.deploying, old.depth, old.timer);
            query.is_ready = old.is_ready;
        }
        steps
    }

    pub fn pop_ready(&mut self) -> Option<QueryId> {
        let Reverse((_, id)) = self.ready.pop()?;
        self.running[&id].is_ready = false;
        Some(id)
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Sets the timer of a query that has just run.
    pub fn schedule(&mut self, id: QueryId, clock: WallClock) {
        let Some(query) = self.running.get_mut(&id) else { return };
        let deadline = query.next_deadline(clock);
        self.timers.reset(&mut query.timer, deadline, &id);
    }

    pub fn next_deadline(&self) -> Option<Stamp> {
        self.timers.next()
    }

    pub fn cancel_timers(&mut self) {
        self.timers = Timers::default();
    }

    /// Notes what running a query has done to its state.
    pub fn note_work(&mut self, id: QueryId) {
        self.has_changed |= self.get_mut(id).is_some_and(Query::take_has_changed);
    }

    pub fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// How far the relation `key` is complete, if that is up to other nodes.
    fn frontier_of(&self, key: &str, now: Stamp) -> Option<Timestamp> {
        let query = self.find(key)?;
        query.feed.frontier().map(|_| query.progress(now))
    }

    /// Has a new query wait for those that it reads, where they wait for other nodes.
    pub fn take_up_frontiers(&mut self, id: QueryId, now: Stamp) {
        let sources = self.get(id).into_iter().flat_map(|query| &query.feed.sources);
        let frontiers = sources
            .filter_map(|it| Some((it.relation.clone(), self.frontier_of(&it.relation, now)?)));
        for (relation, frontier) in frontiers.collect::<Vec<_>>() {
            self.running[&id].feed.wait_for(&relation, Some(frontier));
        }
    }

    /// Tells the readers of the relation `key` how far it is complete.
    pub fn pass_on_frontier(&mut self, key: &Text, now: Stamp, tables: &Tables) {
        let frontier = self.frontier_of(key, now);
        for id in tables.get(key).into_iter().flat_map(|table| table.readers.iter()) {
            let Some(reader) = self.get_mut(id) else { continue };
            if reader.feed.wait_for(key, frontier) {
                let result = reader.table.clone().filter(|_| frontier.is_none());
                self.wake(id);
                result.iter().for_each(|result| self.pass_on_frontier(result, now, tables));
            }
        }
    }

    /// From now on every query gets every row, to check the index against.
    #[cfg(test)]
    pub fn drop_index(&mut self, tables: &mut Tables) {
        self.skips_index = true;
        for (id, query) in &self.running {
            for source in &query.feed.sources {
                if let Some(table) = tables.get_mut(&source.relation) {
                    table.readers.remove(*id);
                    table.readers.add(*id, None);
                }
            }
        }
    }
}
