//! The broker's state as records, which the gateway stores by the names of their variants and fields.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::message::{ClientId, Delivery, Message, OVERHEAD, Options};

/// Names a [`Record`].
#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct RecordKey(Key);

/// A piece of a broker's state.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Record(pub(super) Item);

#[derive(PartialEq, Eq, Hash, Serialize)]
pub enum Key {
    Retained(Arc<str>),
    Session(ClientId),
    Subscription(ClientId, Arc<str>),
    Message(u64),
    Queued(ClientId, u64),
    Unreleased(ClientId, u16),
    Will(ClientId),
    Receipts(ClientId, u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    Retained(Arc<Message>),
    Session {
        client: ClientId,
        /// How many seconds it outlasts its client.
        expiry: u32,
    },
    Subscription {
        client: ClientId,
        filter: Arc<str>,
        options: Options,
    },
    /// A message that is in one queue or more.
    Message(Arc<Message>),
    Queued {
        client: ClientId,
        position: u64,
        /// The number of the message.
        message: u64,
        delivery: Delivery,
        /// Whether the client has it, at QoS 2, and is only owed a PUBREL.
        is_received: bool,
    },
    /// The packet id of a message at QoS 2 whose publisher has not sent PUBREL.
    Unreleased {
        client: ClientId,
        id: u16,
    },
    Will {
        client: ClientId,
        message: Arc<Message>,
        /// How many seconds after a restart it is published, unless its client is back.
        grace: u32,
    },
    Receipts {
        client: ClientId,
        /// The position of the first among all of this client's.
        first: u64,
        /// Each is a packet id and a checksum.
        receipts: Vec<(u16, Option<u32>)>,
    },
}

/// What has changed since the last commit, and how much the queues hold.
#[derive(Default)]
pub struct Ledger {
    changes: HashMap<Key, Option<Item>>,
    has_news: bool,
    /// By the number of the message, which is held and stored once for all of its queues.
    holders: HashMap<u64, Holders>,
    pub memory_bytes: usize,
    pub stored_bytes: usize,
}

#[derive(Default)]
struct Holders {
    all: usize,
    stored: usize,
}

impl Ledger {
    pub fn put(&mut self, key: Key, item: Item) {
        self.changes.insert(key, Some(item));
        self.has_news = true;
    }

    pub fn delete(&mut self, key: Key) {
        self.changes.insert(key, None);
        self.has_news = true;
    }

    /// Whether anything has changed since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn take_changes(&mut self) -> Vec<(RecordKey, Option<Record>)> {
        self.has_news = false;
        let changes = std::mem::take(&mut self.changes).into_iter();
        changes.map(|(key, item)| (RecordKey(key), item.map(Record))).collect()
    }

    /// Notes that `message` has entered a queue.
    pub fn hold(&mut self, message: &Arc<Message>, is_stored: bool) {
        let holders = self.holders.entry(message.number).or_default();
        holders.all += 1;
        self.memory_bytes += share(message, holders.all);
        if is_stored {
            holders.stored += 1;
            self.stored_bytes += share(message, holders.stored);
            if holders.stored == 1 {
                self.put(Key::Message(message.number), Item::Message(message.clone()));
            }
        }
    }

    /// Notes that `message` has left a queue.
    pub fn release(&mut self, message: &Message, is_stored: bool) {
        let Some(holders) = self.holders.get_mut(&message.number) else { return };
        let is_last_stored = is_stored && holders.stored == 1;
        self.memory_bytes -= share(message, holders.all);
        holders.all -= 1;
        if is_stored {
            self.stored_bytes -= share(message, holders.stored);
            holders.stored -= 1;
        }
        if holders.all == 0 {
            self.holders.remove(&message.number);
        }
        if is_last_stored {
            self.delete(Key::Message(message.number));
        }
    }
}

/// What the last of so many holders adds to the size of the queues.
fn share(message: &Message, holders: usize) -> usize {
    OVERHEAD + if holders == 1 { message.size() } else { 0 }
}
