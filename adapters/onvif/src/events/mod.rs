//! A camera's events, which are pulled from a subscription.

mod filter;
pub mod message;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until};
use transom_pantilt::unclear;
use transom_sdk::{Backoff, CallError, Error, ServiceLink};
use url::Url;

use crate::client::{Client, Failure};
use crate::operation::Reference;
use crate::session::Session;
pub use filter::Bindings;
use filter::Filter;
use message::Notification;

/// Cameras have room for few subscriptions, so one that is left behind should soon end.
const LEASE: Duration = Duration::from_secs(120);
const RENEW_EVERY: Duration = Duration::from_secs(80);
/// How long a pull asks the camera to wait for an event.
const PULL_WAIT: Duration = Duration::from_secs(8);
/// The least time between pulls, for cameras that answer at once with nothing.
const PULL_GAP: Duration = Duration::from_millis(250);
/// A pull that lasted this long and was then cut is how some cameras say that they have no event.
const IDLE_HANG_UP: Duration = Duration::from_secs(1);
/// The pause after a camera has turned a subscription down. It grows fast, since the camera
/// may count that as a wrong login.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);
const PAUSE_GROWTH: u32 = 8;

pub struct Events {
    filter: Mutex<Filter>,
}

impl Events {
    pub fn new(bindings: Arc<Bindings>) -> Self {
        Self { filter: Mutex::new(Filter::new(bindings)) }
    }

    /// Whether the interface has any that a camera can raise.
    pub fn are_wanted(&self) -> bool {
        !self.filter.lock().is_empty()
    }

    /// Reports events, and subscribes anew whenever it must. It ends only if there never can be any.
    ///
    /// `session` logs in afresh. So a password that has been changed is retried there alone, and
    /// does not lock the account from here too.
    pub async fn report<F>(
        &self,
        camera: &Client,
        session: impl Fn() -> F,
        link: &dyn ServiceLink,
    ) -> &'static str
    where
        F: Future<Output = Result<Arc<Session>, CallError>>,
    {
        let (mut backoff, mut reported, mut pause) = (Backoff::default(), None, SHORTEST_PAUSE);
        loop {
            backoff.wait().await;
            let Ok(session) = session().await else { continue };
            let Some(service) = &session.events else {
                return "the camera has no event service, and so raises no events";
            };
            let mut pulls = 0;
            let failure = match self.subscribe(camera, &session, service).await {
                Ok(subscription) => self.follow(&subscription, link, &mut pulls).await,
                Err(failure) => failure,
            };
            // A subscription that worked is lost at each restart of the camera, which is no fault.
            if pulls > 0 {
                (reported, pause) = (None, SHORTEST_PAUSE);
                continue;
            }
            let is_refused = !matches!(failure, Failure::Other(_));
            let why = Error::new(format!("no events: {}", CallError::from(failure)));
            if reported.replace(why.clone()).as_ref() != Some(&why) {
                link.report(why).await;
            }
            if is_refused {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * PAUSE_GROWTH);
            }
        }
    }

    async fn subscribe(
        &self,
        camera: &Client,
        session: &Session,
        service: &Url,
    ) -> Result<Subscription, Failure> {
        let client = Arc::new(Client::new(&camera.web, camera.device.clone()));
        let reference = client.call(service, &message::subscribe(service.as_str(), LEASE)).await?;
        let why = || unclear(format!("{} names a subscription by no URL", client.label()));
        let url = session.locator.service(&reference.address).ok_or_else(why)?;
        self.filter.lock().subscribed(Instant::now());
        Ok(Subscription { client, url, reference })
    }

    /// Pulls until that fails, and counts the pulls that did not.
    async fn follow(
        &self,
        from: &Subscription,
        link: &dyn ServiceLink,
        pulls: &mut u64,
    ) -> Failure {
        let mut renewed = Instant::now();
        loop {
            let began = Instant::now();
            let notifications = match from.pull().await {
                Ok(notifications) => notifications,
                Err(failure) => return failure,
            };
            *pulls += 1;
            for notification in &notifications {
                let events = self.filter.lock().events(notification, Instant::now());
                for (name, values) in events {
                    link.event(&name, values).await;
                }
            }
            if renewed.elapsed() >= RENEW_EVERY {
                // Some cameras lack Renew, and take each pull for one. A pull tells if it has ended.
                _ = from.client.call(&from.url, &from.reference.renew(LEASE)).await;
                renewed = Instant::now();
            }
            sleep_until(began + PULL_GAP).await;
        }
    }
}

struct Subscription {
    /// Apart from the camera's own, so that no call waits behind a pull.
    client: Arc<Client>,
    url: Url,
    reference: Reference,
}

impl Subscription {
    async fn pull(&self) -> Result<Vec<Notification>, Failure> {
        let began = Instant::now();
        match self.client.call(&self.url, &self.reference.pull(PULL_WAIT)).await {
            Err(Failure::Other(CallError::Lost(_))) if began.elapsed() >= IDLE_HANG_UP => {
                Ok(Vec::new())
            }
            outcome => outcome,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (client, url, order) = (self.client.clone(), self.url.clone(), self.reference.end());
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { _ = client.call(&url, &order).await });
        }
    }
}
