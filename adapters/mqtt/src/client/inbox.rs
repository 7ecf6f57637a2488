//! What has come from the broker: delivered in order, then stored, then acknowledged.
//!
//! Delivering and storing are futures that the connection's task polls beside its socket. So a
//! message passes through no channel, and the next ones are delivered while the disk takes the last.

use std::collections::HashSet;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use rumqttc_v5::{Packet, PubAck, PubRec, Publish, QoS};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::HANDOVER_PERIOD;
use super::listener::{Listener, Listeners};
use super::outbox::Outbox;
use crate::LARGEST_PAYLOAD;

/// The memory that waiting messages may take, in bytes.
const CAPACITY: usize = 32 << 20;
const STORE_RETRY: Duration = Duration::from_secs(1);

type Stage<T> = Option<Pin<Box<dyn Future<Output = T> + Send>>>;

pub struct Inbox {
    listeners: watch::Receiver<Listeners>,
    /// When the first link was made, if the broker keeps messages for listeners yet to come.
    keeps_since: Option<Instant>,
    /// Counts the links. A packet id means nothing on a later one.
    link: u64,
    queue: Vec<Incoming>,
    queued_bytes: usize,
    delivering: Stage<()>,
    delivering_bytes: usize,
    /// These grow with each message, since a gateway that stops leaves a batch half delivered.
    unstored: Arc<Mutex<PendingAcks>>,
    storing: Stage<PendingAcks>,
    /// The ids of messages taken in and not finished with, by which a repeat is known.
    open_ids: HashSet<u16>,
}

struct Incoming {
    message: Publish,
    link: u64,
    is_for_delivery: bool,
}

/// Acknowledgements that are owed once these listeners have stored what they received.
#[derive(Default)]
struct PendingAcks {
    acks: Vec<(u64, QoS, u16)>,
    listeners: Vec<Arc<Listener>>,
}

impl PendingAcks {
    fn wait_for(&mut self, listener: Arc<Listener>) {
        if !self.listeners.iter().any(|known| Arc::ptr_eq(known, &listener)) {
            self.listeners.push(listener);
        }
    }
}

impl Inbox {
    pub fn new(listeners: watch::Receiver<Listeners>) -> Self {
        Self {
            listeners,
            keeps_since: None,
            link: 0,
            queue: Vec::new(),
            queued_bytes: 0,
            delivering: None,
            delivering_bytes: 0,
            unstored: Arc::default(),
            storing: None,
            open_ids: HashSet::new(),
        }
    }

    pub fn open(&mut self, is_resumed: bool, is_kept: bool) {
        self.keeps_since = self.keeps_since.or(is_kept.then(Instant::now));
        if !is_resumed {
            self.open_ids.clear();
        }
    }

    pub fn close(&mut self) {
        self.link += 1;
    }

    /// Whether the socket must be left unread, which pushes back on the broker.
    pub fn is_full(&self) -> bool {
        self.queued_bytes + self.delivering_bytes > CAPACITY
    }

    pub fn accept(&mut self, mut message: Publish) {
        let size = size_of::<Incoming>() + message.topic.len() + message.payload.len();
        let is_acked = message.qos != QoS::AtMostOnce;
        let is_repeat = is_acked && !self.open_ids.insert(message.pkid) && message.dup;
        let drop_reason = if message.payload.len() > LARGEST_PAYLOAD {
            Some("it is larger than 16 MiB")
        } else if !is_acked && self.queued_bytes + self.delivering_bytes + size > CAPACITY {
            Some("the gateway is 32 MiB of messages behind")
        } else {
            None
        };
        if let Some(why) = drop_reason {
            let topic = topic(&message);
            self.listeners.borrow().of(topic).for_each(|it| it.recipient.dropped(topic, why));
            if !is_acked {
                return;
            }
            (message.topic, message.payload) = Default::default();
        } else {
            self.queued_bytes += size;
        }
        let is_for_delivery = drop_reason.is_none() && !is_repeat;
        self.queue.push(Incoming { message, link: self.link, is_for_delivery });
    }

    /// The broker has done with a message at QoS 2.
    pub fn release(&mut self, id: u16) {
        self.open_ids.remove(&id);
    }

