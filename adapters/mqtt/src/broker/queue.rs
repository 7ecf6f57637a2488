//! The messages that are on their way to one client.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::BytesMut;
use rumqttc_v5::{Packet, PubRel, Publish, QoS};

use super::link::Link;
use super::message::{ClientId, Delivery, Message, Now, OVERHEAD};
use super::records::{Item, Key, Ledger};

/// How many packet ids there are.
const IDS: u64 = u16::MAX as u64;
/// No more is sent while this many bytes are unacknowledged.
const MAX_IN_FLIGHT: usize = 4 << 20;
/// How many bytes of messages are encoded for one write.
const WRITE_SIZE: usize = 64 << 10;

pub struct Queue {
    /// The client, if its session is stored.
    stored_for: Option<ClientId>,
    in_flight: VecDeque<Entry>,
    in_flight_bytes: usize,
    waiting: VecDeque<Entry>,
    waiting_bytes: usize,
    next_position: u64,
}

struct Entry {
    /// Counts those at QoS 1 and 2. It gives the packet id, which so needs no write of its own.
    position: u64,
    message: Arc<Message>,
    delivery: Delivery,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unsent,
    /// It was sent, or may have been before a restart.
    Sent,
    /// The client has sent PUBREC.
    Received,
}

impl Entry {
    fn id(&self) -> u16 {
        (self.position % IDS) as u16 + 1
    }

    fn is_acked(&self) -> bool {
        self.delivery.qos != QoS::AtMostOnce
    }

    /// A replay is not charged for what is retained anyway, so that it is never cut short.
    fn size(&self) -> usize {
        OVERHEAD + if self.delivery.is_replay { 0 } else { self.message.size() }
    }
}

