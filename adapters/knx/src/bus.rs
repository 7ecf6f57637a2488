//! A bus that statements share, and one statement's use of it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{CallError, Error, OptionError, Options, Text};

use crate::address::{GroupAddress, IndividualAddress};
use crate::endpoint::Endpoint;
use crate::link;
use crate::link::hub::{Event, Hub, State};
use crate::link::queue::{Queue, Reply, Request, Senders};
use crate::place::DATA_SECURE;
use crate::telegram::{Content, Data, Telegram};

/// Telegrams a second. A bus carries about 50, and loses some well before that.
const USUAL_RATE: f64 = 20.0;
/// 15.15.240, which ETS and other common software leave free.
const USUAL_SENDER: IndividualAddress = IndividualAddress(0xFFF0);
/// How long after a source has gone another of its name takes over what it had not read.
const HANDOVER_PERIOD: Duration = Duration::from_secs(1);
/// What users of other software would write for KNX Secure.
const SECURE_OPTIONS: [&str; 5] = ["keyring", "knxkeys", "password", "user_id", "backbone_key"];

/// A bus's endpoint, and the network interface for routing.
type Route = (Endpoint, Option<Text>);

/// The buses in use.
#[derive(Default)]
pub struct Buses(Mutex<HashMap<Route, Weak<Bus>>>);

struct Bus {
    route: Route,
    /// It starts at the first use, since reading a statement must touch no device.
    link: OnceLock<Link>,
    /// The subscriptions of sources that have just gone, by their names.
    parked: Mutex<HashMap<Text, (Receiver<Event>, Instant)>>,
}

struct Link {
    hub: Arc<Hub>,
    senders: Senders,
    _task: AbortOnDropHandle<()>,
}

impl Bus {
    fn link(&self) -> &Link {
        self.link.get_or_init(|| {
            let ((endpoint, network), (senders, queue)) = (self.route.clone(), Queue::new());
            let hub = Arc::new(Hub::new());
            let task = tokio::spawn(link::run(endpoint, network, hub.clone(), queue));
            Link { hub, senders, _task: AbortOnDropHandle::new(task) }
        })
    }
}

/// A statement's use of a bus.
pub struct Client {
    bus: Arc<Bus>,
    /// Names the bus in messages.
    pub label: String,
    sender: IndividualAddress,
    pause: Duration,
}

