//! The messages between one local port and one device (RFC 7252, section 4).

mod state;

use std::time::Duration;
use std::{io, mem};

use coap_lite::{MessageType, Packet};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};
use transom_sdk::async_trait;

use crate::failure::Failure;
use crate::message;
use crate::socket::Recipient;
use crate::wire::Wire;
use state::{Slot, State, token_of};

/// A message id must not come round again within minutes, so a busy peer moves to a new port.
/// The rest of the 65,536 is left for transfers that are under way.
const IDS_PER_PORT: u32 = 32_768;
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
    wire: Wire,
    state: Mutex<State>,
    /// Marked whenever the device is heard, or the peer fails.
    contact: watch::Sender<()>,
    /// Marked whenever the handshake may have moved on, or the peer fails.
    progress: watch::Sender<()>,
    /// Whether its DTLS session met silence, which is all that a restarted device answers it with.
    is_retired: watch::Sender<bool>,
}

impl Peer {
    pub fn new(wire: Wire) -> Self {
        let state = Mutex::new(State { last_id: fastrand::u16(..), ..State::default() });
        let (contact, progress, is_retired) = Default::default();
        Self { wire, state, contact, progress, is_retired }
    }

    /// Whether new work should go to a new peer.
    pub fn is_spent(&self) -> bool {
        let state = self.state.lock();
        state.error.is_some() || state.ids_used >= IDS_PER_PORT || self.is_retired()
    }

    pub fn is_retired(&self) -> bool {
        *self.is_retired.borrow()
    }

    pub async fn retirement(&self) {
        _ = self.is_retired.subscribe().wait_for(|is_retired| *is_retired).await;
    }

    /// Whether the device is there, and did not take our key.
    pub fn was_rejected(&self) -> bool {
        let kind = self.state.lock().error.as_ref().map(io::Error::kind);
        self.wire.is_secure() && kind == Some(io::ErrorKind::PermissionDenied)
    }

    /// Waits until messages can be sent. Whoever waits drives the handshake, so any may give up.
    pub async fn shake_hands(&self) -> Result<(), Failure> {
        let mut progress = self.progress.subscribe();
        while let Some(deadline) = self.wire.handshake_deadline() {
            if let Some(error) = &self.state.lock().error {
                return Err(Failure::unreachable(error));
            }
            if timeout_at(deadline.into(), progress.changed()).await.is_err()
                && let Err(error) = self.wire.shake_hands().await
            {
                self.fail(error);
            }
        }
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().error.is_some()
    }

    /// Starts to collect what arrives for `token`. The inbox closes if the peer fails.
    pub fn listen(&self, token: Token) -> mpsc::Receiver<Signal> {
        let (inbox, signals) = mpsc::channel(INBOX);
        let mut state = self.state.lock();
        if state.error.is_none() {
            state.slots.insert(token, Slot { inbox, request: None, overflow: 0 });
        }
        signals
    }

    pub fn forget(&self, token: Token) {
        self.state.lock().slots.remove(&token);
    }

    /// How many notifications found the inbox full, since this was last asked.
    pub fn take_overflow(&self, token: Token) -> u64 {
        self.state.lock().slots.get_mut(&token).map_or(0, |slot| mem::take(&mut slot.overflow))
    }

    /// An id for a new message. Its ACK goes to the inbox of `token`.
    pub fn new_id(&self, token: Option<Token>) -> u16 {
        let mut state = self.state.lock();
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
            let mut state = self.state.lock();
            if let Some(error) = &state.error {
                return Err(Failure::unreachable(error));
            }
            let before = state.unanswered_at.replace(Instant::now());
            let is_alone = before.is_none_or(|at| at.elapsed() > ICMP_DELAY);
            state.suspect = token_of(packet).filter(|_| is_alone);
        }
        self.wire.send(&datagram).await.map_err(|error| {
            let failure = Failure::unreachable(&error);
            self.fail(error);
            failure
        })
    }

    /// What the peer's failure means for the latest copy of the request with this token.
    pub fn failure(&self, token: Token) -> Failure {
        let state = self.state.lock();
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
            self.state.lock().is_doubted = true;
            self.is_retired.send_replace(self.wire.is_secure());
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

    /// What is not CoAP is ignored.
    async fn receive_message(&self, message: &[u8]) {
        let packet = Packet::from_bytes(message).ok();
        let Some(packet) = packet.filter(|packet| packet.header.get_version() == 1) else { return };
        let id = packet.header.message_id;
        let reply = self.state.lock().receive(packet);
        self.contact.send_replace(());
        if let Some(Ok(reply)) = reply.map(|kind| message::empty(kind, id).to_bytes())
            && let Err(error) = self.wire.send(&reply).await
        {
            self.fail(error);
        }
    }
}

#[async_trait]
impl Recipient for Peer {
    async fn receive(&self, datagram: &[u8]) {
        let messages = self.wire.receive(datagram).await.map_err(|error| self.fail(error));
        self.progress.send_replace(());
        for message in messages.unwrap_or_default() {
            self.receive_message(&message).await;
        }
    }

    /// Ends all that is under way.
    fn fail(&self, error: io::Error) {
        let mut state = self.state.lock();
        state.error.get_or_insert(error);
        state.slots.clear();
        self.progress.send_replace(());
        self.contact.send_replace(());
    }
}
