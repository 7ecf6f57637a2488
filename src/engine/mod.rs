//! The engine: tables, queries and calls as a state machine, with no I/O, clock or thread.
//!
//! A driver opens an instant with [`Engine::begin`], adds inputs and statements to it, closes it with
//! [`Engine::commit`], and takes what that caused from [`Engine::poll`]. It comes back when it has
//! more input, or at [`Engine::next_deadline`]. The same inputs give the same outputs.

mod admission;
mod batch;
mod campus;
mod circuit;
mod decision;
mod dispatch;
mod gauge;
mod inheritance;
mod instant;
mod io;
mod news;
mod operator;
mod presence;
mod query;
mod readers;
mod recovery;
mod saved_input;
mod services;
mod statement;
mod system;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod write;

use std::collections::{BTreeSet, VecDeque};

pub use batch::Row;
use batch::{Map, canonical, copies};
use campus::Campus;
#[cfg(test)]
pub use campus::MAX_WAITING;
pub use campus::{Deployment, End, Outlet};
pub use circuit::StepFigures;
pub use decision::Decision;
use decision::Decisions;
pub use dispatch::AttemptId;
use dispatch::{Dispatcher, QueryId};
pub use io::{Answer, Input, Origin, Output, Refusal, Reply, Ticket};
pub use news::{Carried, Fate, News, Parcel, Route};
use operator::Evaluator;
use query::Query;
pub use recovery::Effect;
use serde::{Deserialize, Serialize};
use services::Services;
pub use statement::{Prepared, Reconnect, ReloadError};
use table::Table;
pub use time::{Phase, Stamp};
use time::{Timers, WallClock};
use transom_sdk::{Text, Timestamp, Zone};

use crate::catalog::{Catalog, Object, fold_case};

/// All of its state can be saved between instants, and restored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Engine {
    catalog: Catalog,
    now: Stamp,
    clock: WallClock,
    /// By name, in lower case.
    tables: Map<Text, Table>,
    /// The tables that have staged changes.
    changed: Vec<Text>,
    queries: Map<QueryId, Query>,
    /// The continuous queries, by name in lower case: each one's id, or why it has failed.
    named_queries: Map<Text, Result<QueryId, Text>>,
    /// When each query next has something to do.
    agenda: Timers<QueryId, Stamp>,
    /// The queries that have something to do in this instant, by depth.
    ready: BTreeSet<(usize, QueryId)>,
    /// The `CALL` statements that wait, with the names of their outputs.
    manual_calls: Map<QueryId, Vec<Text>>,
    services: Services,
    dispatcher: Dispatcher,
    decisions: Decisions,
    evaluator: Evaluator,
    /// The last number given to a query or to one of its instants.
    last_serial: u64,
    /// When `sys.queries` is next brought up to date for those who follow it.
    census: Option<Timestamp>,
    /// When the services that are awaited are given up for lost.
    grace: Option<Timestamp>,
    deeds: statement::Deeds,
    #[serde(default)]
    campus: Campus,
    #[serde(skip)]
    has_lasting_change: bool,
    /// Whether the state inside a continuous query has changed.
    #[serde(skip)]
    has_inner_change: bool,
    #[serde(skip)]
    driving: Driving,
}

/// What belongs to the driver at hand, and not to the building.
#[derive(Debug, Clone, Default)]
struct Driving {
    outputs: VecDeque<Output>,
    watches_queries: bool,
    is_disconnected: bool,
    /// When a replay's input ended.
    end: Option<Stamp>,
    #[cfg(test)]
    skips_optimiser: bool,
    #[cfg(test)]
    skips_index: bool,
}

/// The measure of state: `value`'s bytes with no field names. A checkpoint has those too.
fn saved_size(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .unwrap_or_default()
}

impl Engine {
    /// An engine with only the system tables. `key_prefix` starts the key of every call.
    pub fn new(zone: Zone, now: Timestamp, key_prefix: &str) -> Self {
        Self::with_catalog(Catalog::default(), zone, now, key_prefix)
    }

    /// An engine with the same definitions, and with no rows or running queries, to try statements on.
    pub fn blank(&self) -> Self {
        let blank =
            Self::with_catalog(self.catalog.clone(), self.zone().clone(), self.now.time, "");
        Self { driving: Driving { outputs: VecDeque::new(), ..self.driving }, ..blank }
    }

