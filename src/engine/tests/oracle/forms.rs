//! SQL as people and programs write it gives what SQLite gives.

use rusqlite::Connection;
use rusqlite::types::Value as Theirs;
use transom_sdk::Value;

use super::dialect::{for_sqlite, for_transom};
use crate::engine::Output;
use crate::engine::tests::rig::{Rig, millis};

/// A statement per line. The rows of each query are compared in order.
const STATEMENTS: &str = include_str!("forms.sql");

fn ask_sqlite(sqlite: &Connection, statement: &str) -> Vec<Vec<Value>> {
    let ours = |value| match value {
        Theirs::Integer(number) => Value::from(number),
        Theirs::Real(number) => number.into(),
        Theirs::Text(text) => text.into(),
        Theirs::Null | Theirs::Blob(_) => Value::Null,
    };
    let mut statement = sqlite.prepare(statement).unwrap();
    let width = statement.column_count();
    let rows =
        statement.query_map([], |row| (0..width).map(|column| row.get(column).map(ours)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

fn ask_transom(rig: &mut Rig, statement: &str) -> Result<Vec<Vec<Value>>, String> {
    rig.try_run(statement).map_err(|error| error.message)?;
    let theirs = |value: &Value| match value {
        Value::Boolean(truth) => i64::from(*truth).into(),
        other => other.clone(),
    };
    let rows = rig.move_to(millis(0)).into_iter().flat_map(|output| match output {
        Output::Answered { answer, .. } => answer.unwrap().rows,
        _ => Vec::new(),
    });
    Ok(rows.map(|row| row.iter().map(theirs).collect()).collect())
}

#[test]
fn ordinary_sql_gives_what_sqlite_gives() {
    let (mut rig, sqlite) = (Rig::new(), Connection::open_in_memory().unwrap());
    let mut differences = Vec::new();
    for line in STATEMENTS.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let expected = ask_sqlite(&sqlite, &for_sqlite(line));
        let found = ask_transom(&mut rig, &for_transom(line));
        if found.as_ref() != Ok(&expected) {
            differences.push(format!("{line}\n  gives {found:?}\n  and not {expected:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
