//! The messages that clients leave to be published if they vanish.
//!
//! Wills are stored, since a device that dies while the broker is down would otherwise stay
//! `online` in a retained message for ever. After a restart each client has time to come back first.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::message::{ClientId, Message};
use super::records::{Item, Key, Ledger};

/// How long clients may pause between attempts to connect, in seconds. This is paho's longest.
const RECONNECT_PAUSE: u32 = 120;

#[derive(Default)]
pub struct Wills {
    by_client: HashMap<ClientId, Will>,
    timers: BTreeSet<(Instant, ClientId)>,
    /// Whose the wills from before a restart are.
    restored: HashMap<Content, Vec<ClientId>>,
    due: Vec<Arc<Message>>,
}

struct Will {
    message: Arc<Message>,
    /// How many seconds its client wants it held back.
    delay: u32,
    deadline: Option<Instant>,
}

pub fn after(now: Instant, seconds: u32) -> Instant {
    now + Duration::from_secs(seconds.into())
}

/// A topic and a payload.
type Content = (Bytes, Bytes);

fn content(message: &Message) -> Content {
    (message.publish.topic.clone(), message.publish.payload.clone())
}

impl Wills {
    pub fn restore(&mut self, client: ClientId, message: Arc<Message>, grace: u32, now: Instant) {
        self.restored.entry(content(&message)).or_default().push(client.clone());
        self.by_client.insert(client.clone(), Will { message, delay: grace, deadline: None });
        self.start_timer(&client, u32::MAX, now);
    }

    /// Takes the will of a client that has connected, and has no other.
    pub fn set(
        &mut self,
        client: &ClientId,
        message: Arc<Message>,
        delay: u32,
        keep_alive: u16,
        ledger: &mut Ledger,
    ) {
        // Many devices make up a new client id for each connection, but leave the same will.
        for earlier in self.restored.remove(&content(&message)).unwrap_or_default() {
            if self.by_client.get(&earlier).is_some_and(|will| will.deadline.is_some()) {
                self.cancel(&earlier, ledger);
            }
        }
        // A client notices within twice its keep-alive that the broker has gone.
        let grace = delay.max(2 * u32::from(keep_alive) + RECONNECT_PAUSE);
        let item = Item::Will { client: client.clone(), message: message.clone(), grace };
        ledger.put(Key::Will(client.clone()), item);
        self.by_client.insert(client.clone(), Will { message, delay, deadline: None });
    }

    pub fn cancel(&mut self, client: &ClientId, ledger: &mut Ledger) -> Option<Arc<Message>> {
        let will = self.by_client.remove(client)?;
        if let Some(deadline) = will.deadline {
            self.timers.remove(&(deadline, client.clone()));
        }
        ledger.delete(Key::Will(client.clone()));
        Some(will.message)
    }

    /// Starts the delay of a client that has vanished. Its session's `expiry` ends that early.
    pub fn start_timer(&mut self, client: &ClientId, expiry: u32, now: Instant) {
        if let Some(will) = self.by_client.get_mut(client) {
            let deadline = *will.deadline.insert(after(now, will.delay.min(expiry)));
            self.timers.insert((deadline, client.clone()));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    /// Makes due the wills whose delay has passed.
    pub fn expire(&mut self, now: Instant, ledger: &mut Ledger) {
        while self.deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, client)) = self.timers.pop_first()
        {
            let will = self.cancel(&client, ledger);
            self.due.extend(will);
        }
    }

    pub fn take_due(&mut self) -> Vec<Arc<Message>> {
        std::mem::take(&mut self.due)
    }
}
