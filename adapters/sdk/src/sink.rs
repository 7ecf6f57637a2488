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
