//! A query that reads a bridge runs only as far as its senders have got, and so do its readers.

use transom_sdk::{Text, Timestamp};

use crate::engine::Engine;
use crate::engine::dispatch::QueryId;
use crate::engine::query::{Destination, Query};

impl Engine {
    /// The time before which a query has given all its results.
    pub(super) fn progress_of(&self, query: &Query) -> Timestamp {
        let bounds = query.feed.frontier().into_iter().chain(query.circuit.oldest_unreleased());
        bounds.fold(self.now.time.saturating_sub(query.feed.lateness), Ord::min)
    }

    /// How far the relation `key` is complete, if that is up to other nodes.
    fn frontier_of(&self, key: &str) -> Option<Timestamp> {
        let query = self.queries.get(self.named_queries.get(key)?.as_ref().ok()?)?;
        query.feed.frontier().map(|_| self.progress_of(query))
    }

    /// Has a new query wait for those that it reads.
    pub(in crate::engine) fn take_up_frontiers(&mut self, id: QueryId) {
        let sources = self.queries.get(&id).into_iter().flat_map(|query| &query.feed.sources);
        let frontiers =
            sources.filter_map(|it| Some((it.relation.clone(), self.frontier_of(&it.relation)?)));
        for (relation, frontier) in frontiers.collect::<Vec<_>>() {
            self.queries.entry(id).and_modify(|it| _ = it.feed.wait_for(&relation, Some(frontier)));
        }
    }

    /// Tells the readers of the relation `key` how far it is complete.
    pub(in crate::engine) fn pass_on_frontier(&mut self, key: &Text) {
        let frontier = self.frontier_of(key);
        let readers = self.tables.get(key).into_iter().flat_map(|table| table.readers.iter());
        for id in readers.collect::<Vec<_>>() {
            let Some(reader) = self.queries.get_mut(&id) else { continue };
            if !reader.feed.wait_for(key, frontier) {
                continue;
            }
            self.ready.insert((reader.depth, id));
            if let (None, Destination::Table { name, .. }) = (frontier, reader.destination.clone())
            {
                self.pass_on_frontier(&name);
            }
        }
    }
}
