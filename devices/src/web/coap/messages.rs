//! CoAP's message layer, as a server needs it (RFC 7252, section 4).

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use coap_lite::option_value::OptionValueU32;
use coap_lite::{CoapOption, MessageClass, MessageType, Packet};
use tokio::time::Instant;

const EXCHANGE_LIFETIME: Duration = Duration::from_secs(247);
/// How long an ACK waits for its answer: just short of when a client would repeat the request.
/// libcoap 4.3.1 cannot fetch the later blocks of a separate response, so few should be separate.
const PIGGYBACK_WINDOW: Duration = Duration::from_millis(1500);
const MAX_RETRANSMIT: u8 = 4;
/// The most replies that are kept for duplicates, and the most messages that await an ACK.
const MAX_KEPT: usize = 1024;

/// A request that is not a duplicate.
pub struct Request {
    pub peer: SocketAddr,
    pub packet: Packet,
}

impl Request {
    pub fn texts(&self, option: CoapOption) -> Vec<String> {
        let values = self.packet.get_option(option).into_iter().flatten();
        values.map(|value| String::from_utf8_lossy(value).into()).collect()
    }

    pub fn number(&self, option: CoapOption) -> Option<u32> {
        Some(self.packet.get_first_option_as::<OptionValueU32>(option)?.ok()?.0)
    }

    pub fn has_unknown_critical_option(&self) -> bool {
        let is_unknown = |number| matches!(CoapOption::from(number), CoapOption::Unknown(_));
        self.packet.options().any(|(&number, _)| number % 2 == 1 && is_unknown(number))
    }

    fn id(&self) -> (SocketAddr, u16) {
        (self.peer, self.packet.header.message_id)
    }

    fn is_confirmable(&self) -> bool {
        self.packet.header.get_type() == MessageType::Confirmable
    }
}

/// What a request was answered with, to be repeated for its duplicates.
struct Replied {
    to: (SocketAddr, u16),
    at: Instant,
    reply: Option<Packet>,
}

/// A confirmable message that awaits its ACK.
struct Unconfirmed {
    peer: SocketAddr,
    packet: Packet,
    due: Instant,
    wait: Duration,
    repeats: u8,
}

pub struct Messages {
    next_id: u16,
    replied: VecDeque<Replied>,
    /// Requests whose ACK is held back, and until when.
    held: BTreeMap<(SocketAddr, u16), Instant>,
    unconfirmed: VecDeque<Unconfirmed>,
    transmits: VecDeque<(SocketAddr, Vec<u8>)>,
    refusals: Vec<(SocketAddr, Vec<u8>)>,
}

impl Messages {
    pub fn new() -> Self {
        Self {
            next_id: fastrand::u16(..),
            replied: VecDeque::new(),
            held: BTreeMap::new(),
            unconfirmed: VecDeque::new(),
            transmits: VecDeque::new(),
            refusals: Vec::new(),
        }
    }

    /// Deals with anything but a new request, which it returns.
    pub fn receive(&mut self, peer: SocketAddr, datagram: &[u8]) -> Option<Request> {
        let packet = Packet::from_bytes(datagram).ok().filter(|p| p.header.get_version() == 1)?;
        let id = packet.header.message_id;
        match (packet.header.get_type(), packet.header.code) {
            (kind @ (MessageType::Acknowledgement | MessageType::Reset), _) => {
                let is_it =
                    |sent: &Unconfirmed| (sent.peer, sent.packet.header.message_id) == (peer, id);
                let sent = self.unconfirmed.remove(self.unconfirmed.iter().position(is_it)?)?;
                if kind == MessageType::Reset {
                    self.refusals.push((peer, sent.packet.get_token().to_vec()));
                }
            }
            (_, MessageClass::Request(_)) => {
                let is_it = |r: &&Replied| r.to == (peer, id) && r.at.elapsed() < EXCHANGE_LIFETIME;
                let Some(replied) = self.replied.iter().find(is_it) else {
                    return Some(Request { peer, packet });
                };
                self.transmit(peer, &replied.reply.clone()?);
                self.held.remove(&(peer, id));
            }
            (MessageType::Confirmable, _) => self.transmit(peer, &empty(MessageType::Reset, id)),
            (MessageType::NonConfirmable, _) => {}
        }
        None
    }

