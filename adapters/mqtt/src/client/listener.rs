//! Who wants which messages.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rumqttc_v5::{Publish, QoS};
use tokio::time::Instant;
use transom_sdk::Error;

use super::acks::next_serial;
use super::classifier::Kind;
use crate::topic::Filter;

const MAX_SEEN_TOPICS: usize = 100_000;

/// What the connection knows of a message, beyond its packet.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub kind: Kind,
    pub checksum: u32,
    /// Its place in the order of arrival, if it is to be acknowledged.
    pub serial: Option<u64>,
    /// Whether it may have waited at the broker through an outage.
    pub is_queued: bool,
    /// Whether it is a replay that can have been published unheard, in an outage.
    pub may_be_missed: bool,
}

/// Where a [`Listener`]'s messages go.
#[transom_sdk::async_trait]
pub trait Recipient: Send + Sync {
    /// The broker refused the subscription, or granted it. A source is told so only when it has
    /// received what the broker had queued.
    fn subscribed(&self, outcome: Result<(), Error>);

    /// A message was thrown away.
    fn dropped(&self, topic: &str, why: &str);

    async fn receive(&self, topic: &str, message: &Publish, arrival: Arrival);

    /// Waits until what was received may be acknowledged.
    async fn stored(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Waits until [`Self::stored`] would cause no write of its own.
    async fn next_commit(&self) {}

    /// The broker will send no message again whose serial is below `before`.
    async fn confirmed(&self, _before: u64) {}
}

pub struct Listener {
    pub filter: Filter,
    pub qos: QoS,
    pub recipient: Arc<dyn Recipient>,
    /// The topics seen on this link, if the listener takes retained messages.
    seen: Option<Mutex<HashSet<Box<str>>>>,
    /// The latest serial for which its recipient may keep a receipt, or zero. A new one may have
    /// inherited some.
    unconfirmed: AtomicU64,
}

impl Listener {
    /// A listener for only what is published from now on.
    pub fn new(filter: Filter, qos: QoS, recipient: Arc<dyn Recipient>) -> Self {
        Self { filter, qos, recipient, seen: None, unconfirmed: next_serial().into() }
    }

    /// Adds the retained message of each topic on which the listener has seen nothing newer.
    pub fn with_retained(self, takes_retained: bool) -> Self {
        Self { seen: takes_retained.then(Mutex::default), ..self }
    }

    /// After an outage, a retained message may be newer than what was seen.
    pub fn forget_topics(&self) {
        self.seen.iter().for_each(|seen| seen.lock().clear());
    }

    pub fn takes_retained(&self) -> bool {
        self.seen.is_some()
    }

    pub fn wants(&self, kind: Kind) -> bool {
        kind != Kind::Replay || self.takes_retained()
    }

    /// Hands the recipient a message that it [wants](Self::wants).
    pub async fn deliver(&self, topic: &str, message: &Publish, arrival: Arrival) {
        let kind = self.see(topic, message, arrival.kind);
        self.recipient.receive(topic, message, Arrival { kind, ..arrival }).await;
    }

    /// Notes a message, and says what kind it is to this listener.
    fn see(&self, topic: &str, message: &Publish, kind: Kind) -> Kind {
        let Some(seen) = &self.seen else { return kind };
        let (mut seen, is_replay) = (seen.lock(), kind == Kind::Replay);
        if message.retain && !is_replay {
            // No replay is older than a message that is known to be retained.
            seen.remove(topic);
        } else if seen.contains(topic) {
            return if is_replay { Kind::Superseded } else { kind };
        } else if seen.len() < MAX_SEEN_TOPICS {
            seen.insert(topic.into());
        }
        kind
    }

    pub fn note_receipt(&self, serial: u64) {
        self.unconfirmed.store(serial, Ordering::Relaxed);
    }

    /// Whether its recipient need be told that the messages `before` a serial are confirmed.
    pub fn confirm(&self, before: u64) -> bool {
        let latest = self.unconfirmed.load(Ordering::Relaxed);
        if latest < before {
            self.unconfirmed.store(0, Ordering::Relaxed);
        }
        latest > 0
    }
}

/// The listeners of one connection.
#[derive(Default)]
pub struct Listeners {
    /// By their topic, so that thousands of devices do not slow each message.
    exact: HashMap<String, Vec<Arc<Listener>>>,
    wild: Vec<Arc<Listener>>,
    /// When a listener last left.
    pub last_removal: Option<Instant>,
}

impl Listeners {
    pub fn add(&mut self, listener: Arc<Listener>) {
        match listener.filter.only_topic() {
            Some(topic) => self.exact.entry(topic).or_default().push(listener),
            None => self.wild.push(listener),
        }
    }

    pub fn remove(&mut self, listener: &Arc<Listener>) {
        let is_another = |other: &Arc<Listener>| !Arc::ptr_eq(other, listener);
        self.last_removal = Some(Instant::now());
        let Some(topic) = listener.filter.only_topic() else { return self.wild.retain(is_another) };
        let others = self.exact.entry(topic.clone()).or_default();
        others.retain(is_another);
        if others.is_empty() {
            self.exact.remove(&topic);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wild.is_empty()
    }

    pub fn contains(&self, listener: &Arc<Listener>) -> bool {
        self.all().any(|other| Arc::ptr_eq(other, listener))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Listener>> {
        self.wild.iter().chain(self.exact.values().flatten())
    }

    pub fn of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Listener>> {
        let wild = self.wild.iter().filter(|listener| listener.filter.matches(topic));
        wild.chain(self.exact.get(topic).into_iter().flatten())
    }
}
