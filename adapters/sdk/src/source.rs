use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Error, Host, Text, Value};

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
    /// Says that the source is listening: nothing sent from now on is missed, and what its sender
    /// had queued has been delivered. It ends an outage, as at the gateway's start.
    fn ready(&self);

    /// Says that the source has stopped listening, until it is next [ready](Self::ready).
    async fn interrupted(&self, _outage: Outage) {}

    /// Hands over one message, which is one instant. Waits while the gateway is behind.
    async fn deliver(&self, message: Message);

    /// Waits until every message delivered so far is durable, and so may be acknowledged.
    /// An error means that they may not be, as when the disk is full.
    async fn stored(&self) -> Result<(), Error>;

    /// Waits until the gateway has of its own accord stored the messages delivered so far, which it
    /// does within a second. [`Self::stored`] has it write at once, so a source whose sender is in
    /// no hurry for acknowledgements calls this first, and spares the disk.
    async fn next_commit(&self) {}

    /// Says that the sender will not again send a message whose [`Receipt::serial`] is below
    /// `before`, nor one from an earlier run. Their receipts are forgotten.
    async fn confirmed(&self, _before: u64) {}

    /// As [`deliver`](Self::deliver), for a sender that waits to hear whether its rows have entered.
    /// It hands over all of them or none. They are durable only once they are [stored](Self::stored).
    async fn submit(&self, readings: Vec<Reading>) -> Result<(), Declined> {
        self.deliver(Message { readings, ..Message::default() }).await;
        Ok(())
    }

    /// Whether no edit has replaced or removed the source. One that has is about to be dropped.
    fn is_current(&self) -> bool {
        true
    }

    /// The rows that the source's table has now, which may be from an earlier run. A source that
    /// finds out its keys as it goes needs them to delete what has gone meanwhile.
    async fn rows(&self) -> Vec<Vec<Value>> {
        Vec::new()
    }
}

/// Why rows that were [submitted](Inlet::submit) did not enter.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Declined {
    /// An edit has left their stream or table with no source, or the gateway is stopping.
    Closed,
    /// Their table does not take them.
    Refused(Error),
}

/// Why a source hears nothing.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Outage {
    /// For `sys.outages`.
    pub reason: Error,
    /// How long ago the source was last known to listen.
    pub silence: Duration,
    /// Whether the sender queues messages meanwhile. Timers that they could cancel wait for them.
    pub is_queued: bool,
}

impl Outage {
    /// One that begins now, and in which messages are lost.
    pub fn new(reason: Error) -> Self {
        Self { reason, silence: Duration::ZERO, is_queued: false }
    }
}

/// What one message from a device says.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Its rows.
    pub readings: Vec<Reading>,
    /// What could not be read, for `sys.errors`.
    pub problems: Vec<Error>,
    /// Whether it waited at its sender, and so may be as old as the source's last outage.
    pub is_queued: bool,
    /// How it is recognised, if its sender repeats what is not acknowledged.
    pub receipt: Option<Receipt>,
    /// Its topic, if its sender replays retained messages.
    pub topic: Option<Topic>,
}

/// Names a message that may come again. The gateway stores it in one commit with what the message
/// does, and passes over a repeat.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Receipt {
    /// The sender's number for the message. It may give that to a later one.
    pub id: u64,
    /// Stands for the content.
    pub checksum: u32,
    /// Above zero, and grows with each message of this run. See [`Inlet::confirmed`].
    pub serial: u64,
    /// Whether the sender says that it has sent the message before. If not, it is new.
    pub is_resent: bool,
}

impl Receipt {
    /// A receipt with these fields.
    pub fn new(id: u64, checksum: u32, serial: u64, is_resent: bool) -> Self {
        Self { id, checksum, serial, is_resent }
    }
}

/// A message's topic. The gateway remembers what each one retains, and passes over a replay that
/// is not news.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: Text,
    /// Stands for the message's content.
    pub checksum: u32,
    /// How the message relates to the retained one.
    pub retention: Retention,
}

impl Topic {
    /// A topic with these fields.
    pub fn new(name: impl Into<Text>, checksum: u32, retention: Retention) -> Self {
        Self { name: name.into(), checksum, retention }
    }
}

/// How a message relates to the one that its topic retains.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Retention {
    /// It is new, and not known to be retained.
    Plain,
    /// It is new, and is now the retained one.
    Retained,
    /// It is the retained one, of any age.
    Replayed {
        /// Whether it can have been published without the source's hearing of it.
        may_be_missed: bool,
    },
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
