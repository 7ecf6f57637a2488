//! Feeds one sink from its backlog, in order, through its target's outages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use transom_sdk::{Backoff, Change, Error, Host, Sink, SinkError};

use super::allowance::Allowance;
use super::backlog::Reader;
use super::port::{Port, shielded};

/// A write that takes longer counts as an outage.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(sink: Box<dyn Sink>, backlog: Reader, port: Arc<Port>) -> Result<(), Error> {
    let mut feeder = Feeder {
        sink,
        backlog,
        host: port.host(),
        port,
        refusals: Allowance::new(),
        reported_drops: 0,
        is_writing: false,
    };
    while let Ok(changes) = feeder.backlog.take(1).await {
        for change in changes {
            feeder.is_writing = true;
            feeder.write(change).await;
            feeder.is_writing = false;
        }
    }
    Ok(())
}

struct Feeder {
    sink: Box<dyn Sink>,
    backlog: Reader,
    host: Arc<dyn Host>,
    port: Arc<Port>,
    /// Also ends the loop in which a sink of `sys.errors` refuses the report of its own refusal.
    refusals: Allowance,
    reported_drops: u64,
    is_writing: bool,
}

impl Feeder {
    async fn write(&mut self, mut change: Change) {
        match self.port.handle.facilities.blobs.filled(&change.row).await {
            Ok(None) => {}
            Ok(Some(row)) => change.row = row.into(),
            Err(why) => return self.refused(why).await,
        }
        let mut outage: Option<Backoff> = None;
        loop {
            self.report_drops().await;
            match self.attempt(&change).await {
                Ok(()) => return,
                Err(SinkError::Away(why)) if outage.is_none() => {
                    self.port.problem(format!("rows wait until the target is back: {why}")).await;
                }
                Err(SinkError::Away(_)) => {}
                Err(why) => return self.refused(why).await,
            }
            outage.get_or_insert_default().wait().await;
        }
    }

    async fn attempt(&mut self, change: &Change) -> Result<(), SinkError> {
        match timeout(WRITE_TIMEOUT, shielded(self.sink.write(&self.host, change))).await {
            Ok(Ok(written)) => written,
            Ok(Err(panic)) => Err(SinkError::Refused(panic)),
            Err(_) => Err(SinkError::Away(Error::new("it took a minute without an answer"))),
        }
    }

    async fn refused(&mut self, why: impl std::fmt::Display) {
        let message = format!("a row was not written: {why}");
        if let Some(message) = self.refusals.pass(Instant::now(), message) {
            self.port.problem(message).await;
        }
    }

    async fn report_drops(&mut self) {
        let dropped = self.backlog.dropped();
        if dropped > self.reported_drops {
            let message = format!("the backlog is full; {dropped} rows have been dropped in all");
            if let Some(message) = self.refusals.pass(Instant::now(), message) {
                self.reported_drops = dropped;
                self.port.problem(message).await;
            }
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        let unwritten = self.backlog.len() + usize::from(self.is_writing);
        if unwritten > 0 {
            tracing::warn!("{}: stopped with {unwritten} rows not written", self.port.name);
        }
    }
}
