//! How requests reach the driver.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};
use transom_sdk::{Blob, Digest, Reading, Schema, Text, Value, Zone};

use super::driver::Driver;
use super::host::Facilities;
use super::inbox::{CAPACITY, Job};
use super::port::Ports;
use super::rules::Rules;
use super::{Failure, Watcher};
use crate::engine::{Answer, Decision, Input, Reconnect, ReloadError};
use crate::rules::Checked;

/// The way to a running gateway. It is cheap to clone.
#[derive(Clone)]
pub struct Handle {
    jobs: mpsc::Sender<Job>,
    pub(super) facilities: Arc<Facilities>,
}

impl Handle {
    pub(super) fn new(facilities: Facilities) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, inbox) = mpsc::channel(CAPACITY);
        (Self { jobs, facilities: Arc::new(facilities) }, inbox)
    }

    pub(super) fn ports(&self) -> Ports {
        Ports { facilities: self.facilities.clone(), inbox: Arc::new(self.jobs.clone()) }
    }

    pub fn zone(&self) -> &Zone {
        &self.facilities.zone
    }

    pub fn identity(&self) -> &str {
        transom_sdk::Host::identity(self.facilities.as_ref())
    }

    pub(super) fn waiting_jobs(&self) -> usize {
        CAPACITY - self.jobs.capacity()
    }

    pub(super) async fn tell(
        &self,
        job: impl FnOnce(&mut Driver) + Send + 'static,
    ) -> Result<(), Failure> {
        self.jobs.send(Job::Request(Box::new(job))).await.map_err(|_| Failure::Stopped)
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |driver| _ = reply.send(job(driver))).await?;
        answer.await.map_err(|_| Failure::Stopped)
    }

    /// Changes what differs from `rules`, or nothing, and says what it did.
    pub(super) async fn reload(
        &self,
        rules: &Checked<'_>,
    ) -> Result<Result<Vec<String>, ReloadError>, Failure> {
        let rules = Rules::from(rules);
        let follow = move |driver: &mut Driver| driver.follow(&rules, Reconnect::Changed);
        let changes = self.ask(|driver| driver.instant(follow)).await?;
        // A disk that fails is reported by itself, and the new rules run all the same.
        _ = self.facilities.store.barrier().wait().await;
        Ok(changes)
    }

    /// Puts a problem in `sys.errors` and in the log.
    pub async fn report(&self, source: &'static str, message: String) -> Result<(), Failure> {
        let problem = Input::Problem { source: source.into(), message };
        self.tell(move |driver| driver.feed(source, [problem])).await
    }

    pub async fn rows(&self, table: String) -> Result<Answer, Failure> {
        self.ask(move |driver| driver.rows(&table)).await?
    }

    /// The schema of a table or stream that requests may write to.
    pub async fn writable(&self, table: String) -> Result<Arc<Schema>, Failure> {
        self.ask(move |driver| driver.writable(&table)).await?
    }

    /// Inserts all of `rows` in one instant, or none. It returns once they are durable.
    pub async fn insert(
        &self,
        schema: Arc<Schema>,
        mut rows: Vec<Vec<Option<Value>>>,
    ) -> Result<(), Failure> {
        self.facilities.blobs.stow(rows.iter_mut().flatten().flatten().collect()).await;
        let readings = rows.into_iter().map(Reading::Row).collect();
        Ok(self.ask(move |driver| driver.insert(&schema, readings)).await??.wait().await?)
    }

    pub async fn watch(&self, table: String) -> Result<Watcher, Failure> {
        self.ask(move |driver| driver.watch(&table)).await?
    }

    /// The latest `limit` decisions that are wanted, oldest first.
    pub async fn decisions(
        &self,
        limit: usize,
        is_wanted: impl Fn(&Decision) -> bool + Send + 'static,
    ) -> Result<Vec<Decision>, Failure> {
        let latest = self.ask(move |driver| {
            let wanted = driver.engine.decisions().rev().filter(|decision| is_wanted(decision));
            wanted.take(limit).cloned().collect::<Vec<_>>()
        });
        Ok(latest.await?.into_iter().rev().collect())
    }

    pub async fn blob(&self, digest: Digest) -> Option<Blob> {
        self.facilities.blobs.fetch(digest).await
    }

    /// The blob behind a link that was given to an outside provider, until the link expires.
    pub async fn published(&self, token: &str) -> Option<Blob> {
        self.blob(self.facilities.published.find(token, Instant::now())?).await
    }

    /// The URL of the MQTT broker for statements that name none.
    #[cfg(feature = "demo")]
    pub async fn broker(&self) -> Result<String, transom_sdk::Error> {
        transom_sdk::Host::broker(self.facilities.as_ref()).await
    }

    /// The sources that are not listening yet. An answer also shows that the engine runs and the
    /// disk takes writes.
    pub async fn deaf_sources(&self) -> Result<Vec<Text>, Failure> {
        self.ask(|_| ()).await?;
        self.facilities.store.failure().map_or(Ok(()), |why| Err(Failure::CannotStore(why)))?;
        Ok(self.facilities.status.deaf.borrow().iter().cloned().collect())
    }

    /// Whether the engine has finished any work since this was last asked. It is given a trifle to
    /// do meanwhile, so that an idle one does not pass for hung.
    pub fn take_progress(&self) -> bool {
        let has_progressed = self.facilities.status.take_progress();
        let trifle = |driver: &mut Driver| driver.facilities.status.note_progress();
        _ = self.jobs.try_send(Job::Request(Box::new(trifle)));
        has_progressed
    }

    /// Waits until every source listens.
    pub async fn ready(&self) {
        _ = self.facilities.status.deaf.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Waits until the engine takes no more work.
    pub async fn closed(&self) {
        self.jobs.closed().await;
    }
}
