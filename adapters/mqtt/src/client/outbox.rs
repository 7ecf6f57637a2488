//! What is on its way to the broker.
//!
//! Senders encode straight into one buffer, which the connection's task writes whenever it can.
//! So under load many packets share a system call, and at rest none waits.

use std::collections::{HashMap, VecDeque};

use bytes::BytesMut;
use parking_lot::Mutex;
use rumqttc_v5::{Packet, PubRel, Publish, QoS};
use tokio::sync::{Notify, oneshot};
use transom_sdk::{Error, excerpt};

use super::connect::Limits;
use super::wire::Version;

/// Senders wait while this many bytes are unwritten.
const HIGH_WATER: usize = 256 << 10;
/// A message is given up once the broker has hung up on it, sent alone, this many times.
const MAX_DISCONNECTS: u8 = 4;

/// What became of a message.
#[derive(Debug)]
pub enum PublishResult {
    Accepted,
    /// The broker took it, and said that nobody subscribes to it.
    NoSubscribers,
    Refused(Error),
}

/// Tells what became of a message. It ends in an error if the link is lost and the message is not one to repeat.
pub type Confirmation = oneshot::Receiver<PublishResult>;

#[derive(Clone, Copy, PartialEq)]
pub enum OnLoss {
    /// Send it again on the next link, until it is acknowledged.
    Repeat,
    Abandon,
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    /// There are no limits between links.
    limits: Option<Limits>,
    bytes: BytesMut,
    /// Messages that the broker's window has no room for yet.
    waiting: VecDeque<Outgoing>,
    in_flight: VecDeque<Outgoing>,
    requests: HashMap<u16, oneshot::Sender<Packet>>,
    last_id: u16,
}

struct Outgoing {
    message: Publish,
    confirmation: oneshot::Sender<PublishResult>,
    on_loss: OnLoss,
    /// How many links were lost while this was the oldest in flight.
    disconnects: u8,
}

impl Outbox {
    pub fn version(&self) -> Option<Version> {
        self.queue.lock().limits.map(|limits| limits.version)
    }

    /// Waits until senders may go on, which they always may between links.
    pub async fn wait_for_room(&self) {
        self.until(|queue| queue.bytes.len() < HIGH_WATER).await;
    }

    /// Waits until all is with the socket, and all that can be acknowledged is.
    pub async fn flushed(&self) {
        self.until(|it| it.bytes.is_empty() && it.waiting.is_empty() && it.in_flight.is_empty())
            .await;
    }

    async fn until(&self, holds: impl Fn(&Queue) -> bool) {
        while !holds(&self.queue.lock()) {
            let drained = self.drained.notified();
            if !holds(&self.queue.lock()) {
                drained.await;
            }
        }
    }

    /// Queues a message that is not acknowledged. There is no outcome between links.
    pub fn publish_unacked(&self, message: Publish) -> Option<Result<(), Error>> {
        self.with_link(|queue, limits| queue.encode(limits, message))
    }

    /// Queues a message, unless there is no link.
    pub fn publish(&self, message: Publish, on_loss: OnLoss) -> Option<Confirmation> {
        self.with_link(|queue, limits| {
            let (sender, confirmation) = oneshot::channel();
            queue.waiting.push_back(Outgoing {
                message,
                confirmation: sender,
                on_loss,
                disconnects: 0,
            });
            queue.fill_window(limits);
            confirmation
        })
    }

    /// Queues a packet that has no answer, if there is a link.
    pub fn send(&self, packet: &Packet) {
        self.with_link(|queue, limits| limits.version.write(packet, &mut queue.bytes));
    }

    /// Sends the packet that `make` makes of an id. There is no answer if the link is lost.
    pub async fn request(&self, make: impl FnOnce(u16) -> Packet) -> Option<Packet> {
        let (sender, answer) = oneshot::channel();
        let sent = self.with_link(|queue, limits| {
            let id = queue.next_id();
            limits.version.write(&make(id), &mut queue.bytes).ok()?;
            queue.requests.insert(id, sender);
            Some(())
        });
        sent??;
        answer.await.ok()
    }

    pub fn answered(&self, id: u16, answer: Packet) {
        if let Some(request) = self.queue.lock().requests.remove(&id) {
            _ = request.send(answer);
        }
    }

    /// The first half of an acknowledgement at QoS 2.
    pub fn received(&self, id: u16) {
        self.send(&Packet::PubRel(PubRel::new(id, None)));
    }