    fn with_catalog(catalog: Catalog, zone: Zone, now: Timestamp, key_prefix: &str) -> Self {
        let tables = catalog.entries().filter_map(|entry| match &entry.object {
            Object::Relation(relation) => Some((entry.name.clone(), Table::new(relation))),
            _ => None,
        });
        Self {
            tables: tables.collect(),
            catalog,
            now: now.into(),
            clock: WallClock::default(),
            changed: Vec::new(),
            queries: Map::default(),
            named_queries: Map::default(),
            agenda: Timers::default(),
            ready: BTreeSet::new(),
            manual_calls: Map::default(),
            services: Services::default(),
            dispatcher: Dispatcher::new(key_prefix, now),
            decisions: Decisions::default(),
            evaluator: Evaluator::new(zone),
            last_serial: 0,
            census: None,
            grace: None,
            deeds: statement::Deeds::default(),
            campus: Campus::default(),
            has_lasting_change: false,
            has_inner_change: false,
            driving: Driving::default(),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The time of the latest instant.
    pub fn now(&self) -> Timestamp {
        self.now.time
    }

    fn zone(&self) -> &Zone {
        &self.evaluator.env.zone
    }

    /// Opens the instant `now`, after doing all that was due before it.
    pub fn begin(&mut self, now: Timestamp) {
        let now = self.now.max(now.into());
        while let Some(due) = self.next_stamp().filter(|due| *due < now) {
            self.set_time(due);
            self.commit();
        }
        self.set_time(now);
    }

    fn set_time(&mut self, now: Stamp) {
        self.now = self.now.max(now);
        self.dispatcher.set_time(self.now.time);
    }

    /// Adds an input to the open instant. One that is refused changes nothing.
    pub fn handle(&mut self, input: Input) -> Result<(), Refusal> {
        match input {
            Input::Write { table, readings } => self.write(&table, readings)?,
            Input::Problem { source, message } => self.report(source, message, false),
            Input::ServiceFound { name, interface, discovery, address, attributes, rival } => {
                self.found(
                    name,
                    &interface,
                    discovery,
                    services::Sighting { address, attributes, rival },
                )?;
            }
            Input::ServiceLost { name } => self.lost(&name),
            Input::Presence { name, is_present } => {
                self.update_service(&name, |service| service.is_reachable = is_present)
            }
            Input::Event { service, event, values } => self.event(&service, &event, &values)?,
            Input::Campus(news) => self.hear(news),
            Input::Answer { attempt, result } => {
                self.dispatcher.answer(attempt, result, &self.evaluator.env.zone)
            }
        }
        Ok(())
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.driving.outputs.pop_front()
    }

    /// When time alone will next make something happen.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_stamp().map(|stamp| stamp.time)
    }

    fn next_stamp(&self) -> Option<Stamp> {
        let others = self
            .dispatcher
            .next_deadline()
            .into_iter()
            .chain(self.census)
            .chain(self.grace)
            .map(Stamp::from);
        others.chain(self.agenda.next()).min()
    }

    /// Ends a replay. Calls under way, and the queries that read their results, run to their end.
    pub fn wind_down(&mut self) {
        (self.driving.end, self.agenda, self.census) = (Some(self.now), Timers::default(), None);
        self.dispatcher.wind_down();
    }

    /// Leaves declared services absent until something stands in for them, as in a replay.
    pub fn disconnect(&mut self) {
        self.driving.is_disconnected = true;
    }

    /// Has the relation's changes come out from now on, and says whether there is one of that name.
    pub fn watch(&mut self, name: &str) -> bool {
        self.tables.get_mut(&fold_case(name)).map(|table| table.watchers += 1).is_some()
    }

    pub fn unwatch(&mut self, name: &str) {
        if let Some(table) = self.tables.get_mut(&fold_case(name)) {
            table.watchers = table.watchers.saturating_sub(1);
        }
    }

    /// Watches every query that is created from now on.
    pub fn watch_queries(&mut self) {
        self.driving.watches_queries = true;
    }

    /// A table's present rows in order, or a stream's retained ones. It is called between instants.
    pub fn rows(&mut self, name: &str) -> Result<Answer, Refusal> {
        let key = fold_case(name);
        if self.refresh(&key) {
            self.commit();
        }
        let table =
            self.tables.get(&key).ok_or_else(|| Refusal(format!("there is no table `{name}`")))?;
        let rows = table.visible(table.rows(self.now.time, self.zone()));
        let columns = table.schema.columns.iter().map(|column| column.name.clone()).collect();
        Ok(Answer {
            columns,
            rows: copies(if table.schema.is_stream { rows } else { canonical(rows) }).collect(),
            is_plan: false,
        })
    }

    /// Does in the open instant what [`Self::rows`] would change, and says whether that is anything.
    pub fn refresh_table(&mut self, name: &str) -> bool {
        self.refresh(&fold_case(name))
    }

    /// The latest decision records, oldest first.
    pub fn decisions(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.decisions.iter()
    }

    /// Runs plans as the planner made them, to check the optimiser against.
    #[cfg(test)]
    pub fn skip_optimiser(&mut self) {
        self.driving.skips_optimiser = true;
    }

    fn emit(&mut self, output: Output) {
        self.driving.outputs.push_back(output);
    }

    /// The table of this name in lower case, whose staged changes the open instant will publish.
    fn table_to_change(&mut self, key: &str) -> Option<&mut Table> {
        let (_, key, table) = self.tables.get_full_mut(key)?;
        if table.staged.is_empty() {
            self.changed.push(key.clone());
        }
        Some(table)
    }
}
