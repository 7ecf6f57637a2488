//! Recognises a message that its publisher sends again, because it had no acknowledgement.
//!
//! Such a message has the DUP flag, and the packet id and content of a recent one from that client.
//! But so has a new message that was lost on its first way, if its client uses ids over and over.
//! To take that for a repeat would lose it. So receipts are kept no longer than they are needed,
//! and are not trusted for a client that has been seen to use an id again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use rumqttc_v5::Publish;
use tokio::time::Instant;

use super::message::ClientId;
use super::records::{Item, Key, Ledger};
use crate::client::checksum;

/// How many receipts a client has at most. It is well above what may be unacknowledged.
const WINDOW: usize = 4096;
/// How many share a record, so that a commit writes little more than the new ones.
const PER_RECORD: u64 = 64;
/// A client that is heard from this long after a message has had its acknowledgement.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// Beyond this many receipts in all, the clients that have been quiet for longest are forgotten.
const MAX_RECEIPTS: usize = 400_000;
/// How many receipts a client counts for by itself.
const CLIENT_WEIGHT: usize = 16;
/// The total is checked once in this many messages.
const CHECK_INTERVAL: usize = 4096;

#[derive(Default)]
pub struct Receipts {
    clients: HashMap<ClientId, Recent>,
    /// The clients whose receipts differ from those that are stored.
    changed: HashSet<ClientId>,
    /// The positions of the receipts that are stored.
    stored: HashMap<ClientId, Range<u64>>,
    messages: usize,
}

struct Recent {
    receipts: VecDeque<Receipt>,
    /// The position of the first receipt, and of the first that came on the present connection.
    first: u64,
    first_of_connection: u64,
    last_id: u16,
    last_message: Instant,
    /// For how many more messages this client's ids are not trusted.
    distrust: usize,
}

struct Receipt {
    id: u16,
    /// There is none if the id is not trusted.
    checksum: Option<u32>,
    at: Instant,
}

impl Recent {
    fn new(first: u64, now: Instant) -> Self {
        Self {
            receipts: VecDeque::new(),
            first,
            first_of_connection: first,
            last_id: 0,
            last_message: now,
            distrust: 0,
        }
    }

    fn positions(&self) -> Range<u64> {
        self.first..self.first + self.receipts.len() as u64
    }

    fn forget_oldest(&mut self, count: usize) {
        self.receipts.drain(..count);
        self.first += count as u64;
    }

    /// Ids that count up are new. Otherwise the client has started afresh, or uses them again.
    fn check_id(&mut self, id: u16) {
        if id > self.last_id {
            return;
        }
        let earlier = self.receipts.iter().rposition(|receipt| receipt.id == id);
        let is_of_this_connection = |it| self.first + it as u64 >= self.first_of_connection;
        if id == self.last_id || earlier.is_some_and(is_of_this_connection) {
            self.distrust = WINDOW;
        }
        if earlier.is_some() {
            self.forget_oldest(self.receipts.len());
        }
    }
}

impl Receipts {
    /// A client's records must come in order.
    pub fn restore(
        &mut self,
        client: ClientId,
        first: u64,
        receipts: Vec<(u16, Option<u32>)>,
        now: Instant,
    ) {
        let recent = self.clients.entry(client.clone()).or_insert_with(|| Recent::new(first, now));
        for (id, checksum) in receipts {
            recent.receipts.push_back(Receipt { id, checksum, at: now });
            (recent.last_id, recent.distrust) = (id, if checksum.is_some() { 0 } else { WINDOW });
        }
        self.stored.insert(client, recent.positions());
    }

    /// Gives a client that has connected the time to send its messages again.
    pub fn connected(&mut self, client: &ClientId, now: Instant) {
        if let Some(recent) = self.clients.get_mut(client) {
            recent.first_of_connection = recent.positions().end;
            recent.receipts.iter_mut().for_each(|receipt| receipt.at = now);
        }
    }