    /// Does all that can be done now, and has the task woken when there is more.
    pub fn advance(&mut self, outbox: &Outbox, context: &mut Context) {
        // Before too, since a flood has delivering use up the task's turn.
        self.acknowledge(outbox, context);
        loop {
            if self.delivering.is_none() && !self.queue.is_empty() {
                self.delivering_bytes = take(&mut self.queued_bytes);
                let (batch, pending) = (take(&mut self.queue), self.unstored.clone());
                let work = deliver(batch, pending, self.listeners.clone(), self.keeps_since);
                self.delivering = Some(Box::pin(work));
            }
            let Some(()) = finished(&mut self.delivering, context) else { break };
            self.delivering_bytes = 0;
        }
        if self.storing.is_none() {
            self.acknowledge(outbox, context);
        }
    }

    fn acknowledge(&mut self, outbox: &Outbox, context: &mut Context) {
        loop {
            if self.storing.is_none() && !self.unstored.lock().acks.is_empty() {
                let pending = take(&mut *self.unstored.lock());
                self.storing = Some(Box::pin(store(pending, self.listeners.clone())));
            }
            let Some(stored) = finished(&mut self.storing, context) else { break };
            for (_, qos, id) in stored.acks.into_iter().filter(|&(link, ..)| link == self.link) {
                if qos == QoS::ExactlyOnce {
                    outbox.send(&Packet::PubRec(PubRec::new(id, None)));
                } else {
                    self.open_ids.remove(&id);
                    outbox.send(&Packet::PubAck(PubAck::new(id, None)));
                }
            }
        }
    }
}

fn finished<T>(stage: &mut Stage<T>, context: &mut Context) -> Option<T> {
    let Poll::Ready(outcome) = stage.as_mut()?.as_mut().poll(context) else { return None };
    *stage = None;
    Some(outcome)
}

/// The codec has checked that the topic is UTF-8.
fn topic(message: &Publish) -> &str {
    str::from_utf8(&message.topic).unwrap_or_default()
}

async fn deliver(
    batch: Vec<Incoming>,
    pending: Arc<Mutex<PendingAcks>>,
    mut listeners: watch::Receiver<Listeners>,
    keeps_since: Option<Instant>,
) {
    let mut recipients = Vec::new();
    for Incoming { message, link, is_for_delivery } in batch {
        let (topic, is_acked) = (topic(&message), message.qos != QoS::AtMostOnce);
        if is_for_delivery {
            recipients.extend(listeners.borrow().of(topic).cloned());
            if let Some(since) = keeps_since.filter(|_| is_acked && recipients.is_empty()) {
                wait_for_listener(topic, &mut listeners, since).await;
                recipients.extend(listeners.borrow().of(topic).cloned());
            }
        }
        recipients.retain(|listener| listener.wants(topic, message.retain));
        for listener in &recipients {
            listener.recipient.receive(topic, &message).await;
        }
        if is_acked {
            let mut pending = pending.lock();
            pending.acks.push((link, message.qos, message.pkid));
            recipients.drain(..).for_each(|listener| pending.wait_for(listener));
        }
        recipients.clear();
    }
}

/// Holds a message that nobody listens to while the gateway may be starting, reloading or stopping,
/// since to acknowledge it would be to lose it.
async fn wait_for_listener(
    topic: &str,
    listeners: &mut watch::Receiver<Listeners>,
    since: Instant,
) {
    let settled =
        listeners.borrow().last_removal.map_or(since, |it| it.max(since)) + HANDOVER_PERIOD;
    if Instant::now() < settled {
        let claimed = listeners.wait_for(|all| all.of(topic).next().is_some());
        _ = timeout_at(settled, claimed).await.map(drop);
    }
    wait_for_any_listener(listeners).await;
}

/// With no listener left the gateway is stopping, and the broker had better keep what it has.
async fn wait_for_any_listener(listeners: &mut watch::Receiver<Listeners>) {
    if listeners.wait_for(|all| !all.is_empty()).await.is_err() {
        std::future::pending().await
    }
}

async fn store(pending: PendingAcks, mut listeners: watch::Receiver<Listeners>) -> PendingAcks {
    for listener in &pending.listeners {
        while listener.recipient.stored().await.is_err() {
            sleep(STORE_RETRY).await;
            if !listeners.borrow().contains(listener) {
                wait_for_any_listener(&mut listeners).await;
                break;
            }
        }
    }
    pending
}