    /// Answers at once.
    pub fn respond(&mut self, request: &Request, mut reply: Packet) {
        reply.set_token(request.packet.get_token().to_vec());
        if request.is_confirmable() {
            reply.header.set_type(MessageType::Acknowledgement);
            reply.header.message_id = request.packet.header.message_id;
        } else {
            reply.header.set_type(MessageType::NonConfirmable);
            reply.header.message_id = self.new_id();
        }
        self.transmit(request.peer, &reply);
        self.remember(request, Some(reply));
    }

    /// Notes that the answer will take time. If it takes long, an empty ACK says so.
    pub fn defer(&mut self, request: &Request) {
        let ack = empty(MessageType::Acknowledgement, request.packet.header.message_id);
        self.remember(request, request.is_confirmable().then_some(ack));
        if request.is_confirmable() {
            self.held.insert(request.id(), Instant::now() + PIGGYBACK_WINDOW);
        }
    }

    /// Answers a request that was deferred.
    pub fn respond_later(&mut self, request: &Request, reply: Packet) {
        match self.held.remove(&request.id()) {
            Some(_) => self.respond(request, reply),
            None if !request.is_confirmable() => self.respond(request, reply),
            None => self.send(request.peer, request.packet.get_token(), reply),
        }
    }

    /// Sends a separate response or a notification, until it is acknowledged.
    pub fn send(&mut self, peer: SocketAddr, token: &[u8], mut packet: Packet) {
        packet.set_token(token.to_vec());
        packet.header.set_type(MessageType::Confirmable);
        packet.header.message_id = self.new_id();
        self.transmit(peer, &packet);
        let wait = Duration::from_millis(fastrand::u64(2000..3000));
        let due = Instant::now() + wait;
        self.unconfirmed.push_front(Unconfirmed { peer, packet, due, wait, repeats: 0 });
        self.unconfirmed.truncate(MAX_KEPT);
    }

    /// Sends what is no message at all.
    pub fn babble(&mut self, peer: SocketAddr, noise: Vec<u8>) {
        self.transmits.push_back((peer, noise));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.unconfirmed.iter().map(|sent| sent.due).chain(self.held.values().copied()).min()
    }

    pub fn handle_timeout(&mut self) {
        let now = Instant::now();
        for ((peer, id), _) in self.held.extract_if(.., |_, due| *due <= now).collect::<Vec<_>>() {
            self.transmit(peer, &empty(MessageType::Acknowledgement, id));
        }
        for mut sent in std::mem::take(&mut self.unconfirmed) {
            if sent.due <= now && sent.repeats == MAX_RETRANSMIT {
                self.refusals.push((sent.peer, sent.packet.get_token().to_vec()));
                continue;
            }
            if sent.due <= now {
                self.transmit(sent.peer, &sent.packet);
                sent.repeats += 1;
                sent.wait *= 2;
                sent.due = now + sent.wait;
            }
            self.unconfirmed.push_back(sent);
        }
    }

    pub fn poll_transmit(&mut self) -> Option<(SocketAddr, Vec<u8>)> {
        self.transmits.pop_front()
    }

    /// The address and token of a message that was reset or never acknowledged.
    pub fn poll_refusal(&mut self) -> Option<(SocketAddr, Vec<u8>)> {
        self.refusals.pop()
    }

    fn remember(&mut self, request: &Request, reply: Option<Packet>) {
        self.replied.push_front(Replied { to: request.id(), at: Instant::now(), reply });
        self.replied.truncate(MAX_KEPT);
    }

    fn transmit(&mut self, peer: SocketAddr, packet: &Packet) {
        self.transmits.extend(packet.to_bytes_unlimited().ok().map(|datagram| (peer, datagram)));
    }

    fn new_id(&mut self) -> u16 {
        self.next_id = self.next_id.wrapping_add(1);
        self.next_id
    }
}

fn empty(kind: MessageType, id: u16) -> Packet {
    let mut packet = Packet::new();
    packet.header.set_type(kind);
    packet.header.code = MessageClass::Empty;
    packet.header.message_id = id;
    packet
}
