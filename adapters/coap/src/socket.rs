//! One UDP socket, and the task that reads it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::async_trait;

/// Few enough that a receive buffer holds an answer from each of them at once.
const PEERS_PER_SHARED: usize = 32;
const MAX_DATAGRAM: usize = 65_535;

/// Takes what arrives from one device.
#[async_trait]
pub trait Recipient: Send + Sync {
    async fn receive(&self, datagram: &[u8]);

    fn fail(&self, error: io::Error);
}

type Peers = Mutex<HashMap<(IpAddr, u16), Weak<dyn Recipient>>>;

pub struct Socket {
    udp: Arc<UdpSocket>,
    pub is_connected: bool,
    is_ipv4: bool,
    peers: Arc<Peers>,
    _reader: AbortOnDropHandle<()>,
}

impl Socket {
    pub fn bind(remote: SocketAddr, is_connected: bool) -> io::Result<Self> {
        let is_ipv4 = remote.is_ipv4();
        let any: IpAddr =
            if is_ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let udp = std::net::UdpSocket::bind((any, 0))?;
        if is_connected {
            udp.connect(remote)?;
        }
        udp.set_nonblocking(true)?;
        let (udp, peers) = (Arc::new(UdpSocket::from_std(udp)?), Arc::<Peers>::default());
        let reader = tokio::spawn(read(udp.clone(), peers.clone(), is_connected));
        Ok(Self { udp, is_connected, is_ipv4, peers, _reader: AbortOnDropHandle::new(reader) })
    }

    pub async fn send(&self, datagram: &[u8], to: SocketAddr) -> io::Result<()> {
        if self.is_connected {
            self.udp.send(datagram).await.map(drop)
        } else {
            self.udp.send_to(datagram, to).await.map(drop)
        }
    }

    /// Sends what may as well be lost, without waiting.
    pub fn send_or_drop(&self, datagram: &[u8], to: SocketAddr) {
        _ = if self.is_connected {
            self.udp.try_send(datagram)
        } else {
            self.udp.try_send_to(datagram, to)
        };
    }

    /// Hands what comes from `address` to `recipient`, for as long as that lasts.
    pub fn route(&self, address: SocketAddr, recipient: Weak<dyn Recipient>) {
        self.peers.lock().insert((address.ip(), address.port()), recipient);
    }

    pub fn has_room_for(&self, address: SocketAddr) -> bool {
        let mut peers = self.peers.lock();
        peers.retain(|_, peer| peer.strong_count() > 0);
        !self.is_connected
            && self.is_ipv4 == address.is_ipv4()
            && peers.len() < PEERS_PER_SHARED
            && !peers.contains_key(&(address.ip(), address.port()))
    }
}

async fn read(udp: Arc<UdpSocket>, peers: Arc<Peers>, is_connected: bool) {
    while udp.ready(Interest::READABLE | Interest::ERROR).await.is_ok() {
        // Hundreds of sockets wait here, so none has a buffer meanwhile.
        let mut datagram = Vec::with_capacity(MAX_DATAGRAM);
        let Some(received) = unconstrained(udp.recv_buf_from(&mut datagram)).now_or_never() else {
            continue;
        };
        let received = received.map(|(_, from)| from);
        let peer = match &received {
            _ if is_connected => peers.lock().values().next().cloned(),
            Ok(from) => peers.lock().get(&(from.ip(), from.port())).cloned(),
            Err(_) => None,
        };
        match (peer.and_then(|peer| peer.upgrade()), received) {
            (Some(peer), Ok(_)) => peer.receive(&datagram).await,
            (Some(peer), Err(error)) => peer.fail(error),
            (None, _) => {}
        }
        consume_budget().await;
    }
}