    /// Says whether `publish` is new, and if so makes its receipt.
    pub fn admit(&mut self, client: &ClientId, publish: &Publish, now: Instant) -> bool {
        let (id, checksum) = (publish.pkid, Some(checksum(publish)));
        if self.messages.is_multiple_of(CHECK_INTERVAL) {
            self.forget_quiet_clients();
        }
        self.messages = self.messages.wrapping_add(1);
        let recent = self.clients.entry(client.clone()).or_insert_with(|| {
            Recent::new(self.stored.get(client).map_or(0, |stored| stored.end), now)
        });
        let is_it = |receipt: &Receipt| receipt.id == id && receipt.checksum == checksum;
        if publish.dup && recent.distrust == 0 && recent.receipts.iter().rev().any(is_it) {
            return false;
        }
        recent.check_id(id);
        let checksum = checksum.filter(|_| recent.distrust == 0);
        recent.receipts.push_back(Receipt { id, checksum, at: now });
        recent.forget_oldest(recent.receipts.len().saturating_sub(WINDOW));
        (recent.last_id, recent.last_message) = (id, now);
        recent.distrust = recent.distrust.saturating_sub(1);
        self.changed.insert(client.clone());
        true
    }

    /// Notes a sign of life from a client that is owed no acknowledgement.
    pub fn settle(&mut self, client: &ClientId, now: Instant) {
        let Some(recent) = self.clients.get_mut(client) else { return };
        let settled = recent.receipts.iter().take_while(|it| now - it.at >= SETTLING_TIME).count();
        if settled > 0 {
            recent.forget_oldest(settled);
            recent.receipts.shrink_to(4 * recent.receipts.len());
            self.changed.insert(client.clone());
        }
    }

    pub fn forget(&mut self, client: &ClientId) {
        self.clients.remove(client);
        match self.stored.contains_key(client) {
            true => self.changed.insert(client.clone()),
            false => self.changed.remove(client),
        };
    }

    fn forget_quiet_clients(&mut self) {
        let weight = |recent: &Recent| CLIENT_WEIGHT + recent.receipts.len();
        let mut total: usize = self.clients.values().map(weight).sum();
        if total <= MAX_RECEIPTS {
            return;
        }
        let clients = self.clients.iter().map(|(id, it)| (it.last_message, weight(it), id.clone()));
        let mut clients: Vec<_> = clients.collect();
        clients.sort_unstable();
        for (_, weight, client) in clients {
            if total > MAX_RECEIPTS / 4 * 3 {
                self.forget(&client);
                total -= weight;
            }
        }
    }

    /// Puts what has changed in `ledger`, at a commit. Receipts never cause a commit themselves:
    /// without one, the gateway has kept nothing that a repeat could double.
    pub fn save(&mut self, ledger: &mut Ledger) {
        for client in std::mem::take(&mut self.changed) {
            let recent = self.clients.get(&client);
            let kept = recent.map(Recent::positions).unwrap_or_default();
            let stored = self.stored.remove(&client).unwrap_or_default();
            for record in records(&stored).filter(|&record| part(&kept, record).is_none()) {
                ledger.delete(Key::Receipts(client.clone(), record));
            }
            let Some(recent) = recent.filter(|_| !kept.is_empty()) else { continue };
            for record in records(&kept) {
                let new =
                    part(&kept, record).filter(|it| Some(it) != part(&stored, record).as_ref());
                let Some(Range { start, end }) = new else { continue };
                let places = (start - kept.start) as usize..(end - kept.start) as usize;
                let receipts =
                    recent.receipts.range(places).map(|it| (it.id, it.checksum)).collect();
                let item = Item::Receipts { client: client.clone(), first: start, receipts };
                ledger.put(Key::Receipts(client.clone(), record), item);
            }
            self.stored.insert(client, kept);
        }
    }
}

/// The numbers of the records that hold these positions.
fn records(positions: &Range<u64>) -> Range<u64> {
    positions.start / PER_RECORD..positions.end.div_ceil(PER_RECORD)
}

