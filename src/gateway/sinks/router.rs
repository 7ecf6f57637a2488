//! Which table's changes go to which backlog, as sinks are created, replaced, removed and dropped.
//!
//! A backlog passes from a sink to the one that replaces it, whatever its name and columns. That of
//! a sink which is removed or disabled is set aside, for when the edit is undone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use transom_sdk::{Change, Delivery, Schema, Text};

use crate::catalog::{Role, fold_case};
use crate::ddl::Instance;
use crate::engine::{Engine, Output, Renames, Row, SET_ASIDE_FOR, as_shown};
use crate::format::changes::unweighted;
use crate::gateway::renames::{former_name, places, renames};
use crate::sql::ast::ObjectKind;
use crate::store::{BacklogChanges, BacklogHeader, OpenBacklog, SetAside, SinkId, Store};

/// All names are in lower case.
#[derive(Default)]
pub struct Router {
    open: HashMap<Text, Outlet>,
    /// The sinks that the open instant has taken out. Another may yet take over.
    leaving: HashMap<Text, Outlet>,
    set_aside: HashMap<Text, (Outlet, Arc<SetAside>)>,
    /// By the table's name. The engine is told of each, so that it sends changes.
    routes: HashMap<Text, Vec<SinkId>>,
    /// The rows that the tables had which the open instant has removed or given other columns.
    last_rows: HashMap<Text, Vec<Row>>,
    /// Sinks of tables, which at the instant's end get what they lack of the rows.
    unfilled: Vec<(Outlet, Known)>,
    /// The sinks that tell repeats by their numbers, which a crash must not give to other changes.
    deduplicating: HashSet<SinkId>,
    /// The sinks that keep a copy of a table that has a key, with the places of that.
    keyed_mirrors: HashMap<SinkId, Vec<usize>>,
    last_id: SinkId,
    backlogs: BacklogChanges,
}

/// A sink's backlog, and the relation that fills it.
#[derive(Clone)]
struct Outlet {
    id: SinkId,
    schema: Arc<Schema>,
}

/// The rows that a sink has been given of a table, in the table's present columns.
#[derive(Default)]
struct Known {
    rows: Vec<Row>,
    /// The columns that it has been given.
    columns: Vec<usize>,
    /// Whether its target may have changed, so that it must be sent every row.
    is_in_doubt: bool,
}

impl Router {
    /// Goes on filling the backlogs of an earlier run.
    pub fn resume(store: &Store, engine: &mut Engine) -> Self {
        let mut router = Self::default();
        for (id, BacklogHeader { sink, schema, set_aside, .. }) in store.headers() {
            let outlet = Outlet { id, schema };
            router.last_id = id;
            if let Some(set_aside) = set_aside {
                router.set_aside.insert(sink, (outlet, set_aside));
            } else {
                router.route(&outlet, engine);
                router.open.insert(sink, outlet);
            }
        }
        router
    }

    /// Has an engine that was restored send the changes that the one before it did.
    pub fn watch_again(&self, engine: &mut Engine) {
        for (table, sinks) in &self.routes {
            sinks.iter().for_each(|_| _ = engine.watch(table));
        }
    }

    /// The changes so far, for a driver that keeps no backlogs.
    pub fn take_changes(&mut self) -> Vec<(SinkId, Change)> {
        std::mem::take(&mut self.backlogs.changes)
    }

    fn route(&mut self, outlet: &Outlet, engine: &mut Engine) {
        if engine.watch(&outlet.schema.name) {
            self.routes.entry(fold_case(&outlet.schema.name)).or_default().push(outlet.id);
        }
    }

    /// Says whether it was routed, which it is unless its relation has gone or has other columns.
    fn unroute(&mut self, outlet: &Outlet, engine: &mut Engine) -> bool {
        let table = fold_case(&outlet.schema.name);
        let Some(route) = self.routes.get_mut(&table) else { return false };
        let Some(place) = route.iter().position(|id| *id == outlet.id) else { return false };
        route.remove(place);
        if route.is_empty() {
            self.routes.remove(&table);
        }
        engine.unwatch(&table);
        true
    }

    /// Gives a sink a backlog, unless it has one. All outputs must have been seen.
    pub fn open(
        &mut self,
        name: &str,
        schema: &Arc<Schema>,
        delivery: Delivery,
        instance: &mut Instance,
    ) -> SinkId {
        let id = match self.open.get(&fold_case(name)) {
            Some(outlet) => outlet.id,
            None => self.open_backlog(name, schema, delivery.mirrors, instance),
        };
        match delivery.deduplicates {
            true => self.deduplicating.insert(id),
            false => self.deduplicating.remove(&id),
        };
        match Some(key_of(schema)).filter(|key| delivery.mirrors && !key.is_empty()) {
            Some(key) => self.keyed_mirrors.insert(id, key),
            None => self.keyed_mirrors.remove(&id),
        };
        id
    }