impl Client {
    pub fn new(buses: &Buses, options: &mut Options) -> Result<Self, OptionError> {
        if let Some(name) = SECURE_OPTIONS.into_iter().find(|name| options.has(name)) {
            return Err(OptionError::invalid(name, "KNX Secure is not supported"));
        }
        let endpoint: Endpoint = options.required("url", "knx://192.0.2.1")?;
        let is_tunnel = endpoint.group().is_none();
        let is_secret = options.is_secret("url");
        let misplaced = ["interface", "sender"].into_iter().find(|name| options.has(name));
        if let Some(name) = misplaced.filter(|_| is_tunnel && !is_secret) {
            return Err(OptionError::invalid(name, "it is for routing, at knx://224.0.23.12"));
        }
        let label = if is_secret { "the KNX bus".to_owned() } else { endpoint.to_string() };
        let route = (endpoint, options.text("interface")?.filter(|_| !is_tunnel));
        let rate = options.number("rate", 1.0..=50.0)?.unwrap_or(USUAL_RATE);
        let sender = options.parsed("sender")?.unwrap_or(USUAL_SENDER);

        let mut buses = buses.0.lock();
        buses.retain(|_, bus| bus.strong_count() > 0);
        let bus = buses.get(&route).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Bus { route: route.clone(), link: OnceLock::new(), parked: Mutex::default() })
        });
        buses.insert(route, Arc::downgrade(&bus));
        Ok(Self { bus, label, sender, pause: Duration::from_secs_f64(1.0 / rate) })
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.bus.link().hub.state()
    }

    /// The events from now on.
    pub fn subscribe(&self) -> Subscription {
        Subscription { events: self.bus.link().hub.subscribe(), bus: self.bus.clone(), name: None }
    }

    /// The events from where the source `name` left off, so that an edit of it loses none.
    pub fn resume(&self, name: &str) -> Subscription {
        let (mut subscription, name) = (self.subscribe(), Text::from(name.to_lowercase()));
        let parked = self.bus.parked.lock().remove(&name);
        if let Some((events, _)) = parked.filter(|(_, since)| since.elapsed() < HANDOVER_PERIOD) {
            subscription.events = events;
        }
        subscription.name = Some(name);
        subscription
    }

    /// Ends once the telegram is on the bus, or with routing once it has left.
    pub async fn write(&self, address: GroupAddress, data: Data) -> Result<(), CallError> {
        if self.bus.link().hub.is_secured(address) {
            return Err(CallError::Refused(Error::new(format!("{address}: {DATA_SECURE}"))));
        }
        self.send(&self.bus.link().senders.calls, address, Content::Write(data)).await
    }

    /// Asks for a value, which comes as an event.
    pub async fn read(&self, address: GroupAddress) -> Result<(), CallError> {
        self.send(&self.bus.link().senders.calls, address, Content::Read).await
    }

    /// The same, behind all calls and at a slower pace.
    pub async fn poll(&self, address: GroupAddress) -> Result<(), CallError> {
        self.send(&self.bus.link().senders.polls, address, Content::Read).await
    }

    pub async fn ping(&self) -> Result<(), CallError> {
        self.submit(&self.bus.link().senders.pings, |reply| reply).await
    }

    /// Says which bus a link's problem is about.
    pub fn about(&self, why: &Error) -> Error {
        Error::new(format!("{}: {why}", self.label))
    }

    async fn send(
        &self,
        queue: &mpsc::Sender<Request>,
        address: GroupAddress,
        content: Content,
    ) -> Result<(), CallError> {
        let telegram = Telegram { sender: self.sender, address, content };
        self.submit(queue, |reply| Request { telegram, pause: self.pause, reply }).await
    }

    async fn submit<T>(
        &self,
        queue: &mpsc::Sender<T>,
        request: impl FnOnce(Reply) -> T,
    ) -> Result<(), CallError> {
        if let State::Down(outage) = &*self.state().borrow() {
            return Err(CallError::Unreachable(self.about(&outage.reason)));
        }
        let (reply, outcome) = oneshot::channel();
        _ = queue.send(request(reply)).await;
        let stopped = |_| Err(CallError::Lost(Error::new("the connection was shut down")));
        outcome.await.unwrap_or_else(stopped).map_err(|error| match error {
            CallError::Unreachable(why) => CallError::Unreachable(self.about(&why)),
            CallError::Lost(why) => CallError::Lost(self.about(&why)),
            other => other,
        })
    }
}

/// What happens on a bus, in order.
pub struct Subscription {
    events: Receiver<Event>,
    bus: Arc<Bus>,
    /// The source that it belongs to.
    name: Option<Text>,
}

impl Subscription {
    /// It is safe to cancel.
    pub async fn next(&mut self) -> Event {
        match self.events.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(count)) => {
                Event::Missed(Error::new(format!("the gateway was too busy for {count} telegrams")))
            }
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }

    /// The next telegram that another sender has for `address`.
    pub async fn next_to(&mut self, address: GroupAddress) -> Telegram {
        loop {
            match self.next().await {
                Event::Heard(telegram) if telegram.address == address => return telegram,
                _ => {}
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(name) = self.name.take() {
            let unused = self.events.resubscribe();
            let mut parked = self.bus.parked.lock();
            parked.retain(|_, (_, since)| since.elapsed() < HANDOVER_PERIOD);
            parked.insert(name, (std::mem::replace(&mut self.events, unused), Instant::now()));
        }
    }
}
