//! Finds cameras by WS-Discovery.
//!
//! Its answers are put as DNS-SD sightings, so that [`DnsSd`] selects cameras, pings them, and
//! follows them through changes of address, as it does for every other device.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use transom_sdk::{Blob, Discovery, DnsSd, Error, Host, OptionError, Options, Registry, Sighting};
use transom_sdk::{Text, async_trait};
use url::Url;

use crate::{Model, probe, soap};

const GROUP: (Ipv4Addr, u16) = (Ipv4Addr::new(239, 255, 255, 250), 3702);
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// Pings tell much sooner that a camera has gone, and multicast is easily lost.
const ROUNDS_REMEMBERED: u64 = 24;
const MOST_CAMERAS: usize = 2048;

/// The cameras that have answered lately, by their identity and address.
type Heard = Arc<Mutex<HashMap<Text, Camera>>>;

struct Camera {
    address: SocketAddr,
    url: Url,
    round: u64,
}

pub struct WsDiscovery {
    tracker: DnsSd,
    prober: Prober,
}

impl WsDiscovery {
    pub fn new(model: Arc<Model>, options: &mut Options) -> Result<Self, OptionError> {
        if options.has("browse") {
            return Err(OptionError::invalid("browse", "ONVIF cameras are not found by DNS-SD"));
        }
        let interfaces = options.parsed_with("interfaces", |names| {
            let names: Vec<String> = names.split(',').map(|name| name.trim().into()).collect();
            let is_valid = names.iter().all(|name| !name.is_empty());
            is_valid
                .then_some(names)
                .ok_or("expected 'all', 'loopback' or names such as 'eth0,eth1'")
        })?;
        let prober = Prober {
            interfaces: interfaces.unwrap_or_else(|| vec!["all".into()]),
            every: options.duration("every")?.unwrap_or(PROBE_EVERY),
            heard: Heard::default(),
        };
        let heard = prober.heard.clone();
        let usual = Url::parse("http://camera").map_err(OptionError::new)?;
        let connect = move |address: SocketAddr| {
            let known =
                heard.lock().values().find(|it| it.address == address).map(|it| it.url.clone());
            // It may have been forgotten since this sighting.
            let mut url = known.unwrap_or_else(|| usual.clone());
            _ = (url.set_ip_host(address.ip()), url.set_port(Some(address.port())));
            model.at(url)
        };
        Ok(Self { tracker: DnsSd::new(options, "_onvif._tcp", connect)?, prober })
    }
}

#[async_trait]
impl Discovery for WsDiscovery {
    async fn run(
        self: Box<Self>,
        host: Arc<dyn Host>,
        registry: Arc<dyn Registry>,
    ) -> Result<(), Error> {
        let (sender, sightings) = mpsc::channel(MOST_CAMERAS);
        let host = Arc::new(Probed { host, sightings: Mutex::new(Some(sightings)) });
        tokio::select! {
            ended = Box::new(self.tracker).run(host, registry) => ended,
            Err(why) = self.prober.run(&sender) => Err(Error::new(format!("cannot probe: {why}"))),
        }
    }
}

struct Prober {
    interfaces: Vec<String>,
    every: Duration,
    heard: Heard,
}

impl Prober {
    async fn run(&self, sightings: &mpsc::Sender<Sighting>) -> io::Result<Infallible> {
        let is_local = self.interfaces == ["loopback"];
        let own = if is_local { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        let socket = UdpSocket::bind((own, 0)).await?;
        let mut datagram = vec![0; 64 << 10];
        let (mut round, mut reported) = (0, None);
        loop {
            round += 1;
            let random = soap::random().map_err(|why| io::Error::other(why.to_string()))?;
            let id = soap::message_id(random);
            let mut problem = self.send(&socket, &probe::encode(&id)).await.err();

            let end = Instant::now() + self.every;
            while let Ok(received) = timeout_at(end, socket.recv_from(&mut datagram)).await
                && Instant::now() <= end + self.every
            {
                let Ok((length, sender)) = received else { continue };
                for found in probe::matches(&datagram[..length], &id, sender.ip()) {
                    match self.remember(found, round) {
                        Ok(seen) => _ = sightings.send(seen).await,
                        Err(why) => problem = Some(why),
                    }
                }
            }
            let mut news = self.forget(round);
            news.extend(problem.clone().filter(|_| problem != reported).map(Sighting::Problem));
            reported = problem;
            for sighting in news {
                _ = sightings.send(sighting).await;
            }
        }
    }

    /// Interfaces are listed each time, as they come and go.
    async fn send(&self, socket: &UdpSocket, probe: &str) -> Result<(), Error> {
        let mut outcome =
            Err(format!("no interface of '{}' has an IPv4 address", self.interfaces.join(",")));
        for interface in if_addrs::get_if_addrs().map_err(Error::new)? {
            let is_wanted = |name: &String| {
                name == "all"
                    || *name == interface.name
                    || (name == "loopback" && interface.is_loopback())
            };
            if let IpAddr::V4(address) = interface.ip()
                && self.interfaces.iter().any(is_wanted)
            {
                let sent = match SockRef::from(socket).set_multicast_if_v4(&address) {
                    Ok(()) => socket.send_to(probe.as_bytes(), GROUP).await.map(drop),
                    failed => failed,
                };
                outcome = outcome.or(sent.map_err(|why| format!("{}: {why}", interface.name)));
            }
        }
        outcome.map_err(|why| Error::new(format!("cannot probe for cameras: {why}")))
    }

    fn remember(&self, found: probe::Match, round: u64) -> Result<Sighting, Error> {
        let probe::Match { mut announcement, address, url } = found;
        // With an instance for each address, a second camera of the same identity shows as a rival.
        announcement.instance = format!("{} at {address}", announcement.instance).into();
        let mut heard = self.heard.lock();
        if heard.len() >= MOST_CAMERAS && !heard.contains_key(&announcement.instance) {
            return Err(Error::new(format!(
                "over {MOST_CAMERAS} cameras answered; the rest are ignored"
            )));
        }
        heard.insert(announcement.instance.clone(), Camera { address, url, round });
        Ok(Sighting::Seen(announcement))
    }

    fn forget(&self, round: u64) -> Vec<Sighting> {
        let mut heard = self.heard.lock();
        let stale = heard.extract_if(|_, camera| camera.round + ROUNDS_REMEMBERED < round);
        stale.map(|(instance, _)| Sighting::Gone(instance)).collect()
    }
}

/// The gateway, except that browsing gives what probing finds.
struct Probed {
    host: Arc<dyn Host>,
    sightings: Mutex<Option<mpsc::Receiver<Sighting>>>,
}

#[async_trait]
impl Host for Probed {
    fn identity(&self) -> &str {
        self.host.identity()
    }

    fn browse(&self, _: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        let mut sightings =
            self.sightings.lock().take().ok_or_else(|| Error::new("browsed twice"))?;
        Ok(stream::poll_fn(move |context| sightings.poll_recv(context)).boxed())
    }

    async fn broker(&self) -> Result<String, Error> {
        self.host.broker().await
    }

    async fn publish(&self, blob: &Blob) -> Result<String, Error> {
        self.host.publish(blob).await
    }
}
