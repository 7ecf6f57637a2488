//! The system tables, in which the gateway describes itself.

use transom_sdk::Type::{Float, Integer, Json, Text, Timestamp};
use transom_sdk::{Column, Interval, Schema, Type};

use super::{Entry, Kind, Object, Relation, Retention};
use crate::sql::ast::ObjectKind;

pub const SERVICES: &str = "sys.services";
pub const QUERIES: &str = "sys.queries";
pub const NODES: &str = "sys.nodes";
pub const OUTAGES: &str = "sys.outages";
pub const DEAD_LETTERS: &str = "sys.dead_letters";
pub const CALLS: &str = "sys.calls";
pub const ERRORS: &str = "sys.errors";

/// What a one-time `SELECT` can see of the two streams.
const RECENT: Retention =
    Retention { period: Interval { months: 0, days: 7, nanos: 0 }, max_rows: 10_000 };

pub(super) fn entries() -> impl Iterator<Item = Entry> {
    let services = [
        ("name", Text),
        ("interface", Text),
        ("state", Text),
        ("address", Text),
        ("attributes", Json),
        ("last_seen", Timestamp),
        ("reason", Text),
    ];
    let queries = [
        ("name", Text),
        ("state", Text),
        ("rows", Integer),
        ("state_bytes", Integer),
        ("lag", Float),
        ("errors", Integer),
        ("reason", Text),
    ];
    let nodes = [
        ("name", Text),
        ("kind", Text),
        ("state", Text),
        ("address", Text),
        ("parts", Json),
        ("reason", Text),
    ];
    let outages =
        [("source", Text), ("started", Timestamp), ("ended", Timestamp), ("reason", Text)];
    let dead_letters = [
        ("id", Integer),
        ("sink", Text),
        ("at", Timestamp),
        ("op", Text),
        ("data", Json),
        ("reason", Text),
    ];
    let calls = [
        ("key", Text),
        ("query", Text),
        ("service", Text),
        ("function", Text),
        ("input", Json),
        ("outcome", Text),
        ("error", Text),
        ("duration", Float),
    ];
    [
        entry(ObjectKind::Table, SERVICES, &services),
        entry(ObjectKind::Table, DEAD_LETTERS, &dead_letters),
        entry(ObjectKind::Table, QUERIES, &queries),
        entry(ObjectKind::Table, NODES, &nodes),
        entry(ObjectKind::Table, OUTAGES, &outages),
        entry(ObjectKind::Stream, CALLS, &calls),
        entry(ObjectKind::Stream, ERRORS, &[("source", Text), ("message", Text)]),
    ]
    .into_iter()
}

/// A table's first column is its key, and an outage's includes its start.
fn entry(kind: ObjectKind, name: &str, columns: &[(&str, Type)]) -> Entry {
    let is_stream = kind == ObjectKind::Stream;
    let mut columns: Vec<_> = columns.iter().map(|&(name, ty)| Column::new(name, ty)).collect();
    columns[0].is_key = !is_stream;
    columns[1].is_key = name == OUTAGES;
    let relation = Relation::new(
        Schema::new(name, columns, is_stream),
        Kind::System,
        is_stream.then_some(RECENT),
    );
    Entry {
        kind,
        name: name.into(),
        definition: String::new(),
        is_from_file: false,
        former: Default::default(),
        uses: Vec::new(),
        object: Object::Relation(relation),
    }
}