    fn open_backlog(
        &mut self,
        name: &str,
        schema: &Arc<Schema>,
        is_mirror: bool,
        instance: &mut Instance,
    ) -> SinkId {
        let sink = fold_case(name);
        let former = former_name(instance.catalog(), ObjectKind::Sink, name);
        let take_over = |name| self.take_over(name, &mut instance.engine);
        let old = [&sink].into_iter().chain(&former).find_map(take_over);

        let (mut renamed, mut known) = (Renames::default(), Some(Known::default()));
        let id = match old {
            Some((Outlet { id, schema: old }, rows)) => {
                renamed = renames(instance.catalog(), &old, schema);
                if renamed.relation.is_some() || fold_case(&old.name) == fold_case(&schema.name) {
                    let engine = &instance.engine;
                    known = rows.map(|rows| match is_mirror {
                        true => Known::by_mirror(rows, &old, schema, engine),
                        false => Known::new(rows, &old, schema, &renamed, engine),
                    });
                }
                // A copy finds such rows by their values, and has none under a column's new name.
                if is_mirror && key_of(schema).is_empty() {
                    renamed.columns.clear();
                }
                id
            }
            None => {
                self.last_id += 1;
                self.last_id
            }
        };
        let outlet = Outlet { id, schema: schema.clone() };
        match known.filter(|_| !schema.is_stream) {
            Some(known) => self.unfilled.push((outlet.clone(), known)),
            None => self.route(&outlet, &mut instance.engine),
        }
        self.open.insert(sink.clone(), outlet);
        self.backlogs.opened.push(OpenBacklog {
            id,
            sink,
            schema: schema.clone(),
            renames: renamed,
        });
        id
    }

    /// The backlog that a sink has left, with the rows that it was given of its table, unless it
    /// has followed that table until now.
    fn take_over(
        &mut self,
        sink: &Text,
        engine: &mut Engine,
    ) -> Option<(Outlet, Option<Vec<Row>>)> {
        let Some(outlet) = self.leaving.remove(sink) else {
            let (outlet, set_aside) = self.set_aside.remove(sink)?;
            return Some((outlet, Some(set_aside.table_rows.clone())));
        };
        let rows = (!self.unroute(&outlet, engine)).then(|| self.last_rows_of(&outlet));
        Some((outlet, rows))
    }

    fn last_rows_of(&self, outlet: &Outlet) -> Vec<Row> {
        self.last_rows.get(&fold_case(&outlet.schema.name)).cloned().unwrap_or_default()
    }

    /// Says whether the sink had a backlog that was set aside.
    pub fn discard_set_aside(&mut self, sink: &str) -> bool {
        let id = self.set_aside.remove(&fold_case(sink)).map(|(outlet, _)| outlet.id);
        self.backlogs.closed.extend(id);
        id.is_some()
    }

    /// Says whether any backlog was set aside.
    pub fn discard_all_set_aside(&mut self) -> bool {
        let had_any = !self.set_aside.is_empty();
        self.backlogs.closed.extend(self.set_aside.drain().map(|(_, (outlet, _))| outlet.id));
        had_any
    }

    pub fn see(&mut self, output: &Output) {
        match output {
            Output::Changes { relation, at, changes } => {
                for &id in self.routes.get(&fold_case(&relation.name)).into_iter().flatten() {
                    self.backlogs
                        .changes
                        .extend(unweighted(*at, changes).map(|change| (id, change)));
                }
            }
            Output::Resend { sink, changes } => {
                let Some(Outlet { id, .. }) = self.open.get(&fold_case(sink)) else { return };
                self.backlogs.changes.extend(changes.iter().map(|change| (*id, change.clone())));
            }
            Output::Dropped { relation, rows } => {
                let dropped = self.routes.remove_entry(&fold_case(relation));
                self.last_rows.extend(dropped.map(|(table, _)| (table, rows.clone())));
            }
            Output::Disconnect { role: Role::Sink, name, is_dropped } => {
                let leaving = self.open.remove_entry(&fold_case(name));
                if *is_dropped {
                    self.discard_set_aside(name);
                    self.backlogs.closed.extend(leaving.iter().map(|(_, outlet)| outlet.id));
                }
                self.leaving.extend(leaving);
            }
            _ => {}
        }
    }

