//! The sockets on one network interface.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::{fmt, io};

use futures_util::future::select_all;
use if_addrs::{IfAddr, Ifv4Addr};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use transom_sdk::Error;

/// The usual port of BACnet/IP.
pub const PORT: u16 = 47808;
/// Room for the answers of many devices at once. The system may allow less.
const RECEIVE_BUFFER: usize = 2 << 20;

/// Where the gateway takes part in a BACnet network.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Binding {
    /// An interface's name or its IPv4 address.
    pub interface: String,
    pub port: u16,
    /// Whether it sends from any free port, so that it can run beside a gateway.
    pub is_guest: bool,
}

/// The names of this machine's interfaces that have an IPv4 address. Loopback is `loopback`.
pub fn interfaces() -> Vec<String> {
    let mut names: Vec<_> = addresses().map(|(names, _)| names[0].clone()).collect();
    names.sort();
    names.dedup();
    names
}

/// Each IPv4 address with the names that it goes by, the usual one first.
fn addresses() -> impl Iterator<Item = (Vec<String>, Ifv4Addr)> {
    if_addrs::get_if_addrs().into_iter().flatten().filter_map(|interface| {
        let IfAddr::V4(address) = interface.addr else { return None };
        let loopback = address.is_loopback().then(|| "loopback".to_owned());
        let names = loopback.into_iter().chain([interface.name, address.ip.to_string()]);
        Some((names.collect(), address))
    })
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.interface)?;
        if self.port == PORT { Ok(()) } else { write!(f, ", port {}", self.port) }
    }
}

impl Binding {
    /// The address and the netmask that the interface has now.
    pub fn subnet(&self) -> Result<(Ipv4Addr, Ipv4Addr), Error> {
        let found = addresses().find(|(names, _)| names.contains(&self.interface));
        found.map(|(_, it)| (it.ip, it.netmask)).ok_or_else(|| {
            let (name, others) = (&self.interface, interfaces().join(", "));
            Error::new(format!(
                "`{name}` is no interface with an IPv4 address; these are: {others}"
            ))
        })
    }
}

pub struct Link {
    pub subnet: (Ipv4Addr, Ipv4Addr),
    /// Where its broadcasts go.
    pub broadcast: SocketAddrV4,
    own: SocketAddr,
    unicast: UdpSocket,
    /// A socket hears only what is sent to its own address, so each kind of broadcast has one.
    listeners: Vec<UdpSocket>,
}

impl Link {
    pub fn open(binding: &Binding) -> Result<Self, Error> {
        let subnet @ (ip, netmask) = binding.subnet()?;
        let own = SocketAddrV4::new(ip, if binding.is_guest { 0 } else { binding.port });
        let unicast = bind(own, false).map_err(|why| match why.kind() {
            io::ErrorKind::AddrInUse => Error::new(format!(
                "another BACnet program has {own}, or another statement does that spells the \
                 `interface` differently; two programs need an address each"
            )),
            _ => Error::new(format!("cannot listen on {own}: {why}")),
        })?;
        let broadcast = SocketAddrV4::new(ip | !netmask, binding.port);
        let limited = SocketAddrV4::new(Ipv4Addr::BROADCAST, binding.port);
        // Some links have no broadcasts, and devices on them are reached by `address` or `bbmd`.
        let listeners = [broadcast, limited].into_iter().flat_map(|it| bind(it, true)).collect();
        let own = unicast.local_addr().map_err(Error::new)?;
        Ok(Self { subnet, broadcast, own, unicast, listeners })
    }

    pub async fn send(&self, datagram: &[u8], to: SocketAddrV4) -> Result<(), Error> {
        let sent = self.unicast.send_to(datagram, to).await;
        sent.map(drop).map_err(|why| Error::new(format!("cannot send to {to}: {why}")))
    }

    /// The length and the sender of the next datagram from someone else. Safe to cancel.
    pub async fn receive(&self, buffer: &mut [u8]) -> (usize, SocketAddrV4) {
        let (ip, netmask) = self.subnet;
        loop {
            let sockets = || [&self.unicast].into_iter().chain(&self.listeners);
            for (position, socket) in sockets().enumerate() {
                // A broadcast to 255.255.255.255 may have come by any interface.
                if let Ok((length, SocketAddr::V4(sender))) = socket.try_recv_from(buffer)
                    && SocketAddr::V4(sender) != self.own
                    && (position == 0 || *sender.ip() & netmask == ip & netmask)
                {
                    tokio::task::coop::consume_budget().await;
                    return (length, sender);
                }
            }
            _ = select_all(sockets().map(|socket| Box::pin(socket.readable()))).await;
        }
    }
}

fn bind(address: SocketAddrV4, is_shared: bool) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(is_shared)?;
    socket.set_reuse_port(is_shared)?;
    socket.set_broadcast(true)?;
    socket.set_nonblocking(true)?;
    _ = socket.set_recv_buffer_size(RECEIVE_BUFFER);
    socket.bind(&address.into())?;
    UdpSocket::from_std(socket.into())
}
