use std::sync::Arc;

use async_trait::async_trait;

use crate::{Error, Host, Value};

/// Brings rows into a stream or a table.
#[async_trait]
pub trait Source: Send {
    /// Runs until it is dropped, and reconnects by itself. An error means that it never can work.
    async fn run(self: Box<Self>, host: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error>;

    /// Whether it may share the engine's thread, which saves a thread's wake-up for each message.
    ///
    /// It must then never block or work for long, nor mind waiting while a query does. That goes
    /// for the tasks that it spawns too.
    fn is_light(&self) -> bool {
        false
    }

    /// What it would deliver if `payload` were published on `topic`, or `None` if it does not
    /// listen there. Rule tests ask this of a source that is never run.
    fn dry_run(&self, _topic: &str, _payload: &[u8]) -> Option<Message> {
        None
    }
}

/// Where a [`Source`] hands over what it receives.
#[async_trait]
pub trait Inlet: Send + Sync {
    /// Says that the source is listening: nothing sent from now on is missed.
    fn ready(&self);

    /// Hands over one message, which is one instant. Waits while the gateway is behind.
    async fn deliver(&self, message: Message);

    /// Waits until every message delivered so far is durable, and so may be acknowledged.
    /// An error means that they may not be, as when the disk is full.
    async fn stored(&self) -> Result<(), Error>;
}

/// What one message from a device says.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Its rows.
    pub readings: Vec<Reading>,
    /// What could not be read, for `sys.errors`.
    pub problems: Vec<Error>,
}

/// One row of a [`Message`], with a place for each column of the schema.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// A row. Where a column is `None` a keyed table keeps its earlier value, and all else has NULL.
    Row(Vec<Option<Value>>),
    /// The row with this key left its table. Only the key's columns matter.
    Deletion(Vec<Option<Value>>),
}
