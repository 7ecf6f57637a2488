//! One connection to a broker, kept up for as long as a source or a sink uses it.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use rumqttc::{AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, Packet};
use tokio::sync::watch;
use transom_sdk::{Backoff, Error};

use crate::endpoint::Endpoint;
use crate::inbox::{Inbox, Subscriber, Subscribers};
use crate::subscriptions;

/// Requests that may wait to be written.
const REQUESTS: usize = 256;
/// How long the last of them get when the connection is closed.
const FAREWELL: Duration = Duration::from_secs(2);

/// The connections in use.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Weak<Connection>>>>);

impl Pool {
    pub fn connection(&self, endpoint: Endpoint) -> Arc<Connection> {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|connection| connection.strong_count() > 0);
        let shared = open.iter().filter_map(Weak::upgrade).find(|open| open.endpoint == endpoint);
        shared.unwrap_or_else(|| {
            let connection = Arc::new(Connection::open(endpoint));
            open.push(Arc::downgrade(&connection));
            connection
        })
    }
}

#[derive(Clone)]
pub enum State {
    /// The first attempt is under way.
    Connecting,
    Up(AsyncClient),
    Down(Error),
}

/// A handle to the task that owns the socket. The task ends when this is dropped.
pub struct Connection {
    endpoint: Endpoint,
    state: watch::Receiver<State>,
    subscribers: watch::Sender<Subscribers>,
}

impl Connection {
    fn open(endpoint: Endpoint) -> Self {
        let (state_sender, state) = watch::channel(State::Connecting);
        let (subscribers, subscribers_receiver) = watch::channel(Subscribers::new());
        let task = Task {
            endpoint: endpoint.clone(),
            client_id: format!("transom{:016x}", fastrand::u64(..)),
            state: state_sender,
            subscribers: subscribers_receiver,
            inbox: Inbox::start(),
        };
        tokio::spawn(task.run());
        Self { endpoint, state, subscribers }
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// Sends `subscriber` its messages until the result is dropped.
    pub fn subscribe(&self, subscriber: Arc<Subscriber>) -> Subscription<'_> {
        self.subscribers.send_modify(|all| all.push(subscriber.clone()));
        Subscription { connection: self, subscriber }
    }
}

pub struct Subscription<'a> {
    connection: &'a Connection,
    subscriber: Arc<Subscriber>,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let is_another = |other: &Arc<Subscriber>| !Arc::ptr_eq(other, &self.subscriber);
        self.connection.subscribers.send_modify(|all| all.retain(is_another));
    }
}

struct Task {
    endpoint: Endpoint,
    client_id: String,
    state: watch::Sender<State>,
    subscribers: watch::Receiver<Subscribers>,
    inbox: Inbox,
}

impl Task {
    async fn run(self) {
        let farewell = async {
            self.state.closed().await;
            if let State::Up(client) = &*self.state.borrow() {
                _ = client.try_disconnect();
            }
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            () = self.stay_connected() => {}
            () = farewell => {}
        }
    }

    async fn stay_connected(&self) {
        let mut backoff = Backoff::default();
        while !self.state.is_closed() {
            let problem = self.session().await;
            // Sources report each change, so an outage is told once and not at every attempt.
            self.state.send_if_modified(|state| {
                let is_news = !matches!(state, State::Down(known) if *known == problem);
                *state = State::Down(problem);
                is_news
            });
            backoff.wait().await;
        }
    }

    /// Each session has a client of its own, so nothing half-sent outlives the connection.
    async fn session(&self) -> Error {
        let label = self.endpoint.label();
        let (client, mut events) = match self.connect().await {
            Ok(connected) => connected,
            Err(why) => return Error::new(format!("cannot connect to {label}: {why}")),
        };
        tracing::info!("connected to {label}");
        self.subscribers.borrow().iter().for_each(|subscriber| subscriber.forget_topics());
        self.state.send_replace(State::Up(client.clone()));
        tokio::select! {
            why = self.read(&mut events) => Error::new(format!("lost {label}: {why}")),
            never = subscriptions::maintain(&client, self.subscribers.clone()) => match never {},
        }
    }

    async fn connect(&self) -> Result<(AsyncClient, EventLoop), Error> {
        let options = self.endpoint.client_options(&self.client_id)?;
        let builder = AsyncClient::builder(options).capacity(REQUESTS);
        let (client, mut events) = builder.try_build().map_err(Error::new)?;
        events.network_options.set_tcp_nodelay(true);
        events.poll().await.map_err(explain)?;
        Ok((client, events))
    }

    /// Never waits for the gateway, which may itself be waiting for a sink's acknowledgement.
    async fn read(&self, events: &mut EventLoop) -> Error {
        loop {
            match events.poll().await {
                Ok(event) => self.handle(event),
                Err(why) => {
                    // What was read along with the error has not been handed out yet.
                    events.state.events.drain(..).for_each(|event| self.handle(event));
                    return explain(why);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn handle(&self, event: Event) {
        if let Event::Incoming(Packet::Publish(message)) = event {
            self.inbox.accept(&message, &self.subscribers.borrow());
        }
    }
}

fn explain(error: ConnectionError) -> Error {
    match error {
        ConnectionError::ConnectionRefused(
            ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized,
        ) => Error::new("it refused the user name or password"),
        ConnectionError::Io(cause) => Error::new(cause),
        ConnectionError::MqttState(cause) => Error::new(cause),
        other => Error::new(other),
    }
}
