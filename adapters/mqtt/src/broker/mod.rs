//! The embedded broker.

mod passwords;
mod tls_proxy;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ring::rand::SystemRandom;
use rmqtt::context::ServerContext;
use rmqtt::hook::{Handler, HookResult, Parameter, ReturnType, Type};
use rmqtt::net::Builder;
use rmqtt::server::MqttServer;
use rmqtt::types::AuthResult;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use transom_sdk::Error;

pub use self::passwords::Passwords;

const MAX_CLIENTS: usize = 10_000;
/// Messages that may wait for one slow client.
const QUEUE_LENGTH: usize = 100_000;
const IN_FLIGHT: NonZeroU16 = NonZeroU16::MIN.saturating_add(1023);
const DAY: Duration = Duration::from_secs(24 * 3600);
const RETAINER: &str = "max_retained_messages = 100000\nmax_payload_size = \"16MB\"";
/// The gateway's own user, which a password file cannot name since it has a colon.
const OWN_USER: &str = "transom:gateway";

/// Where an embedded broker listens, and whom it admits.
#[derive(Clone)]
pub struct BrokerConfig {
    address: SocketAddr,
    passwords: Option<Passwords>,
    tls: Option<(SocketAddr, TlsAcceptor)>,
}

impl BrokerConfig {
    /// A broker on `address`, where port 0 means any free port. Off loopback it needs passwords.
    pub fn new(address: SocketAddr, passwords: Option<Passwords>) -> Result<Self, Error> {
        Self { address, passwords, tls: None }.check_exposure(address)
    }

    /// Has it also listen for TLS, with this certificate chain and key in PEM form.
    pub fn with_tls(self, address: SocketAddr, cert: &str, key: &str) -> Result<Self, Error> {
        Self { tls: Some((address, crate::tls::acceptor(cert, key)?)), ..self }
            .check_exposure(address)
    }

    fn check_exposure(self, address: SocketAddr) -> Result<Self, Error> {
        if self.passwords.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::new(format!("a broker on {address} needs passwords")));
        }
        Ok(self)
    }
}

/// An MQTT 3.1.1 and 5 broker in this process, which stops when it is dropped.
pub struct Broker {
    addresses: Addresses,
    own_password: Option<String>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Addresses {
    plain: SocketAddr,
    tls: Option<SocketAddr>,
}

impl Broker {
    /// Starts listening.
    pub fn start(mut config: BrokerConfig) -> Result<Self, Error> {
        let own_password = config.passwords.as_mut().map(add_gateway_user).transpose()?;
        let (started, outcome) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("mqtt-broker".into()).spawn(move || {
            if let Err(why) = serve(config, &started, stopped) {
                _ = started.send(Err(why));
            }
        });
        let running = Some((stop, thread.map_err(Error::new)?));
        Ok(Self { addresses: outcome.recv().map_err(Error::new)??, own_password, running })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.addresses.plain
    }

    /// The address that it listens on for TLS.
    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.addresses.tls
    }

