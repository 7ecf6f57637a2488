//! What a link tells the statements that share it.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use transom_sdk::{Error, Outage};

use crate::address::GroupAddress;
use crate::telegram::{Cemi, Content, Telegram};

/// How many events wait for a gateway that is behind: over two minutes of a full bus.
const CAPACITY: usize = 8192;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum State {
    /// The first attempt is under way.
    #[default]
    Connecting,
    Up,
    Down(Outage),
}

#[derive(Debug, Clone)]
pub enum Event {
    State(State),
    Heard(Telegram),
    /// The gateway's own telegram has gone out.
    Sent(Telegram),
    /// Telegrams were missed, for this reason.
    Missed(Error),
}

pub struct Hub {
    state: watch::Sender<State>,
    events: broadcast::Sender<Event>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    last_sign: Option<Instant>,
    /// The latest telegram, unless it came only as a repeat.
    last_original: Option<Telegram>,
    /// The addresses whose latest telegram was encrypted.
    secured: HashSet<GroupAddress>,
}

impl Hub {
    pub fn new() -> Self {
        let events = broadcast::Sender::new(CAPACITY);
        Self { state: watch::Sender::default(), events, memory: Mutex::default() }
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub fn is_secured(&self, address: GroupAddress) -> bool {
        self.memory.lock().secured.contains(&address)
    }

    /// Notes that the link works at this moment.
    pub fn set_up(&self) {
        self.memory.lock().last_sign = Some(Instant::now());
        if *self.state.borrow() != State::Up {
            self.set(State::Up);
        }
    }

    pub fn set_down(&self, why: Error) {
        if !matches!(&*self.state.borrow(), State::Down(outage) if outage.reason == why) {
            let mut outage = Outage::new(why);
            outage.silence = self.memory.lock().last_sign.map_or(Duration::ZERO, |at| at.elapsed());
            self.set(State::Down(outage));
        }
    }

    /// Passes a telegram on, unless it is the bus's repeat of the one before.
    pub fn heard(&self, Cemi { telegram, is_repeat, .. }: Cemi) {
        self.set_up();
        let mut memory = self.memory.lock();
        if is_repeat && memory.last_original.as_ref() == Some(&telegram) {
            return;
        }
        memory.last_original = (!is_repeat).then(|| telegram.clone());
        match telegram.content {
            Content::Read => return,
            Content::Secured => memory.secured.insert(telegram.address),
            _ => memory.secured.remove(&telegram.address),
        };
        self.tell(Event::Heard(telegram));
    }

    pub fn sent(&self, telegram: &Telegram) {
        if telegram.content != Content::Read {
            self.tell(Event::Sent(telegram.clone()));
        }
    }

    pub fn missed(&self, why: Error) {
        self.tell(Event::Missed(why));
    }

    fn set(&self, state: State) {
        self.state.send_replace(state.clone());
        self.tell(Event::State(state));
    }

    fn tell(&self, event: Event) {
        // It fails only while nothing listens.
        _ = self.events.send(event);
    }
}
