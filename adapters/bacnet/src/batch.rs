//! How much one device can be asked for in one request, as learnt from its answers.

use std::time::Duration;

use bacnet_types::enums::PropertyIdentifier;
use tokio::time::Instant;

use crate::property::Property;

/// The longest APDU of BACnet/IP.
pub const MAX_APDU: u16 = 1476;
/// What a device could not do may have been a lost packet, so more is tried after this long.
const RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

#[derive(Debug)]
pub struct BatchSize {
    /// The bytes of answer that a request may ask for.
    bytes: usize,
    changed: Instant,
    has_worked: bool,
}

impl Default for BatchSize {
    fn default() -> Self {
        Self { bytes: MAX_APDU.into(), changed: Instant::now(), has_worked: false }
    }
}

/// Roughly the bytes that a property takes in an answer.
fn size(property: &Property) -> usize {
    match property.id {
        PropertyIdentifier::OBJECT_NAME | PropertyIdentifier::DESCRIPTION => 48,
        _ => 16,
    }
}

impl BatchSize {
    /// How many of `wanted` to ask for next, of a device whose answers have at most `max_apdu` bytes.
    pub fn next(&mut self, wanted: &[Property], max_apdu: usize) -> usize {
        if self.changed.elapsed() >= RETRY_AFTER {
            self.set((self.bytes * 2).clamp(64, MAX_APDU.into()));
        }
        let mut room = Some(self.bytes.min(max_apdu));
        let fitting = wanted.iter().take_while(|property| {
            room = room.and_then(|room| room.checked_sub(size(property)));
            room.is_some()
        });
        fitting.count().max(1)
    }

    pub fn worked(&mut self) {
        self.has_worked = true;
    }

    /// The device could not answer for `asked`.
    pub fn shrink(&mut self, asked: &[Property]) {
        self.set(asked.iter().map(size).sum::<usize>() / 2);
    }

    /// The device said nothing to `asked`. Each silence is a long wait, so one that has never
    /// answered a batch is given few more chances.
    pub fn was_ignored(&mut self, asked: &[Property]) {
        self.shrink(asked);
        if !self.has_worked {
            self.bytes /= 4;
        }
    }

    /// The device reads only one property at a time.
    pub fn give_up(&mut self) {
        self.set(0);
    }

    fn set(&mut self, bytes: usize) {
        (self.bytes, self.changed) = (bytes, Instant::now());
    }
}