    /// What the instant that has just been closed does to the backlogs, for the journal to take.
    pub fn end_instant(&mut self, engine: &mut Engine) -> &mut BacklogChanges {
        let now = engine.now();
        for (outlet, known) in std::mem::take(&mut self.unfilled) {
            let Ok(present) = engine.rows(&outlet.schema.name) else { continue };
            let changes = known.changes_to(present.rows).into_iter();
            let changes = changes.map(|(row, is_deletion)| Change::new(now, row, is_deletion));
            self.backlogs.changes.extend(changes.map(|change| (outlet.id, change)));
            self.route(&outlet, engine);
        }
        for (sink, outlet) in std::mem::take(&mut self.leaving) {
            let was_routed = self.unroute(&outlet, engine);
            if self.backlogs.closed.contains(&outlet.id) {
                continue;
            }
            let table_rows = match was_routed && !outlet.schema.is_stream {
                true => engine.rows(&outlet.schema.name).map(|it| it.rows).unwrap_or_default(),
                false => self.last_rows_of(&outlet),
            };
            let until = engine.steady_time().saturating_add(SET_ASIDE_FOR);
            let set_aside = Arc::new(SetAside { until, table_rows });
            self.backlogs.set_aside.push((outlet.id, set_aside.clone()));
            self.discard_set_aside(&sink);
            self.set_aside.insert(sink, (outlet, set_aside));
        }
        self.last_rows.clear();
        let expired =
            self.set_aside.extract_if(|_, (_, set_aside)| set_aside.until <= engine.steady_time());
        self.backlogs.closed.extend(expired.map(|(_, (outlet, _))| outlet.id));
        for id in &self.backlogs.closed {
            self.deduplicating.remove(id);
            self.keyed_mirrors.remove(id);
        }
        self.drop_replaced_deletions();
        self.backlogs.needs_record = !self.deduplicating.is_empty()
            && self.backlogs.changes.iter().any(|(id, _)| self.deduplicating.contains(id));
        &mut self.backlogs
    }

    /// A row that enters a keyed copy replaces the one with its key. Deleting that first could lose
    /// what the target has attached to it.
    fn drop_replaced_deletions(&mut self) {
        if self.keyed_mirrors.is_empty() {
            return;
        }
        let (changes, mut entering) = (&mut self.backlogs.changes, HashSet::new());
        changes.reverse();
        changes.retain(|(id, change)| {
            let Some(key) = self.keyed_mirrors.get(id) else { return true };
            let key = (*id, Vec::from_iter(key.iter().map(|it| change.row.get(*it).cloned())));
            if change.is_deletion {
                return !entering.contains(&key);
            }
            entering.insert(key);
            true
        });
        changes.reverse();
    }
}

fn key_of(schema: &Schema) -> Vec<usize> {
    (0..schema.columns.len()).filter(|it| schema.columns[*it].is_key).collect()
}

impl Known {
    fn new(rows: Vec<Row>, old: &Schema, new: &Schema, renames: &Renames, engine: &Engine) -> Self {
        let names: Vec<_> = old.columns.iter().map(|column| renames.column(&column.name)).collect();
        let rows = rows.into_iter().map(|row| (row, 1)).collect();
        let rows = as_shown(rows, &names, new, engine.zone());
        let places = places(old, new, renames).into_iter().enumerate();
        Self {
            rows: rows.into_iter().map(|(row, _)| row).collect(),
            columns: places.filter_map(|(column, place)| place.map(|_| column)).collect(),
            is_in_doubt: false,
        }
    }

    /// A copy of the table has NULL in each column whose name is new, and must be told otherwise.
    fn by_mirror(rows: Vec<Row>, old: &Schema, new: &Schema, engine: &Engine) -> Self {
        let known = Self::new(rows, old, new, &Renames::default(), engine);
        // Unless the rules name the copy, it goes by the table's name.
        let is_in_doubt = old.name != new.name;
        Self { columns: (0..new.columns.len()).collect(), is_in_doubt, ..known }
    }

    /// The rows that have left, and then those that have come, each with whether it has left. A
    /// row that only has more columns is no news.
    fn changes_to(self, present: Vec<Row>) -> Vec<(Row, bool)> {
        let Self { rows, columns, is_in_doubt } = self;
        let seen = |row: &Row| -> Row { columns.iter().map(|&at| row[at].clone()).collect() };
        let mut unmatched = HashMap::<Row, usize>::new();
        rows.iter().for_each(|row| *unmatched.entry(seen(row)).or_default() += 1);
        let mut take = |row: &Row| {
            let count = unmatched.get_mut(&seen(row)).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        };
        let come: Vec<_> = present.into_iter().filter(|row| is_in_doubt || !take(row)).collect();
        let left = rows.into_iter().filter(|row| take(row)).map(|row| (row, true));
        left.chain(come.into_iter().map(|row| (row, false))).collect()
    }
}
