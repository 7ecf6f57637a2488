//! The MQTT client: connections that stay up for as long as anything uses them.
//!
//! The packets are rumqttc's, but its event loops are not used. In version 0.34, against Mosquitto,
//! they resume a session after a kill, and cost about as much as this client at QoS 0. But:
//!
//! - They cannot skip an oversized message. On MQTT 3.1.1 one ends the link and comes again on the
//!   next, so nothing after it arrives. On MQTT 5 the broker drops it and nobody is told. With no
//!   limit it is held whole. [`wire`] skips its bytes, so that it is reported and acknowledged.
//! - On MQTT 5 a new process needs a `SessionStore` to subscribe in a resumed session, and the loop
//!   awaits two saves of it for each message that is acknowledged. Even with unchanged saves left
//!   out, a relay at QoS 1 took three times the CPU (both unoptimised), and at QoS 2 a sync of the
//!   disk for each message. [`inbox`] acknowledges a whole group after one commit.
//! - There is a loop, with its own types, for each version, and no way from 5 down to 3.1.1.

mod acks;
mod classifier;
mod connect;
mod endpoint;
mod inbox;
mod listener;
mod local;
mod outbox;
mod session;
mod subscriber;
mod subscriptions;
mod wire;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use transom_sdk::{Error, Host};

pub use self::classifier::Kind;
use self::connect::{Connector, Persistence};
use self::endpoint::Endpoint;
pub use self::endpoint::Target;
use self::inbox::Inbox;
pub use self::listener::{Arrival, Listener, Listeners, Recipient};
pub use self::local::LocalBroker;
use self::outbox::Outbox;
pub use self::outbox::{Confirmation, OnLoss, PublishResult};
use self::session::Session;
pub use self::subscriber::{Message, Subscriber, SubscriberEvent};
use self::subscriptions::Subscriptions;
pub use self::wire::Version;
#[cfg(feature = "broker")]
pub use self::{
    classifier::checksum, connect::Socket, inbox::topic, session::STARTUP_DEBOUNCE, wire::Decoder,
    wire::packet_lengths,
};

/// How long after a listener leaves another may take its place, with nothing lost between.
const HANDOVER_PERIOD: Duration = Duration::from_secs(1);

/// Each purpose has a connection of its own, so that a slow disk holds up no command and no answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The broker keeps their messages while the gateway is away.
    Sources,
    /// Sinks, services and discoveries, for which it keeps nothing.
    Others,
}

/// The connections that are or were in use.
#[derive(Clone, Default)]
pub struct Pool {
    entries: Arc<Mutex<Vec<PoolEntry>>>,
    /// The gateway's broker, if that is in this process.
    pub local: Option<Arc<dyn LocalBroker>>,
}

struct PoolEntry {
    endpoint: Endpoint,
    purpose: Purpose,
    connection: Weak<Connection>,
}

impl Pool {
    fn connection(&self, endpoint: Endpoint, purpose: Purpose, host: &dyn Host) -> Arc<Connection> {
        let mut all = self.entries.lock();
        let is_it =
            |entry: &PoolEntry| entry.purpose == purpose && entry.endpoint.is_same(&endpoint);
        if let Some(open) = all.iter().find(|it| is_it(it)).and_then(|it| it.connection.upgrade()) {
            return open;
        }
        let is_stale = purpose == Purpose::Sources && all.iter().any(is_it);
        all.retain(|entry| {
            !is_it(entry)
                && (entry.purpose == Purpose::Sources || entry.connection.strong_count() > 0)
        });
        let connection = Arc::new(Connection::open(endpoint.clone(), purpose, is_stale, host));
        all.push(PoolEntry { endpoint, purpose, connection: Arc::downgrade(&connection) });
        connection
    }
}

#[derive(Clone)]
pub enum State {
    /// The first attempt is under way.
    Connecting,
    Up,
    Down(Error),
}

/// A handle to the task that owns the socket. The task ends when this is dropped.
pub struct Connection {
    pub outbox: Arc<Outbox>,
    state: watch::Receiver<State>,
    listeners: watch::Sender<Listeners>,
    last_read: Arc<Mutex<Instant>>,
}

