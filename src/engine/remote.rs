//! What a driver does with the remote inputs and outputs of queries.

use std::time::Duration;

use transom_sdk::{Text, Timestamp};

use super::batch::Batch;
use super::exchange::{MAX_WAITING, RemoteOutput};
use super::query::{Delivery, Deploying};
use super::saved::{QueryId, RemoteBatch, Route};
use super::time::Stamp;
use super::{Effect, Engine, Output};
use crate::catalog::Bridge;

/// A sender whose clock is far ahead must not move a frontier there for good.
const MAX_LEAD: Duration = Duration::from_secs(3600);

/// One end of a bridge, on this node.
pub struct BridgeEnd<'a> {
    pub deployment: &'a Text,
    pub node: &'a Text,
    pub bridge: &'a Bridge,
    /// If it is the sending end: its rows, and the time before which there will be no more.
    pub output: Option<(&'a RemoteOutput, Timestamp)>,
}

/// The two ends of a query's bridge no longer agree, so it must be deployed anew.
#[derive(Debug)]
pub struct Desync {
    pub query: Text,
    pub why: String,
}

impl Engine {
    pub fn bridge_ends(&self) -> impl Iterator<Item = BridgeEnd<'_>> {
        let exchanges = self.queries.bridged().filter_map(|it| Some((it, it.exchange.as_ref()?)));
        exchanges.flat_map(|(query, exchange)| {
            let (deployment, node) = (&exchange.deployment, &exchange.node);
            let end = move |bridge, output| BridgeEnd { deployment, node, bridge, output };
            let output = exchange.output.as_ref();
            let output = output.map(|it| end(it.bridge(), Some((it, query.progress(self.now)))));
            exchange.inputs().map(move |bridge| end(bridge, None)).chain(output)
        })
    }

    /// The number of the next row that is to come by `route`.
    pub fn expects(&self, route: &Route) -> Option<u64> {
        Some(self.queries.receiver_of(route)?.exchange.as_ref()?.sender(route)?.next)
    }

    pub fn receive(&mut self, route: &Route, mut batch: RemoteBatch) -> Result<(), Desync> {
        self.note_effect(Effect::Inner);
        let id = self.queries.receiver_of(route).map(|query| query.caller.id);
        let Some(query) = id.and_then(|id| self.queries.get_mut(id)) else { return Ok(()) };
        let Some(exchange) = &mut query.exchange else { return Ok(()) };
        batch.until = batch.until.min(self.now.time.saturating_add(MAX_LEAD));
        let released = exchange.receive(route, batch, &|it| query.feed.takes_late(&it.schema.name));
        let released = released
            .map_err(|why| Desync { query: query.caller.name.clone().unwrap_or_default(), why })?;
        let released: Vec<_> =
            released.into_iter().map(|(it, rows)| (it.schema.clone(), rows)).collect();
        for (schema, instants) in &released {
            for (&stamp, changes) in instants {
                let (relation, clock) = (&schema.name, self.clock);
                let delivery =
                    Delivery { relation, schema, time_by: None, clock, stamp, causes: &[] };
                query.receive(changes.clone(), &delivery);
            }
        }
        let has_news = query.follow_bridges() || released.iter().any(|(_, rows)| !rows.is_empty());
        id.filter(|_| has_news).into_iter().for_each(|id| self.queries.wake(id));
        Ok(())
    }

    /// The receiver of `route` has stored all the rows before the number `count`.
    pub fn acknowledge(&mut self, route: &Route, count: u64) -> Result<(), Desync> {
        self.note_effect(Effect::Inner);
        let sender = self
            .queries
            .bridged()
            .find(|it| it.exchange.as_ref().is_some_and(|it| it.sends(route)));
        let query = sender.map(|it| it.caller.id).and_then(|id| self.queries.get_mut(id));
        let Some(query) = query else { return Ok(()) };
        let output = query.exchange.as_mut().and_then(|exchange| exchange.output.as_mut());
        let acknowledged =
            output.map_or(Ok(()), |output| output.acknowledge(&route.receiver, count));
        acknowledged
            .map_err(|why| Desync { query: query.caller.name.clone().unwrap_or_default(), why })
    }

    /// The queries whose bridges come from a backup, which knows less than their other ends do.
    pub fn copied_bridges(&self) -> Vec<Desync> {
        let queries = self.queries.bridged();
        let copied = queries.filter(|it| {
            it.exchange.as_ref().is_some_and(|it| it.key_prefix != *self.key_prefix())
        });
        let why = || "this gateway was restored from a backup".to_owned();
        copied
            .filter_map(|it| Some(Desync { query: it.caller.name.clone()?, why: why() }))
            .collect()
    }

    /// Has `sys.queries` show whether the query `key` is being deployed.
    pub fn set_deploying(&mut self, key: &Text, deploying: Option<Deploying>) {
        if let Some(query) = self.queries.find_mut(key) {
            query.deploying = deploying;
        }
    }

    /// Stops the query `key`, because of what has happened on another node.
    pub fn fail(&mut self, key: &Text, reason: String) {
        if let Some(id) = self.queries.id_of(key) {
            self.fail_query(id, reason);
        }
    }

    /// Puts a query's result on its bridge, if it has one.
    pub(super) fn send_remote(&mut self, id: QueryId, stamp: Stamp, changes: &Batch) {
        let Some(query) = self.queries.get_mut(id).filter(|_| !changes.is_empty()) else { return };
        let Some(output) = query.exchange.as_mut().and_then(|it| it.output.as_mut()) else {
            return;
        };
        if output.push(stamp, changes) {
            let message = format!(
                "{} MiB wait for its bridge, so later rows are dropped; once those have crossed, \
                 its manager deploys the query anew",
                MAX_WAITING >> 20
            );
            self.tables.report(query.caller.name.clone().unwrap_or_default(), message);
        }
        self.note_effect(Effect::Lasting);
        self.emit(Output::RemoteRows);
    }
}
