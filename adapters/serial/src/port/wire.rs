//! An open device file or socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use futures_util::StreamExt;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::time::{Instant, sleep};
use tokio_serial::{ClearBuffer, DataBits, ErrorKind, Parity, SerialPort, SerialStream, StopBits};
use transom_sdk::{Host, Sighting};

use super::Endpoint;

/// How soon TCP asks after a silent bridge. One that has restarted then resets the connection.
const KEEPALIVE: Duration = Duration::from_secs(2);
const KEEPALIVE_RETRIES: u32 = 3;
/// How long a statement that has just been replaced may take to let go of its port.
const CLOSING: Duration = Duration::from_secs(1);

/// What is fixed when a port is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub baud: u32,
    pub framing: Framing,
    /// The UDP port that requests come from, or 0 for any.
    pub reply_port: u16,
}

/// Such as `8N1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Framing(pub DataBits, pub Parity, pub StopBits);

impl FromStr for Framing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [data @ (b'7' | b'8'), parity @ (b'N' | b'E' | b'O'), stop @ (b'1' | b'2')] =
            *text.to_ascii_uppercase().as_bytes()
        else {
            return Err("expected data bits, parity and stop bits, such as '8N1' or '7E2'");
        };
        let parity = match parity {
            b'E' => Parity::Even,
            b'O' => Parity::Odd,
            _ => Parity::None,
        };
        let data = if data == b'7' { DataBits::Seven } else { DataBits::Eight };
        Ok(Self(data, parity, if stop == b'2' { StopBits::Two } else { StopBits::One }))
    }
}

pub enum Wire {
    Serial(SerialStream),
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Wire {
    pub async fn open(
        endpoint: &Endpoint,
        settings: Settings,
        host: &dyn Host,
    ) -> io::Result<Self> {
        match endpoint {
            Endpoint::Device(path) => Self::serial(path, settings).await,
            Endpoint::Tcp(address) => Self::tcp(TcpStream::connect(address).await?),
            Endpoint::Udp(address) => {
                let peer = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
                Self::udp(peer.ok_or(io::ErrorKind::HostUnreachable)?, settings.reply_port)
            }
            Endpoint::Announced { name, service_type } => {
                let addresses = look_up(name, service_type, host).await?;
                Self::tcp(TcpStream::connect(&addresses[..]).await?)
            }
        }
    }

    async fn serial(path: &str, settings: Settings) -> io::Result<Self> {
        let Framing(data, parity, stop) = settings.framing;
        let wanted = tokio_serial::new(path, settings.baud);
        let wanted = wanted.data_bits(data).parity(parity).stop_bits(stop);
        let patience = Instant::now() + CLOSING;
        let port = loop {
            match SerialStream::open(&wanted) {
                // That is the kind of a port that is busy.
                Err(why) if why.kind() == ErrorKind::NoDevice && Instant::now() < patience => {
                    sleep(CLOSING / 20).await;
                }
                opened => break opened?,
            }
        };
        // What came while nobody listened is not news.
        port.clear(ClearBuffer::Input)?;
        Ok(Self::Serial(port))
    }

    fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        socket.set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_RETRIES))?;
        // Otherwise an order that was sent to an unplugged bridge would arrive minutes later.
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(KEEPALIVE * (KEEPALIVE_RETRIES + 1)))?;
        Ok(Self::Tcp(stream))
    }

    fn udp(peer: SocketAddr, reply_port: u16) -> io::Result<Self> {
        let any: IpAddr = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, None)?;
        // Cameras that answer to one port can share it, since each socket is connected.
        socket.set_reuse_address(reply_port != 0)?;
        socket.set_nonblocking(true)?;
        socket.bind(&SocketAddr::new(any, reply_port).into())?;
        socket.connect(&peer.into())?;
        UdpSocket::from_std(socket.into()).map(Self::Udp)
    }

    /// Safe to cancel. The end of a stream is an error.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self {
            Self::Serial(port) => AsyncReadExt::read(port, buffer).await?,
            Self::Tcp(stream) => stream.read(buffer).await?,
            Self::Udp(socket) => return socket.recv(buffer).await,
        };
        if length == 0 { Err(io::Error::other("it was closed or unplugged")) } else { Ok(length) }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Serial(port) => AsyncWriteExt::write_all(port, bytes).await,
            Self::Tcp(stream) => stream.write_all(bytes).await,
            Self::Udp(socket) => socket.send(bytes).await.map(drop),
        }
    }
}

async fn look_up(name: &str, service_type: &str, host: &dyn Host) -> io::Result<Vec<SocketAddr>> {
    let mut sightings = host.browse(service_type).map_err(io::Error::other)?;
    while let Some(sighting) = sightings.next().await {
        if let Sighting::Seen(seen) = sighting
            && [seen.name(), &seen.instance].iter().any(|known| known.eq_ignore_ascii_case(name))
        {
            return Ok(seen.addresses);
        }
    }
    Err(io::Error::other("browsing has stopped"))
}
