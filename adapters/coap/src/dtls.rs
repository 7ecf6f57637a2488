//! DTLS 1.2 with a pre-shared key (RFC 7252, section 9.1.3.1), without any I/O.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dimpl::{Config, Dtls, Output, PskResolver};
use transom_sdk::{OptionError, Options};

/// A handshake may take as long as this many of its first waits, which allows four copies.
const WAITS_IN_A_HANDSHAKE: u32 = 10;
/// The longest identity and key that every implementation must take (RFC 4279, section 5.3).
const MAX_IDENTITY: usize = 128;
const MAX_KEY: usize = 64;

/// An identity and its key.
#[derive(Clone)]
pub struct Credentials(Arc<Config>);

struct Key(Vec<u8>);

impl PskResolver for Key {
    fn resolve(&self, _hint: &[u8]) -> Option<Vec<u8>> {
        Some(self.0.clone())
    }
}

impl Credentials {
    /// Reads `psk_identity`, with `psk` or `psk_hex`. `first_wait` paces the handshake.
    pub fn new(options: &mut Options, first_wait: Duration) -> Result<Option<Self>, OptionError> {
        let identity = options.parsed_with("psk_identity", |it| sized(it.into(), MAX_IDENTITY))?;
        let text = options.parsed_with("psk", |key| sized(key.into(), MAX_KEY))?;
        let digits = options.parsed_with("psk_hex", |key| {
            sized(hex::decode(key).map_err(|_| "expected pairs of hexadecimal digits")?, MAX_KEY)
        })?;
        match ["psk_identity", "psk", "psk_hex"].map(|name| options.has(name)) {
            [false, false, false] => return Ok(None),
            [_, true, true] => return Err(OptionError::invalid("psk_hex", "`psk` is given too")),
            [true, false, false] => return Err(options.missing("psk", "…")),
            [false, ..] => return Err(options.missing("psk_identity", "gateway")),
            [true, ..] => {}
        }
        // Either is absent only where it is unread, and then nothing is run.
        let key = Arc::new(Key(text.or(digits).unwrap_or_default()));
        let config = Config::builder()
            .with_psk_client(identity.unwrap_or_default(), key)
            .flight_start_rto(first_wait)
            .handshake_timeout(first_wait * WAITS_IN_A_HANDSHAKE)
            .build();
        Ok(Some(Self(Arc::new(config.map_err(OptionError::new)?))))
    }
}

fn sized(bytes: Vec<u8>, most: usize) -> Result<Vec<u8>, String> {
    let fits = (1..=most).contains(&bytes.len());
    fits.then_some(bytes).ok_or_else(|| format!("expected 1 to {most} bytes"))
}

/// The client's end of one session. After an error it is of no more use.
pub struct Session {
    dtls: Dtls,
    buffer: Vec<u8>,
    deadline: Instant,
    is_established: bool,
    /// Whether the device has taken part in the handshake, and so is there.
    has_answered: bool,
}

/// What one step of a session calls for.
#[derive(Default)]
pub struct Effects {
    /// To send to the device.
    pub datagrams: Vec<Vec<u8>>,
    /// What the device has said.
    pub messages: Vec<Vec<u8>>,
}

impl Session {
    pub fn new(credentials: &Credentials, now: Instant) -> Self {
        let mut dtls = Dtls::new_12_psk(credentials.0.clone(), now);
        dtls.set_active(true);
        let buffer = vec![0; credentials.0.mtu()];
        Self { dtls, buffer, deadline: now, is_established: false, has_answered: false }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due, while the handshake lasts.
    pub fn handshake_deadline(&self) -> Option<Instant> {
        (!self.is_established).then_some(self.deadline)
    }

    pub fn handle_timeout(&mut self, now: Instant) -> io::Result<Effects> {
        self.step(|dtls| dtls.handle_timeout(now))
    }

    pub fn handle_datagram(&mut self, datagram: &[u8]) -> io::Result<Effects> {
        self.has_answered = true;
        self.step(|dtls| dtls.handle_packet(datagram))
    }

    pub fn send(&mut self, message: &[u8]) -> io::Result<Effects> {
        self.step(|dtls| dtls.send_application_data(message).map(drop))
    }

    pub fn close(&mut self) -> io::Result<Effects> {
        self.step(Dtls::close)
    }

    fn step(
        &mut self,
        step: impl FnOnce(&mut Dtls) -> Result<(), dimpl::Error>,
    ) -> io::Result<Effects> {
        step(&mut self.dtls).map_err(|error| self.explain(&error))?;
        let mut effects = Effects::default();
        loop {
            match self.dtls.poll_output(&mut self.buffer) {
                Output::Packet(datagram) => effects.datagrams.push(datagram.into()),
                Output::ApplicationData(message) => effects.messages.push(message.into()),
                Output::BufferTooSmall { needed } => self.buffer.resize(needed, 0),
                Output::Connected => self.is_established = true,
                Output::CloseNotify if effects.messages.is_empty() => {
                    return Err(io::Error::other("the device closed the DTLS session"));
                }
                Output::Timeout(deadline) => {
                    self.deadline = deadline;
                    return Ok(effects);
                }
                _ => {}
            }
        }
    }

    fn explain(&self, error: &dimpl::Error) -> io::Error {
        match (self.is_established, self.has_answered) {
            (true, _) => io::Error::other(format!("the DTLS session broke: {error}")),
            (false, false) => io::Error::new(io::ErrorKind::TimedOut, "no answer"),
            // A device with another key cannot read our last message, and says nothing.
            (false, true) => io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("the DTLS handshake failed ({error}); check the identity and the key"),
            ),
        }
    }
}
