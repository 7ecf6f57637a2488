//! Writes one sink's backlog, in order, through its target's outages.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use transom_sdk::{Backoff, Change, Error, Host, Sink, SinkError};

use crate::gateway::metrics::SinkMetrics;
use crate::gateway::port::{Port, catch_panic};
use crate::gateway::rate_limiter::RateLimiter;
use crate::store::BacklogReader;

/// A write or a flush that takes longer counts as an outage.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Changes are flushed and forgotten together. A batch is short, since a crash repeats it.
const BATCH: usize = 512;
const BATCH_TIME: Duration = Duration::from_millis(100);
/// How often the target must fail on a change before it is tried with later ones.
const FAILURES_TO_SUSPECT: u32 = 6;
/// More changes than this in a row that the target fails on are an outage.
const MAX_SUSPECTS: usize = 10;
/// How often a suspect is tried again once the target is known to work.
const SUSPECT_RETRIES: usize = 3;

pub async fn run(
    sink: Box<dyn Sink>,
    backlog: BacklogReader,
    metrics: Arc<SinkMetrics>,
    port: Arc<Port>,
) -> Result<(), Error> {
    let mut writer = Writer {
        sink,
        reported_drops: backlog.dropped(),
        backlog,
        host: port.host(),
        port,
        refusals: RateLimiter::new(),
        outage: None,
        failures: 0,
        unflushed: 0,
        metrics,
    };
    while let Some((first, changes)) = writer.backlog.next(BATCH).await {
        writer.report_drops().await;
        let (done, away) = writer.write_some(&changes).await;
        if done > 0 {
            writer.flush().await;
            writer.backlog.confirm(first + done as i64);
            (writer.outage, writer.failures) = (None, 0);
            writer.metrics.is_away.store(false, Relaxed);
        }
        if let Some(why) = away {
            writer.pause(why).await;
        }
    }
    Ok(())
}

struct Writer {
    sink: Box<dyn Sink>,
    backlog: BacklogReader,
    host: Arc<dyn Host>,
    port: Arc<Port>,
    /// Also ends the loop in which a sink of `sys.errors` refuses the report of its own refusal.
    refusals: RateLimiter,
    reported_drops: u64,
    outage: Option<Backoff>,
    /// How often the target has failed on the oldest change.
    failures: u32,
    /// How many changes were written that the target may yet refuse.
    unflushed: u64,
    metrics: Arc<SinkMetrics>,
}

impl Writer {
    /// Says how many changes were written or refused, and why no more if the target is away.
    async fn write_some(&mut self, changes: &[Change]) -> (usize, Option<Error>) {
        let began = Instant::now();
        for (done, change) in changes.iter().enumerate() {
            if done > 0 && began.elapsed() >= BATCH_TIME {
                return (done, None);
            }
            match self.write(change).await {
                Ok(()) => {}
                Err(SinkError::Failed(why)) if done == 0 => {
                    return self
                        .skip_poison(changes)
                        .await
                        .map_or((0, Some(why)), |done| (done, None));
                }
                Err(SinkError::Away(why) | SinkError::Failed(why)) => return (done, Some(why)),
                Err(why) => self.refused(why).await,
            }
        }
        (changes.len(), None)
    }

    /// Tells a change that the target cannot take from an outage, by whether it takes a later one.
    /// If it does, this says how many changes are dealt with.
    async fn skip_poison(&mut self, changes: &[Change]) -> Option<usize> {
        self.failures = self.failures.saturating_add(1);
        if self.failures < FAILURES_TO_SUSPECT {
            return None;
        }
        for (suspects, change) in changes.iter().enumerate().skip(1).take(MAX_SUSPECTS) {
            match self.write(change).await {
                Ok(()) => {}
                Err(SinkError::Away(_)) => return None,
                Err(_) => continue,
            }
            for suspect in &changes[..suspects] {
                self.write_or_give_up(suspect).await?;
            }
            return Some(suspects + 1);
        }
        None
    }

    /// Gives nothing if the target is away.
    async fn write_or_give_up(&mut self, change: &Change) -> Option<()> {
        for retries in (0..SUSPECT_RETRIES).rev() {
            match self.write(change).await {
                Ok(()) => break,
                Err(SinkError::Away(_)) => return None,
                Err(_) if retries > 0 => {}
                Err(why) => self.refused(why).await,
            }
        }
        Some(())
    }

    async fn write(&mut self, change: &Change) -> Result<(), SinkError> {
        let filled = self.port.shared.blobs.resolve(&change.row).await;
        let filled = filled.map_err(SinkError::Refused)?;
        let filled = filled.map(|row| Change::new(change.at, row.into(), change.is_deletion));
        let writing = self.sink.write(&self.host, filled.as_ref().unwrap_or(change));
        let written = timeout(WRITE_TIMEOUT, catch_panic(writing)).await;
        written.map_err(|_| SinkError::Away(no_answer()))?.map_err(SinkError::Refused)??;
        self.unflushed += 1;
        Ok(())
    }

    async fn flush(&mut self) {
        loop {
            let flushed = timeout(WRITE_TIMEOUT, catch_panic(self.sink.flush())).await;
            match flushed.unwrap_or_else(|_| Err(no_answer())).flatten() {
                Ok(()) => break,
                Err(why) => self.pause(why).await,
            }
            self.report_drops().await;
        }
        for why in self.sink.take_refusals() {
            self.unflushed = self.unflushed.saturating_sub(1);
            self.refused(why).await;
        }
        self.metrics.written.fetch_add(std::mem::take(&mut self.unflushed), Relaxed);
    }

    async fn pause(&mut self, why: Error) {
        self.metrics.is_away.store(true, Relaxed);
        if self.outage.is_none() {
            self.port.problem(format!("rows wait until the target is back: {why}")).await;
        }
        self.outage.get_or_insert_default().wait().await;
    }

    async fn refused(&mut self, why: impl std::fmt::Display) {
        self.metrics.refused.fetch_add(1, Relaxed);
        let message = format!("a row was not written: {why}");
        if let Some(message) = self.refusals.pass(Instant::now(), message) {
            self.port.problem(message).await;
        }
    }

    async fn report_drops(&mut self) {
        let dropped = self.backlog.dropped();
        self.metrics.dropped.store(dropped, Relaxed);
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
