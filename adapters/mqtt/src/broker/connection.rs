//! A client's socket: its login, and then the packets each way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use rumqttc_v5::{ConnAck, Connect, ConnectAuth, ConnectReturnCode, LastWill, Packet};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use transom_sdk::{Error, excerpt};

use super::hub::{Event, Hub};
use super::link::{Identity, Link, Peer};
use super::message::Now;
use super::partial::Partial;
use super::passwords::Passwords;
use crate::client::{Decoder, Socket, Version, packet_lengths};
use crate::topic::check_name;

/// Room for a client id, a will and a login of the largest size, before anyone is known.
const LARGEST_CONNECT: usize = 512 << 10;
/// How many bytes of a client's packets may wait for the router or the disk. Then it is not read.
const WINDOW: u32 = 256 << 10;
/// What each packet counts for beside its size, so that at most 1,024 wait.
const PACKET_COST: usize = 256;
/// How many messages go to a client unacknowledged, unless it asks for fewer.
const SEND_WINDOW: u16 = 1024;
/// How long the last packets get once the broker has closed a connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The least and the most that one read asks for. Most clients say little, and they are many.
const SMALLEST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 64 << 10;

/// Who may log in.
pub enum Access {
    Anyone,
    Users {
        passwords: Passwords,
        refusals: AtomicU64,
    },
    /// The socket is in this process.
    Gateway,
}

/// A client that has logged in.
pub struct Client {
    socket: Box<dyn Socket>,
    decoder: Decoder,
    link: Arc<Link>,
    connect: Connect,
    will: Option<LastWill>,
}

/// Reads CONNECT, and answers it if it is refused.
pub async fn log_in(mut socket: Box<dyn Socket>, access: &Access) -> Result<Client, Error> {
    let mut bytes = BytesMut::with_capacity(SMALLEST_READ);
    let (header, length) = loop {
        match packet_lengths(&bytes)? {
            Some((_, length)) if bytes[0] != 0x10 || length > LARGEST_CONNECT => {
                return Err(Error::new("it did not start with CONNECT"));
            }
            Some((header, length)) if bytes.len() >= header + length => break (header, length),
            _ if socket.read_buf(&mut bytes).await.map_err(Error::new)? == 0 => {
                return Err(Error::new("it hung up"));
            }
            _ => {}
        }
    };
    let version = match &bytes[header..header + length] {
        [0, 4, b'M', b'Q', b'T', b'T', 4, ..] => Version::V4,
        [0, 4, b'M', b'Q', b'T', b'T', 5, ..] => Version::V5,
        [0, 6, b'M', b'Q', b'I', b's', b'd', b'p', 3, ..] => {
            bytes = from_version_3(&bytes[header..], length);
            Version::V4
        }
        _ => {
            let code = ConnectReturnCode::UnsupportedProtocolVersion;
            return Err(refuse(socket, Version::V4, code).await);
        }
    };
    let mut decoder = Decoder::new(version);
    decoder.bytes = bytes;
    let Some(Packet::Connect(connect, will, login)) = decoder.next_packet()? else {
        return Err(Error::new("it did not start with CONNECT"));
    };
    match check(version, &connect, will.as_ref(), &login, access) {
        Ok(peer) => Ok(Client { socket, decoder, link: Link::new(peer), connect, will }),
        Err(code) => Err(refuse(socket, version, code).await),
    }
}

/// MQTT 3.1, which old devices speak, differs from 3.1.1 in its name. `bytes` follow the fixed
/// header of a CONNECT of this `length`.
fn from_version_3(bytes: &[u8], length: usize) -> BytesMut {
    let (old, new) = (b"\0\x06MQIsdp\x03", b"\0\x04MQTT\x04");
    let (mut packet, mut length) = (BytesMut::from(&[0x10][..]), length - old.len() + new.len());
    while length >= 0x80 {
        packet.put_u8(length as u8 | 0x80);
        length >>= 7;
    }
    packet.put_u8(length as u8);
    packet.put_slice(new);
    packet.put_slice(&bytes[old.len()..]);
    packet
}

fn check(
    version: Version,
    connect: &Connect,
    will: Option<&LastWill>,
    login: &ConnectAuth,
    access: &Access,
) -> Result<Peer, ConnectReturnCode> {
    if let Access::Users { passwords, refusals } = access
        && !matches!(login, ConnectAuth::UsernamePassword { username, password }
            if passwords.verify(username, password))
    {
        let count = refusals.fetch_add(1, Ordering::Relaxed) + 1;
        if count.is_power_of_two() {
            let client = excerpt(&connect.client_id);
            tracing::warn!(count, ?client, "the MQTT broker refused a user name or password");
        }
        return Err(ConnectReturnCode::BadUserNamePassword);
    }
    let properties = connect.properties.as_ref();
    if properties.is_some_and(|it| it.authentication_method.is_some()) {
        return Err(ConnectReturnCode::BadAuthenticationMethod);
    } else if will.is_some_and(|will| check_name(&String::from_utf8_lossy(&will.topic)).is_err()) {
        return Err(ConnectReturnCode::TopicNameInvalid);
    }
    let (id, identity) = match (connect.client_id.as_str(), access) {
        ("", _) if version == Version::V4 && !connect.clean_start => {
            return Err(ConnectReturnCode::ClientIdentifierNotValid);
        }
        ("", _) => (format!("auto-{:016x}", fastrand::u64(..)).into(), Identity::Assigned),
        (id, Access::Gateway) => (id.into(), Identity::Gateway),
        (id, _) => (id.into(), Identity::Given),
    };
    let window = properties.and_then(|it| it.receive_maximum).unwrap_or(SEND_WINDOW);
    let largest_packet = properties.and_then(|it| it.max_packet_size).unwrap_or(u32::MAX) as usize;
    Ok(Peer { id, identity, version, window: window.min(SEND_WINDOW).into(), largest_packet })
}

