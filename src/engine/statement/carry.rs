//! Takes a table's rows across a change of its columns.

use std::sync::Arc;

use transom_sdk::{Column, Reading, Schema, Text, Type};

use crate::catalog::{Key, fold_case};
use crate::engine::Engine;
use crate::engine::batch::Batch;

/// The rows of a table that is about to be replaced.
pub(super) struct Keepsake {
    schema: Arc<Schema>,
    rows: Batch,
}

fn primary_key(schema: &Schema) -> Vec<(Text, Type)> {
    let keys = schema.columns.iter().filter(|column| column.is_key);
    // The key of a table that was stored when DATE meant TIMESTAMP is the same key.
    let kind = |ty| if ty == Type::Date { Type::Timestamp } else { ty };
    let mut keys: Vec<_> = keys.map(|column| (fold_case(&column.name), kind(column.ty))).collect();
    keys.sort_by(|a, b| a.0.cmp(&b.0));
    keys
}

impl Engine {
    /// Only a key tells a row that is carried over from one that the rules seed again.
    pub(super) fn keepsake(&self, key: &Key) -> Option<Keepsake> {
        let table = self.catalog.get(key)?.relation()?;
        if !table.is_writable() || table.is_fixed || primary_key(&table.schema).is_empty() {
            return None;
        }
        let rows = self.tables.get(key.name())?.rows(self.now.time, self.zone());
        Some(Keepsake { schema: table.schema.clone(), rows })
    }

    /// Writes the rows, by their columns' names, to the table that now has the name. It writes
    /// none unless the key is the same and they all fit.
    pub(super) fn carry_over(&mut self, Keepsake { schema: old, rows }: &Keepsake) -> bool {
        let Some(new) = self.catalog.relation(&old.name).map(|table| &table.schema) else {
            return false;
        };
        if primary_key(new) != primary_key(old) {
            return false;
        }
        let place = |column: &Column| {
            old.columns.iter().position(|it| fold_case(&it.name) == fold_case(&column.name))
        };
        let places: Vec<_> = new.columns.iter().map(place).collect();
        let readings = rows.iter().map(|(row, _)| {
            Reading::Row(places.iter().map(|place| place.map(|at| row[at].clone())).collect())
        });
        self.write(&old.name, readings.collect()).is_ok()
    }
}
