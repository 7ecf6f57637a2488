//! Which table's changes go to which backlog, as sinks are created, replaced and dropped.

use std::collections::HashMap;
use std::sync::Arc;

use transom_sdk::{Change, Schema, Text, Timestamp};

use super::backlog::{Backlog, Label};
use super::ledger::{Ledger, SinkId};
use crate::catalog::fold_case;
use crate::engine::{Engine, Row};
use crate::format::changes::unweighted;

#[derive(Default)]
pub struct Sinks {
    /// By name in lower case.
    open: HashMap<Text, (SinkId, Arc<Schema>)>,
    /// By the table's name in lower case. The engine is told of each, so that it sends changes.
    routes: HashMap<Text, Vec<SinkId>>,
    last_id: SinkId,
    /// What the open instant has done.
    created: Vec<(SinkId, Label)>,
    disconnected: Vec<(Text, SinkId, Arc<Schema>)>,
    /// Sinks of tables, which start with the rows at the instant's end.
    unfilled: Vec<(SinkId, Arc<Schema>)>,
    pub changes: Vec<(SinkId, Change)>,
}

impl Sinks {
    /// Goes on filling the backlogs of an earlier run.
    pub fn resume(ledger: &Ledger, engine: &mut Engine) -> Self {
        let mut sinks = Self::default();
        for (&id, Backlog { label, .. }) in &ledger.backlogs {
            sinks.open.insert(label.sink.clone(), (id, label.schema.clone()));
            sinks.route(id, &label.schema, engine);
            sinks.last_id = id;
        }
        sinks
    }

    fn route(&mut self, id: SinkId, schema: &Schema, engine: &mut Engine) {
        engine.watch(&schema.name);
        self.routes.entry(fold_case(&schema.name)).or_default().push(id);
    }

    /// A sink that replaces one with the same columns inherits what waits, as when a URL is mended.
    pub fn open(&mut self, name: &str, schema: &Arc<Schema>, engine: &mut Engine) -> SinkId {
        let name = fold_case(name);
        if let Some((id, _)) = self.open.get(&name) {
            return *id;
        }
        let fits =
            |(sink, _, old): &mut (Text, _, Arc<Schema>)| *sink == name && same_shape(old, schema);
        let inherited = self.disconnected.extract_if(.., fits).next().map(|(_, id, _)| id);
        let id = inherited.unwrap_or_else(|| {
            self.last_id += 1;
            self.last_id
        });
        self.created.push((id, Label { sink: name.clone(), schema: schema.clone() }));
        self.open.insert(name, (id, schema.clone()));
        if schema.is_stream {
            self.route(id, schema, engine);
        } else {
            self.unfilled.push((id, schema.clone()));
        }
        id
    }

    pub fn disconnect(&mut self, name: &str, engine: &mut Engine) {
        let Some((name, (id, schema))) = self.open.remove_entry(&fold_case(name)) else { return };
        let table = fold_case(&schema.name);
        if let Some(route) = self.routes.get_mut(&table) {
            route.extract_if(.., |routed| *routed == id).for_each(|_| engine.unwatch(&table));
        }
        self.routes.retain(|_, route| !route.is_empty());
        self.unfilled.retain(|(unfilled, _)| *unfilled != id);
        self.disconnected.push((name, id, schema));
    }

    /// The table was dropped or replaced, and the engine has forgotten who watched it.
    pub fn table_gone(&mut self, table: &str) {
        self.routes.remove(&fold_case(table));
    }

    pub fn deliver(&mut self, table: &str, at: Timestamp, changes: &[(Row, i64)]) {
        for &id in self.routes.get(&fold_case(table)).into_iter().flatten() {
            self.changes.extend(unweighted(at, changes).map(|change| (id, change)));
        }
    }

    /// Gives new sinks their tables' present rows, once the instant is closed.
    pub fn fill(&mut self, engine: &mut Engine) {
        for (id, schema) in std::mem::take(&mut self.unfilled) {
            let (now, Ok(present)) = (engine.now(), engine.rows(&schema.name)) else { continue };
            self.changes
                .extend(present.rows.into_iter().map(|row| (id, Change::new(now, row, false))));
            self.route(id, &schema, engine);
        }
    }

    /// Makes and removes backlogs, and says which were removed with how many changes in them.
    pub fn settle(&mut self, ledger: &mut Ledger) -> Vec<(Text, usize)> {
        for (id, label) in self.created.drain(..) {
            let backlog = ledger.backlogs.entry(id).or_insert_with(|| Backlog::new(label.clone()));
            backlog.label = label;
        }
        let close = |(name, id, _)| Some((name, ledger.close(id)?.len()));
        self.disconnected.drain(..).filter_map(close).filter(|(_, lost)| *lost > 0).collect()
    }
}

fn same_shape(a: &Schema, b: &Schema) -> bool {
    let shape = |schema: &Schema| -> Vec<_> {
        schema.columns.iter().map(|column| (fold_case(&column.name), column.ty)).collect()
    };
    a.is_stream == b.is_stream && shape(a) == shape(b)
}
