//! The messages between one local port and one device (RFC 7252, section 4).

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem};

use coap_lite::{CoapOption, MessageType, Packet};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use crate::failure::Failure;
use crate::sockets::Socket;
use crate::{lock, message};

/// A message id must not come round again within minutes, so a busy peer moves to a new port.
/// The rest of the 65,536 is left for transfers that are under way.
const IDS_PER_PORT: u32 = 32_768;
/// How many of the device's messages are remembered, to tell their duplicates.
const REMEMBERED: usize = 256;
/// How many notifications may wait for the gateway.
const INBOX: usize = 1024;
/// Whatever ICMP has to say about a datagram, it has said by then.
const ICMP_DELAY: Duration = Duration::from_secs(1);
const PING_STEP: Duration = Duration::from_millis(750);
const PING_TIMEOUT: Duration = Duration::from_secs(6);

pub type Token = [u8; 8];

/// What arrives for a token.
pub enum Signal {
    /// The response will come separately.
    Acknowledged,
    Reset,
    /// A response in the ACK of the latest request.
    Piggybacked(Packet),
    /// A separate response, or a notification.
    Separate(Packet),
    /// The device answers again after a silence, and may have restarted.
    Revived,
}

pub struct Peer {
    socket: Arc<Socket>,
    address: SocketAddr,
    state: Mutex<State>,
    /// Marked whenever the device is heard, or the peer fails.
    contact: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    last_id: u16,
    ids_used: u32,
    slots: HashMap<Token, Slot>,
    /// The id, token and Observe value of the device's latest messages.
    remembered: VecDeque<(u16, Token, Option<u32>)>,
    /// When a confirmable message last left, if nothing has been heard since.
    unanswered_at: Option<Instant>,
    /// The one request that an ICMP error could now be about.
    suspect: Option<Token>,
    is_doubted: bool,
    /// What ended this peer. It never works again.
    error: Option<io::Error>,
}

struct Slot {
    inbox: mpsc::Sender<Signal>,
    /// The id of the request that awaits its ACK.
    request: Option<u16>,
    overflow: u64,
}

impl Peer {
    pub fn new(socket: Arc<Socket>, address: SocketAddr) -> Self {
        let state = Mutex::new(State { last_id: fastrand::u16(..), ..State::default() });
        Self { socket, address, state, contact: watch::Sender::new(()) }
    }

