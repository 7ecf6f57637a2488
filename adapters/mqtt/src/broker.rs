//! The embedded broker.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rmqtt::context::ServerContext;
use rmqtt::hook::{Handler, HookResult, Parameter, ReturnType, Type};
use rmqtt::net::Builder;
use rmqtt::server::MqttServer;
use tokio::sync::oneshot;
use transom_sdk::Error;

/// The largest payload, and room for a topic.
const LARGEST_PACKET: u32 = crate::LARGEST_PAYLOAD as u32 + (128 << 10);
/// Messages that may wait for one slow client.
const QUEUE_LENGTH: usize = 100_000;
const IN_FLIGHT: NonZeroU16 = NonZeroU16::MIN.saturating_add(255);
const RETAINER: &str = "max_retained_messages = 100000\nmax_payload_size = \"16MB\"";

/// An MQTT 3.1.1 and 5 broker in this process. It admits anyone, and stops when it is dropped.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Broker {
    /// Starts listening on `address`, where port 0 means any free port.
    pub fn start(address: SocketAddr) -> Result<Self, Error> {
        let (started, outcome) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("mqtt-broker".into()).spawn(move || {
            if let Err(why) = serve(address, &started, stopped) {
                _ = started.send(Err(why));
            }
        });
        let running = thread.map_err(Error::new).and_then(|thread| {
            let address = outcome.recv().map_err(Error::new)??;
            Ok(Self { address, running: Some((stop, thread)) })
        });
        running.map_err(|why| Error::new(format!("cannot start a broker on {address}: {why}")))
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL by which a client on this machine reaches it.
    pub fn url(&self) -> String {
        let mut address = self.address;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        format!("mqtt://{address}")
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

/// rmqtt detaches its tasks, so only the end of a runtime of its own can stop them.
fn serve(
    address: SocketAddr,
    started: &mpsc::Sender<Result<SocketAddr, Error>>,
    stopped: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Error::new)?.block_on(async {
        let (server, address) = listen(address).await.map_err(Error::new)?;
        _ = started.send(Ok(address));
        tokio::select! {
            outcome = server.run() => outcome.map_err(Error::new),
            _ = stopped => Ok(()),
        }
    })
}

async fn listen(address: SocketAddr) -> rmqtt::Result<(MqttServer, SocketAddr)> {
    let listener = Builder::new()
        .name("transom")
        .laddr(address)
        .reuseaddr(Some(true))
        .nodelay(true)
        .max_connections(10_000)
        .max_packet_size(LARGEST_PACKET)
        .max_mqueue_len(QUEUE_LENGTH)
        .max_inflight(IN_FLIGHT)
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
    hooks.start().await;
    Ok((MqttServer::new(context).listener_by_id(listener, address.port()).build(), address))
}

/// Logs the messages that the broker gives up on, ever less often.
#[derive(Default)]
struct DropCounter(AtomicU64);

#[transom_sdk::async_trait]
impl Handler for DropCounter {
    async fn hook(&self, event: &Parameter, result: Option<HookResult>) -> ReturnType {
        if let Parameter::MessageDropped(_, _, _, reason) = event {
            let count = self.0.fetch_add(1, Ordering::Relaxed) + 1;
            if count.is_power_of_two() {
                tracing::warn!(count, %reason, "the MQTT broker dropped messages");
            }
        }
        (true, result)
    }
}
