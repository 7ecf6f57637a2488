//! The rows of `sys.dead_letters`, and `RESEND`, which gives them back to their sink.
//!
//! A change is kept as JSON, so that it can be read, and mended with `UPDATE`, whatever its columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value as Json;
use transom_sdk::{Blob, Change, Digest, Error, Schema, Text, Timestamp, Type, Value, Zone};

use super::Checked;
use super::compile::Compiler;
use super::modify::{rows_with, types};
use crate::catalog::system::DEAD_LETTERS;
use crate::catalog::{Key, fold_case};
use crate::engine::{Engine, Output, PhysicalPlan, Row};
use crate::sql::ast::{self, Name, ObjectKind};
use crate::sql::{Diagnostic, Span};

/// A change that its sink has given up on.
pub struct DeadLetter {
    at: Timestamp,
    is_deletion: bool,
    data: Json,
    reason: String,
}

impl DeadLetter {
    pub fn new(schema: &Schema, change: &Change, reason: &Error) -> Self {
        let names = schema.columns.iter().map(|column| column.name.to_string());
        let data = names.zip(change.row.iter().map(to_json)).collect();
        Self { at: change.at, is_deletion: change.is_deletion, data, reason: reason.to_string() }
    }

    pub fn into_row(self, id: i64, sink: &Text) -> Row {
        let Self { at, is_deletion, data, reason } = self;
        let op = if is_deletion { "-" } else { "+" };
        let sink = Value::from(sink.clone());
        Row::from([id.into(), sink, at.into(), op.into(), data.into(), reason.into()])
    }

    /// The `id` and the `sink` of a row of the table.
    pub fn owner(row: &Row) -> Option<(i64, &Text)> {
        let [Value::Integer(id), Value::Text(sink), ..] = &row[..] else { return None };
        Some((*id, sink))
    }

    /// The blobs that a row of the table refers to.
    pub fn blobs(row: &Row) -> impl Iterator<Item = Digest> {
        members(row).filter_map(|(_, value)| Some(handle(value)?.digest()))
    }
}

fn members(row: &Row) -> impl Iterator<Item = (&String, &Json)> {
    let data = match &row[..] {
        [_, _, _, _, Value::Json(data), ..] => data.as_object(),
        _ => None,
    };
    data.into_iter().flatten()
}

/// A blob that has no file keeps its bytes.
fn to_json(value: &Value) -> Json {
    let mut json = value.to_json();
    if let Value::Blob(blob) = value
        && let Some(content) = blob.content()
    {
        json["base64"] = BASE64_STANDARD.encode(content).into();
    }
    json
}

fn handle(json: &Json) -> Option<Blob> {
    let digest = json["sha256"].as_str().filter(|_| json["base64"].is_null())?.parse().ok()?;
    Some(Blob::handle(digest, json["bytes"].as_u64()?, json["type"].as_str()?))
}

#[derive(Debug)]
pub struct Resend {
    sink: Text,
    /// What it was called, in lower case, unless another sink now is.
    former_name: Option<Text>,
    schema: Arc<Schema>,
    /// Each former name of a column with its present one.
    former_columns: Vec<(Text, Text)>,
    /// The dead letters of any sink that meet the condition.
    rows: PhysicalPlan,
    span: Span,
}

impl Compiler<'_> {
    pub fn resend(&self, sink: &Name, filter: Option<&ast::Expr>, span: Span) -> Checked<Resend> {
        let entry = self.catalog.find(ObjectKind::Sink, sink)?;
        let mut used = entry.uses.iter().filter_map(|key| self.catalog.get(key));
        let source = used.find_map(|it| Some((it.relation()?, &it.former.columns)));
        let (source, former_columns) =
            source.ok_or_else(|| Diagnostic::error(sink.span, "this sink reads no rows"))?;
        let table = Name::new(DEAD_LETTERS, span);
        let letters = self.catalog.find_relation(&table)?;
        let (alias, assignments, from) = Default::default();
        let filter = filter.cloned();
        let query = rows_with(&ast::Rewrite { table, alias, assignments, from, filter }, span);
        let rows = self.plan_rows(&query, &types(letters, 0..letters.schema.columns.len()))?;
        self.check_presence(&rows.uses, span)?;
        let is_free = |name: &Text| self.catalog.get(&Key::new(ObjectKind::Sink, name)).is_none();
        Ok(Resend {
            sink: entry.name.clone(),
            former_name: entry.former.name.clone().filter(is_free),
            schema: source.schema.clone(),
            former_columns: former_columns.clone(),
            rows: self.build_once(rows),
            span,
        })
    }
}

impl Resend {
    /// Moves the rows to the sink's backlog, all or none, and says how many.
    pub fn run(self, engine: &mut Engine) -> Checked<usize> {
        let refused = |why: String| Diagnostic::error(self.span, why);
        let names = [Some(fold_case(&self.sink)), self.former_name.clone()];
        let mut rows = engine.evaluate(self.rows.clone()).map_err(refused)?;
        rows.retain(|row| {
            DeadLetter::owner(row).is_some_and(|(_, sink)| names.contains(&Some(fold_case(sink))))
        });
        rows.sort();
        let changes = rows.iter().map(|row| self.change(row, engine.zone()));
        let changes = changes.collect::<Result<_, _>>().map_err(refused)?;
        engine
            .transact(DEAD_LETTERS, |table| rows.iter().try_for_each(|row| table.delete(row)))
            .map_err(|refusal| refused(refusal.to_string()))?;
        engine.emit(Output::Resend { sink: self.sink.clone(), changes });
        Ok(rows.len())
    }

    /// A dead letter in the sink's present columns. Those that it lacks are NULL.
    fn change(&self, row: &Row, zone: &Zone) -> Result<Change, String> {
        let (id, at, is_deletion) = match &row[..] {
            [id, _, Value::Timestamp(at), Value::Text(op), Value::Json(data), ..]
                if matches!(op.as_str(), "+" | "-") && data.is_object() =>
            {
                (id, *at, op.as_str() == "-")
            }
            _ => {
                let needs = "an `at`, an `op` of + or -, and an object as its `data`";
                return Err(format!("the dead letter {} needs {needs}", row[0]));
            }
        };
        let given: BTreeMap<_, _> = members(row).map(|(name, it)| (fold_case(name), it)).collect();
        let values = self.schema.columns.iter().map(|column| {
            let name = fold_case(&column.name);
            let former = self.former_columns.iter().filter(|(_, new)| *new == name);
            let mut names = [&name].into_iter().chain(former.map(|(old, _)| old));
            let json = names.find_map(|name| given.get(name).copied()).unwrap_or(&Json::Null);
            match handle(json).filter(|_| column.ty == Type::Blob) {
                Some(blob) => Ok(blob.into()),
                None => Value::from_json(json, column.ty, zone)
                    .map_err(|why| format!("the dead letter {id}, column `{name}`: {why}")),
            }
        });
        Ok(Change::new(at, values.collect::<Result<_, _>>()?, is_deletion))
    }
}