    /// Whether new work should go to a new peer.
    pub fn is_spent(&self) -> bool {
        let state = lock(&self.state);
        state.error.is_some() || state.ids_used >= IDS_PER_PORT
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.state).error.is_some()
    }

    /// Starts to collect what arrives for `token`. The inbox closes if the peer fails.
    pub fn listen(&self, token: Token) -> mpsc::Receiver<Signal> {
        let (inbox, signals) = mpsc::channel(INBOX);
        let mut state = lock(&self.state);
        if state.error.is_none() {
            state.slots.insert(token, Slot { inbox, request: None, overflow: 0 });
        }
        signals
    }

    pub fn forget(&self, token: Token) {
        lock(&self.state).slots.remove(&token);
    }

    /// How many notifications found the inbox full, since this was last asked.
    pub fn take_overflow(&self, token: Token) -> u64 {
        lock(&self.state).slots.get_mut(&token).map_or(0, |slot| mem::take(&mut slot.overflow))
    }

    /// An id for a new message. Its ACK goes to the inbox of `token`.
    pub fn new_id(&self, token: Option<Token>) -> u16 {
        let mut state = lock(&self.state);
        let id = state.last_id.wrapping_add(1);
        (state.last_id, state.ids_used) = (id, state.ids_used.saturating_add(1));
        if let Some(slot) = token.and_then(|token| state.slots.get_mut(&token)) {
            slot.request = Some(id);
        }
        id
    }

    /// Sends a confirmable message. After an error, this copy has not left.
    pub async fn send(&self, packet: &Packet) -> Result<(), Failure> {
        let datagram = packet.to_bytes_unlimited().map_err(Failure::refused)?;
        {
            let mut state = lock(&self.state);
            if let Some(error) = &state.error {
                return Err(Failure::unreachable(error));
            }
            let before = state.unanswered_at.replace(Instant::now());
            let is_alone = before.is_none_or(|at| at.elapsed() > ICMP_DELAY);
            state.suspect = token_of(packet).filter(|_| is_alone);
        }
        self.socket.send(&datagram, self.address).await.map_err(|error| {
            let failure = Failure::unreachable(&error);
            self.fail(error);
            failure
        })
    }

    /// Ends all that is under way.
    pub fn fail(&self, error: io::Error) {
        let mut state = lock(&self.state);
        state.error.get_or_insert(error);
        state.slots.clear();
        self.contact.send_replace(());
    }

    /// What the peer's failure means for the latest copy of the request with this token.
    pub fn failure(&self, token: Token) -> Failure {
        let state = lock(&self.state);
        match &state.error {
            Some(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Failure::lost("the port is closed").may_be_done(state.suspect != Some(token))
            }
            Some(error) => Failure::lost(error),
            None => Failure::lost("the exchange was ended"),
        }
    }

    /// Asks for a sign of life. Any message is one, so a device that is busy answering counts.
    pub async fn ping(&self) -> Result<(), Failure> {
        let mut contact = self.contact.subscribe();
        let ask = async {
            self.send(&message::empty(MessageType::Confirmable, self.new_id(None))).await?;
            tokio::time::sleep(PING_STEP).await;
            // Some devices ignore pings, and yet answer requests.
            let mut request = message::harmless_request();
            request.header.message_id = self.new_id(None);
            self.send(&request).await?;
            tokio::time::sleep(PING_STEP).await;
            lock(&self.state).is_doubted = true;
            std::future::pending().await
        };
        tokio::select! {
            failed = ask => failed,
            heard = timeout(PING_TIMEOUT, contact.changed()) => match heard {
                Err(_) => Err(Failure::lost("no answer")),
                Ok(_) if self.has_failed() => Err(self.failure(Token::default())),
                Ok(_) => Ok(()),
            },
        }
    }

    /// Takes in a datagram from the device. What is not CoAP is ignored.
    pub async fn receive(&self, datagram: &[u8]) {
        let packet = Packet::from_bytes(datagram).ok();
        let Some(packet) = packet.filter(|packet| packet.header.get_version() == 1) else { return };
        let id = packet.header.message_id;
        let reply = lock(&self.state).receive(packet);
        self.contact.send_replace(());
        if let Some(Ok(reply)) = reply.map(|kind| message::empty(kind, id).to_bytes())
            && let Err(error) = self.socket.send(&reply, self.address).await
        {
            self.fail(error);
        }
    }
}

impl State {
    /// Hands a message to whatever awaits it, and tells what to reply.
    fn receive(&mut self, packet: Packet) -> Option<MessageType> {
        self.unanswered_at = None;
        if mem::take(&mut self.is_doubted) {
            self.slots.values().for_each(|slot| _ = slot.inbox.try_send(Signal::Revived));
        }
        match packet.header.get_type() {
            MessageType::Acknowledgement | MessageType::Reset => {
                self.receive_reply(packet);
                None
            }
            kind => match self.accept(packet) {
                true => (kind == MessageType::Confirmable).then_some(MessageType::Acknowledgement),
                // This is also how an observation is cancelled.
                false => Some(MessageType::Reset),
            },
        }
    }

    fn receive_reply(&mut self, packet: Packet) {
        let id = Some(packet.header.message_id);
        let Some((token, slot)) = self.slots.iter_mut().find(|(_, slot)| slot.request == id) else {
            return;
        };
        let signal = match packet.header.get_type() {
            MessageType::Reset => Signal::Reset,
            _ if !message::is_response(&packet) => Signal::Acknowledged,
            _ if packet.get_token() == token => Signal::Piggybacked(packet),
            _ => return,
        };
        slot.request = None;
        slot.deliver(signal);
    }

    /// Whether a message is a response that is, or was, awaited.
    fn accept(&mut self, packet: Packet) -> bool {
        let Some(token) = token_of(&packet).filter(|_| message::is_response(&packet)) else {
            return false;
        };
        // A restarted device reuses ids, so an id alone does not make a duplicate.
        let mark = (packet.header.message_id, token, message::number(&packet, CoapOption::Observe));
        if self.remembered.contains(&mark) {
            return true;
        }
        let Some(slot) = self.slots.get_mut(&token) else { return false };
        slot.deliver(Signal::Separate(packet));
        self.remembered.truncate(REMEMBERED - 1);
        self.remembered.push_front(mark);
        true
    }
}

impl Slot {
    fn deliver(&mut self, signal: Signal) {
        self.overflow += u64::from(self.inbox.try_send(signal).is_err());
    }
}

fn token_of(packet: &Packet) -> Option<Token> {
    packet.get_token().try_into().ok()
}
