//! What has come from the broker: delivered in order, then stored, then acknowledged.
//!
//! Delivering and storing are futures that the connection's task polls beside its socket. So a
//! message passes through no channel, and the next ones are delivered while the disk takes the last.

use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use rumqttc_v5::{Packet, PubAck, PubComp, PubRec, Publish, QoS};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::HANDOVER_PERIOD;
use super::acks::{Acks, next_serial};
use super::classifier::{Classifier, Kind, checksum};
use super::listener::{Arrival, Listener, Listeners};
use super::outbox::Outbox;
use crate::LARGEST_PAYLOAD;

/// The memory that waiting messages may take, in bytes.
const CAPACITY: usize = 32 << 20;
const STORE_RETRY: Duration = Duration::from_secs(1);
/// A ping follows an acknowledgement within this time, or this many more, to confirm it.
const CONFIRM_DELAY: Duration = Duration::from_millis(250);
const MAX_UNCONFIRMED: usize = 1024;
/// After acknowledgements have waited this long, it is worth asking whether that held the broker up.
const LONG_WAIT: Duration = Duration::from_millis(20);

type Stage<T> = Option<Pin<Box<dyn Future<Output = T> + Send>>>;

pub struct Inbox {
    listeners: watch::Receiver<Listeners>,
    /// When the first link was made, if the broker keeps messages for listeners yet to come.
    keeps_since: Option<Instant>,
    /// Counts the links. A packet id means nothing on a later one.
    link: u64,
    is_resumed: bool,
    /// Whether the broker may still have messages from before this link.
    is_catching_up: bool,
    pub classifier: Classifier,
    acks: Acks,
    queue: Vec<Item>,
    queued_bytes: usize,
    delivering: Stage<()>,
    delivering_bytes: usize,
    /// These grow with each message, since a gateway that stops leaves a batch half delivered.
    unstored: Arc<Mutex<PendingAcks>>,
    /// The wait for a commit that is coming anyway, in which acknowledgements gather.
    gathering: Stage<Duration>,
    storing: Stage<PendingAcks>,
    confirm_timer: Stage<()>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every item is a message")]
enum Item {
    /// One that was dropped has no arrival, and is only acknowledged.
    Message { message: Publish, link: u64, serial: Option<u64>, arrival: Option<Arrival> },
    /// The serial before which no message will come again.
    Confirmed(u64),
    /// A PUBREL. The broker may use the id again once it is answered, so by then the receipt
    /// must be gone from the disk.
    Released { link: u64, id: u16 },
    /// Is answered when all before it has been delivered.
    Flush(oneshot::Sender<()>),
}

/// A packet id with what is owed for it. The first answers to a message have its serial.
enum Ack {
    Stored(u16, u64),
    Received(u16, u64),
    Complete(u16),
}

/// Acknowledgements that are owed, each on its link, once these listeners have stored what they
/// received.
#[derive(Default)]
struct PendingAcks {
    acks: Vec<(u64, Ack)>,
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
            is_resumed: false,
            is_catching_up: false,
            classifier: Classifier::default(),
            acks: Acks::new(false),
            queue: Vec::new(),
            queued_bytes: 0,
            delivering: None,
            delivering_bytes: 0,
            unstored: Arc::default(),
            gathering: None,
            storing: None,
            confirm_timer: None,
        }
    }

    pub fn open(&mut self, is_resumed: bool, is_kept: bool, has_ids: bool) {
        self.keeps_since = self.keeps_since.or(is_kept.then(Instant::now));
        (self.is_resumed, self.is_catching_up) = (is_resumed, is_kept);
        (self.classifier, self.acks) = (Classifier::new(is_kept && has_ids), Acks::new(is_resumed));
        self.confirm();
    }

    pub fn close(&mut self) {
        self.link += 1;
    }

    /// Whether the socket must be left unread, which pushes back on the broker.
    pub fn is_full(&self) -> bool {
        self.queued_bytes + self.delivering_bytes > CAPACITY
    }

    pub fn accept(&mut self, mut message: Publish) {
        let size = size_of::<Item>() + message.topic.len() + message.payload.len();
        let is_acked = message.qos != QoS::AtMostOnce;
        let serial = is_acked.then(next_serial);
        let is_retry = serial.is_some_and(|serial| self.acks.receive(&message, serial));
        self.confirm();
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
        let arrival = drop_reason.is_none().then(|| self.arrival(&message, serial, is_retry));
        self.queue.push(Item::Message { message, link: self.link, serial, arrival });
    }

    fn arrival(&mut self, message: &Publish, serial: Option<u64>, is_retry: bool) -> Arrival {
        let checksum = checksum(message);
        let kind = if is_retry { Kind::Copy } else { self.classifier.classify(message, checksum) };
        // A session that was resumed has kept whatever is acknowledged.
        let is_kept = self.is_resumed && serial.is_some();
        Arrival {
            kind,
            checksum,
            serial,
            is_queued: kind == Kind::Replay || (self.is_catching_up && self.is_resumed),
            may_be_missed: kind == Kind::Replay && self.is_catching_up && !is_kept,
        }
    }

    /// The broker has done with a message at QoS 2.
    pub fn release(&mut self, id: u16, outbox: &Outbox) {
        if !self.acks.release(id) {
            return outbox.send(&Packet::PubComp(PubComp::new(id, None)));
        }
        self.confirm();
        self.queue.push(Item::Released { link: self.link, id });
    }

    /// The result follows how many messages the broker has in flight when it answers a ping.
    pub fn ping(&mut self, outbox: &Outbox) -> watch::Receiver<u64> {
        self.confirm_timer = None;
        self.acks.ping();
        outbox.send(&Packet::PingReq);
        self.acks.in_flight.subscribe()
    }

    pub fn ping_answered(&mut self) {
        self.acks.ping_answered();
        self.confirm();
    }

    /// The link has stalled, so what comes next has waited as in a session that is resumed.
    pub fn fall_behind(&mut self) {
        (self.is_resumed, self.is_catching_up) = (true, true);
    }

    /// The broker has nothing left from before this link. The result comes when the listeners
    /// have it all.
    pub fn caught_up(&mut self) -> oneshot::Receiver<()> {
        self.is_catching_up = false;
        self.acks.caught_up();
        self.confirm();
        let (flush, flushed) = oneshot::channel();
        self.queue.push(Item::Flush(flush));
        flushed
    }

    fn confirm(&mut self) {
        if self.keeps_since.is_some() {
            self.queue.extend(self.acks.take_confirmed().map(Item::Confirmed));
        }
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
        if self.keeps_since.is_some() && self.acks.since_ping > 0 {
            self.confirm_timer.get_or_insert_with(|| Box::pin(sleep(CONFIRM_DELAY)));
            let is_due = finished(&mut self.confirm_timer, context).is_some();
            if is_due || self.acks.wants_probe() || self.acks.since_ping >= MAX_UNCONFIRMED {
                self.ping(outbox);
            }
        }
    }

    /// Whether acknowledgements are owed, and should wait no longer for others to join them.
    fn has_gathered(&mut self, context: &mut Context) -> bool {
        let unstored = self.unstored.lock();
        if unstored.acks.is_empty() {
            return false;
        }
        // The end of a broker's queue is found by how many messages it has in flight.
        let can_wait =
            self.acks.can_wait() && !self.is_catching_up && !self.classifier.expects_replay();
        if !can_wait {
            self.gathering = None;
            return true;
        }
        self.gathering.get_or_insert_with(|| Box::pin(next_commit(unstored.listeners.clone())));
        drop(unstored);
        let waited = finished(&mut self.gathering, context);
        if waited >= Some(LONG_WAIT) {
            self.acks.note_wait();
        }
        waited.is_some()
    }

    fn acknowledge(&mut self, outbox: &Outbox, context: &mut Context) {
        loop {
            if self.storing.is_none() && self.has_gathered(context) {
                let pending = take(&mut *self.unstored.lock());
                self.storing = Some(Box::pin(store(pending, self.listeners.clone())));
            }
            let Some(stored) = finished(&mut self.storing, context) else { break };
            for (_, ack) in stored.acks.into_iter().filter(|(link, _)| *link == self.link) {
                if let Ack::Stored(_, serial) | Ack::Received(_, serial) = ack {
                    self.acks.acknowledge(serial);
                }
                if !matches!(ack, Ack::Received(..)) {
                    self.acks.finish();
                }
                outbox.send(&match ack {
                    Ack::Stored(id, _) => Packet::PubAck(PubAck::new(id, None)),
                    Ack::Received(id, _) => Packet::PubRec(PubRec::new(id, None)),
                    Ack::Complete(id) => Packet::PubComp(PubComp::new(id, None)),
                });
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
pub fn topic(message: &Publish) -> &str {
    str::from_utf8(&message.topic).unwrap_or_default()
}

async fn deliver(
    batch: Vec<Item>,
    pending: Arc<Mutex<PendingAcks>>,
    mut listeners: watch::Receiver<Listeners>,
    keeps_since: Option<Instant>,
) {
    let mut recipients = Vec::new();
    // Those that were last told of a confirmation, for which a release waits.
    let mut told: Vec<Arc<Listener>> = Vec::new();
    for item in batch {
        let ack = match item {
            Item::Message { message, link, serial, arrival } => {
                if let Some(arrival) = arrival {
                    let topic = topic(&message);
                    recipients.extend(listeners.borrow().of(topic).cloned());
                    if let Some(since) = serial.and(keeps_since).filter(|_| recipients.is_empty()) {
                        wait_for_listener(topic, &mut listeners, since).await;
                        recipients.extend(listeners.borrow().of(topic).cloned());
                    }
                    recipients.retain(|listener| listener.wants(arrival.kind));
                    for listener in &recipients {
                        serial.into_iter().for_each(|serial| listener.note_receipt(serial));
                        listener.deliver(topic, &message, arrival).await;
                    }
                }
                let ack = if message.qos == QoS::ExactlyOnce { Ack::Received } else { Ack::Stored };
                serial.map(|serial| (link, ack(message.pkid, serial)))
            }
            Item::Confirmed(before) => {
                told = listeners.borrow().all().filter(|it| it.confirm(before)).cloned().collect();
                for listener in &told {
                    listener.recipient.confirmed(before).await;
                }
                None
            }
            Item::Released { link, id } => {
                recipients.append(&mut told);
                Some((link, Ack::Complete(id)))
            }
            Item::Flush(flush) => {
                _ = flush.send(());
                None
            }
        };
        if let Some(ack) = ack {
            let mut pending = pending.lock();
            pending.acks.push(ack);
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

/// Says how long that took.
async fn next_commit(listeners: Vec<Arc<Listener>>) -> Duration {
    let began = Instant::now();
    for listener in listeners {
        listener.recipient.next_commit().await;
    }
    began.elapsed()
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