async fn refuse(mut socket: Box<dyn Socket>, version: Version, code: ConnectReturnCode) -> Error {
    let answer = Packet::ConnAck(ConnAck { session_present: false, code, properties: None });
    let mut bytes = BytesMut::new();
    if version.write(&answer, &mut bytes).is_ok() && socket.write_all(&bytes).await.is_ok() {
        _ = socket.shutdown().await;
    }
    Error::new(format!("it was refused ({code:?})"))
}

impl Client {
    /// Runs until either side ends the connection.
    pub async fn serve(self, hub: &Hub) {
        let Self { socket, decoder, link, connect, will } = self;
        let (reader, writer) = tokio::io::split(socket);
        let silence = match connect.keep_alive {
            0 => Duration::MAX,
            seconds => Duration::from_millis(u64::from(seconds) * 1500),
        };
        let connect = Packet::Connect(connect, will, ConnectAuth::None);
        let read = async {
            let Err(why) = read(reader, decoder, connect, silence, &link, hub).await;
            tracing::debug!("lost the MQTT client {:?}: {why}", link.peer.id);
            // The router closes the link, after it has answered what came before.
            _ = hub.events.send(Event::Closed(link.clone()));
            std::future::pending().await
        };
        let give_up = async {
            link.closed.notified().await;
            sleep(CLOSE_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = write(writer, &link, hub) => {}
            () = give_up => {}
            // Last, since a flood has it use up the task's turn.
            () = read => {}
        }
        _ = hub.events.send(Event::Closed(link));
    }
}

/// Passes packets to the router. Ends when the client has said nothing for `silence`, or has stalled within a packet.
async fn read(
    mut socket: impl AsyncRead + Unpin,
    mut decoder: Decoder,
    connect: Packet,
    silence: Duration,
    link: &Arc<Link>,
    hub: &Hub,
) -> Result<std::convert::Infallible, Error> {
    let window = Arc::new(Semaphore::new(WINDOW as usize));
    let (mut next, mut read_size) = (Some(connect), SMALLEST_READ);
    let mut partial: Option<Partial<'_>> = None;
    loop {
        if let Some(packet) = next {
            let cost = (PACKET_COST + packet.size()).min(WINDOW as usize / 2);
            let share = window.clone().acquire_many_owned(cost as u32).await.map_err(Error::new)?;
            hub.events.send(Event::Packet(link.clone(), packet, share)).map_err(Error::new)?;
            if let Some(partial) = partial.take() {
                partial.finish(&mut decoder.bytes);
            }
        } else {
            let (bytes, mut patience) = (&mut decoder.bytes, silence);
            if !bytes.is_empty() {
                let partial = partial
                    .get_or_insert_with(|| Partial::new(&hub.partial_packets, Instant::now()));
                partial.make_room(bytes).await?;
                patience = patience.min(partial.patience(Instant::now()));
            }
            if bytes.is_empty() && bytes.try_reclaim(2 * LARGEST_READ) {
                *bytes = BytesMut::new();
            }
            if bytes.capacity() - bytes.len() < read_size / 2 {
                bytes.reserve(read_size);
            }
            let read = timeout(patience, socket.read_buf(bytes)).await;
            match read.map_err(|_| Error::new("it fell silent"))?.map_err(Error::new)? {
                0 => return Err(Error::new("it hung up")),
                read => read_size = (2 * read).clamp(SMALLEST_READ, LARGEST_READ),
            }
        }
        next = decoder.next_packet()?;
        if let Some(Packet::Connect(..)) = next {
            return Err(Error::new("it sent CONNECT twice"));
        }
    }
}

/// Ends when the link is closed. A socket that fails is left to the reader, which has its last packets.
async fn write(mut socket: impl AsyncWrite + Unpin, link: &Arc<Link>, hub: &Hub) {
    let (mut buffer, mut has_failed) = (BytesMut::new(), false);
    loop {
        let is_open = link.take(&mut buffer);
        if is_open && !has_failed {
            hub.change(|state| state.write(link, &mut buffer, Now::read()));
        }
        link.answer_ping(&mut buffer);
        // Messages go on flowing while the disk takes no writes.
        if link.take_must_commit() {
            _ = hub.storage.stored().await;
        }
        let is_idle = buffer.is_empty();
        if !is_idle && !has_failed {
            has_failed = socket.write_all(&buffer).await.is_err() || socket.flush().await.is_err();
        }
        buffer.clear();
        if !is_open {
            _ = socket.shutdown().await;
            return;
        } else if is_idle {
            if buffer.capacity() > LARGEST_READ {
                buffer = BytesMut::new();
            }
            link.filled.notified().await;
        }
    }
}
