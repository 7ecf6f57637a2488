//! Whose a backlog is, and what its rows mean.
//!
//! An edit rewrites no row that waits. It adds to the columns in which rows are kept, and each row
//! is fitted to the sink as it goes out. So an edit that is undone has lost no value.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use transom_sdk::{Column, Schema, Text, Timestamp, Type, Value, Zone};

use crate::catalog::fold_case;
use crate::engine::{Renames, Row};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BacklogHeader {
    /// In lower case.
    pub sink: Text,
    pub schema: Arc<Schema>,
    /// The columns in which rows are kept, in lower case, unless they are just those of `schema`.
    /// A row ends before those that were added after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) kept_as: Option<Vec<(Text, Type)>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<Arc<SetAside>>,
}

/// The sink was removed or disabled, and its backlog waits for it to come back.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    pub until: Timestamp,
    /// What its table held then, so that it can be told just what has changed since.
    pub table_rows: Vec<Row>,
}

fn columns(schema: &Schema) -> Vec<(Text, Type)> {
    schema.columns.iter().map(|column| (fold_case(&column.name), column.ty)).collect()
}

impl BacklogHeader {
    pub(super) fn new(sink: Text, schema: Arc<Schema>) -> Self {
        Self { sink, schema, kept_as: None, set_aside: None }
    }

    /// The header by which a sink of `schema` takes over the rows that have this one.
    pub(super) fn take_over(&self, sink: Text, schema: Arc<Schema>, renames: &Renames) -> Self {
        let mut kept = self.kept_as.clone().unwrap_or_else(|| columns(&self.schema));
        kept.iter_mut().for_each(|(name, _)| *name = renames.column(name));
        let wanted = columns(&schema);
        let added: Vec<_> = wanted.iter().filter(|it| !kept.contains(it)).cloned().collect();
        kept.extend(added);
        Self { kept_as: (kept != wanted).then_some(kept), ..Self::new(sink, schema) }
    }

    pub(super) fn may_hold_blobs(&self) -> bool {
        let kept = self.kept_as.clone().unwrap_or_else(|| columns(&self.schema));
        kept.iter().any(|(_, ty)| *ty == Type::Blob)
    }

    /// A row of the schema, as it is kept.
    pub(super) fn keep(&self, row: &Row) -> Row {
        let Some(kept) = &self.kept_as else { return row.clone() };
        let columns = columns(&self.schema);
        let value = |kept| row.get(columns.iter().position(|column| column == kept)?).cloned();
        kept.iter().map(|kept| value(kept).unwrap_or_default()).collect()
    }

    /// A row that was kept, as one of the schema. What is missing is NULL. A value that does not fit
    /// stays as it is, so that a row leaves the target as it came.
    pub(super) fn fit(&self, row: &Row, zone: &Zone) -> Row {
        let width = self.schema.columns.len();
        let kept = match &self.kept_as {
            Some(kept) => kept,
            None if row.len() >= width => return row.clone(),
            None => return (0..width).map(|it| row.get(it).cloned().unwrap_or_default()).collect(),
        };
        let value = |column: &Column| -> Option<Value> {
            let (wanted, mut values) = (fold_case(&column.name), kept.iter().zip(row.iter()));
            let (_, value) =
                values.find(|((name, _), value)| *name == wanted && !value.is_null())?;
            Some(value.convert(column.ty, zone).unwrap_or_else(|_| value.clone()))
        };
        self.schema.columns.iter().map(|column| value(column).unwrap_or_default()).collect()
    }
}
