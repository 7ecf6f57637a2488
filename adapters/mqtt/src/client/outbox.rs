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

use super::dial::Terms;
use super::wire::Version;

/// Senders wait while this many bytes do.
const HIGH_WATER: usize = 256 << 10;
/// A message is given up once the broker has hung up on it, sent alone, this many times.
const MOST_STRIKES: u8 = 4;

/// What became of a message.
#[derive(Debug)]
pub enum Fate {
    Taken,
    /// The broker took it, and said that nobody subscribes to it.
    Unheard,
    Refused(Error),
}

/// It ends in an error if the link is lost and the message is not one to repeat.
pub type Receipt = oneshot::Receiver<Fate>;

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
    /// There are none between links.
    terms: Option<Terms>,
    bytes: BytesMut,
    /// Messages that the broker's window has no room for yet.
    waiting: VecDeque<Parcel>,
    flying: VecDeque<Parcel>,
    requests: HashMap<u16, oneshot::Sender<Packet>>,
    last_id: u16,
}

struct Parcel {
    message: Publish,
    receipt: oneshot::Sender<Fate>,
    on_loss: OnLoss,
    /// How many links were lost while it was the oldest in flight.
    strikes: u8,
}

impl Outbox {
    pub fn version(&self) -> Option<Version> {
        self.queue.lock().terms.map(|terms| terms.version)
    }

    /// Waits until senders may go on, which they always may between links.
    pub async fn room(&self) {
        self.until(|queue| queue.bytes.len() < HIGH_WATER).await;
    }

    /// Waits until all is with the socket, and all that can be acknowledged is.
    pub async fn emptied(&self) {
        self.until(|it| it.bytes.is_empty() && it.waiting.is_empty() && it.flying.is_empty()).await;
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
    pub fn cast(&self, message: Publish) -> Option<Result<(), Error>> {
        self.with_link(|queue, terms| queue.encode(terms, message))
    }

    /// Queues a message, unless there is no link.
    pub fn post(&self, message: Publish, on_loss: OnLoss) -> Option<Receipt> {
        self.with_link(|queue, terms| {
            let (sender, receipt) = oneshot::channel();
            queue.waiting.push_back(Parcel { message, receipt: sender, on_loss, strikes: 0 });
            queue.launch(terms);
            receipt
        })
    }

    /// Queues a packet that has no answer, if there is a link.
    pub fn send(&self, packet: &Packet) {
        self.with_link(|queue, terms| terms.version.write(packet, &mut queue.bytes));
    }

    /// Sends the packet that `make` makes of an id. There is no answer if the link is lost.
    pub async fn request(&self, make: impl FnOnce(u16) -> Packet) -> Option<Packet> {
        let (sender, answer) = oneshot::channel();
        let sent = self.with_link(|queue, terms| {
            let id = queue.next_id();
            terms.version.write(&make(id), &mut queue.bytes).ok()?;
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

    /// Ends the flight of message `id`.
    pub fn settle(&self, id: u16, fate: impl FnOnce(&Publish) -> Fate) {
        self.with_link(|queue, terms| {
            let position = queue.flying.iter().position(|parcel| parcel.message.pkid == id);
            if let Some(parcel) = position.and_then(|position| queue.flying.remove(position)) {
                _ = parcel.receipt.send(fate(&parcel.message));
            }
            queue.launch(terms);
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

    pub fn open(&self, terms: Terms) {
        self.queue.lock().terms = Some(terms);
        self.with_link(Queue::launch);
    }

    /// `is_rebuff` says that the broker ended the link, which it may have done over a message.
    pub fn close(&self, is_rebuff: bool) {
        let mut queue = self.queue.lock();
        let Queue { mut flying, waiting, .. } = std::mem::take(&mut *queue);
        if let Some(oldest) = flying.front_mut() {
            oldest.strikes += u8::from(is_rebuff);
        }
        for parcel in flying.into_iter().chain(waiting) {
            if parcel.strikes > MOST_STRIKES {
                let why = "it hangs up each time that it is sent; is it too large, or forbidden?";
                _ = parcel.receipt.send(refusal(&parcel.message, why));
            } else if parcel.on_loss == OnLoss::Repeat {
                queue.waiting.push_back(parcel);
            }
        }
        self.drained.notify_waiters();
    }

    fn with_link<T>(&self, change: impl FnOnce(&mut Queue, Terms) -> T) -> Option<T> {
        let mut queue = self.queue.lock();
        let (terms, was_empty) = (queue.terms?, queue.bytes.is_empty());
        let outcome = change(&mut queue, terms);
        if was_empty && !queue.bytes.is_empty() {
            drop(queue);
            self.filled.notify_one();
        }
        Some(outcome)
    }
}

impl Queue {
    /// Moves waiting messages into the window. One that is under suspicion flies alone.
    fn launch(&mut self, terms: Terms) {
        while self.flying.len() < terms.window
            && self.flying.front().is_none_or(|oldest| oldest.strikes == 0)
            && let Some(mut parcel) = self.waiting.pop_front()
        {
            if parcel.on_loss == OnLoss::Abandon && parcel.receipt.is_closed() {
                continue;
            }
            let message = &mut parcel.message;
            if message.qos as u8 > terms.highest_qos as u8 {
                message.qos = terms.highest_qos;
            }
            message.pkid = if message.qos == QoS::AtMostOnce { 0 } else { self.next_id() };
            match self.encode(terms, message.clone()) {
                Ok(()) if message.pkid != 0 => self.flying.push_back(parcel),
                Ok(()) => _ = parcel.receipt.send(Fate::Taken),
                Err(why) => _ = parcel.receipt.send(Fate::Refused(why)),
            }
        }
    }

    fn encode(&mut self, terms: Terms, message: Publish) -> Result<(), Error> {
        if message.size() > terms.largest_packet {
            let why = format!("it takes at most {} bytes", terms.largest_packet);
            return Err(refused(&message, why));
        } else if message.retain && !terms.can_retain {
            return Err(refused(&message, "it retains no messages"));
        }
        terms.version.write(&Packet::Publish(message), &mut self.bytes)
    }

    fn next_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            let is_flying = self.flying.iter().any(|parcel| parcel.message.pkid == self.last_id);
            if !is_flying && !self.requests.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}

pub fn refusal(message: &Publish, why: impl std::fmt::Display) -> Fate {
    Fate::Refused(refused(message, why))
}

fn refused(message: &Publish, why: impl std::fmt::Display) -> Error {
    Error::new(format!("the broker refused a message on {}: {why}", excerpt(&message.topic)))
}
