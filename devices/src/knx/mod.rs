//! A KNX IP router with a small installation behind it.

mod installation;
mod server;

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

pub use self::installation::KnxQuirk;
use self::server::{Datagram, GROUP, Server};
use crate::fault::Manner;
use crate::{Error, Fault, Faults};

const POWER_CHECK_PERIOD: Duration = Duration::from_millis(20);

/// A running router, which stops when it is dropped.
pub struct KnxRouter {
    firmware: Arc<Firmware>,
    _running: AbortOnDropHandle<()>,
}

struct Firmware {
    address: SocketAddrV4,
    socket: UdpSocket,
    /// Where it hears searches and routing, if it takes part in multicast.
    group: Option<UdpSocket>,
    server: Mutex<Server>,
    faults: Faults,
}

impl KnxRouter {
    /// Starts a router that gives tunnels. Port 0 is any free one.
    ///
    /// With `multicast` it also answers searches and routes, on the same port.
    pub fn start(listen: SocketAddr, multicast: bool) -> Result<Self, Error> {
        let firmware = Firmware::bind(listen, multicast);
        let firmware = Arc::new(firmware.map_err(Error::cannot(format!("listen on {listen}")))?);
        let running = AbortOnDropHandle::new(tokio::spawn(firmware.clone().run()));
        Ok(Self { firmware, _running: running })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.firmware.address.into()
    }

    /// Gives it these quirks, in place of any others.
    pub fn set_quirks(&self, quirks: &[KnxQuirk]) {
        self.firmware.server.lock().set_quirks(quirks);
    }

    /// Its faults.
    pub fn faults(&self) -> &Faults {
        &self.firmware.faults
    }

    /// Presses the push button, which writes 1 to 2/0/1.
    pub async fn press(&self) {
        self.write([2, 0, 1], &[0x81]).await;
    }

    /// Has the device 1.1.7 send to a group address, given by its three levels.
    ///
    /// `data` starts with the byte of the service: `0x80` for a write, or `0x40` for a response.
    pub async fn write(&self, address: [u8; 3], data: &[u8]) {
        self.firmware.act(|server| server.report(address, data)).await;
    }

    /// What clients have put on the bus since this was last asked: `read 1/1/2`, `write 1/1/1 81`.
    pub fn take_telegrams(&self) -> Vec<String> {
        self.firmware.server.lock().installation.take_log()
    }

    /// How many tunnels are open.
    pub fn tunnels(&self) -> usize {
        self.firmware.server.lock().tunnels()
    }
}

impl Firmware {
    fn bind(listen: SocketAddr, multicast: bool) -> io::Result<Self> {
        let SocketAddr::V4(listen) = listen else { return Err(io::Error::other("it needs IPv4")) };
        let socket = bind(listen, multicast && listen.ip().is_unspecified())?;
        let port = socket.local_addr()?.as_socket().map_or(0, |it| it.port());
        let address = SocketAddrV4::new(*listen.ip(), port);
        let join = || {
            socket.set_multicast_if_v4(address.ip())?;
            let group = bind(SocketAddrV4::new(GROUP, port), true)?;
            group.join_multicast_v4(&GROUP, address.ip())?;
            UdpSocket::from_std(group.into())
        };
        Ok(Self {
            address,
            group: multicast.then(join).transpose()?,
            socket: UdpSocket::from_std(socket.into())?,
            server: Server::new(address, multicast).into(),
            faults: Faults::default(),
        })
    }

    async fn run(self: Arc<Self>) {
        let mut buffer = [0; 1024];
        loop {
            self.faults.while_powered(self.serve()).await;
            self.server.lock().restart();
            // What comes while it has no power is lost.
            while self.faults.current() == Fault::Off {
                _ = tokio::time::timeout(POWER_CHECK_PERIOD, self.receive(&mut buffer)).await;
            }
        }
    }

    async fn serve(&self) {
        let mut buffer = [0; 1024];
        loop {
            if let Ok((length, SocketAddr::V4(from))) = self.receive(&mut buffer).await {
                self.act(|server| server.handle(&buffer[..length], from)).await;
            }
        }
    }

    async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let Some(group) = &self.group else { return self.socket.recv_from(buffer).await };
        loop {
            let socket = tokio::select! {
                _ = self.socket.readable() => &self.socket,
                _ = group.readable() => group,
            };
            match socket.try_recv_from(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                received => return received,
            }
        }
    }

    /// Has the server do something and sends what comes of it, as far as its fault allows.
    async fn act(&self, work: impl FnOnce(&mut Server) -> Vec<Datagram>) {
        let noise = match self.faults.manner().await {
            Manner::Silent => return,
            Manner::Honest => None,
            Manner::Noise(noise) => Some(noise),
        };
        let datagrams = work(&mut self.server.lock());
        for (bytes, to) in datagrams {
            _ = self.socket.send_to(noise.as_ref().unwrap_or(&bytes), to).await;
        }
    }
}

fn bind(address: SocketAddrV4, is_shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(is_shared)?;
    socket.set_nonblocking(true)?;
    // A socket on all addresses would otherwise hear the group too.
    #[cfg(target_os = "linux")]
    socket.set_multicast_all_v4(!address.ip().is_unspecified())?;
    socket.bind(&address.into())?;
    Ok(socket)
}