impl Queue {
    pub fn new(stored_for: Option<ClientId>) -> Self {
        Self {
            stored_for,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            // A client that knows repeats by their ids should not see the same ones after a restart.
            next_position: fastrand::u64(..IDS),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.stored_for.is_some()
    }

    pub fn push(&mut self, message: Arc<Message>, delivery: Delivery, ledger: &mut Ledger) {
        let entry = Entry { position: self.next_position, message, delivery, stage: Stage::Unsent };
        self.save(&entry, ledger);
        self.add(entry, ledger);
    }

    /// Takes back what was stored, which must come in order.
    pub fn restore(
        &mut self,
        position: u64,
        message: Arc<Message>,
        delivery: Delivery,
        is_received: bool,
        ledger: &mut Ledger,
    ) {
        let stage = if is_received { Stage::Received } else { Stage::Sent };
        self.add(Entry { position, message, delivery, stage }, ledger);
    }

    fn add(&mut self, entry: Entry, ledger: &mut Ledger) {
        ledger.hold(&entry.message, self.owner(&entry).is_some());
        self.next_position = entry.position + u64::from(entry.is_acked());
        self.waiting_bytes += entry.size();
        self.waiting.push_back(entry);
    }

    /// The client that `entry` is stored for, if it is stored.
    fn owner(&self, entry: &Entry) -> Option<&ClientId> {
        self.stored_for.as_ref().filter(|_| entry.is_acked())
    }

    fn save(&self, entry: &Entry, ledger: &mut Ledger) {
        if let Some(client) = self.owner(entry) {
            let item = Item::Queued {
                client: client.clone(),
                position: entry.position,
                message: entry.message.number,
                delivery: entry.delivery.clone(),
                is_received: entry.stage == Stage::Received,
            };
            ledger.put(Key::Queued(client.clone(), entry.position), item);
        }
    }

    fn discard(&self, entry: Entry, ledger: &mut Ledger) {
        let owner = self.owner(&entry);
        ledger.release(&entry.message, owner.is_some());
        if let Some(client) = owner {
            ledger.delete(Key::Queued(client.clone(), entry.position));
        }
    }

    fn pop_waiting(&mut self) -> Option<Entry> {
        self.waiting.pop_front().inspect(|entry| self.waiting_bytes -= entry.size())
    }

    /// Drops the oldest messages while more than `limit` bytes wait, but spares the newest `spared`.
    /// Says how many it dropped.
    pub fn trim(&mut self, limit: usize, spared: usize, ledger: &mut Ledger) -> usize {
        let before = self.waiting.len();
        while self.waiting_bytes > limit
            && self.waiting.len() > spared
            && let Some(entry) = self.pop_waiting()
        {
            self.discard(entry, ledger);
        }
        before - self.waiting.len()
    }

    /// Encodes the next messages, and says how many it dropped as too large for the client.
    pub fn write(
        &mut self,
        link: &Link,
        buffer: &mut BytesMut,
        now: Now,
        ledger: &mut Ledger,
    ) -> usize {
        let mut too_large = 0;
        while buffer.len() < WRITE_SIZE
            && self.waiting.front().is_some_and(|next| self.has_room(next, link))
            && let Some(mut entry) = self.pop_waiting()
        {
            let pkid = if entry.is_acked() { entry.id() } else { 0 };
            let packet = match entry.stage {
                Stage::Received => Packet::PubRel(PubRel::new(pkid, None)),
                _ if entry.message.has_expired(now) => {
                    self.discard(entry, ledger);
                    continue;
                }
                stage => {
                    let publish = entry.message.deliver(&entry.delivery, now);
                    Packet::Publish(Publish { pkid, dup: stage == Stage::Sent, ..publish })
                }
            };
            let is_sent = packet.size() <= link.peer.largest_packet
                && link.peer.version.write(&packet, buffer).is_ok();
            too_large += usize::from(!is_sent);
            if !is_sent || !entry.is_acked() {
                self.discard(entry, ledger);
                continue;
            }
            // After a crash its id must not be given to another message, or the client drops that.
            if self.is_stored() && entry.delivery.qos == QoS::ExactlyOnce {
                link.commit_first();
            }
            if entry.stage == Stage::Unsent {
                entry.stage = Stage::Sent;
            }
            self.in_flight_bytes += entry.size();
            self.in_flight.push_back(entry);
        }
        too_large
    }

    fn has_room(&self, next: &Entry, link: &Link) -> bool {
        let Some(oldest) = self.in_flight.front().filter(|_| next.is_acked()) else { return true };
        self.in_flight.len() < link.peer.window
            && self.in_flight_bytes < MAX_IN_FLIGHT
            && next.position - oldest.position < IDS
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn find(&self, id: u16) -> Option<usize> {
        self.in_flight.iter().position(|entry| entry.id() == id)
    }

    /// Takes a PUBREC, and says whether it is for a message in flight.
    pub fn received(&mut self, id: u16, ledger: &mut Ledger) -> bool {
        let Some(place) = self.find(id) else { return false };
        self.in_flight[place].stage = Stage::Received;
        self.save(&self.in_flight[place], ledger);
        true
    }

    /// Takes the client's last word on a message.
    pub fn complete(&mut self, id: u16, ledger: &mut Ledger) {
        if let Some(entry) = self.find(id).and_then(|place| self.in_flight.remove(place)) {
            self.in_flight_bytes -= entry.size();
            self.discard(entry, ledger);
        }
    }

    /// Has what is in flight sent again on the next connection.
    pub fn suspend(&mut self) {
        self.waiting_bytes += std::mem::take(&mut self.in_flight_bytes);
        for entry in std::mem::take(&mut self.in_flight).into_iter().rev() {
            self.waiting.push_front(entry);
        }
    }

    /// Gives back the memory that a long queue took.
    pub fn shrink(&mut self) {
        const KEPT: usize = 64;
        if self.waiting.is_empty() {
            self.waiting.shrink_to(KEPT);
        }
    }

    pub fn clear(mut self, ledger: &mut Ledger) {
        self.suspend();
        self.trim(0, 0, ledger);
    }
}
