//! Opens a link to a broker: TCP, TLS, and CONNECT in the newest version that the broker has.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rumqttc_v5::{ConnAck, Connect, ConnectAuth, ConnectProperties, ConnectReturnCode};
use rumqttc_v5::{Disconnect, DisconnectReasonCode, Packet, QoS};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use transom_sdk::Error;

use super::endpoint::{Endpoint, Login};
use super::wire::{Decoder, Version};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_SECONDS: u16 = 10;
/// This is longer than the time between pings, so that a slow query on this thread does not cost the link.
const KEEP_ALIVE_SECONDS: u16 = 60;
/// How many messages a broker may send ahead of their acknowledgements, and so of the disk.
const RECEIVE_WINDOW: u16 = 4096;
/// How many messages go to a broker unacknowledged. MQTT 3.1.1 cannot ask, so it gets Mosquitto's 20.
const SEND_WINDOW: u16 = 256;
const V4_SEND_WINDOW: u16 = 20;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// How long a broker keeps the subscriptions, and queues their messages, once the link is lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    None,
    /// An hour, where the broker can be told so. The gateway's next run has another client id.
    ThisRun,
    /// A day, or on MQTT 3.1.1 as long as the broker likes.
    AcrossRuns,
}

/// What the broker allows.
#[derive(Clone, Copy)]
pub struct Limits {
    pub version: Version,
    pub window: usize,
    pub largest_packet: usize,
    pub highest_qos: QoS,
    pub can_retain: bool,
    pub has_subscription_ids: bool,
    pub keep_alive: Duration,
}

pub struct Link {
    pub socket: Box<dyn Socket>,
    pub decoder: Decoder,
    pub limits: Limits,
    pub is_resumed: bool,
}

pub struct Connector {
    pub endpoint: Endpoint,
    client_id: String,
    /// A broker that is known to have version 5 is not tried with 3.1.1 when it hangs up.
    version: Option<Version>,
}

impl Connector {
    pub fn new(endpoint: Endpoint, client_id: String) -> Self {
        Self { version: endpoint.login.version, endpoint, client_id }
    }

    pub async fn connect(&mut self, persistence: Persistence) -> Result<Link, Error> {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, self.negotiate(persistence)).await;
        let link = attempt.unwrap_or_else(|_| Err(Error::new("it did not answer")));
        link.map_err(|why| {
            Error::new(format!("cannot connect to {}: {why}", self.endpoint.label()))
        })
    }

    /// Has the broker forget the session of this client id.
    pub async fn clear_session(&mut self) -> Result<(), Error> {
        let mut link = self.connect(Persistence::None).await?;
        _ = send(&mut link.socket, link.limits.version, &disconnect_packet()).await;
        Ok(())
    }

    async fn negotiate(&mut self, persistence: Persistence) -> Result<Link, Error> {
        let mut version = self.version.unwrap_or(Version::V5);
        loop {
            let (mut socket, mut decoder) = (open(&self.endpoint).await?, Decoder::new(version));
            send(&mut socket, version, &self.connect_packet(version, persistence)).await?;
            let answer = answer(&mut socket, &mut decoder).await;
            let is_too_new = answer.as_ref().map_or(true, |answer| {
                answer.code == ConnectReturnCode::UnsupportedProtocolVersion
            });
            if is_too_new && version == Version::V5 && self.version.is_none() {
                version = Version::V4;
                continue;
            }
            let answer = answer?;
            let limits = limits(version, &answer)?;
            self.version = self.version.or((version == Version::V5).then_some(version));
            return Ok(Link { socket, decoder, limits, is_resumed: answer.session_present });
        }
    }

    fn connect_packet(&self, version: Version, persistence: Persistence) -> Packet {
        let seconds = match (persistence, version) {
            (Persistence::None, _) | (Persistence::ThisRun, Version::V4) => 0,
            (Persistence::ThisRun, Version::V5) => 3600,
            (Persistence::AcrossRuns, _) => 24 * 3600,
        };
        let connect = Connect {
            keep_alive: KEEP_ALIVE_SECONDS,
            client_id: self.client_id.clone(),
            clean_start: seconds == 0,
            properties: Some(ConnectProperties {
                session_expiry_interval: Some(seconds),
                receive_maximum: Some(RECEIVE_WINDOW),
                ..ConnectProperties::new()
            }),
        };
        let Login { user, password, .. } = &self.endpoint.login;
        let password = password.as_ref().map(|password| Bytes::from(password.to_string()));
        let login = match (user.as_ref().map(ToString::to_string), password) {
            (Some(username), Some(password)) => {
                ConnectAuth::UsernamePassword { username, password }
            }
            (Some(username), None) => ConnectAuth::Username { username },
            (None, _) => ConnectAuth::None,
        };
        Packet::Connect(connect, None, login)
    }
}

