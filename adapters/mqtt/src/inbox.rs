//! The bounded queue between the socket and the gateway, which keeps the order of arrival.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use rumqttc::{Publish, QoS};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use transom_sdk::{Decoder, Error, Inlet, excerpt};

use crate::LARGEST_PAYLOAD;
use crate::topic::Pattern;

/// The memory that waiting messages may take, in bytes.
const CAPACITY: usize = 32 << 20;
/// What each one takes beside its topic and payload.
const OVERHEAD: usize = 128;
const MOST_TOPICS_REMEMBERED: usize = 100_000;

pub type Subscribers = Vec<Arc<Subscriber>>;

/// A running source.
pub struct Subscriber {
    pub pattern: Pattern,
    pub qos: QoS,
    pub inlet: Arc<dyn Inlet>,
    pub troubles: watch::Sender<Troubles>,
    decoder: Decoder,
    /// The topics that a table has heard on this connection.
    heard: Mutex<HashSet<Box<str>>>,
}

/// What a source has yet to report.
#[derive(Default)]
pub struct Troubles {
    pub dropped: u64,
    pub last_cause: String,
    pub refusal: Option<Error>,
}

impl Subscriber {
    pub fn new(pattern: Pattern, qos: QoS, decoder: Decoder, inlet: Arc<dyn Inlet>) -> Self {
        let (troubles, heard) = Default::default();
        Self { pattern, qos, inlet, troubles, decoder, heard }
    }

    pub fn refuse(&self, why: Error) {
        self.troubles.send_modify(|troubles| troubles.refusal = Some(why));
    }

    /// After an outage, a retained message may be newer than what the table holds.
    pub fn forget_topics(&self) {
        self.heard().clear();
    }

    /// A retained message is old news: it is only for a keyed table that has nothing newer.
    fn wants(&self, topic: &str, is_retained: bool) -> bool {
        if !self.pattern.filter.matches(topic) {
            return false;
        } else if !self.decoder.is_keyed_table() {
            return !is_retained;
        }
        let mut heard = self.heard();
        let is_first = !heard.contains(topic);
        if is_first && heard.len() < MOST_TOPICS_REMEMBERED {
            heard.insert(topic.into());
        }
        is_first || !is_retained
    }

    fn heard(&self) -> MutexGuard<'_, HashSet<Box<str>>> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Delivery {
    subscriber: Weak<Subscriber>,
    topic: Bytes,
    payload: Bytes,
    _room: OwnedSemaphorePermit,
}

pub struct Inbox {
    queue: mpsc::UnboundedSender<Delivery>,
    /// A permit per free byte, which is what bounds `queue`.
    room: Arc<Semaphore>,
}

impl Inbox {
    /// An empty inbox, with the task that empties it.
    pub fn start() -> Self {
        let (queue, deliveries) = mpsc::unbounded_channel();
        tokio::spawn(deliver(deliveries));
        Self { queue, room: Arc::new(Semaphore::new(CAPACITY)) }
    }

    /// Queues `message` for each source that wants it, or counts it as dropped.
    pub fn accept(&self, message: &Publish, subscribers: &Subscribers) {
        let topic = String::from_utf8_lossy(&message.topic);
        for subscriber in subscribers.iter().filter(|source| source.wants(&topic, message.retain)) {
            if let Err(why) = self.enqueue(message, subscriber) {
                subscriber.troubles.send_modify(|troubles| {
                    troubles.dropped += 1;
                    troubles.last_cause = format!("{}: {why}", excerpt(&*topic));
                });
            }
        }
    }

    fn enqueue(&self, message: &Publish, subscriber: &Arc<Subscriber>) -> Result<(), &'static str> {
        if message.payload.len() > LARGEST_PAYLOAD {
            return Err("it is larger than 16 MiB");
        }
        let size = message.topic.len() + message.payload.len() + OVERHEAD;
        let room = self.room.clone().try_acquire_many_owned(size.try_into().unwrap_or(u32::MAX));
        let delivery = Delivery {
            subscriber: Arc::downgrade(subscriber),
            topic: message.topic.clone(),
            payload: message.payload.clone(),
            _room: room.map_err(|_| "the gateway is 32 MiB of messages behind")?,
        };
        self.queue.send(delivery).map_err(|_| "the gateway has stopped reading")
    }
}

async fn deliver(mut deliveries: mpsc::UnboundedReceiver<Delivery>) {
    while let Some(delivery) = deliveries.recv().await {
        let Some(subscriber) = delivery.subscriber.upgrade() else { continue };
        let topic = String::from_utf8_lossy(&delivery.topic);
        let parts = subscriber.pattern.parts(&topic);
        let message = subscriber.decoder.decode(&topic, &parts, &delivery.payload);
        if !message.readings.is_empty() || !message.problems.is_empty() {
            // Its source holds the only receiver, and may be dropped while the gateway is behind.
            tokio::select! {
                biased;
                () = subscriber.troubles.closed() => {}
                () = subscriber.inlet.deliver(message) => {}
            }
        }
    }
}
