//! Feeds one sink from its backlog, in order, through its target's outages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use transom_sdk::{Backoff, Change, Error, Host, Sink, SinkError};

use super::allowance::Allowance;
use super::port::{Port, shielded};
use crate::store::Outlet;

/// A write or a flush that takes longer counts as an outage.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Changes are flushed and forgotten together. A batch is short, since a crash repeats it.
const BATCH: usize = 512;
const BATCH_TIME: Duration = Duration::from_millis(100);

pub async fn run(sink: Box<dyn Sink>, backlog: Outlet, port: Arc<Port>) -> Result<(), Error> {
    let mut feeder = Feeder {
        sink,
        reported_drops: backlog.dropped(),
        backlog,
        host: port.host(),
        port,
        refusals: Allowance::new(),
        outage: None,
    };
    while let Some((first, changes)) = feeder.backlog.next(BATCH).await {
        feeder.report_drops().await;
        let (done, away) = feeder.write_some(changes).await;
        if done > 0 {
            feeder.flush().await;
            feeder.backlog.confirm(first + done);
            feeder.outage = None;
        }
        if let Some(why) = away {
            feeder.pause(why).await;
        }
    }
    Ok(())
}

struct Feeder {
    sink: Box<dyn Sink>,
    backlog: Outlet,
    host: Arc<dyn Host>,
    port: Arc<Port>,
    /// Also ends the loop in which a sink of `sys.errors` refuses the report of its own refusal.
    refusals: Allowance,
    reported_drops: u64,
    outage: Option<Backoff>,
}

impl Feeder {
    /// Says how many changes were written or refused, and why no more if the target is away.
    async fn write_some(&mut self, changes: Vec<Change>) -> (i64, Option<Error>) {
        let (began, mut done) = (Instant::now(), 0);
        for change in changes {
            match self.write(change).await {
                Ok(()) => {}
                Err(SinkError::Away(why)) => return (done, Some(why)),
                Err(why) => self.refused(why).await,
            }
            done += 1;
            if began.elapsed() >= BATCH_TIME {
                break;
            }
        }
        (done, None)
    }

    async fn write(&mut self, mut change: Change) -> Result<(), SinkError> {
        let filled = self.port.handle.facilities.blobs.filled(&change.row).await;
        if let Some(row) = filled.map_err(SinkError::Refused)? {
            change.row = row.into();
        }
        match timeout(TIMEOUT, shielded(self.sink.write(&self.host, &change))).await {
            Ok(written) => written.map_err(SinkError::Refused)?,
            Err(_) => Err(SinkError::Away(no_answer())),
        }
    }

    async fn flush(&mut self) {
        loop {
            let flushed = timeout(TIMEOUT, shielded(self.sink.flush())).await;
            match flushed.unwrap_or_else(|_| Err(no_answer())).flatten() {
                Ok(()) => return,
                Err(why) => self.pause(why).await,
            }
            self.report_drops().await;
        }
    }

    async fn pause(&mut self, why: Error) {
        if self.outage.is_none() {
            self.port.problem(format!("rows wait until the target is back: {why}")).await;
        }
        self.outage.get_or_insert_default().wait().await;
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
            let message = format!(
                "the backlog is too long or too old; {dropped} rows have been dropped in all"
            );
            if let Some(message) = self.refusals.pass(Instant::now(), message) {
                self.reported_drops = dropped;
                self.port.problem(message).await;
            }
        }
    }
}

fn no_answer() -> Error {
    Error::new("it took a minute without an answer")
}
