//! The table in which the database remembers which changes it has taken.
//!
//! A change is known by its gateway, its position and its time. The position alone would not do: a
//! gateway that is restored from a backup gives old numbers to new changes.

use std::collections::HashSet;

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Transaction};
use transom_sdk::{Position, Timestamp};

use crate::names::TableName;

/// A receipt goes once another that is this much later is this old itself. So the last ones before
/// an outage of any length outlast it. A crash repeats only a second or so.
const KEPT_FOR: &str = "interval '5 minutes'";

/// A row has the times of a run of changes, in nanoseconds, and the number of the last.
pub struct Receipts(TableName);

impl Receipts {
    pub fn beside(table: &TableName) -> Self {
        Self(table.beside("transom_receipts"))
    }

    pub async fn create(&self, transaction: &Transaction<'_>) -> Result<(), Error> {
        let table = self.0.to_string();
        // `IF NOT EXISTS` would need the right to create tables, even where there is nothing to do.
        let find = "SELECT WHERE to_regclass($1) IS NOT NULL";
        if transaction.query_typed(find, &[(&table, Type::TEXT)]).await?.is_empty() {
            let create = format!(
                "CREATE TABLE {table} (gateway text, sink bigint, last bigint,
                   written timestamptz DEFAULT clock_timestamp(), times bigint[] NOT NULL,
                   PRIMARY KEY (gateway, sink, written, last));
                 CREATE INDEX ON {table} (gateway, sink, last)"
            );
            transaction.batch_execute(&create).await?;
        }
        Ok(())
    }

    /// Notes the changes from `first` on, which have these `times`, and says of each whether it is new.
    pub async fn claim(
        &self,
        transaction: &Transaction<'_>,
        (gateway, first): (&str, Position),
        times: &[Timestamp],
    ) -> Result<Vec<bool>, Error> {
        let (table, times) = (&self.0, times.iter().map(|at| at.nanos()).collect::<Vec<_>>());
        let last = first.number + times.len() as i64 - 1;
        let (gateway, sink) = ((&gateway as _, Type::TEXT), (&first.backlog as _, Type::INT8));

        // The transaction of a connection that was lost may still be about to commit.
        let lock = "SELECT pg_advisory_xact_lock(hashtext($1), $2::integer)";
        transaction.execute_typed(lock, &[gateway.clone(), sink.clone()]).await?;
        let overlapping = format!(
            "SELECT last, times FROM {table}
             WHERE gateway = $1 AND sink = $2 AND last >= $3 AND last - cardinality(times) < $4"
        );
        let range =
            [gateway.clone(), sink.clone(), (&first.number, Type::INT8), (&last, Type::INT8)];
        let mut taken = HashSet::new();
        for row in transaction.query_typed(&overlapping, &range).await? {
            let (last, times): (i64, Vec<i64>) = (row.try_get(0)?, row.try_get(1)?);
            taken.extend(times.into_iter().rev().zip(0..).map(|(at, back)| (last - back, at)));
        }
        let numbered = (first.number..).zip(times.iter().copied());
        let is_new: Vec<_> = numbered.map(|change| !taken.contains(&change)).collect();

        if is_new.contains(&true) {
            let note = format!(
                "WITH old AS (DELETE FROM {table}
                   WHERE gateway = $1 AND sink = $2 AND written < (
                     SELECT max(written) - {KEPT_FOR} FROM {table}
                     WHERE gateway = $1 AND sink = $2 AND written < now() - {KEPT_FOR}))
                 INSERT INTO {table} (gateway, sink, last, times) VALUES ($1, $2, $3, $4)"
            );
            let values = [gateway, sink, (&last, Type::INT8), (&times, Type::INT8_ARRAY)];
            transaction.execute_typed(&note, &values).await?;
        }
        Ok(is_new)
    }
}