impl Connection {
    fn open(endpoint: Endpoint, purpose: Purpose, is_stale: bool, host: &dyn Host) -> Self {
        if let (Some(local), Purpose::Sources) = (&endpoint.local, purpose) {
            return Self::direct(local.listeners());
        }
        let fingerprint = endpoint.fingerprint(host.identity());
        let client_id = match (purpose, &endpoint.login.client_id) {
            (Purpose::Sources, Some(id)) => id.to_string(),
            (Purpose::Others, Some(id)) => format!("{id}-out"),
            (Purpose::Sources, None) => format!("transom{fingerprint}"),
            (Purpose::Others, None) => format!("transom{:016x}", fastrand::u64(..)),
        };
        let (persistence, file) = match (purpose, host.folder()) {
            (Purpose::Others, _) => (Persistence::None, None),
            (Purpose::Sources, None) => (Persistence::ThisRun, None),
            (Purpose::Sources, Some(folder)) => {
                (Persistence::AcrossRuns, Some(folder.join(format!("mqtt-{fingerprint}.topics"))))
            }
        };
        let (state_sender, state) = watch::channel(State::Connecting);
        let (listeners, outbox) = (watch::Sender::default(), Arc::<Outbox>::default());
        let last_read = Arc::new(Mutex::new(Instant::now()));
        let session = Session {
            connector: Connector::new(endpoint, client_id),
            persistence,
            is_stale,
            state: state_sender,
            listeners: listeners.subscribe(),
            subscriptions: Subscriptions::new(listeners.subscribe(), file),
            inbox: Inbox::new(listeners.subscribe()).into(),
            last_read: last_read.clone(),
            outbox: outbox.clone(),
        };
        tokio::spawn(session.run());
        Self { outbox, state, listeners, last_read }
    }

    /// How long ago anything came from the broker.
    pub fn silence(&self) -> Duration {
        self.last_read.lock().elapsed()
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// One with no session, whose listeners a broker in this process calls itself.
    fn direct(listeners: watch::Sender<Listeners>) -> Self {
        let (always_up, state) = watch::channel(State::Up);
        tokio::spawn(async move { always_up.closed().await });
        Self {
            outbox: Arc::default(),
            state,
            listeners,
            last_read: Arc::new(Instant::now().into()),
        }
    }

    /// Waits out the first attempt to connect, and says why there is no link if there is none.
    pub async fn up(&self) -> Result<(), Error> {
        if matches!(*self.state.borrow(), State::Up) {
            return Ok(());
        }
        let mut states = self.state();
        match states.wait_for(|state| !matches!(state, State::Connecting)).await.as_deref() {
            Ok(State::Up) => Ok(()),
            Ok(State::Down(why)) => Err(why.clone()),
            _ => Err(lost()),
        }
    }

    /// Waits until there is no link, and says why.
    pub async fn down(&self) -> Error {
        let mut states = self.state();
        match states.wait_for(|state| matches!(state, State::Down(_))).await.as_deref() {
            Ok(State::Down(why)) => why.clone(),
            _ => lost(),
        }
    }

    /// Sends `listener` its messages until the result is dropped.
    pub fn listen(self: &Arc<Self>, listener: Listener) -> Listening {
        let listener = Arc::new(listener);
        self.listeners.send_modify(|all| all.add(listener.clone()));
        Listening { connection: self.clone(), listener }
    }
}

pub fn lost() -> Error {
    Error::new("lost the MQTT broker")
}

pub struct Listening {
    connection: Arc<Connection>,
    listener: Arc<Listener>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.connection.listeners.send_modify(|all| all.remove(&self.listener));
        if self.connection.listeners.borrow().is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // A reload may be about to put another in its place.
            let connection = self.connection.clone();
            runtime.spawn(async move {
                tokio::time::sleep(HANDOVER_PERIOD).await;
                drop(connection);
            });
        }
    }
}
