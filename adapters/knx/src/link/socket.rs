//! The sockets that links and searches need.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;
use transom_sdk::Error;

/// As routers use.
const MULTICAST_HOPS: u32 = 16;

/// A socket with a port of its own, and where it can be answered.
pub struct Sender {
    pub socket: UdpSocket,
    pub address: SocketAddrV4,
}

impl Sender {
    pub fn bind(own: Ipv4Addr) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind((own, 0))?;
        socket.set_nonblocking(true)?;
        let address = SocketAddrV4::new(own, socket.local_addr()?.port());
        Ok(Self { socket: UdpSocket::from_std(socket)?, address })
    }

    /// One whose multicast leaves by the interface that has the address `own`.
    pub fn multicast(own: Ipv4Addr) -> io::Result<Self> {
        let sender = Self::bind(own)?;
        SockRef::from(&sender.socket).set_multicast_if_v4(&own)?;
        sender.socket.set_multicast_ttl_v4(MULTICAST_HOPS)?;
        Ok(sender)
    }
}

/// Hears `group` on the interface that has the address `own`, beside any other program that does.
pub fn join(group: SocketAddrV4, own: Ipv4Addr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Otherwise it also hears the group on interfaces where other sockets have joined it.
    #[cfg(target_os = "linux")]
    socket.set_multicast_all_v4(false)?;
    socket.bind(&group.into())?;
    socket.join_multicast_v4(group.ip(), &own)?;
    UdpSocket::from_std(socket.into())
}

/// The address from which this machine would send to `peer`. Nothing is sent.
pub fn own_address(peer: SocketAddrV4) -> io::Result<Ipv4Addr> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect(peer)?;
    match socket.local_addr()? {
        SocketAddr::V4(own) => Ok(*own.ip()),
        SocketAddr::V6(_) => Err(io::ErrorKind::AddrNotAvailable.into()),
    }
}

/// Each IPv4 address of this machine, after the name of its interface.
pub fn interfaces() -> Result<Vec<(String, Ipv4Addr)>, Error> {
    let all = if_addrs::get_if_addrs()
        .map_err(|why| Error::new(format!("cannot list the network interfaces: {why}")))?;
    let named = |it: if_addrs::Interface| match it.ip() {
        IpAddr::V4(address) => Some((it.name, address)),
        IpAddr::V6(_) => None,
    };
    Ok(all.into_iter().filter_map(named).collect())
}

pub fn failed(why: io::Error) -> Error {
    Error::new(format!("cannot use the network: {why}"))
}
