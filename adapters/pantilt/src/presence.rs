//! Whether a camera is present: it answers pings, takes the login, and gives a frame.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, ServiceLink};
use transom_sdk::{Value, async_trait};

use crate::Head;

const HEARTBEAT: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A missed ping is repeated at least this soon.
const PING_AGAIN: Duration = Duration::from_secs(1);
const MISSES_TO_BE_ABSENT: u8 = 3;
/// The pause after a check. It doubles for as long as checks fail.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often a camera whose calls end well, or which has none, is checked.
const CHECK_EVERY: Duration = Duration::from_secs(3600);

/// Has `service` pinged as often as the option `heartbeat` says, and absent after three misses.
pub fn with_heartbeat(
    service: Arc<dyn Service>,
    options: &mut Options,
) -> Result<Arc<dyn Service>, OptionError> {
    Ok(Arc::new(Pinged { service, every: options.duration("heartbeat")?.unwrap_or(HEARTBEAT) }))
}

struct Pinged {
    service: Arc<dyn Service>,
    every: Duration,
}

impl Pinged {
    async fn ping_in_time(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        let silence = |_| Err(Error::new(format!("no answer from {}", self.address())));
        timeout(PING_TIMEOUT, self.ping(host)).await.unwrap_or_else(silence)
    }

    /// Pings until the camera is absent, and gives the last ping's error.
    async fn silence(&self, host: &Arc<dyn Host>) -> Error {
        let mut misses = 0;
        loop {
            match self.ping_in_time(host).await {
                Ok(()) => misses = 0,
                Err(why) if misses + 1 == MISSES_TO_BE_ABSENT => return why,
                Err(_) => misses += 1,
            }
            sleep(if misses > 0 { self.every.min(PING_AGAIN) } else { self.every }).await;
        }
    }
}

#[async_trait]
impl Service for Pinged {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        self.service.call(host, call).await
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.service.ping(host).await
    }

    /// The camera's own watch runs only while it answers, and so checks it anew when it is back.
    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        loop {
            let why = tokio::select! {
                why = self.silence(host) => why,
                () = self.service.watch(host, link.clone()) => self.silence(host).await,
            };
            link.report(why).await;
            link.presence(false).await;
            sleep(self.every).await;
            while self.ping_in_time(host).await.is_err() {
                sleep(self.every).await;
            }
            link.presence(true).await;
        }
    }

    fn address(&self) -> String {
        self.service.address()
    }
}

/// The watch of an admitted camera: it is checked, and its events are reported.
pub(crate) struct Monitor<'a, H> {
    pub head: &'a H,
    pub host: &'a dyn Host,
    pub link: &'a dyn ServiceLink,
    pub takes_photos: bool,
    /// Notified by each call that does not end well.
    pub call_failed: &'a Notify,
}

impl<H: Head> Monitor<'_, H> {
    pub async fn run(&self) {
        let (is_logged_in, mut login) = watch::channel(false);
        let events = async {
            while login.wait_for(|is_in| *is_in).await.is_ok() {
                tokio::select! {
                    () = self.head.report_events(self.link) => break,
                    () = async { _ = login.wait_for(|is_in| !is_in).await } => {}
                }
            }
        };
        tokio::join!(self.keep_checking(&is_logged_in), events);
    }

    async fn keep_checking(&self, is_logged_in: &watch::Sender<bool>) {
        let (mut reported, mut is_absent, mut pause) = (None, false, SHORTEST_PAUSE);
        loop {
            let Err(why) = self.check(is_logged_in).await else {
                if std::mem::take(&mut is_absent) {
                    self.link.presence(true).await;
                }
                (reported, pause) = (None, SHORTEST_PAUSE);
                _ = timeout(CHECK_EVERY, self.call_failed.notified()).await;
                sleep(pause).await;
                continue;
            };
            // A camera that does not answer at all is left to whoever pings it.
            if let Ok(Ok(())) = timeout(PING_TIMEOUT, self.head.ping(self.host)).await {
                let why = Error::new(why);
                if reported.replace(why.clone()).as_ref() != Some(&why) {
                    self.link.report(why).await;
                }
                // The events of an absent service are dropped, and they need no frame.
                let is_of_use = *is_logged_in.borrow() && self.head.has_events();
                if !is_of_use || is_absent {
                    is_absent = !is_of_use;
                    self.link.presence(is_of_use).await;
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn check(&self, is_logged_in: &watch::Sender<bool>) -> Result<(), CallError> {
        let login = self.head.check_login().await;
        // Only a refusal ends the events, since they ride out a lost request by themselves.
        if matches!(login, Ok(()) | Err(CallError::Refused(_))) {
            is_logged_in.send_replace(login.is_ok());
        }
        login?;
        if self.takes_photos { self.head.check_frame().await } else { Ok(()) }
    }
}
