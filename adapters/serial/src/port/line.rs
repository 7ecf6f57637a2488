//! One port, as all the statements that name it share it.

use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::{Mutex as AsyncMutex, broadcast, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::Host;

use super::Endpoint;
use super::wire::{Settings, Wire};

const OPEN_TIMEOUT: Duration = Duration::from_secs(4);
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);
/// How many reads a listener may fall behind.
const BACKLOG: usize = 4096;

/// A port belongs to the machine, so all adapters look here.
static LINES: Mutex<Vec<Weak<Line>>> = Mutex::new(Vec::new());

pub struct Line {
    pub endpoint: Endpoint,
    /// Held by whoever speaks. It says when the line is free, which outlasts a dropped call.
    pub floor: AsyncMutex<Option<Instant>>,
    /// Held through a series of exchanges that another such series would spoil.
    pub errand: AsyncMutex<()>,
    connection: AsyncMutex<Option<Arc<Connection>>>,
}

struct Connection {
    settings: Settings,
    outbox: mpsc::Sender<Vec<u8>>,
    heard: broadcast::Receiver<Bytes>,
    end: Arc<OnceLock<io::Error>>,
    /// It owns the wire, and closes it at once on an error: a USB adapter that is plugged in again
    /// gets its old name only if nothing holds that.
    pump: AbortOnDropHandle<()>,
}

impl Line {
    pub fn shared(endpoint: Endpoint) -> Arc<Self> {
        let mut lines = LINES.lock();
        lines.retain(|line| line.strong_count() > 0);
        let known = lines.iter().filter_map(Weak::upgrade).find(|line| line.endpoint == endpoint);
        known.unwrap_or_else(|| {
            let (floor, errand, connection) = Default::default();
            let line = Arc::new(Self { endpoint, floor, errand, connection });
            lines.push(Arc::downgrade(&line));
            line
        })
    }

    /// Starts to listen, and opens the port if it is not open with these settings.
    pub async fn tap(&self, settings: Settings, host: &dyn Host) -> io::Result<Tap> {
        let mut slot = self.connection.lock().await;
        if let Some(open) = slot.as_ref().filter(|open| open.end.get().is_none()) {
            if open.settings == settings || !matches!(self.endpoint, Endpoint::Device(_)) {
                return Ok(Tap::on(open.clone()));
            } else if Arc::strong_count(open) > 1 {
                return Err(io::Error::other(
                    "another statement has it at another baud or framing",
                ));
            }
        }
        if let Some(old) = slot.take().and_then(Arc::into_inner) {
            old.pump.abort();
            _ = old.pump.await;
        }
        let wire = timeout(OPEN_TIMEOUT, Wire::open(&self.endpoint, settings, host)).await;
        let wire = wire.map_err(|_| io::Error::other("nothing answers there"))??;
        let (outbox, orders) = mpsc::channel(8);
        let (news, heard) = broadcast::channel(BACKLOG);
        let (end, tap) = (Arc::new(OnceLock::new()), heard.resubscribe());
        let ended = end.clone();
        let pump = AbortOnDropHandle::new(tokio::spawn(async move {
            let Err(why) = pump(wire, orders, &news).await;
            _ = ended.set(why);
        }));
        let connection = slot.insert(Arc::new(Connection { settings, outbox, heard, end, pump }));
        Ok(Tap { connection: connection.clone(), heard: tap })
    }
}

async fn pump(
    mut wire: Wire,
    mut orders: mpsc::Receiver<Vec<u8>>,
    news: &broadcast::Sender<Bytes>,
) -> io::Result<std::convert::Infallible> {
    let mut buffer = [0; 1024];
    loop {
        tokio::select! {
            length = wire.read(&mut buffer) => {
                _ = news.send(Bytes::copy_from_slice(&buffer[..length?]));
            }
            Some(order) = orders.recv() => timeout(WRITE_TIMEOUT, wire.write(&order)).await??,
        }
    }
}

/// Hears all that comes in from now on, until the connection ends.
pub struct Tap {
    connection: Arc<Connection>,
    heard: broadcast::Receiver<Bytes>,
}

pub enum Heard {
    Bytes(Bytes),
    /// The listener fell behind, and lost this many reads.
    Gap(u64),
    /// The connection ended, for this reason.
    End(String),
}

impl Tap {
    fn on(connection: Arc<Connection>) -> Self {
        Self { heard: connection.heard.resubscribe(), connection }
    }

    /// Forgets what has come so far.
    pub fn skip(&mut self) {
        self.heard = self.heard.resubscribe();
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        match self.heard.recv().await {
            Ok(bytes) => Heard::Bytes(bytes),
            Err(RecvError::Lagged(reads)) => Heard::Gap(reads),
            Err(RecvError::Closed) => Heard::End(self.why_it_ended()),
        }
    }

    /// Adds what has come to `buffer`, and tells whether nothing was missed.
    pub fn drain_into(&mut self, buffer: &mut Vec<u8>) -> bool {
        loop {
            match self.heard.try_recv() {
                Ok(bytes) => buffer.extend(bytes),
                Err(why) => return why == TryRecvError::Empty,
            }
        }
    }

    /// The bytes go out whole or not at all, even if this is cancelled.
    pub async fn send(&self, bytes: &[u8]) -> Result<(), String> {
        self.connection.outbox.send(bytes.to_vec()).await.map_err(|_| self.why_it_ended())
    }

    fn why_it_ended(&self) -> String {
        self.connection.end.get().map_or_else(|| "it was closed".into(), io::Error::to_string)
    }
}