/// Those of `positions` that are in one record.
fn part(positions: &Range<u64>, record: u64) -> Option<Range<u64>> {
    let start = positions.start.max(record * PER_RECORD);
    let end = positions.end.min((record + 1) * PER_RECORD);
    (start < end).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use rumqttc_v5::QoS;

    use super::*;
    use crate::broker::records::{Record, RecordKey};

    /// One client's receipts, with a disk.
    struct Rig {
        receipts: Receipts,
        disk: HashMap<RecordKey, Record>,
        client: ClientId,
        now: Instant,
    }

    impl Rig {
        fn new() -> Self {
            let (receipts, disk) = Default::default();
            Self { receipts, disk, client: "meter".into(), now: Instant::now() }
        }

        fn is_new(&mut self, pkid: u16, dup: bool, payload: &'static str) -> bool {
            let publish = Publish::new("pulse", QoS::AtLeastOnce, payload, None);
            self.receipts.admit(&self.client, &Publish { pkid, dup, ..publish }, self.now)
        }

        fn commit(&mut self) {
            let mut ledger = Ledger::default();
            self.receipts.save(&mut ledger);
            for (key, record) in ledger.take_changes() {
                match record {
                    Some(record) => self.disk.insert(key, record),
                    None => self.disk.remove(&key),
                };
            }
        }

        fn restart(&mut self) {
            self.commit();
            let saved = self.disk.values().map(|record| match record.0.clone() {
                Item::Receipts { first, receipts, .. } => (first, receipts),
                _ => panic!("only receipts are stored"),
            });
            let mut saved: Vec<_> = saved.collect();
            saved.sort();
            self.receipts = Receipts::default();
            for (first, receipts) in saved {
                self.receipts.restore(self.client.clone(), first, receipts, self.now);
            }
            self.receipts.connected(&self.client, self.now);
        }
    }

    #[test]
    fn a_repeat_is_known_after_a_restart_and_an_equal_new_message_is_not_taken_for_one() {
        let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
        for id in 1..=10_000 {
            assert!(rig.is_new(id, false, "1"));
            if rng.u8(..50) == 0 {
                rig.commit();
            }
        }
        rig.restart();
        assert!(rig.disk.len() as u64 <= WINDOW as u64 / PER_RECORD + 1);
        assert!((9_000..=10_000).all(|id| !rig.is_new(id, true, "1")));
        assert!(rig.is_new(10_001, true, "1"), "its first copy never came");
        assert!(rig.is_new(9_999, true, "2"), "it has other content");
    }

    #[test]
    fn a_client_that_uses_an_id_again_loses_nothing() {
        for ids in [&[1, 1][..], &[1, 2, 3, 1]] {
            let mut rig = Rig::new();
            assert!(ids.iter().all(|&id| rig.is_new(id, false, "1")));
            rig.restart();
            assert!(rig.is_new(1, true, "1") && rig.is_new(2, true, "1"), "{ids:?}");
        }
    }

    #[test]
    fn a_client_that_counts_afresh_on_a_new_connection_is_still_trusted() {
        let mut rig = Rig::new();
        assert!((1..=3).all(|id| rig.is_new(id, false, "1")));
        rig.restart();
        assert!(rig.is_new(1, false, "1"));
        rig.restart();
        assert!(!rig.is_new(1, true, "1") && rig.is_new(2, true, "1"));
    }

    #[test]
    fn receipts_go_once_the_client_must_have_had_its_acknowledgements() {
        let mut rig = Rig::new();
        assert!(rig.is_new(1, false, "1"));
        rig.commit();
        rig.receipts.settle(&rig.client, rig.now + SETTLING_TIME);
        rig.restart();
        assert!(rig.disk.is_empty() && rig.is_new(1, true, "1"));
        rig.commit();
        rig.receipts.forget(&rig.client);
        rig.commit();
        assert!(rig.disk.is_empty() && rig.receipts.stored.is_empty());
    }

    #[test]
    fn clients_that_never_come_back_make_way_for_those_that_do() {
        let mut rig = Rig::new();
        for number in 0..500 {
            (rig.client, rig.now) = (number.to_string().into(), rig.now + SETTLING_TIME);
            assert!((1..=1000).all(|id| rig.is_new(id, false, "1")));
            rig.commit();
        }
        assert!(rig.disk.len() <= MAX_RECEIPTS / 60);
        assert!(!rig.is_new(1000, true, "1"));
    }
}