    /// Takes message `id` out of the window, and tells its sender.
    pub fn complete(&self, id: u16, result: impl FnOnce(&Publish) -> PublishResult) {
        self.with_link(|queue, limits| {
            let position = queue.in_flight.iter().position(|outgoing| outgoing.message.pkid == id);
            if let Some(outgoing) = position.and_then(|position| queue.in_flight.remove(position)) {
                _ = outgoing.confirmation.send(result(&outgoing.message));
            }
            queue.fill_window(limits);
        });
        self.drained.notify_waiters();
    }

    /// Waits for something to write, and swaps it with the empty `buffer`.
    pub async fn take(&self, buffer: &mut BytesMut) {
        loop {
            std::mem::swap(&mut self.queue.lock().bytes, buffer);
            if !buffer.is_empty() {
                return self.drained.notify_waiters();
            }
            self.filled.notified().await;
        }
    }

    pub fn open(&self, limits: Limits) {
        self.queue.lock().limits = Some(limits);
        self.with_link(Queue::fill_window);
    }

    /// `by_broker` says that the broker ended the link, which it may have done over a message.
    pub fn close(&self, by_broker: bool) {
        let mut queue = self.queue.lock();
        let Queue { mut in_flight, waiting, .. } = std::mem::take(&mut *queue);
        if let Some(oldest) = in_flight.front_mut() {
            oldest.disconnects += u8::from(by_broker);
        }
        for outgoing in in_flight.into_iter().chain(waiting) {
            if outgoing.disconnects > MAX_DISCONNECTS {
                let why = "it hangs up each time that it is sent; is it too large, or forbidden?";
                _ = outgoing.confirmation.send(refusal(&outgoing.message, why));
            } else if outgoing.on_loss == OnLoss::Repeat {
                queue.waiting.push_back(outgoing);
            }
        }
        self.drained.notify_waiters();
    }

    fn with_link<T>(&self, change: impl FnOnce(&mut Queue, Limits) -> T) -> Option<T> {
        let mut queue = self.queue.lock();
        let (limits, was_empty) = (queue.limits?, queue.bytes.is_empty());
        let outcome = change(&mut queue, limits);
        if was_empty && !queue.bytes.is_empty() {
            drop(queue);
            self.filled.notify_one();
        }
        Some(outcome)
    }
}

impl Queue {
    /// Moves waiting messages into the window. One that may have caused a disconnect goes alone.
    fn fill_window(&mut self, limits: Limits) {
        while self.in_flight.len() < limits.window
            && self.in_flight.front().is_none_or(|oldest| oldest.disconnects == 0)
            && let Some(mut outgoing) = self.waiting.pop_front()
        {
            if outgoing.on_loss == OnLoss::Abandon && outgoing.confirmation.is_closed() {
                continue;
            }
            let message = &mut outgoing.message;
            if message.qos as u8 > limits.highest_qos as u8 {
                message.qos = limits.highest_qos;
            }
            message.pkid = if message.qos == QoS::AtMostOnce { 0 } else { self.next_id() };
            match self.encode(limits, message.clone()) {
                Ok(()) if message.pkid != 0 => self.in_flight.push_back(outgoing),
                Ok(()) => _ = outgoing.confirmation.send(PublishResult::Accepted),
                Err(why) => _ = outgoing.confirmation.send(PublishResult::Refused(why)),
            }
        }
    }

    fn encode(&mut self, limits: Limits, message: Publish) -> Result<(), Error> {
        if message.size() > limits.largest_packet {
            let why = format!("it takes at most {} bytes", limits.largest_packet);
            return Err(refused(&message, why));
        } else if message.retain && !limits.can_retain {
            return Err(refused(&message, "it retains no messages"));
        }
        limits.version.write(&Packet::Publish(message), &mut self.bytes)
    }

    fn next_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            let is_in_flight =
                self.in_flight.iter().any(|outgoing| outgoing.message.pkid == self.last_id);
            if !is_in_flight && !self.requests.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}

pub fn refusal(message: &Publish, why: impl std::fmt::Display) -> PublishResult {
    PublishResult::Refused(refused(message, why))
}

fn refused(message: &Publish, why: impl std::fmt::Display) -> Error {
    Error::new(format!("the broker refused a message on {}: {why}", excerpt(&message.topic)))
}