    /// The URL by which the gateway reaches it, which may hold a password.
    pub fn url(&self) -> String {
        let user = OWN_USER.replace(':', "%3A");
        let login = self.own_password.as_ref().map(|password| format!("{user}:{password}@"));
        format!("mqtt://{}{}", login.unwrap_or_default(), reachable(self.address()))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

fn add_gateway_user(passwords: &mut Passwords) -> Result<String, Error> {
    let random = ring::rand::generate(&SystemRandom::new()).map_err(Error::new)?;
    let password = format!("{:032x}", u128::from_le_bytes(random.expose()));
    passwords.add(OWN_USER, &password);
    Ok(password)
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}

/// rmqtt detaches its tasks, so only the end of a runtime of its own can stop them.
fn serve(
    BrokerConfig { address, passwords, tls }: BrokerConfig,
    started: &mpsc::Sender<Result<Addresses, Error>>,
    stopped: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Error::new)?.block_on(async {
        let (server, plain) = listen(address, passwords).await.map_err(cannot_start(address))?;
        let mut addresses = Addresses { plain, tls: None };
        if let Some((address, acceptor)) = tls {
            let listener = TcpListener::bind(address).await.map_err(cannot_start(address))?;
            addresses.tls = listener.local_addr().ok();
            tokio::spawn(tls_proxy::serve(listener, acceptor, reachable(plain)));
        }
        _ = started.send(Ok(addresses));
        tokio::select! {
            outcome = server.run() => outcome.map_err(Error::new),
            _ = stopped => Ok(()),
        }
    })
}

fn cannot_start<E: std::fmt::Display>(address: SocketAddr) -> impl FnOnce(E) -> Error {
    move |why| Error::new(format!("cannot start a broker on {address}: {why}"))
}

async fn listen(
    address: SocketAddr,
    passwords: Option<Passwords>,
) -> rmqtt::Result<(MqttServer, SocketAddr)> {
    let listener = Builder::new()
        .name("transom")
        .laddr(address)
        .reuseaddr(Some(true))
        .nodelay(true)
        .allow_anonymous(passwords.is_none())
        .max_connections(MAX_CLIENTS)
        // With room to spare, so that it is the gateway that refuses an oversized payload, aloud.
        .max_packet_size(2 * crate::LARGEST_PACKET as u32)
        .max_mqueue_len(QUEUE_LENGTH)
        .max_inflight(IN_FLIGHT)
        .message_expiry_interval(DAY)
        // TCP loses nothing, so a message is sent again only on a new connection.
        .message_retry_interval(Duration::ZERO)
        .bind()?
        .tcp()?;
    let address = listener.local_addr()?;
    let context = ServerContext::new()
        // It would turn devices away whenever anything else keeps the machine busy.
        .busy_check_enable(false)
        .plugins_config_map_add("rmqtt-retainer", RETAINER)
        .build()
        .await;
    rmqtt_retainer::register(&context, true, false).await?;
    let hooks = context.extends.hook_mgr().register();
    hooks.add(Type::MessageDropped, Box::new(DropCounter::default())).await;
    if let Some(passwords) = passwords {
        hooks
            .add(
                Type::ClientAuthenticate,
                Box::new(Authenticator(passwords, LogThrottle::default())),
            )
            .await;
    }
    hooks.start().await;
    Ok((MqttServer::new(context).listener_by_id(listener, address.port()).build(), address))
}

/// Counts something that is logged ever less often.
#[derive(Default)]
struct LogThrottle(AtomicU64);

impl LogThrottle {
    fn count(&self) -> Option<u64> {
        Some(self.0.fetch_add(1, Ordering::Relaxed) + 1).filter(|count| count.is_power_of_two())
    }
}

#[derive(Default)]
struct DropCounter(LogThrottle);

#[transom_sdk::async_trait]
impl Handler for DropCounter {
    async fn hook(&self, event: &Parameter, result: Option<HookResult>) -> ReturnType {
        if let Parameter::MessageDropped(_, _, _, reason) = event
            && let Some(count) = self.0.count()
        {
            tracing::warn!(count, %reason, "the MQTT broker dropped messages");
        }
        (true, result)
    }
}

struct Authenticator(Passwords, LogThrottle);

#[transom_sdk::async_trait]
impl Handler for Authenticator {
    async fn hook(&self, event: &Parameter, result: Option<HookResult>) -> ReturnType {
        let Parameter::ClientAuthenticate(client) = event else { return (true, result) };
        let login = client.username().zip(client.password());
        if login.is_some_and(|(user, password)| self.0.verify(user, password)) {
            return (false, Some(HookResult::AuthResult(AuthResult::Allow(false, None))));
        }
        if let Some(count) = self.1.count() {
            let client: &str = &client.id().client_id;
            tracing::warn!(count, ?client, "the MQTT broker refused a user name or password");
        }
        (false, Some(HookResult::AuthResult(AuthResult::BadUsernameOrPassword)))
    }
}
