//! The embedded broker's part of each commit. To the store its records are only keys and bytes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rusqlite::Connection;

use super::codec;

/// Encoded records by their keys. A key with none is deleted.
pub type BrokerChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

#[derive(Default)]
pub struct BrokerLink {
    pub take_changes: OnceLock<Box<dyn Fn() -> BrokerChanges + Send + Sync>>,
    /// The broker holds it while the engine runs messages that its own state has already taken in.
    pub between_commits: Arc<tokio::sync::Mutex<()>>,
}

/// The table is made by the first change.
pub fn write(connection: &Connection, changes: &BrokerChanges) -> rusqlite::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let create =
        "CREATE TABLE IF NOT EXISTS broker (key BLOB NOT NULL UNIQUE, record BLOB NOT NULL)";
    connection.prepare_cached(create)?.execute([])?;
    let mut delete = connection.prepare_cached("DELETE FROM broker WHERE key = ?")?;
    let mut put = connection.prepare_cached(
        "INSERT INTO broker VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET record = excluded.record",
    )?;
    for (key, record) in changes {
        match record {
            Some(record) => put.execute([key, &codec::pack(record)])?,
            None => delete.execute([key])?,
        };
    }
    Ok(())
}

#[cfg(feature = "broker")]
pub fn read<T: serde::de::DeserializeOwned>(connection: &Connection) -> anyhow::Result<Vec<T>> {
    if !connection.table_exists(None, "broker")? {
        return Ok(Vec::new());
    }
    let mut select = connection.prepare("SELECT record FROM broker")?;
    let rows = select.query_map([], |row| row.get::<_, Vec<u8>>(0))?;
    rows.map(|packed| codec::decode(&codec::unpack(&packed?)?)).collect()
}
