use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Error, Host, Timestamp, Value};

/// Takes the changes of a table, stream or query out of the gateway.
#[async_trait]
pub trait Sink: Send {
    /// Starts whatever others must be able to reach before the first change, such as a server.
    ///
    /// The gateway calls it once. It reports an error, and goes on to write all the same.
    async fn open(&mut self, _: &Arc<dyn Host>) -> Result<(), Error> {
        Ok(())
    }

    /// Writes one change. The gateway holds later ones back, in order, until this returns.
    async fn write(&mut self, host: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError>;

    /// Writes all of `changes` or none. It takes the place of [`write`](Self::write) in a sink whose
    /// [`Delivery::batch`] is above one. The numbers of the changes count up from that of `first`.
    ///
    /// If it is refused or fails, the gateway offers halves until it has the change at fault.
    async fn write_batch(
        &mut self,
        _host: &Arc<dyn Host>,
        _first: Position,
        _changes: &[Change],
    ) -> Result<(), SinkError> {
        Err(SinkError::Away(Error::new("its adapter asks for batches, and takes none")))
    }

    /// How it wants its changes. The gateway asks before it opens the sink.
    fn delivery(&self) -> Delivery {
        Delivery::default()
    }

    /// Makes the changes written so far survive a power cut, where writing alone does not.
    ///
    /// The gateway calls it before it forgets them. After an error it calls again, later.
    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The changes that were refused after [`write`](Self::write) had let them go, as one that does
    /// not wait for its target's answer has, each with why. The gateway asks after each flush.
    fn take_refusals(&mut self) -> Vec<(Change, Error)> {
        Vec::new()
    }

    /// Whether it may share the engine's thread, as [a source](crate::Source::is_light) may.
    fn is_light(&self) -> bool {
        false
    }

    /// What it would send for this change. Rule tests ask this of a sink that never writes.
    fn dry_run(&self, _: &Change) -> Result<Outgoing, Error> {
        Err(Error::new("its adapter cannot show what it would send"))
    }
}

/// How a [`Sink`] is given its changes. By default they come one by one, as fast as it takes them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Delivery {
    /// The most changes in one [`Sink::write_batch`]. None waits for a batch to fill.
    pub batch: usize,
    /// The least time from the end of one write to the start of the next.
    pub pause: Duration,
    /// Whether it tells a repeat by its [`Position`] and its time. Each change is then on the
    /// gateway's disk before it is offered, so that a crash alters neither.
    pub deduplicates: bool,
    /// Whether it keeps a copy of a table. After an edit that adds or renames a column, each row
    /// with a value there then leaves as it was, and enters as it is. A row that is replaced by one
    /// with the same primary key does not leave first.
    pub mirrors: bool,
}

/// Where a change is among all that a gateway gives to sinks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// Tells a sink's backlog from those of the other sinks. It lasts through edits and restarts.
    pub backlog: i64,
    /// Counts the changes of that backlog from zero. A table's first changes are all its rows.
    pub number: i64,
}

impl Position {
    /// The change `number` of `backlog`.
    pub fn new(backlog: i64, number: i64) -> Self {
        Self { backlog, number }
    }
}

/// What a [`Sink`] would send.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Outgoing {
    /// Where to, such as a topic or the path of a URL.
    pub to: String,
    /// The message's bytes.
    pub payload: Vec<u8>,
}

impl Outgoing {
    /// `payload`, on its way `to` a topic or the like.
    pub fn new(to: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { to: to.into(), payload: payload.into() }
    }
}

/// A row that entered or left.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// The instant that it belongs to.
    pub at: Timestamp,
    /// A value for each column of the schema.
    pub row: Arc<[Value]>,
    /// Whether the row left its table.
    pub is_deletion: bool,
}

impl Change {
    /// The arrival of `row`, or its leaving if `is_deletion`.
    pub fn new(at: Timestamp, row: Arc<[Value]>, is_deletion: bool) -> Self {
        Self { at, row, is_deletion }
    }
}

/// Why a change was not written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// The target is away. The gateway offers the same change again later.
    #[error(transparent)]
    Away(Error),
    /// The target has asked to be left alone for this long. It is then offered the same change.
    #[error("{0}")]
    Busy(Error, Duration),
    /// The target failed, in a way that this change may or may not have caused. The gateway offers
    /// it again, and gives it up only once the target takes later changes and still fails on this.
    #[error(transparent)]
    Failed(Error),
    /// This change can never be written. The gateway keeps it as a dead letter, and goes on.
    #[error(transparent)]
    Refused(Error),
}
