//! The embedded broker, for MQTT 3.1.1 and 5.
//!
//! It runs on the engine's thread and calls the gateway's sources directly. Its state goes into the
//! engine's own commits. So one sync of the disk makes a group of messages safe, with all that they
//! did, and only then are they acknowledged.
//!
//! The packets are rumqttc's. The rest is written here, because the brokers that Rust has cannot do
//! that. In rmqtt 0.24:
//!
//! - A session awaits its hooks and acknowledges before it reads the next packet. So a hook that
//!   waited for the disk would cost a sync for each message of a client, and none could be grouped.
//! - Sessions, and the ids of messages at QoS 2, are its own to store. They cannot be committed
//!   together with the engine, which is what keeps a repeat from counting twice.
//! - A level that starts with `$` is refused anywhere but first, as in Homie's `homie/x/$state`.
//! - Queues are bounded in messages, and not in bytes.
//!
//! rumqttd 0.20 keeps nothing on disk.
//!
//! Each [`connection`] passes its packets to the one [`router`], which applies them to the [`state`].

mod config;
mod connection;
mod hub;
mod link;
mod message;
mod partial;
mod passwords;
mod queue;
mod receipts;
mod records;
mod router;
mod state;
#[cfg(test)]
mod tests;
mod topics;
mod wills;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use ring::rand::SystemRandom;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle as Runtime;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use transom_sdk::Error;

pub use self::config::BrokerConfig;
use self::connection::{Access, log_in};
pub use self::hub::{CommitHold, Storage};
use self::hub::{Event, Hub};
use self::message::Now;
use self::partial::Budget;
pub use self::passwords::Passwords;
pub use self::records::{Record, RecordKey};
use self::state::State;
use crate::client::{Listeners, LocalBroker, Socket};

const MAX_CLIENTS: usize = 10_000;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait when the process is out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);
/// How many bytes a connection within this process buffers each way.
const PIPE_SIZE: usize = 64 << 10;
/// The gateway's own user, which a password file cannot name since it has a colon.
const OWN_USER: &str = "transom:gateway";

/// An MQTT broker in this process. It runs on the runtime that it is made on, until that ends.
pub struct Broker {
    hub: Arc<Hub>,
    config: BrokerConfig,
    runtime: Runtime,
    workers: Runtime,
    stage: Mutex<Stage>,
}

enum Stage {
    Idle(mpsc::UnboundedReceiver<Event>),
    Started(Addresses),
}

/// Where a broker listens.
#[derive(Clone)]
pub struct Addresses {
    /// For plain TCP.
    pub plain: SocketAddr,
    /// For TLS.
    pub tls: Option<SocketAddr>,
    /// The URL by which the gateway reaches it, which may hold a password.
    pub url: String,
}

impl Broker {
    /// A broker that does not listen yet. It takes up from `records`, and keeps about `capacity`
    /// bytes of them at most. TLS handshakes and the hashing of passwords are left to `workers`.
    pub fn new(
        config: BrokerConfig,
        storage: impl Storage + 'static,
        records: Vec<Record>,
        capacity: u64,
        workers: Runtime,
    ) -> Self {
        let (events, unread) = mpsc::unbounded_channel();
        let state = State::new(records, capacity.try_into().unwrap_or(usize::MAX), Now::read());
        let hub = Hub {
            state: Mutex::new(state),
            storage: Box::new(storage),
            events,
            listeners: watch::Sender::default(),
            partial_packets: Budget::default(),
            is_stopping: false.into(),
            is_ahead_of_engine: false.into(),
        };
        let stage = Mutex::new(Stage::Idle(unread));
        Self { hub: Arc::new(hub), config, runtime: Runtime::current(), workers, stage }
    }

