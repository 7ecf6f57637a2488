//! A statement's way onto a line: its settings, and taking turns with the others there.

mod endpoint;
mod line;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_serial::{DataBits, Parity, StopBits};
use transom_sdk::{CallError, Error, Host, OptionError, Options};

pub use endpoint::{BRIDGE_TYPE, Endpoint};
use line::Line;
pub use line::{Heard, Tap};
use wire::{Framing, Settings};

/// How often a request that does no harm twice is sent before its device counts as silent.
pub const TRIES: usize = 3;
/// More than this, with no reply in it, is not going to become one.
const LONGEST_REPLY: usize = 32 << 10;
/// With start, parity and stop bits.
const MOST_BITS_IN_A_BYTE: u32 = 12;

/// How a statement uses its port.
#[derive(Debug, Clone, Copy)]
pub struct Wiring {
    settings: Settings,
    /// How long a device may take to start its reply.
    reply_timeout: Duration,
    /// The silence after each exchange.
    gap: Duration,
}

impl Wiring {
    pub const fn at(baud: u32) -> Self {
        let framing = Framing(DataBits::Eight, Parity::None, StopBits::One);
        Self {
            settings: Settings { baud, framing, reply_port: 0 },
            reply_timeout: Duration::from_millis(500),
            gap: Duration::ZERO,
        }
    }

    pub const fn with_gap(self, gap: Duration) -> Self {
        Self { gap, ..self }
    }

    /// As the options whose names start with `prefix` change it.
    pub fn adjusted(self, options: &mut Options, prefix: &str) -> Result<Self, OptionError> {
        let [baud, framing, reply_port, reply_timeout, gap] =
            ["baud", "framing", "reply_port", "reply_timeout", "gap"]
                .map(|it| prefix.to_owned() + it);
        Ok(Self {
            settings: Settings {
                baud: options.integer(&baud, 50..=4_000_000)?.unwrap_or(self.settings.baud),
                framing: options.parsed(&framing)?.unwrap_or(self.settings.framing),
                reply_port: options.integer(&reply_port, 1..=u16::MAX)?.unwrap_or(0),
            },
            reply_timeout: options.duration(&reply_timeout)?.unwrap_or(self.reply_timeout),
            gap: options.duration(&gap)?.unwrap_or(self.gap),
        })
    }

    /// The port that the option `name` gives.
    pub fn declared(self, options: &mut Options, name: &str) -> Result<Port, OptionError> {
        let endpoint = options.required(name, "/dev/ttyUSB0")?;
        Ok(Port { is_secret: options.is_secret(name), ..self.port(endpoint) })
    }

    pub fn port(self, endpoint: Endpoint) -> Port {
        Port { line: Line::shared(endpoint), wiring: self, is_secret: false }
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs(bytes as u64) * MOST_BITS_IN_A_BYTE / self.settings.baud
    }
}

/// It is opened on first use, and again whenever it has failed.
#[derive(Clone)]
pub struct Port {
    line: Arc<Line>,
    wiring: Wiring,
    is_secret: bool,
}

impl Port {
    pub fn endpoint(&self) -> &Endpoint {
        &self.line.endpoint
    }

    pub async fn listen(&self, host: &dyn Host) -> Result<Tap, CallError> {
        let failed = |why| CallError::Unreachable(Error::new(format!("cannot open {self}: {why}")));
        self.line.tap(self.wiring.settings, host).await.map_err(failed)
    }

    /// Waits for the right to speak. Turns are given in the order that they were asked for.
    pub async fn turn(&self, host: &dyn Host) -> Result<Turn<'_>, CallError> {
        let free_at = self.line.floor.lock().await;
        Ok(Turn { port: self, tap: self.listen(host).await?, free_at })
    }

    /// Keeps other errands off the line, though not single turns.
    pub async fn errand(&self) -> MutexGuard<'_, ()> {
        self.line.errand.lock().await
    }

    pub fn lost(&self, why: impl fmt::Display) -> CallError {
        CallError::Lost(Error::new(format!("lost {self}: {why}")))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_secret { f.write_str("(secret port)") } else { self.line.endpoint.fmt(f) }
    }
}

/// The right to speak on a line, on which two voices at once would destroy each other.
pub struct Turn<'a> {
    port: &'a Port,
    tap: Tap,
    free_at: MutexGuard<'a, Option<Instant>>,
}

impl Turn<'_> {
    /// Sends what gets no reply.
    pub async fn tell(&mut self, request: &[u8]) -> Result<(), CallError> {
        let wiring = self.port.wiring;
        self.send(request, wiring.time_for(request.len()) + wiring.gap).await.map(drop)
    }

    /// Sends `request`, and shows `find` all that has come since, until it finds the reply, which
    /// is about `length` bytes. Gives nothing if the time runs out.
    pub async fn ask<T>(
        &mut self,
        request: &[u8],
        length: usize,
        mut find: impl FnMut(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, CallError> {
        let wiring = self.port.wiring;
        let time = wiring.time_for(request.len() + length) + wiring.reply_timeout;
        let deadline = self.send(request, time).await?;
        let mut heard = Vec::new();
        while heard.len() < LONGEST_REPLY {
            match timeout_at(deadline, self.tap.next()).await {
                Ok(Heard::Bytes(bytes)) => heard.extend(bytes),
                Ok(Heard::End(why)) => {
                    *self.free_at = None;
                    return Err(self.port.lost(why));
                }
                Ok(Heard::Gap(_)) | Err(_) => break,
            }
            if let Some(reply) = find(&heard) {
                *self.free_at = Some(Instant::now() + wiring.gap);
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    /// Takes the line for `time`, and tells when that ends.
    async fn send(&mut self, request: &[u8], time: Duration) -> Result<Instant, CallError> {
        if let Some(free_at) = self.free_at.filter(|&free_at| free_at > Instant::now()) {
            sleep_until(free_at).await;
        }
        self.tap.skip();
        let end = *self.free_at.insert(Instant::now() + time);
        self.tap.send(request).await.map_err(|why| self.port.lost(why))?;
        Ok(end)
    }
}

/// The error for a device that left every try unanswered.
pub fn silence(device: impl fmt::Display) -> CallError {
    CallError::Lost(Error::new(format!("no answer from {device}")))
}
