//! The way to some units: a TCP connection or a serial port.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio_modbus::client::{Context, rtu, tcp};
use tokio_serial::{ClearBuffer, Parity, SerialPort, SerialPortBuilderExt, StopBits};
use transom_sdk::{Error, OptionError, Options, Text};
use url::Url;

/// Short of a function's timeout, so that a request that never left is known not to have.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// RTU always has eight data bits.
const FRAMINGS: [(&str, (Parity, StopBits)); 6] = [
    ("8N1", (Parity::None, StopBits::One)),
    ("8E1", (Parity::Even, StopBits::One)),
    ("8O1", (Parity::Odd, StopBits::One)),
    ("8N2", (Parity::None, StopBits::Two)),
    ("8E2", (Parity::Even, StopBits::Two)),
    ("8O2", (Parity::Odd, StopBits::Two)),
];

#[derive(Clone, PartialEq)]
pub enum Line {
    Network { host: String, port: u16, is_rtu: bool },
    Serial { path: Text, baud: u32, parity: Parity, stop_bits: StopBits },
}

pub struct Link {
    pub context: Context,
    /// A second handle to the socket, to look at it with.
    socket: Option<std::net::TcpStream>,
}

impl Line {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        if !options.has("port") {
            options.also_known(&["port"]);
            return options.required_with("url", "tcp://192.0.2.1:502", network);
        } else if options.has("url") {
            return Err(OptionError::invalid(
                "port",
                "it names a serial port, and `url` a server; keep one",
            ));
        }
        let (parity, stop_bits) = options.choice("framing", &FRAMINGS)?.unwrap_or(FRAMINGS[0].1);
        Ok(Self::Serial {
            path: options.required_text("port")?,
            baud: options.integer("baud", 300..=4_000_000)?.unwrap_or(9600),
            parity,
            stop_bits,
        })
    }

    pub fn label(&self) -> String {
        match self {
            Self::Network { host, port, .. } => format!("{host}:{port}"),
            Self::Serial { path, .. } => path.to_string(),
        }
    }

    pub fn is_network(&self) -> bool {
        matches!(self, Self::Network { .. })
    }

    /// Whether nothing in an answer says which request it is to.
    pub fn is_rtu(&self) -> bool {
        !matches!(self, Self::Network { is_rtu: false, .. })
    }

    /// How long this many bytes take on the wire.
    pub fn time_for(&self, bytes: u32) -> Duration {
        match self {
            Self::Network { .. } => Duration::ZERO,
            Self::Serial { baud, .. } => Duration::from_secs(11) * bytes / *baud.min(&19_200),
        }
    }

    pub async fn open(&self) -> Result<Link, Error> {
        match self {
            Self::Network { host, port, is_rtu } => {
                let connect = TcpStream::connect((host.trim_matches(['[', ']']), *port));
                let socket = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
                let socket = socket.map_err(|_| Error::new("it did not answer"))?;
                let socket = socket.and_then(TcpStream::into_std).map_err(Error::new)?;
                socket.set_nodelay(true).map_err(Error::new)?;
                let stream =
                    socket.try_clone().and_then(TcpStream::from_std).map_err(Error::new)?;
                let context = if *is_rtu { rtu::attach(stream) } else { tcp::attach(stream) };
                Ok(Link { context, socket: Some(socket) })
            }
            Self::Serial { path, baud, parity, stop_bits } => {
                let port =
                    tokio_serial::new(path.as_str(), *baud).parity(*parity).stop_bits(*stop_bits);
                let port = port.open_native_async().map_err(Error::new)?;
                port.clear(ClearBuffer::Input).map_err(Error::new)?;
                Ok(Link { context: rtu::attach(port), socket: None })
            }
        }
    }
}

impl Link {
    /// Devices close idle connections, and a write to one would have an unknown outcome.
    pub fn is_sound(&self) -> bool {
        let is_quiet = |socket: &std::net::TcpStream| {
            socket.peek(&mut [0]).is_err_and(|why| why.kind() == ErrorKind::WouldBlock)
        };
        self.socket.as_ref().is_none_or(is_quiet)
    }
}

fn network(text: &str) -> Result<Line, &'static str> {
    const EXPECTED: &str = "expected tcp://HOST[:PORT], or rtu+tcp://HOST:PORT for a serial bridge";
    let url = Url::parse(text.trim()).map_err(|_| EXPECTED)?;
    let is_rtu = match (url.scheme(), url.path(), url.query()) {
        ("tcp" | "modbus", "" | "/", None) => false,
        ("rtu+tcp", "" | "/", None) => true,
        _ => return Err(EXPECTED),
    };
    let host = url.host_str().ok_or(EXPECTED)?.to_lowercase();
    Ok(Line::Network { host, port: url.port().unwrap_or(502), is_rtu })
}
