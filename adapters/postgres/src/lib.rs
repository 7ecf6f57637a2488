//! A PostgreSQL sink for Transom: a stream appends to a table, and a table is mirrored.
//!
//! Each batch is one transaction, which also notes its changes in a table of receipts. So a change
//! that is offered again, after a crash of either side, is recognised and passed over.

mod existing;
mod names;
mod receipts;
mod server;
mod sink;
mod table;

use transom_sdk::{Adapter, OptionError, Options, Schema, Sink};

/// `USING postgres`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Postgres;

impl Adapter for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        Ok(Box::new(sink::PostgresSink::new(schema, options)?))
    }
}
