//! As little of MQTT 3.1.1 as a trusted broker needs, with one system call for many packets.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

const CONNECT: u8 = 0x10;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;
const AT_LEAST_ONCE: u8 = 0x02;

pub struct Client {
    socket: TcpStream,
    input: Vec<u8>,
    filled: usize,
    pub output: Output,
}

/// Packets that wait for [`Client::flush`].
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    last_id: u16,
    pub unacknowledged: usize,
}

/// Where Mosquitto listens.
pub const PORT: u16 = 1883;

impl Client {
    pub fn connect(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        let mut client =
            Self { socket, input: vec![0; 1 << 16], filled: 0, output: Output::default() };
        // A clean session, with no keep-alive and no client id.
        client.output.packet(CONNECT, &[b"\0\x04MQTT\x04\x02\0\0\0\0"]);
        client.exchange(|_, _| Ok(()))?;
        Ok(client)
    }

    pub fn subscribe(port: u16, topic: &str, qos: u8) -> io::Result<Self> {
        let mut client = Self::connect(port)?;
        client.output.packet(SUBSCRIBE, &[&[0, 1], &length_of(topic), topic.as_bytes(), &[qos]]);
        client.exchange(|_, _| Ok(()))?;
        Ok(client)
    }

    /// After this long with nothing to read, [`Self::exchange`] returns all the same.
    pub fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(patience))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.output.bytes)?;
        self.output.bytes.clear();
        Ok(())
    }

    /// Writes what waits, reads once, and hands each message's payload to `hear`.
    pub fn exchange(
        &mut self,
        mut hear: impl FnMut(&[u8], &mut Output) -> io::Result<()>,
    ) -> io::Result<()> {
        self.flush()?;
        self.filled += match self.socket.read(&mut self.input[self.filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            read => read?,
        };
        let mut rest = &self.input[..self.filled];
        while let Some((kind, body, after)) = split_packet(rest) {
            rest = after;
            if kind == PUBACK {
                self.output.unacknowledged -= 1;
            } else if kind & 0xF0 == PUBLISH {
                let mut payload = &body[2 + usize::from(u16::from_be_bytes([body[0], body[1]]))..];
                if kind & AT_LEAST_ONCE != 0 {
                    self.output.packet(PUBACK, &[&payload[..2]]);
                    payload = &payload[2..];
                }
                hear(payload, &mut self.output)?;
            }
        }
        let used = self.filled - rest.len();
        self.input.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(())
    }
}

impl Output {
    pub fn publish(&mut self, topic: &str, payload: &[u8], qos: u8) {
        if qos == 0 {
            return self.packet(PUBLISH, &[&length_of(topic), topic.as_bytes(), payload]);
        }
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.unacknowledged += 1;
        let id = self.last_id.to_be_bytes();
        self.packet(PUBLISH | AT_LEAST_ONCE, &[&length_of(topic), topic.as_bytes(), &id, payload]);
    }

    fn packet(&mut self, kind: u8, parts: &[&[u8]]) {
        self.bytes.push(kind);
        let mut length: usize = parts.iter().map(|part| part.len()).sum();
        while length > 0x7F {
            self.bytes.push(length as u8 | 0x80);
            length >>= 7;
        }
        self.bytes.push(length as u8);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }
}

fn length_of(topic: &str) -> [u8; 2] {
    (topic.len() as u16).to_be_bytes()
}

/// The first byte and the body of the first packet, and what follows it, if all of it is there.
fn split_packet(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let (digits, rest) = rest.split_at(1 + rest.iter().position(|digit| digit & 0x80 == 0)?);
    let length = digits.iter().rfold(0, |length, digit| length << 7 | usize::from(digit & 0x7F));
    rest.split_at_checked(length).map(|(body, after)| (kind, body, after))
}
