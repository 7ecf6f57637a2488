//! Packets of which only a part has come. Large ones share a budget and each has a deadline, so
//! clients that stall hold little memory, and not for long.

use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use transom_sdk::Error;

use crate::LARGEST_PACKET;
use crate::client::packet_lengths;

/// How many bytes all the large packets under way may take together.
const BUDGET: usize = 64 << 20;
/// A packet up to this size needs no share of that, so an alarm never waits for one.
const SMALL_PACKET: usize = 64 << 10;
/// How long a client may pause within a packet, and how long the whole may take.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);
const PACKET_TIMEOUT: Duration = Duration::from_secs(300);

/// How many bytes are free. No semaphore, since that has a packet which fits wait behind larger ones.
pub struct Budget(watch::Sender<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self(watch::Sender::new(BUDGET))
    }
}

impl Budget {
    async fn take(&self, bytes: usize) {
        let mut changes = self.0.subscribe();
        let take = |free: &mut usize| free.checked_sub(bytes).map(|left| *free = left).is_some();
        while !self.0.send_if_modified(take) {
            _ = changes.changed().await;
        }
    }
}

/// A packet under way. It has its share of the budget until it is dropped.
pub struct Partial<'a> {
    budget: &'a Budget,
    share: usize,
    deadline: Instant,
}

impl<'a> Partial<'a> {
    pub fn new(budget: &'a Budget, now: Instant) -> Self {
        Self { budget, share: 0, deadline: now + PACKET_TIMEOUT }
    }

    /// Waits until there is room for all of the packet that `bytes` start with.
    pub async fn make_room(&mut self, bytes: &mut BytesMut) -> Result<(), Error> {
        let Some((header, length)) = packet_lengths(bytes)? else { return Ok(()) };
        let size = header + length.min(LARGEST_PACKET);
        if size > SMALL_PACKET && self.share == 0 {
            let taken = timeout_at(self.deadline, self.budget.take(size)).await;
            taken.map_err(|_| Error::new("there was no room for its packet"))?;
            self.share = size;
            // With room for a read past its end, or that would double the buffer.
            bytes.reserve((size + SMALL_PACKET).saturating_sub(bytes.len()));
        }
        Ok(())
    }

    /// How long the next bytes may take.
    pub fn patience(&self, now: Instant) -> Duration {
        self.deadline.saturating_duration_since(now).min(PAUSE_TIMEOUT)
    }

    /// The packet is complete. The bytes that follow it must not keep its large buffer alive.
    pub fn finish(self, rest: &mut BytesMut) {
        if self.share > 0 {
            *rest = BytesMut::from(&rest[..]);
        }
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        if self.share > 0 {
            self.budget.0.send_modify(|free| *free += self.share);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    /// Begins a PUBLISH of so many units of 2 MiB.
    async fn begin(budget: &Budget, units: u8) -> Partial<'_> {
        let mut partial = Partial::new(budget, Instant::now());
        partial.make_room(&mut BytesMut::from(&[0x30, 0x80, 0x80, 0x80, units][..])).await.unwrap();
        partial
    }

    #[tokio::test]
    async fn a_large_packet_waits_for_room_and_holds_up_none_that_fits() {
        let budget = Budget::default();
        let mut stalled = Vec::from([(); 4].map(|()| begin(&budget, 7).now_or_never().unwrap()));
        let mut fifth = pin!(begin(&budget, 7));
        assert!(fifth.as_mut().now_or_never().is_none());
        assert!(begin(&budget, 1).now_or_never().is_some());
        stalled.pop();
        assert!(fifth.now_or_never().is_some());
        drop(stalled);
        assert_eq!(*budget.0.borrow(), BUDGET);
    }

    #[test]
    fn a_packet_that_trickles_in_still_has_a_deadline() {
        let (budget, began) = (Budget::default(), Instant::now());
        let partial = Partial::new(&budget, began);
        let patience = |seconds| partial.patience(began + Duration::from_secs(seconds)).as_secs();
        assert_eq!([0, 100, 290, 400].map(patience), [30, 30, 10, 0]);
    }
}
