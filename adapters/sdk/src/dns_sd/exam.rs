//! The step between being announced and being found.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, AbortHandle, Abortable, BoxStream, SelectAll, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::identity::identify;
use crate::{Backoff, Error, Found, Host, Registry, Service, Text, Value};

/// Few enough that a crowd of devices does not use up the process's descriptors.
const AT_ONCE: usize = 64;
const EXAM_TIMEOUT: Duration = Duration::from_secs(10);

/// An announced device that must be asked what it offers before it is found.
#[async_trait]
pub trait Candidate: Send + Sync {
    /// Asks for a sign of life, as [`Service::ping`] does.
    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error>;

    /// The device as a service, or `None` if it is of another kind. It may add to `attributes`.
    ///
    /// This is asked whenever the device is announced, changes its announcement or comes back. An
    /// error is reported once, and the device is asked again with back-off. It has not been
    /// admitted, so send it no password.
    async fn examine(
        &self,
        host: &Arc<dyn Host>,
        attributes: &mut Vec<(Text, Value)>,
    ) -> Result<Option<Arc<dyn Service>>, Error>;
}

/// A device whose announcement is all that needs to be known.
pub struct Trusted(pub Arc<dyn Service>);

#[async_trait]
impl Candidate for Trusted {
    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.0.ping(host).await
    }

    async fn examine(
        &self,
        _: &Arc<dyn Host>,
        _: &mut Vec<(Text, Value)>,
    ) -> Result<Option<Arc<dyn Service>>, Error> {
        Ok(Some(self.0.clone()))
    }
}

/// A device as the tracker knows it.
pub struct Entrant {
    pub name: Text,
    pub attributes: Vec<(Text, Value)>,
    pub candidate: Arc<dyn Candidate>,
    pub rival: Option<Text>,
    /// Its announced host and its address, if it would be sent a login.
    pub to_identify: Option<(Option<Text>, IpAddr)>,
}

/// A device's name, and what one attempt to examine it gave.
pub type Verdict = (Text, Result<Option<Found>, Error>);

/// The examinations of one discovery, and what its registry has been told of them.
pub struct Exams {
    host: Arc<dyn Host>,
    registry: Arc<dyn Registry>,
    room: Arc<Semaphore>,
    under_way: SelectAll<Abortable<BoxStream<'static, Verdict>>>,
    records: HashMap<Text, Record>,
}

struct Record {
    exam: AbortHandle,
    is_found: bool,
    reported: Option<Error>,
}

impl Exams {
    pub fn new(host: Arc<dyn Host>, registry: Arc<dyn Registry>) -> Self {
        let room = Arc::new(Semaphore::new(AT_ONCE));
        Self { host, registry, room, under_way: SelectAll::new(), records: HashMap::new() }
    }

    /// Examines a device. If it was found before, it stays so until the verdict.
    pub fn start(&mut self, entrant: Entrant) {
        let name = entrant.name.clone();
        let (attempts, exam) =
            stream::abortable(attempts(entrant, self.host.clone(), self.room.clone()));
        self.under_way.push(attempts);
        let earlier = self.records.remove(&name).inspect(|record| record.exam.abort());
        let (is_found, reported) = earlier.map(|r| (r.is_found, r.reported)).unwrap_or_default();
        self.records.insert(name, Record { exam, is_found, reported });
    }

    /// The device has gone.
    pub async fn end(&mut self, name: &Text) {
        let record = self.records.remove(name).inspect(|record| record.exam.abort());
        if record.is_some_and(|record| record.is_found) {
            self.registry.lost(name).await;
        }
    }

    /// The next verdict, or at once `None` if no device is being examined.
    pub async fn next(&mut self) -> Option<Verdict> {
        self.under_way.next().await
    }

    /// Tells the registry what a verdict changes.
    pub async fn publish(&mut self, (name, verdict): Verdict) {
        let Some(record) = self.records.get_mut(&name) else { return };
        let problem = verdict.as_ref().err().cloned();
        if let Some(why) = problem.as_ref().filter(|_| problem != record.reported) {
            self.registry.report(Error::new(format!("`{name}`: {why}"))).await;
        }
        record.reported = problem;
        let found = verdict.ok().flatten();
        let was_found = std::mem::replace(&mut record.is_found, found.is_some());
        match found {
            Some(found) => self.registry.found(found).await,
            None if was_found => self.registry.lost(&name).await,
            None => {}
        }
    }
}

/// A verdict for each attempt, up to the first that is no error.
fn attempts(
    entrant: Entrant,
    host: Arc<dyn Host>,
    room: Arc<Semaphore>,
) -> BoxStream<'static, Verdict> {
    let first = Some((entrant, host, room, None::<Backoff>));
    let attempts = stream::unfold(first, |next| async {
        let (entrant, host, room, mut backoff) = next?;
        if let Some(backoff) = &mut backoff {
            backoff.wait().await;
        }
        let (name, verdict) = (entrant.name.clone(), entrant.examine(&host, &room).await);
        let again =
            verdict.is_err().then(|| (entrant, host, room, backoff.or(Some(<_>::default()))));
        Some(((name, verdict), again))
    });
    attempts.boxed()
}

impl Entrant {
    async fn examine(
        &self,
        host: &Arc<dyn Host>,
        room: &Semaphore,
    ) -> Result<Option<Found>, Error> {
        let _turn = room.acquire().await;
        let mut attributes = self.attributes.clone();
        let service = timeout(EXAM_TIMEOUT, self.candidate.examine(host, &mut attributes)).await;
        let service = service.map_err(|_| Error::new("it did not say what it offers"))??;
        let identity = match &self.to_identify {
            Some((announced, ip)) => Some(identify(announced.as_ref(), *ip).await?),
            None => None,
        };
        let (name, rival) = (self.name.clone(), self.rival.clone());
        Ok(service.map(|service| Found { name, attributes, service, rival, identity }))
    }
}
