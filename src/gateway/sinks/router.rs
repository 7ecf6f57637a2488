//! Which table's changes go to which backlog, as sinks are created, replaced and dropped.

use std::collections::HashMap;
use std::sync::Arc;

use transom_sdk::{Change, Schema, Text};

use crate::catalog::{Role, fold_case};
use crate::engine::{Engine, Output};
use crate::format::changes::unweighted;
use crate::store::{BacklogChanges, Label, SinkId, Store};

#[derive(Default)]
pub struct Router {
    /// By name in lower case.
    open: HashMap<Text, (SinkId, Arc<Schema>)>,
    /// By the table's name in lower case. The engine is told of each, so that it sends changes.
    routes: HashMap<Text, Vec<SinkId>>,
    last_id: SinkId,
    /// The sinks that the open instant has stopped. One of the same name may yet take over.
    disconnected: Vec<(Text, SinkId, Arc<Schema>)>,
    /// Sinks of tables, which start with the rows at the instant's end.
    unfilled: Vec<(SinkId, Arc<Schema>)>,
    backlogs: BacklogChanges,
}

impl Router {
    /// Goes on filling the backlogs of an earlier run.
    pub fn resume(store: &Store, engine: &mut Engine) -> Self {
        let mut router = Self::default();
        for (id, Label { sink, schema }) in store.labels() {
            router.route(id, &schema, engine);
            router.open.insert(sink, (id, schema));
            router.last_id = id;
        }
        router
    }

    fn route(&mut self, id: SinkId, schema: &Schema, engine: &mut Engine) {
        engine.watch(&schema.name);
        self.routes.entry(fold_case(&schema.name)).or_default().push(id);
    }

    /// Gives a sink a backlog, unless it has one. All outputs must have been seen.
    ///
    /// A sink that replaces another inherits what waits, by the names of its columns.
    pub fn open(&mut self, name: &str, schema: &Arc<Schema>, engine: &mut Engine) -> SinkId {
        let name = fold_case(name);
        if let Some((id, _)) = self.open.get(&name) {
            return *id;
        }
        let earlier = self.disconnected.extract_if(.., |(sink, ..)| *sink == name).next();
        let (id, earlier) = match earlier {
            Some((_, id, old)) if same_shape(&old, schema) => (id, None),
            other => {
                self.last_id += 1;
                (self.last_id, other.map(|(_, id, _)| id))
            }
        };
        self.backlogs.opened.push((
            id,
            Label { sink: name.clone(), schema: schema.clone() },
            earlier,
        ));
        self.open.insert(name, (id, schema.clone()));
        if schema.is_stream {
            self.route(id, schema, engine);
        } else {
            self.unfilled.push((id, schema.clone()));
        }
        id
    }

    pub fn see(&mut self, output: &Output, engine: &mut Engine) {
        match output {
            Output::Changes { relation, at, changes } => {
                for &id in self.routes.get(&fold_case(&relation.name)).into_iter().flatten() {
                    self.backlogs
                        .changes
                        .extend(unweighted(*at, changes).map(|change| (id, change)));
                }
            }
            Output::Dropped { relation } => _ = self.routes.remove(&fold_case(relation)),
            Output::Disconnect { role: Role::Sink, name, .. } => self.disconnect(name, engine),
            _ => {}
        }
    }

    fn disconnect(&mut self, name: &str, engine: &mut Engine) {
        let Some((name, (id, schema))) = self.open.remove_entry(&fold_case(name)) else { return };
        let table = fold_case(&schema.name);
        if let Some(route) = self.routes.get_mut(&table) {
            route.extract_if(.., |routed| *routed == id).for_each(|_| engine.unwatch(&table));
        }
        self.routes.retain(|_, route| !route.is_empty());
        self.unfilled.retain(|(unfilled, _)| *unfilled != id);
        self.disconnected.push((name, id, schema));
    }

    /// What the instant that has just been closed does to the backlogs, for the journal to take.
    pub fn end_instant(&mut self, engine: &mut Engine) -> &mut BacklogChanges {
        for (id, schema) in std::mem::take(&mut self.unfilled) {
            let (now, Ok(present)) = (engine.now(), engine.rows(&schema.name)) else { continue };
            let rows = present.rows.into_iter().map(|row| (id, Change::new(now, row, false)));
            self.backlogs.changes.extend(rows);
            self.route(id, &schema, engine);
        }
        self.backlogs.closed.extend(self.disconnected.drain(..).map(|(_, id, _)| id));
        &mut self.backlogs
    }
}

fn same_shape(a: &Schema, b: &Schema) -> bool {
    let shape = |schema: &Schema| -> Vec<_> {
        schema.columns.iter().map(|column| (fold_case(&column.name), column.ty)).collect()
    };
    a.is_stream == b.is_stream && shape(a) == shape(b)
}
