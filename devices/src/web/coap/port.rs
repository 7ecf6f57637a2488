//! The server's UDP port, in the clear or behind DTLS.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use dimpl::{Config, Dtls, Output, PskResolver};

const MAX_SESSIONS: usize = 32;
/// The first byte of a record that is part of a handshake.
const HANDSHAKE: u8 = 22;

/// A pre-shared key, and the identity that it belongs to.
#[derive(Debug, Clone)]
pub struct Psk {
    identity: Vec<u8>,
    key: Vec<u8>,
}

impl Psk {
    /// The key of the one client that a device knows.
    pub fn new(identity: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { identity: identity.into(), key: key.into() }
    }
}

impl PskResolver for Psk {
    fn resolve(&self, identity: &[u8]) -> Option<Vec<u8>> {
        (identity == self.identity).then(|| self.key.clone())
    }
}

/// Turns datagrams into messages and back. It does no I/O.
pub struct Port {
    config: Option<Arc<Config>>,
    /// The most recently used first.
    sessions: VecDeque<(SocketAddr, Dtls)>,
    /// Datagrams to send.
    pub transmits: VecDeque<(SocketAddr, Vec<u8>)>,
}

impl Port {
    pub fn new(psk: Option<Psk>) -> Result<Self, dimpl::Error> {
        let config = psk.map(|psk| Config::builder().with_psk_server(None, Arc::new(psk)).build());
        let config = config.transpose()?.map(Arc::new);
        Ok(Self { config, sessions: VecDeque::new(), transmits: VecDeque::new() })
    }

    pub fn forget_sessions(&mut self) {
        self.sessions.clear();
    }

    /// The messages in a datagram.
    pub fn receive(&mut self, peer: SocketAddr, datagram: &[u8]) -> Vec<Vec<u8>> {
        let Some(config) = &self.config else { return vec![datagram.into()] };
        if datagram.first() == Some(&HANDSHAKE) && self.sessions.iter().all(|(at, _)| *at != peer) {
            self.sessions.push_front((peer, Dtls::new_12_psk(config.clone(), Instant::now())));
            self.sessions.truncate(MAX_SESSIONS);
        }
        self.step(peer, |dtls| {
            dtls.handle_timeout(Instant::now())?;
            dtls.handle_packet(datagram)
        })
    }

    pub fn send(&mut self, peer: SocketAddr, message: Vec<u8>) {
        match self.config {
            Some(_) => _ = self.step(peer, |dtls| dtls.send_application_data(&message).map(drop)),
            None => self.transmits.push_back((peer, message)),
        }
    }

    /// Moves a session on, and returns what the peer said. One that fails or closes is dropped.
    fn step(
        &mut self,
        peer: SocketAddr,
        step: impl FnOnce(&mut Dtls) -> Result<(), dimpl::Error>,
    ) -> Vec<Vec<u8>> {
        let position = self.sessions.iter().position(|(at, _)| *at == peer);
        let Some((_, mut dtls)) = position.and_then(|position| self.sessions.remove(position))
        else {
            return Vec::new();
        };
        let (mut messages, mut buffer) = (Vec::new(), vec![0; 2048]);
        if step(&mut dtls).is_err() {
            return messages;
        }
        loop {
            match dtls.poll_output(&mut buffer) {
                Output::Packet(datagram) => self.transmits.push_back((peer, datagram.into())),
                Output::ApplicationData(message) => messages.push(message.into()),
                Output::BufferTooSmall { needed } => buffer.resize(needed, 0),
                Output::CloseNotify => return messages,
                Output::Timeout(_) => break,
                _ => {}
            }
        }
        self.sessions.push_front((peer, dtls));
        messages
    }
}