pub fn disconnect_packet() -> Packet {
    Packet::Disconnect(Disconnect::new(DisconnectReasonCode::NormalDisconnection))
}

async fn open(endpoint: &Endpoint) -> Result<Box<dyn Socket>, Error> {
    if let Some(local) = &endpoint.local {
        return Ok(Box::new(local.connect()));
    }
    let Login { ca, cert, key, .. } = &endpoint.login;
    if !endpoint.is_tls && (ca.is_some() || cert.is_some()) {
        return Err(Error::new("a certificate is given, but the URL is not mqtts://"));
    }
    let host = endpoint.host.trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, endpoint.port)).await.map_err(Error::new)?;
    tcp.set_nodelay(true).map_err(Error::new)?;
    if !endpoint.is_tls {
        return Ok(Box::new(tcp));
    }
    let identity = cert.as_deref().zip(key.as_deref());
    Ok(Box::new(crate::tls::connect(tcp, host, ca.as_deref(), identity).await?))
}

async fn send(socket: &mut dyn Socket, version: Version, packet: &Packet) -> Result<(), Error> {
    let mut bytes = BytesMut::new();
    version.write(packet, &mut bytes)?;
    socket.write_all(&bytes).await.map_err(Error::new)?;
    socket.flush().await.map_err(Error::new)
}

async fn answer(socket: &mut Box<dyn Socket>, decoder: &mut Decoder) -> Result<ConnAck, Error> {
    loop {
        match decoder.next_packet()? {
            Some(Packet::ConnAck(answer)) => return Ok(answer),
            Some(_) => return Err(Error::new("it does not answer as an MQTT broker does")),
            None if socket.read_buf(&mut decoder.bytes).await.map_err(Error::new)? == 0 => {
                return Err(Error::new("it hung up"));
            }
            None => {}
        }
    }
}

fn limits(version: Version, answer: &ConnAck) -> Result<Limits, Error> {
    match answer.code {
        ConnectReturnCode::Success => {}
        ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized => {
            return Err(Error::new("it refused the user name or password"));
        }
        other => return Err(Error::new(format!("it refused the connection ({other:?})"))),
    }
    let properties = answer.properties.as_ref();
    let window = if version == Version::V4 { V4_SEND_WINDOW } else { SEND_WINDOW };
    let keep_alive = properties.and_then(|it| it.server_keep_alive).filter(|&seconds| seconds > 0);
    Ok(Limits {
        version,
        window: properties
            .and_then(|it| it.receive_max)
            .map_or(window, |n| n.clamp(1, window))
            .into(),
        largest_packet: properties
            .and_then(|it| it.max_packet_size)
            .map_or(usize::MAX, |n| n as usize),
        highest_qos: match properties.and_then(|it| it.max_qos) {
            Some(0) => QoS::AtMostOnce,
            Some(1) => QoS::AtLeastOnce,
            _ => QoS::ExactlyOnce,
        },
        can_retain: properties.and_then(|it| it.retain_available) != Some(0),
        has_subscription_ids: version == Version::V5
            && properties.and_then(|it| it.subscription_identifiers_available) != Some(0),
        keep_alive: Duration::from_secs(keep_alive.unwrap_or(u16::MAX).min(PING_SECONDS).into()),
    })
}
