//! Who wants which messages.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rumqttc_v5::{Publish, QoS};
use tokio::time::Instant;
use transom_sdk::Error;

use crate::topic::Filter;

const MAX_SEEN_TOPICS: usize = 100_000;

/// Where a [`Listener`]'s messages go.
#[transom_sdk::async_trait]
pub trait Recipient: Send + Sync {
    /// The broker granted the subscription, or refused it.
    fn subscribed(&self, outcome: Result<(), Error>);

    /// A message was thrown away.
    fn dropped(&self, topic: &str, why: &str);

    async fn receive(&self, topic: &str, message: &Publish);

    /// Waits until what was received may be acknowledged.
    async fn stored(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub struct Listener {
    pub filter: Filter,
    pub qos: QoS,
    pub recipient: Arc<dyn Recipient>,
    /// The topics seen on this link, if the listener takes retained messages.
    seen: Option<Mutex<HashSet<Box<str>>>>,
}

impl Listener {
    /// A listener for only what is published from now on.
    pub fn new(filter: Filter, qos: QoS, recipient: Arc<dyn Recipient>) -> Self {
        Self { filter, qos, recipient, seen: None }
    }

    /// Adds the retained message of each topic on which the listener has seen nothing newer.
    pub fn with_retained(self, takes_retained: bool) -> Self {
        Self { seen: takes_retained.then(Mutex::default), ..self }
    }

    /// After an outage, a retained message may be newer than what was seen.
    pub fn forget_topics(&self) {
        self.seen.iter().for_each(|seen| seen.lock().clear());
    }

    pub fn wants(&self, topic: &str, is_retained: bool) -> bool {
        let Some(seen) = &self.seen else { return !is_retained };
        let mut seen = seen.lock();
        let is_first = !seen.contains(topic);
        if is_first && seen.len() < MAX_SEEN_TOPICS {
            seen.insert(topic.into());
        }
        is_first || !is_retained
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
