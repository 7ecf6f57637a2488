//! Go-back-N: what a sender has on its way, be that rows or the bytes of a large message.

use std::collections::VecDeque;
use std::time::Duration;

use transom_sdk::Timestamp;

/// How long a sender waits for an ack.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
/// How many messages may be on their way.
const SIZE: usize = 16;

#[derive(Default)]
pub struct Window {
    /// The receiver has everything before this position.
    pub received: u64,
    /// Where each message that is on its way ends.
    in_flight: VecDeque<u64>,
    /// Since when the first of them has been waited for.
    waiting_since: Timestamp,
    /// Whether one message at a time is enough, until the receiver gets further.
    pub is_narrow: bool,
}

impl Window {
    /// Where the next message starts.
    pub fn next(&self) -> u64 {
        self.in_flight.back().copied().unwrap_or(self.received)
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < if self.is_narrow { 1 } else { SIZE }
    }

    /// A message that ends at `end` has been sent.
    pub fn push(&mut self, end: u64, now: Timestamp) {
        if self.is_empty() {
            self.waiting_since = now;
        }
        self.in_flight.push_back(end);
    }

    /// The receiver expects the position `next`.
    pub fn acknowledge(&mut self, next: u64, now: Timestamp) {
        if next > self.received {
            (self.waiting_since, self.is_narrow) = (now, false);
        } else if next < self.received {
            self.in_flight.clear();
        }
        self.received = next;
        self.in_flight.retain(|end| *end > next);
    }

    /// Goes back to what the receiver has, if that has stopped answering.
    pub fn check_timeout(&mut self, now: Timestamp) {
        if !self.is_empty() && now.since(self.waiting_since) >= ACK_TIMEOUT {
            self.in_flight.clear();
            self.is_narrow = true;
        }
    }
}
