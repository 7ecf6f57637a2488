//! The receiving end of a bridge. It holds rows back until every sender has got past their time,
//! so the order in which they arrive decides nothing.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp};

use crate::catalog::Bridge;
use crate::engine::Stamp;
use crate::engine::batch::{Batch, canonical};
use crate::engine::news::{Carried, Parcel};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inlet {
    pub bridge: Bridge,
    /// In the order of their names, which is that of an instant's rows.
    senders: BTreeMap<Text, Sender>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sender {
    /// The number of the next row.
    pub next: u64,
    pub until: Timestamp,
    held: VecDeque<Carried>,
}

impl Sender {
    /// Takes the rows that are new, unless some are missing before them.
    pub fn take(&mut self, Parcel { first, until, rows, .. }: Parcel) {
        let Some(known) = self.next.checked_sub(first).and_then(|it| usize::try_from(it).ok())
        else {
            return;
        };
        for mut carried in rows.into_iter().skip(known) {
            let earliest = self.held.back().map(|last| last.stamp).into_iter();
            let earliest = earliest.chain([Stamp::first_of(self.until)]).max();
            carried.stamp = carried.stamp.max(earliest.unwrap_or(carried.stamp));
            self.held.push_back(carried);
            self.next += 1;
        }
        self.until = self.until.max(until);
    }
}

impl Inlet {
    pub fn new(bridge: Bridge) -> Self {
        let unheard =
            Sender { next: 0, until: Timestamp::from_nanos(i64::MIN), held: VecDeque::new() };
        let senders = bridge.peers.iter().map(|peer| (peer.clone(), unheard.clone())).collect();
        Self { bridge, senders }
    }

    pub fn sender(&self, name: &str) -> Option<&Sender> {
        self.senders.get(name)
    }

    pub fn sender_mut(&mut self, name: &str) -> Option<&mut Sender> {
        self.senders.get_mut(name)
    }

    /// Each sender, with the time before which all its rows are here.
    pub fn progress(&self) -> impl Iterator<Item = (Timestamp, &Text)> {
        self.senders.iter().map(|(name, sender)| (sender.until, name))
    }

    pub fn held(&self) -> usize {
        self.senders.values().map(|sender| sender.held.len()).sum()
    }

    /// Gives up the instants before `frontier`.
    pub fn release(&mut self, frontier: Timestamp) -> impl Iterator<Item = (Stamp, Batch)> + use<> {
        let mut instants = BTreeMap::<_, Batch>::new();
        for Sender { held, .. } in self.senders.values_mut() {
            while let Some(Carried { stamp, row, weight }) =
                held.pop_front_if(|it| it.stamp.time < frontier)
            {
                instants.entry(stamp).or_default().push((row, weight));
            }
        }
        let is_sorted = self.bridge.is_sorted || !self.bridge.schema.is_stream;
        instants
            .into_iter()
            .map(move |(stamp, rows)| (stamp, if is_sorted { canonical(rows) } else { rows }))
    }
}
