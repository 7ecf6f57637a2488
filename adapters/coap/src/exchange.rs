//! One request and its response, with retransmission.

use std::sync::Arc;
use std::time::Duration;

use coap_lite::Packet;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::failure::Failure;
use crate::peer::{Peer, Signal, Token};

/// No copy is sent later than this after the first (RFC 7252, section 4.8.2).
const MAX_TRANSMIT_SPAN: Duration = Duration::from_secs(45);

/// A token, and what arrives for it until this is dropped.
pub struct Exchange {
    pub peer: Arc<Peer>,
    token: Token,
    signals: mpsc::Receiver<Signal>,
    /// Messages that came ahead of the response to a repeated request.
    early: Vec<Packet>,
    was_answered: bool,
}

impl Exchange {
    pub fn new(peer: Arc<Peer>) -> Self {
        // The token is all that keeps a stranger from forging an answer.
        let token = getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)).to_be_bytes();
        Self { signals: peer.listen(token), peer, token, early: Vec::new(), was_answered: false }
    }

    /// Sends a request until it is acknowledged. The response may then still be to come.
    pub async fn send(
        &mut self,
        mut request: Packet,
        ack_timeout: Duration,
    ) -> Result<Option<Packet>, Failure> {
        request.set_token(self.token.to_vec());
        request.header.message_id = self.peer.new_id(Some(self.token));
        let mut wait = ack_timeout.mul_f64(1.0 + fastrand::f64() / 2.0);
        let (started, mut is_repeat) = (Instant::now(), false);
        while started.elapsed() <= MAX_TRANSMIT_SPAN {
            let attempt = async {
                self.peer.send(&request).await?;
                self.acknowledgement(Instant::now() + wait).await
            };
            match attempt.await {
                Ok(Reply::None) => (wait, is_repeat) = (wait * 2, true),
                Ok(Reply::Promise) => return Ok(None),
                Ok(Reply::Response(response)) => {
                    self.was_answered = true;
                    return Ok(Some(response));
                }
                // Whatever became of this copy, an earlier one may have been acted on.
                Err(failure) if is_repeat => return Err(failure.may_be_done(true)),
                Err(failure) => return Err(failure),
            }
        }
        Err(Failure::lost("no answer"))
    }

    /// Waits for a separate response.
    pub async fn response(&mut self) -> Result<Packet, Failure> {
        loop {
            if let Signal::Separate(response) =
                self.next().await.map_err(|f| f.may_be_done(true))?
            {
                self.was_answered = true;
                return Ok(response);
            }
        }
    }

    pub async fn next(&mut self) -> Result<Signal, Failure> {
        self.signals.recv().await.ok_or_else(|| self.peer.failure(self.token))
    }

    /// The notifications that crossed the latest request.
    pub fn take_early(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.early)
    }

    pub fn take_overflow(&self) -> u64 {
        self.peer.take_overflow(self.token)
    }

    async fn acknowledgement(&mut self, deadline: Instant) -> Result<Reply, Failure> {
        // A separate response may overtake its ACK, and then counts as one. But once the token is
        // observed, such a message may be a notification, which only what follows can tell.
        while Instant::now() < deadline
            && let Ok(signal) = timeout_at(deadline, self.next()).await
        {
            match signal? {
                Signal::Reset => return Err(Failure::refused("the request was reset")),
                Signal::Separate(packet) if self.was_answered => self.early.push(packet),
                Signal::Piggybacked(packet) | Signal::Separate(packet) => {
                    return Ok(Reply::Response(packet));
                }
                Signal::Acknowledged => {
                    return Ok(self.early.pop().map_or(Reply::Promise, Reply::Response));
                }
                Signal::Revived => {}
            }
        }
        Ok(self.early.pop().map_or(Reply::None, Reply::Response))
    }
}

/// What one copy of a request drew.
enum Reply {
    None,
    /// An empty ACK.
    Promise,
    Response(Packet),
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.peer.forget(self.token);
    }
}
