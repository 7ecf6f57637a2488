//! UDP sockets, few enough for thousands of devices.
//!
//! Only a connected socket hears that a port is closed, which makes failover quick. So the first
//! devices get one each, and the rest share.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use crate::dtls::Credentials;
use crate::lock;
use crate::peer::Peer;
use crate::wire::Wire;

const MAX_CONNECTED: usize = 256;
/// Few enough that a receive buffer holds an answer from each of them at once.
const PEERS_PER_SHARED: usize = 32;
const MAX_DATAGRAM: usize = 65_535;

type Peers = Mutex<HashMap<(IpAddr, u16), Weak<Peer>>>;

/// The open sockets. Each closes when its last peer is dropped.
#[derive(Default)]
pub struct Sockets(Mutex<Vec<Weak<Socket>>>);

impl Sockets {
    /// A new endpoint from which to talk to `address`.
    pub fn open(&self, address: SocketAddr, psk: Option<&Credentials>) -> io::Result<Arc<Peer>> {
        let mut all = lock(&self.0);
        all.retain(|socket| socket.strong_count() > 0);
        let open: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        let may_connect = open.iter().filter(|socket| socket.is_connected).count() < MAX_CONNECTED;
        let socket = match open.into_iter().find(|s| !may_connect && s.has_room_for(address)) {
            Some(shared) => shared,
            None => {
                let socket = Arc::new(Socket::bind(address, may_connect)?);
                all.push(Arc::downgrade(&socket));
                socket
            }
        };
        let peer = Arc::new(Peer::new(Wire::new(socket.clone(), address, psk)));
        lock(&socket.peers).insert((address.ip(), address.port()), Arc::downgrade(&peer));
        Ok(peer)
    }
}

pub struct Socket {
    udp: Arc<UdpSocket>,
    is_connected: bool,
    is_ipv4: bool,
    peers: Arc<Peers>,
    _reader: AbortOnDropHandle<()>,
}

impl Socket {
    fn bind(remote: SocketAddr, is_connected: bool) -> io::Result<Self> {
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

    fn has_room_for(&self, address: SocketAddr) -> bool {
        let mut peers = lock(&self.peers);
        peers.retain(|_, peer| peer.strong_count() > 0);
        !self.is_connected
            && self.is_ipv4 == address.is_ipv4()
            && peers.len() < PEERS_PER_SHARED
            && !peers.contains_key(&(address.ip(), address.port()))
    }
}

async fn read(udp: Arc<UdpSocket>, peers: Arc<Peers>, is_connected: bool) {
    let mut datagram = Vec::with_capacity(MAX_DATAGRAM);
    loop {
        datagram.clear();
        let received = udp.recv_buf_from(&mut datagram).await.map(|(_, from)| from);
        let peer = match &received {
            _ if is_connected => lock(&peers).values().next().cloned(),
            Ok(from) => lock(&peers).get(&(from.ip(), from.port())).cloned(),
            Err(_) => None,
        };
        match (peer.and_then(|peer| peer.upgrade()), received) {
            (Some(peer), Ok(_)) => peer.receive(&datagram).await,
            (Some(peer), Err(error)) => peer.fail(error),
            (None, _) => {}
        }
    }
}
