//! The way to one device.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use coap_lite::Packet;
use tokio::sync::{Mutex, Semaphore};
use transom_sdk::{OptionError, Options};

use crate::dtls::Credentials;
use crate::exchange::Exchange;
use crate::failure::Failure;
use crate::peer::Peer;
use crate::socket::Recipient;
use crate::sockets::Sockets;
use crate::target::Target;
use crate::turns::Turns;

/// The standard's, for the message that sets off an action: not every device tells a duplicate.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
/// For messages that are safe to repeat, so that one lost packet does not time a function out.
const SHORT_ACK_TIMEOUT: Duration = Duration::from_millis(500);
const LONGEST_ACK_TIMEOUT: Duration = Duration::from_secs(30);
/// With the standard's 1, a lost packet would hold up every other call to the device.
const NSTART: usize = 8;
/// A restarted device forgets its observers without a word, so no Max-Age is trusted for longer.
const RENEW: Duration = Duration::from_secs(5);

/// The options that shape the traffic.
#[derive(Clone)]
pub struct Tuning {
    ack_timeout: Option<Duration>,
    nstart: usize,
    /// How long an observation may be quiet before it is renewed.
    pub renew: Duration,
    pub psk: Option<Credentials>,
    /// Whether errors may hold a device's own words, which could repeat a secret.
    pub may_quote: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { ack_timeout: None, nstart: NSTART, renew: RENEW, psk: None, may_quote: true }
    }
}

impl Tuning {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let ack_timeout = options.duration("ack_timeout")?;
        if ack_timeout > Some(LONGEST_ACK_TIMEOUT) {
            return Err(OptionError::invalid("ack_timeout", "expected at most 30 seconds"));
        }
        Ok(Self {
            ack_timeout,
            nstart: options.integer("nstart", 1..=64)?.unwrap_or(NSTART),
            renew: options.duration("renew")?.unwrap_or(RENEW),
            psk: Credentials::new(options, ack_timeout.unwrap_or(SHORT_ACK_TIMEOUT))?,
            may_quote: !options.has_secrets(),
        })
    }
}

/// It opens no socket until it is used, and a new one whenever the last has failed.
pub struct Client {
    pub target: Target,
    pub tuning: Tuning,
    pub turns: Turns,
    sockets: Arc<Sockets>,
    current: Mutex<Current>,
    rejection: parking_lot::Mutex<Option<String>>,
    /// Requests that may await their ACK at once. It is fair, so no call starves.
    window: Semaphore,
}

#[derive(Default)]
struct Current {
    peer: Option<Arc<Peer>>,
    /// Which of a name's addresses to try.
    failures: usize,
}

impl Client {
    pub fn new(target: Target, tuning: Tuning, sockets: Arc<Sockets>) -> Self {
        let window = Semaphore::new(tuning.nstart);
        Self {
            target,
            tuning,
            turns: Turns::default(),
            sockets,
            current: Mutex::default(),
            rejection: <_>::default(),
            window,
        }
    }

    /// The endpoint for new work, with its handshake done.
    pub async fn peer(&self) -> Result<Arc<Peer>, Failure> {
        let peer = self.current_peer().await?;
        peer.shake_hands().await.inspect_err(|failure| {
            *self.rejection.lock() = peer.was_rejected().then(|| failure.why.clone());
        })?;
        *self.rejection.lock() = None;
        Ok(peer)
    }

    /// Why the latest handshake failed, if the device was there to fail it.
    pub fn rejection(&self) -> Option<String> {
        self.rejection.lock().clone()
    }

    async fn current_peer(&self) -> Result<Arc<Peer>, Failure> {
        let mut current = self.current.lock().await;
        match current.peer.clone() {
            Some(peer) if !peer.is_spent() => return Ok(peer),
            Some(peer) if peer.has_failed() || peer.is_retired() => {
                *current = current.after_failure();
            }
            _ => {}
        }
        let addresses = self.target.resolve().await.map_err(Failure::unreachable)?;
        let position = current.failures.checked_rem(addresses.len());
        let address = position.map(|position| addresses[position]);
        let address = address.ok_or_else(|| Failure::unreachable("it has no address"))?;
        match self.sockets.open(address, self.tuning.psk.as_ref()) {
            Ok(peer) => Ok(current.peer.insert(peer).clone()),
            Err(error) => {
                *current = current.after_failure();
                Err(Failure::unreachable(error))
            }
        }
    }

    /// Ends what is under way with a silent device, whose name may by now mean another address.
    pub async fn look_up_again(&self) {
        if self.target.name().is_some()
            && let Some(peer) = &self.current.lock().await.peer
        {
            peer.fail(io::Error::new(io::ErrorKind::TimedOut, "it stopped answering"));
        }
    }

    /// Sends one message, and waits for its response, whatever that says.
    pub async fn exchange(
        &self,
        exchange: &mut Exchange,
        request: Packet,
        sets_off_action: bool,
    ) -> Result<Packet, Failure> {
        let default = if sets_off_action { ACK_TIMEOUT } else { SHORT_ACK_TIMEOUT };
        let room = self.window.acquire().await.map_err(Failure::unreachable)?;
        let response = exchange.send(request, self.tuning.ack_timeout.unwrap_or(default)).await?;
        drop(room);
        match response {
            Some(response) => Ok(response),
            None => exchange.response().await,
        }
    }
}

impl Current {
    fn after_failure(&self) -> Self {
        Self { peer: None, failures: self.failures.wrapping_add(1) }
    }
}
