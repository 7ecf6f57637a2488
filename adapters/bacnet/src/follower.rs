//! Follows one device for a source: lists its points, polls them, and keeps them subscribed to.

use std::sync::Arc;
use std::time::Duration;

use bacnet_types::enums::ErrorCode;
use bacnet_types::primitives::ObjectIdentifier;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use transom_sdk::Error;

use crate::device::Device;
use crate::layout::{Layout, RowKey};
use crate::peer::Samples;
use crate::property::{Failure, Property};

/// The longest that a device goes unasked, however seldom it is polled.
const MAX_QUIET: Duration = Duration::from_secs(15);
/// How often a device that is gone is asked.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How often points and their names are read anew.
const RELIST_PERIOD: Duration = Duration::from_secs(30 * 60);
/// The least time between listings, for a device that announces itself again and again.
const MIN_RELIST_PAUSE: Duration = Duration::from_secs(2);
/// How long a subscription lasts.
const LIFETIME_SECONDS: u32 = 300;
const RENEWAL_PERIOD: Duration = Duration::from_secs(LIFETIME_SECONDS as u64 / 2);
/// How many rows are read before they are handed on.
const ROWS_PER_UPDATE: usize = 100;

pub enum Update {
    /// These are all the rows that the device has.
    Listed(Vec<RowKey>),
    Polled(Samples),
    Problem(Error),
    Gone(Error),
}

pub struct Follower {
    pub device: Device,
    pub layout: Arc<Layout>,
    pub every: Duration,
    pub subscribes: bool,
    pub updates: mpsc::Sender<(ObjectIdentifier, Update)>,
}

/// The objects that are subscribed to, in rounds.
struct Subscriptions {
    objects: Vec<ObjectIdentifier>,
    /// How many of them this round has been through.
    done: usize,
    next_round: Instant,
}

impl Subscriptions {
    fn take_due(&mut self) -> Option<ObjectIdentifier> {
        let now = Instant::now();
        if self.done == self.objects.len() && self.next_round <= now {
            (self.done, self.next_round) = (0, now + RENEWAL_PERIOD);
        }
        let object = *self.objects.get(self.done)?;
        self.done += 1;
        Some(object)
    }

    fn end_round(&mut self) {
        self.done = self.objects.len();
    }
}

impl Follower {
    pub async fn run(self) {
        let mut may_retry = true;
        loop {
            let began = Instant::now();
            match self.follow(&mut may_retry).await {
                Ok(()) => sleep_until(began + MIN_RELIST_PAUSE.min(self.every)).await,
                // One silence may be a lost packet. The rows stay unless the next try fails too.
                Err(_) if std::mem::take(&mut may_retry) => {
                    sleep(self.device.site.reply_timeout / 3).await;
                }
                Err(why) => {
                    self.tell(Update::Gone(why)).await;
                    self.device.pause(RETRY_PAUSE.min(self.every)).await;
                }
            }
        }
    }

    async fn tell(&self, update: Update) {
        _ = self.updates.send((self.device.peer.id, update)).await;
    }

    /// Goes on until the device must be listed again, or fails.
    async fn follow(&self, may_retry: &mut bool) -> Result<(), Error> {
        let mut has_rival = false;
        self.check(&mut has_rival).await?;
        let (began, mut starts) = (Instant::now(), self.device.peer.starts.subscribe());
        let keys = match self.layout.is_by_point {
            true => self.device.points().await?.into_iter().map(Some).collect(),
            false => vec![None],
        };
        self.tell(Update::Listed(keys.clone())).await;
        let mut lacks_labels = !self.poll(&keys, true).await?;
        *may_retry = true;

        let properties = keys.iter().flat_map(|key| self.layout.properties(*key, false));
        let objects = properties.filter(|it| self.subscribes && it.is_value()).map(|it| it.object);
        let objects: Vec<_> = objects.collect();
        let mut subscriptions = Subscriptions { done: objects.len(), objects, next_round: began };
        let (mut next_poll, mut next_check) = (self.poll_after(began), Instant::now() + MAX_QUIET);
        while began.elapsed() < RELIST_PERIOD && !starts.has_changed().unwrap_or_default() {
            let now = Instant::now();
            if next_poll.min(next_check) <= now {
                self.check(&mut has_rival).await?;
                if next_poll <= now {
                    lacks_labels &= !self.poll(&keys, lacks_labels).await?;
                    next_poll = self.poll_after(next_poll);
                }
                next_check = Instant::now() + MAX_QUIET;
            } else if let Some(object) = subscriptions.take_due() {
                match self.device.subscribe(object, LIFETIME_SECONDS).await {
                    Err(failure) if concerns_all(&failure) => subscriptions.end_round(),
                    _ => {}
                }
            } else {
                tokio::select! {
                    () = sleep_until(next_poll.min(next_check).min(subscriptions.next_round)) => {}
                    _ = starts.changed() => break,
                }
            }
        }
        Ok(())
    }

    /// When the poll after the one that was due at `last` is. A slow device is left some rest.
    fn poll_after(&self, last: Instant) -> Instant {
        (last + self.every).max(Instant::now() + self.every / 4)
    }

    async fn check(&self, has_rival: &mut bool) -> Result<(), Error> {
        let rival = self.device.check().await?;
        if !std::mem::replace(has_rival, rival.is_some())
            && let Some(rival) = rival
        {
            self.tell(Update::Problem(self.device.duplicate(&rival))).await;
        }
        Ok(())
    }

    /// Says whether the device answered for every property, if only to refuse it.
    async fn poll(&self, keys: &[RowKey], with_labels: bool) -> Result<bool, Error> {
        let mut is_complete = true;
        for keys in keys.chunks(ROWS_PER_UPDATE) {
            let wanted = keys.iter().flat_map(|key| self.layout.properties(*key, with_labels));
            let (at, wanted): (_, Vec<Property>) = (Instant::now(), wanted.collect());
            let values = self.device.read_all(&wanted).await?;
            is_complete &= values.iter().all(|(_, sample)| *sample != Err(Failure::Silent));
            self.tell(Update::Polled(Samples { device: self.device.peer.id, at, values })).await;
        }
        Ok(is_complete)
    }
}

/// Whether the other subscriptions would fare as this one did. What is refused is still polled.
fn concerns_all(failure: &Failure) -> bool {
    match *failure {
        Failure::Refused(code) => code == ErrorCode::NO_SPACE_TO_ADD_LIST_ELEMENT,
        _ => true,
    }
}
