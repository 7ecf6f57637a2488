//! What the server says of a table that is there.

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Transaction};

use crate::names::TableName;

const INSPECT: &str = "
    SELECT nspname::text, obj_description(attrelid, 'pg_class'),
           array_agg(attname::text), array_agg(format_type(atttypid, NULL)),
           coalesce(array_agg(attname::text) FILTER (WHERE attnum = ANY (indkey)), '{}')
    FROM pg_attribute
    JOIN pg_class ON pg_class.oid = attrelid
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    GROUP BY nspname, attrelid";

pub struct Existing {
    pub schema: String,
    pub comment: Option<String>,
    /// These two are by column.
    pub names: Vec<String>,
    pub types: Vec<String>,
    /// The columns of its primary key.
    pub key: Vec<String>,
}

impl Existing {
    pub async fn find(
        name: &TableName,
        transaction: &Transaction<'_>,
    ) -> Result<Option<Self>, Error> {
        let rows = transaction.query_typed(INSPECT, &[(&name.to_string(), Type::TEXT)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Self {
            schema: row.try_get(0)?,
            comment: row.try_get(1)?,
            names: row.try_get(2)?,
            types: row.try_get(3)?,
            key: row.try_get(4)?,
        }))
    }
}
