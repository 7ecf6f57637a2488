//! What the broker's tasks share, and what they need of the gateway.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use rumqttc_v5::Packet;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use transom_sdk::Error;

use super::link::Link;
use super::partial::Budget;
use super::state::State;
use crate::client::Listeners;

/// The gateway's store. Each of its commits takes the broker's changes together with the engine's.
#[transom_sdk::async_trait]
pub trait Storage: Send + Sync {
    /// Says that the broker has changes, and so a commit is due before long.
    fn changed(&self);

    /// Keeps a commit from starting until the result is dropped.
    async fn hold_commits(&self) -> CommitHold;

    /// Waits until the engine has run all that sources have delivered. It fails if that has ended.
    async fn applied(&self) -> Result<(), Error>;

    /// Waits until what the engine has run, and what the broker has changed, is on disk.
    async fn stored(&self) -> Result<(), Error>;

    /// Tells users of a problem.
    async fn report(&self, problem: String);
}

/// No commit starts while this lasts.
pub type CommitHold = Box<dyn Send + Sync>;

/// What the router is told, in the order in which it happened.
#[expect(clippy::large_enum_variant, reason = "nearly all are packets")]
pub enum Event {
    /// With the packet's share of its connection's window, which is given back once it is done with.
    Packet(Arc<Link>, Packet, OwnedSemaphorePermit),
    Closed(Arc<Link>),
    /// Is answered once all before it is with the engine.
    Flush(oneshot::Sender<()>),
}

pub struct Hub {
    pub state: Mutex<State>,
    pub storage: Box<dyn Storage>,
    pub events: mpsc::UnboundedSender<Event>,
    /// The gateway's sources.
    pub listeners: watch::Sender<Listeners>,
    pub partial_packets: Budget,
    /// Whether the engine takes no more messages.
    pub is_stopping: AtomicBool,
    /// Whether the state has receipts for messages that the engine has yet to run.
    pub is_ahead_of_engine: AtomicBool,
}

impl Hub {
    /// Changes the state, and has that stored. Also says whether there is anything to store.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> (T, bool) {
        let mut state = self.state.lock();
        let (outcome, has_news) = (change(&mut state), state.take_news());
        if has_news {
            self.storage.changed();
        }
        (outcome, has_news)
    }
}
