//! Writes one sink's backlog, in order, through its target's outages.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use transom_sdk::{Backoff, Change, Delivery, Error, Host, Position, Schema, Sink, SinkError};

use super::batch_size::BatchSize;
use super::triage::{Triage, Verdict};
use crate::ddl::DeadLetter;
use crate::gateway::metrics::SinkMetrics;
use crate::gateway::port::{Event, Port, catch_panic};
use crate::gateway::rate_limiter::RateLimiter;
use crate::store::{BacklogReader, SinkId};

/// A write or a flush that takes longer has failed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a target can ask to be left alone for.
const MAX_BUSY: Duration = Duration::from_secs(3600);
/// Changes are flushed and forgotten together. A batch is short, since a crash repeats it.
const BATCH: usize = 512;
const BATCH_TIME: Duration = Duration::from_millis(100);

pub async fn run(
    id: SinkId,
    sink: Box<dyn Sink>,
    backlog: BacklogReader,
    metrics: Arc<SinkMetrics>,
    port: Arc<Port>,
) -> Result<(), Error> {
    let Some(schema) = backlog.schema.clone() else { return Ok(()) };
    let delivery = sink.delivery();
    let mut writer = Writer {
        id,
        sink,
        delivery,
        batch_size: BatchSize::new(delivery.batch),
        last_write: None,
        reported_drops: backlog.dropped(),
        backlog,
        triage: Triage::new(!schema.is_stream),
        schema,
        host: port.host(),
        port,
        refusals: RateLimiter::new(),
        outage: None,
        unflushed: 0,
        metrics,
    };
    // One more than a batch shows whether that would end inside an instant.
    while let Some((first, changes)) = writer.backlog.next(BATCH.max(delivery.batch + 1)).await {
        // After a pause there may be more changes, or the backlog may be another sink's.
        if !writer.pause().await && writer.deliver(first, &changes).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// The gateway keeps no more dead letters for this sink, so the changes stay in its backlog.
struct Stopped;

struct Writer {
    id: SinkId,
    sink: Box<dyn Sink>,
    delivery: Delivery,
    batch_size: BatchSize,
    /// When the last write ended, if the sink wants a pause after each.
    last_write: Option<Instant>,
    backlog: BacklogReader,
    schema: Arc<Schema>,
    triage: Triage,
    host: Arc<dyn Host>,
    port: Arc<Port>,
    /// Also ends the loop in which a sink of `sys.errors` refuses the report of its own refusal.
    refusals: RateLimiter,
    reported_drops: u64,
    outage: Option<Backoff>,
    /// How many changes were written that the target may yet refuse.
    unflushed: u64,
    metrics: Arc<SinkMetrics>,
}

impl Writer {
    /// Writes some of the oldest `changes`, and deals with one that the target does not take.
    async fn deliver(&mut self, first: i64, changes: &[Change]) -> Result<(), Stopped> {
        self.report_drops().await;
        let (done, error) = match self.delivery.batch > 1 && !self.triage.was_sent_ahead(first) {
            true => self.write_batch(first, changes).await,
            false => self.write_some(first, changes).await,
        };
        let next = first + done as i64;
        if done > 0 {
            self.flush().await?;
            self.confirm(next);
        }
        match error {
            None => {}
            Some(SinkError::Away(why)) => self.back_off(&why, Duration::ZERO).await,
            Some(SinkError::Busy(why, pause)) => self.back_off(&why, pause.min(MAX_BUSY)).await,
            Some(error) => self.judge(next, &changes[done..], error).await?,
        }
        Ok(())
    }

    /// Says how many changes were written, and why the next was not.
    async fn write_some(&mut self, first: i64, changes: &[Change]) -> (usize, Option<SinkError>) {
        let began = Instant::now();
        let takes_turns = self.delivery.batch > 1 || !self.delivery.pause.is_zero();
        for (done, (number, change)) in (first..).zip(changes).enumerate() {
            let now = Instant::now();
            if done > 0 && (takes_turns || now - began >= BATCH_TIME) {
                return (done, None);
            }
            if !self.triage.was_sent_ahead(number) {
                match self.write(number, change).await {
                    Ok(()) => self.triage.written(number, now),
                    Err(error) => return (done, Some(error)),
                }
            }
        }
        (changes.len(), None)
    }

    /// As [`Self::write_some`], in one write. A change is blamed only once it has failed alone.
    async fn write_batch(&mut self, first: i64, changes: &[Change]) -> (usize, Option<SinkError>) {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (number, change) in (first..).zip(self.batch_size.cut(changes)) {
            if bytes >= BatchSize::MAX_BYTES || self.triage.was_sent_ahead(number) {
                break;
            }
            let change = match self.with_blobs(change).await {
                Ok(filled) => filled.unwrap_or_else(|| change.clone()),
                Err(error) if batch.is_empty() => return (0, Some(error)),
                Err(_) => break,
            };
            bytes += change.row.iter().map(|value| value.footprint()).sum::<usize>();
            batch.push(change);
        }
        match self.offer(first, &batch).await {
            Ok(()) => {
                let now = Instant::now();
                (first..).take(batch.len()).for_each(|number| self.triage.written(number, now));
                self.batch_size.grow();
                (batch.len(), None)
            }
            Err(SinkError::Refused(_) | SinkError::Failed(_)) if batch.len() > 1 => {
                self.batch_size.halve(batch.len());
                (0, None)
            }
            Err(error) => (0, Some(error)),
        }
    }

    /// Waits for what is left of the sink's pause between writes, and says whether any was.
    async fn pause(&mut self) -> bool {
        let Some(last_write) = self.last_write.take() else { return false };
        sleep(self.delivery.pause.saturating_sub(last_write.elapsed())).await;
        true
    }

    /// Deals with an `error` that the first of `changes` may be to blame for.
    async fn judge(
        &mut self,
        first: i64,
        changes: &[Change],
        error: SinkError,
    ) -> Result<(), Stopped> {
        let end = first + changes.len() as i64;
        let newest = self.backlog.newest().filter(|(number, _)| *number >= end);
        let (is_refusal, why) = (matches!(error, SinkError::Refused(_)), Error::new(error));
        let later = (first + 1..end).chain(newest.as_ref().map(|(number, _)| *number));
        let verdict = self.triage.failed(first, is_refusal, later, Instant::now());
        match verdict {
            Verdict::Retry => {}
            Verdict::Probe(number) => {
                let newest = newest.as_ref().map(|(_, change)| change);
                if let Some(change) = changes.get((number - first) as usize).or(newest) {
                    self.probe(number, change).await?;
                }
            }
            Verdict::GiveUp => {
                self.give_up(vec![(changes[0].clone(), why)]).await?;
                self.confirm(first + 1);
                return Ok(());
            }
        }
        self.note_outage(&why).await;
        sleep(self.triage.pause(Instant::now())).await;
        Ok(())
    }

    async fn probe(&mut self, number: i64, change: &Change) -> Result<(), Stopped> {
        self.pause().await;
        match self.write(number, change).await {
            Ok(()) => {
                self.flush().await?;
                self.triage.overtaken(number, Instant::now());
            }
            Err(SinkError::Busy(why, pause)) => self.back_off(&why, pause.min(MAX_BUSY)).await,
            Err(_) => {}
        }
        Ok(())
    }

    fn confirm(&mut self, until: i64) {
        self.backlog.confirm(until);
        self.outage = None;
        self.metrics.is_away.store(false, Relaxed);
    }

    async fn write(&mut self, number: i64, change: &Change) -> Result<(), SinkError> {
        let filled = self.with_blobs(change).await?;
        self.offer(number, std::slice::from_ref(filled.as_ref().unwrap_or(change))).await
    }

    /// `change` with the bytes of its blobs, if it lacks any.
    async fn with_blobs(&mut self, change: &Change) -> Result<Option<Change>, SinkError> {
        let filled = self.port.shared.blobs.resolve(&change.row).await;
        let filled = filled.map_err(SinkError::Refused)?;
        Ok(filled.map(|row| Change::new(change.at, row.into(), change.is_deletion)))
    }

    async fn offer(&mut self, first: i64, changes: &[Change]) -> Result<(), SinkError> {
        let writing = match changes {
            [change] if self.delivery.batch <= 1 => self.sink.write(&self.host, change),
            _ => self.sink.write_batch(&self.host, Position::new(self.id, first), changes),
        };
        let written = timeout(WRITE_TIMEOUT, catch_panic(writing)).await;
        self.last_write = (!self.delivery.pause.is_zero()).then(Instant::now);
        written.map_err(|_| SinkError::Failed(no_answer()))?.map_err(SinkError::Refused)??;
        self.unflushed += changes.len() as u64;
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Stopped> {
        loop {
            let flushed = timeout(WRITE_TIMEOUT, catch_panic(self.sink.flush())).await;
            match flushed.unwrap_or_else(|_| Err(no_answer())).flatten() {
                Ok(()) => break,
                Err(why) => self.back_off(&why, Duration::ZERO).await,
            }
            self.report_drops().await;
        }
        let refused = self.sink.take_refusals();
        let written = std::mem::take(&mut self.unflushed).saturating_sub(refused.len() as u64);
        self.metrics.written.fetch_add(written, Relaxed);
        if refused.is_empty() { Ok(()) } else { self.give_up(refused).await }
    }

    async fn note_outage(&mut self, why: &Error) -> &mut Backoff {
        self.metrics.is_away.store(true, Relaxed);
        if self.outage.is_none() {
            self.report(format!("rows wait until the target is back: {why}")).await;
        }
        self.outage.get_or_insert_default()
    }

    async fn back_off(&mut self, why: &Error, at_least: Duration) {
        let backoff = self.note_outage(why).await;
        tokio::join!(backoff.wait(), sleep(at_least));
    }

    /// Once this returns, a commit that forgets the changes also has their dead letters.
    async fn give_up(&mut self, changes: Vec<(Change, Error)>) -> Result<(), Stopped> {
        let letters: Vec<_> =
            changes.iter().map(|(it, why)| DeadLetter::new(&self.schema, it, why)).collect();
        let (kept, is_kept) = oneshot::channel();
        self.port.tell(Event::GivenUp(letters, kept)).await;
        is_kept.await.map_err(|_| Stopped)?;
        self.metrics.refused.fetch_add(changes.len() as u64, Relaxed);
        for (_, why) in changes {
            self.report(format!("a row was not written: {why}; see sys.dead_letters")).await;
        }
        Ok(())
    }

    /// Says whether the problem got past the limit on how many are reported.
    async fn report(&mut self, problem: String) -> bool {
        let Some(problem) = self.refusals.pass(Instant::now(), problem) else { return false };
        self.port.problem(problem).await;
        true
    }

    async fn report_drops(&mut self) {
        let dropped = self.backlog.dropped();
        self.metrics.dropped.store(dropped, Relaxed);
        if dropped > self.reported_drops {
            let problem =
                format!("the backlog is out of room; {dropped} rows have been dropped in all");
            if self.report(problem).await {
                self.reported_drops = dropped;
            }
        }
    }
}

fn no_answer() -> Error {
    Error::new("it took a minute without an answer")
}