    /// Starts listening, unless it does already.
    pub fn start(&self) -> Result<Addresses, Error> {
        let mut stage = self.stage.lock();
        if let Stage::Started(addresses) = &*stage {
            return Ok(addresses.clone());
        }
        let _runtime = self.runtime.enter();
        let BrokerConfig { address, mut passwords, tls } = self.config.clone();
        let login = passwords.as_mut().map(add_gateway_user).transpose()?.unwrap_or_default();
        let (listener, plain) = bind(address)?;
        let secure =
            tls.map(|(address, tls)| bind(address).map(|bound| (bound, tls))).transpose()?;

        let users = |passwords| Access::Users { passwords, refusals: 0.into() };
        let server = Arc::new(Server {
            hub: self.hub.clone(),
            workers: self.workers.clone(),
            access: passwords.map_or(Access::Anyone, users),
            clients: Arc::new(Semaphore::new(MAX_CLIENTS)),
        });
        let url = format!("mqtt://{login}{}", reachable(plain));
        let mut addresses = Addresses { plain, tls: None, url };
        tracing::info!("the MQTT broker listens on mqtt://{plain}");
        tokio::spawn(server.clone().accept(listener, None));
        if let Some(((listener, address), tls)) = secure {
            tracing::info!("the MQTT broker also listens on mqtts://{address}");
            tokio::spawn(server.accept(listener, Some(tls)));
            addresses.tls = Some(address);
        }
        let started = Stage::Started(addresses.clone());
        if let Stage::Idle(events) = std::mem::replace(&mut *stage, started) {
            tokio::spawn(router::run(self.hub.clone(), events));
        }
        Ok(addresses)
    }

    /// What has changed since this was last asked: each record that is new, or the key of one that
    /// has gone. The store asks at each commit.
    pub fn take_changes(&self) -> Vec<(RecordKey, Option<Record>)> {
        // Only after the engine has failed. Then its messages must count as new when they come again.
        if self.hub.is_ahead_of_engine.load(Relaxed) {
            return Vec::new();
        }
        self.hub.state.lock().take_changes()
    }

    /// Hands the gateway's sources nothing more, and waits until the engine has run what they have.
    /// Other clients are still served.
    pub async fn stop_input(&self) {
        self.hub.is_stopping.store(true, Relaxed);
        let is_started = matches!(*self.stage.lock(), Stage::Started(_));
        let (flush, flushed) = oneshot::channel();
        if is_started && self.hub.events.send(Event::Flush(flush)).is_ok() {
            _ = flushed.await;
        }
    }
}

impl LocalBroker for Broker {
    fn url(&self) -> Result<String, Error> {
        Ok(self.start()?.url)
    }

    fn listeners(&self) -> watch::Sender<Listeners> {
        self.hub.listeners.clone()
    }

    fn connect(&self) -> DuplexStream {
        let ((near, far), hub) = (tokio::io::duplex(PIPE_SIZE), self.hub.clone());
        self.runtime.spawn(async move {
            if let Ok(client) = log_in(Box::new(far), &Access::Gateway).await {
                client.serve(&hub).await;
            }
        });
        near
    }
}

/// Gives the login as it stands in a URL.
fn add_gateway_user(passwords: &mut Passwords) -> Result<String, Error> {
    let random = ring::rand::generate(&SystemRandom::new()).map_err(Error::new)?;
    let password = format!("{:032x}", u128::from_le_bytes(random.expose()));
    passwords.add(OWN_USER, &password);
    Ok(format!("{}:{password}@", OWN_USER.replace(':', "%3A")))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bind = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Clients inherit these. One that has no keep-alive of MQTT's is still found to be dead.
        socket.set_keepalive(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        Ok((socket.listen(1024)?, address))
    };
    bind().map_err(|why| {
        Error::new(format!(
            "cannot start a broker on {address}: {why}; name another address with --mqtt-listen, \
             or a broker with --mqtt"
        ))
    })
}

/// Takes in clients from the network.
struct Server {
    hub: Arc<Hub>,
    workers: Runtime,
    access: Access,
    clients: Arc<Semaphore>,
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        while let Ok(place) = self.clients.clone().acquire_owned().await {
            let Ok((tcp, peer)) = listener.accept().await else {
                sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            let (server, tls) = (self.clone(), tls.clone());
            let login = self.workers.spawn(async move {
                let login = async {
                    let socket: Box<dyn Socket> = match tls {
                        Some(tls) => Box::new(tls.accept(tcp).await.map_err(Error::new)?),
                        None => Box::new(tcp),
                    };
                    log_in(socket, &server.access).await
                };
                timeout(LOGIN_TIMEOUT, login).await.map_err(|_| Error::new("it did not log in"))?
            });
            let hub = self.hub.clone();
            tokio::spawn(async move {
                match login.await.map_err(Error::new).flatten() {
                    Ok(client) => client.serve(&hub).await,
                    Err(why) => tracing::debug!("lost the MQTT client at {peer}: {why}"),
                }
                drop(place);
            });
        }
    }
}
