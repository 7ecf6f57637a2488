//! Changes as JSON Lines: the one form that `replay`, `watch` and the HTTP API write.

use std::io::{self, Write};

use serde::Serialize;
use transom_sdk::{Change, Column, Schema, Timestamp};

use super::json::RowObject;
use crate::engine::Row;

/// The HTTP header that has the places of the `JSON` columns, whose strings a line shows as text.
pub const JSON_COLUMNS: &str = "transom-json-columns";

#[derive(Serialize)]
struct Line<'a> {
    at: String,
    table: &'a str,
    op: char,
    row: RowObject<'a, Column>,
}

/// Writes one change, without the line's end.
pub fn write(out: impl Write, schema: &Schema, change: &Change) -> io::Result<()> {
    let line = Line {
        at: change.at.to_string(),
        table: &schema.name,
        op: if change.is_deletion { '-' } else { '+' },
        row: RowObject(&schema.columns, &change.row),
    };
    Ok(serde_json::to_writer(out, &line)?)
}

/// A change for each unit of each row's weight.
pub fn unweighted(at: Timestamp, rows: &[(Row, i64)]) -> impl Iterator<Item = Change> {
    rows.iter().flat_map(move |(row, weight)| {
        (0..weight.unsigned_abs()).map(move |_| Change::new(at, row.clone(), *weight < 0))
    })
}
