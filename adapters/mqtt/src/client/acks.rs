//! Which acknowledgements the broker is known to have, on one link.
//!
//! It sends a message again until it has the acknowledgement, so the gateway keeps a receipt until
//! then. Nothing answers a PUBACK, but the answer to a ping shows that all before it has arrived.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rumqttc_v5::Publish;
use tokio::sync::watch;
use tokio::time::Instant;

/// The most acknowledgements that wait for a commit. Mosquitto and VerneMQ send no more ahead.
const MAX_HELD: usize = 20;
/// How long a broker is taken to have a smaller window, since chance can look like one.
const LIMIT_LIFETIME: Duration = Duration::from_secs(3600);

/// Numbers messages in their order of arrival. A source can move to another connection, so all
/// share the one count.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Acks {
    /// The latest message with each packet id.
    serials: HashMap<u16, u64>,
    sent: Progress,
    /// What had been sent before each ping that is unanswered.
    pings: VecDeque<Progress>,
    /// The broker has the acknowledgement of every message before this serial, or will send it again.
    arrived: u64,
    confirmed: u64,
    /// Whether the broker may yet send again what came on an earlier link.
    awaits_resends: bool,
    received: u64,
    /// How many messages the broker had in flight when it last answered a ping.
    pub in_flight: watch::Sender<u64>,
    /// How many acknowledgements have been sent since the last ping.
    pub since_ping: usize,
    window: Window,
}

/// How many messages the broker sends ahead of their acknowledgements. Those may wait for a commit
/// only while it has room for more, or the next message would wait too.
#[derive(Default)]
struct Window {
    /// The fewest at which the broker has seemed to stop, and when it first did.
    limit: Option<(usize, Instant)>,
    /// How many were in flight when those that had waited went out, until a ping behind them is answered.
    probe: Option<usize>,
}

impl Window {
    fn note_message(&mut self) {
        // A message that comes ahead of that answer had waited for room, or came just then by chance.
        let Some(count) = self.probe.take() else { return };
        let (limit, since) = self.limit.filter(is_fresh).unwrap_or((MAX_HELD, Instant::now()));
        self.limit = Some((limit.min(count), since));
    }

    fn has_room(&self, in_flight: usize) -> bool {
        in_flight < self.limit.filter(is_fresh).map_or(MAX_HELD, |(limit, _)| limit)
    }
}

fn is_fresh((_, since): &(usize, Instant)) -> bool {
    since.elapsed() < LIMIT_LIFETIME
}

#[derive(Clone, Copy)]
struct Progress {
    /// Every message before this serial is acknowledged, or came on an earlier link.
    acked: u64,
    /// How many messages need nothing more.
    finished: u64,
}

impl Acks {
    pub fn new(is_resumed: bool) -> Self {
        let first = next_serial();
        Self {
            serials: HashMap::new(),
            sent: Progress { acked: first, finished: 0 },
            pings: VecDeque::new(),
            arrived: first,
            confirmed: 0,
            awaits_resends: is_resumed,
            received: 0,
            in_flight: watch::Sender::default(),
            since_ping: 0,
            window: Window::default(),
        }
    }

    /// Notes a message at QoS 1 or 2, and says whether the broker only grew impatient for the
    /// acknowledgement of one that came on this link.
    pub fn receive(&mut self, message: &Publish, serial: u64) -> bool {
        let earlier = self.serials.insert(message.pkid, serial);
        let is_retry = message.dup && earlier.is_some_and(|earlier| earlier >= self.sent.acked);
        self.received += u64::from(!is_retry);
        self.window.note_message();
        if !message.dup {
            // A broker sends its repeats first, and uses an id again only when it is done with it.
            self.awaits_resends = false;
            earlier.into_iter().for_each(|earlier| self.has_arrived(earlier));
        }
        is_retry
    }

    /// Notes a PUBREL, and says whether its message came on this link.
    pub fn release(&mut self, id: u16) -> bool {
        self.serials.remove(&id).map(|serial| self.has_arrived(serial)).is_some()
    }

    fn has_arrived(&mut self, serial: u64) {
        self.arrived = self.arrived.max(self.sent.acked.min(serial + 1));
    }

    /// Notes a PUBACK or a PUBREC.
    pub fn acknowledge(&mut self, serial: u64) {
        self.sent.acked = serial + 1;
        self.since_ping += 1;
    }

    /// Notes a PUBACK or a PUBCOMP, which makes room in the broker's window.
    pub fn finish(&mut self) {
        self.sent.finished += 1;
    }

    fn unfinished(&self) -> usize {
        self.received.saturating_sub(self.sent.finished) as usize
    }

    /// Whether the broker can go on sending while acknowledgements wait.
    pub fn can_wait(&self) -> bool {
        self.window.has_room(self.unfinished())
    }

    /// Acknowledgements have waited for a commit, and a ping will follow them.
    pub fn note_wait(&mut self) {
        self.window.probe = Some(self.unfinished());
    }

    /// Whether such a ping is due.
    pub fn wants_probe(&self) -> bool {
        self.window.probe.is_some() && self.since_ping > 0
    }

    pub fn ping(&mut self) {
        self.pings.push_back(self.sent);
        self.since_ping = 0;
    }

    /// A ping that the broker dropped has this answer an earlier one, which only proves less.
    pub fn ping_answered(&mut self) {
        let Some(before) = self.pings.pop_front() else { return };
        self.window.probe = self.window.probe.filter(|_| !self.pings.is_empty());
        self.arrived = self.arrived.max(before.acked);
        self.in_flight.send_replace(self.received.saturating_sub(before.finished));
    }

    /// The broker has sent all that it had queued.
    pub fn caught_up(&mut self) {
        self.awaits_resends = false;
    }

    /// The serial before which no message will come again, if that has moved on.
    pub fn take_confirmed(&mut self) -> Option<u64> {
        (!self.awaits_resends && self.arrived > self.confirmed).then(|| {
            self.confirmed = self.arrived;
            self.confirmed
        })
    }
}

#[cfg(test)]
mod tests {
    use rumqttc_v5::QoS;

    use super::*;

    fn receive(acks: &mut Acks, count: usize) {
        for _ in 0..count {
            let serial = next_serial();
            let message = Publish::new("a", QoS::AtLeastOnce, "", None);
            acks.receive(&Publish { pkid: serial as u16, ..message }, serial);
        }
    }

    fn acknowledge_after_a_wait(acks: &mut Acks) {
        acks.note_wait();
        (0..acks.unfinished()).for_each(|_| acks.finish());
        acks.ping();
    }

    #[tokio::test(start_paused = true)]
    async fn acknowledgements_wait_only_while_the_broker_has_room() {
        let mut acks = Acks::new(false);
        receive(&mut acks, 3);
        acknowledge_after_a_wait(&mut acks);
        acks.ping_answered();
        receive(&mut acks, 3);
        assert!(acks.can_wait(), "the broker had nothing more to send");

        acknowledge_after_a_wait(&mut acks);
        receive(&mut acks, 2);
        acks.ping_answered();
        assert!(acks.can_wait());
        receive(&mut acks, 1);
        assert!(!acks.can_wait(), "it stopped at three");
        tokio::time::advance(LIMIT_LIFETIME).await;
        assert!(acks.can_wait(), "that may have been chance");
        receive(&mut acks, MAX_HELD - 3);
        assert!(!acks.can_wait());
    }
}
