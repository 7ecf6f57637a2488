//! A large message in fragments, so that no broker refuses it and a slow link carries it once.
//!
//! A fragment is the line `ID OFFSET SIZE` and then its bytes, and its ack is `ID OFFSET`. The last
//! fragment has no ack of its own: the ack of the message's rows stands for it.

use transom_sdk::Timestamp;

use super::window::Window;

const FRAGMENT_BYTES: usize = 64 << 10;

/// Whether a payload is a fragment or the ack of one. Whole messages are JSON objects.
pub fn is_fragment(payload: &[u8]) -> bool {
    payload.first().is_some_and(u8::is_ascii_digit)
}

fn numbers<const N: usize>(line: &[u8]) -> Option<[u64; N]> {
    let numbers = str::from_utf8(line).ok()?.split(' ').map(|number| number.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// A message that is being sent.
pub struct Outgoing {
    /// Tells it from the sender's other messages, those before a restart too.
    id: u64,
    payload: Vec<u8>,
    window: Window,
}

impl Outgoing {
    pub fn new(payload: Vec<u8>, now: Timestamp) -> Self {
        Self { id: now.nanos().unsigned_abs(), payload, window: Window::default() }
    }

    /// The next fragment, if one is due.
    pub fn next_fragment(&mut self, now: Timestamp) -> Option<Vec<u8>> {
        self.window.check_timeout(now);
        let offset = usize::try_from(self.window.next()).ok().filter(|_| self.window.has_room())?;
        let bytes = self.payload.get(offset..)?.chunks(FRAGMENT_BYTES).next()?;
        self.window.push((offset + bytes.len()) as u64, now);
        let head = format!("{} {offset} {}\n", self.id, self.payload.len());
        Some([head.as_bytes(), bytes].concat())
    }

    pub fn acknowledge(&mut self, ack: &[u8], now: Timestamp) {
        if let Some([id, offset]) = numbers(ack)
            && id == self.id
            && offset < self.payload.len() as u64
        {
            self.window.acknowledge(offset, now);
        }
    }
}

/// What has come of a message.
#[derive(Default)]
pub struct Incoming {
    id: u64,
    bytes: Vec<u8>,
    /// The ack that its sender is owed.
    pub ack: Option<Vec<u8>>,
}

impl Incoming {
    /// Takes a fragment if it is the next one, and gives the message once that is whole.
    pub fn add(&mut self, fragment: &[u8]) -> Option<Vec<u8>> {
        let mut parts = fragment.splitn(2, |byte| *byte == b'\n');
        let ([id, offset, size], bytes) = (numbers(parts.next()?)?, parts.next()?);
        if id != self.id && offset == 0 {
            *self = Self { id, ..Self::default() };
        }
        if (id, offset) == (self.id, self.bytes.len() as u64) {
            self.bytes.extend_from_slice(bytes);
            if self.bytes.len() as u64 >= size {
                return Some(std::mem::take(self).bytes);
            }
        }
        let received = if id == self.id { self.bytes.len() } else { 0 };
        self.ack = Some(format!("{id} {received}").into_bytes());
        None
    }
}
