//! The [`Discovery`] that every adapter for DNS-SD devices shares.

mod device;
mod exam;
mod identity;
mod pulse;
mod selector;
#[cfg(test)]
mod tests;
mod tracker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{Announcement, Discovery, Error, Host, OptionError, Options, Registry, Service, Text};
pub use exam::Candidate;
use exam::{Entrant, Exams, Trusted};
use selector::Selector;
use tracker::{Connect, Output, Ping, Tracker};

/// Pings overlap, so that a slow device's late answer still counts.
const PING_TIMEOUT: Duration = Duration::from_secs(6);

/// Finds devices by DNS-SD, and follows each through changes of address, name and health.
///
/// A device is found as soon as it is announced. It is lost when it says goodbye or leaves three
/// of [`Service::ping`] in a row unanswered, and found again when it answers.
pub struct DnsSd {
    service_type: Text,
    selector: Selector,
    has_login: bool,
    connect: Connect<Arc<dyn Candidate>>,
}

impl DnsSd {
    /// Reads the options `browse`, which defaults to `service_type`, and `match`.
    ///
    /// `connect` makes the service for a device at an address, and does no I/O.
    pub fn new(
        options: &mut Options,
        service_type: &str,
        connect: impl Fn(SocketAddr) -> Arc<dyn Service> + Send + 'static,
    ) -> Result<Self, OptionError> {
        Self::as_announced(options, service_type, move |address, _| connect(address))
    }

    /// As [`new`](Self::new), for a service that depends on [`Announcement::path`].
    pub fn as_announced(
        options: &mut Options,
        service_type: &str,
        connect: impl Fn(SocketAddr, &Announcement) -> Arc<dyn Service> + Send + 'static,
    ) -> Result<Self, OptionError> {
        Self::examining(options, service_type, move |address, seen| {
            Arc::new(Trusted(connect(address, seen)))
        })
    }

    /// As [`new`](Self::new), but a device is found only once it has been examined.
    pub fn examining(
        options: &mut Options,
        service_type: &str,
        connect: impl Fn(SocketAddr, &Announcement) -> Arc<dyn Candidate> + Send + 'static,
    ) -> Result<Self, OptionError> {
        let browse = options.parsed_with("browse", selector::service_type)?;
        Ok(Self {
            service_type: browse.unwrap_or_else(|| service_type.into()),
            selector: options.parsed("match")?.unwrap_or_default(),
            has_login: identity::has_login(options),
            connect: Box::new(connect),
        })
    }
}

#[async_trait]
impl Discovery for DnsSd {
    async fn run(
        self: Box<Self>,
        host: Arc<dyn Host>,
        registry: Arc<dyn Registry>,
    ) -> Result<(), Error> {
        let mut sightings = host.browse(&self.service_type)?;
        let mut tracker = Tracker::new(self.selector, self.connect, fastrand::Rng::new());
        let mut pings = JoinSet::new();
        let mut exams = Exams::new(host.clone(), registry.clone());
        loop {
            let deadline = tracker.next_deadline();
            tokio::select! {
                // Answers first: after a stall they must be counted before their deadlines are.
                biased;
                Some(ended) = pings.join_next() => {
                    if let Ok(Some((ping, is_answered))) = ended {
                        tracker.handle_ping(&ping, is_answered, Instant::now());
                    }
                }
                Some(verdict) = exams.next() => exams.publish(verdict).await,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    tracker.handle_timeout(Instant::now());
                }
                sighting = sightings.next() => {
                    let sighting = sighting.ok_or_else(|| Error::new("browsing has stopped"))?;
                    tracker.handle_sighting(sighting, Instant::now());
                }
            }
            while let Some(output) = tracker.poll() {
                match output {
                    Output::Found { name, attributes, service, rival, host, ip } => {
                        let to_identify = self.has_login.then_some((host, ip));
                        exams.start(Entrant {
                            name,
                            attributes,
                            candidate: service,
                            rival,
                            to_identify,
                        });
                    }
                    Output::Lost(name) => exams.end(&name).await,
                    Output::Problem(problem) => registry.report(problem).await,
                    Output::Ping(ping, service) => {
                        pings.spawn(send(ping, service, host.clone()));
                    }
                }
            }
        }
    }
}

/// Whether the ping was answered or refused; nothing if it met silence.
async fn send(ping: Ping, device: Arc<dyn Candidate>, host: Arc<dyn Host>) -> Option<(Ping, bool)> {
    let result = timeout(PING_TIMEOUT, device.ping(&host)).await.ok()?;
    Some((ping, result.is_ok()))
}
