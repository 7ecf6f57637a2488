//! The sending end of a bridge. It keeps each row until every receiver has stored it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp, Value};

use crate::catalog::Bridge;
use crate::engine::batch::Batch;
use crate::engine::news::{Carried, Parcel};
use crate::engine::{Stamp, saved_size};

/// The most that may wait, in bytes as they would be saved.
pub const MAX_WAITING: usize = 64 << 20;
/// A parcel is closed once it has about this many bytes.
const PARCEL_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outlet {
    pub bridge: Bridge,
    rows: VecDeque<Carried>,
    /// The number of the first of them.
    oldest: u64,
    bytes: usize,
    /// How many rows each receiver has stored.
    kept: BTreeMap<Text, u64>,
    /// The first instant for which there was no room. No later one is taken.
    full_since: Option<Timestamp>,
}

impl Outlet {
    pub fn new(bridge: Bridge) -> Self {
        let kept = bridge.peers.iter().map(|peer| (peer.clone(), 0)).collect();
        Self { bridge, rows: VecDeque::new(), oldest: 0, bytes: 0, kept, full_since: None }
    }

    /// Adds an instant, and says whether it was the first for which there is no room.
    pub(super) fn push(&mut self, stamp: Stamp, changes: &Batch) -> bool {
        if self.full_since.is_some() || self.bytes > MAX_WAITING {
            return self.full_since.replace(self.full_since.unwrap_or(stamp.time)).is_none();
        }
        for (row, weight) in changes {
            let carried = Carried { stamp, row: row.clone(), weight: *weight };
            self.bytes += saved_size(&carried);
            self.rows.push_back(carried);
        }
        false
    }

    pub(super) fn note_kept(&mut self, receiver: &str, count: u64) {
        self.kept.get_mut(receiver).into_iter().for_each(|kept| *kept = count.max(*kept));
        let by_all = self.kept.values().copied().min().unwrap_or_default();
        while self.oldest < by_all
            && let Some(carried) = self.rows.pop_front()
        {
            self.bytes -= saved_size(&carried);
            self.oldest += 1;
        }
    }

    /// Whether it has left rows out, and has handed over all those before them.
    pub(super) fn is_spent(&self) -> bool {
        self.full_since.is_some() && self.rows.is_empty()
    }

    /// Each receiver, with the number of rows that it has stored.
    pub fn receivers(&self) -> impl Iterator<Item = (&Text, u64)> {
        self.kept.iter().map(|(receiver, kept)| (receiver, *kept))
    }

    /// The number that the next row will have.
    pub fn end(&self) -> u64 {
        self.oldest + self.rows.len() as u64
    }

    pub fn waiting(&self) -> usize {
        self.rows.len()
    }

    /// The rows from `first` on, if `has_room` and as many as fit. The query has got to `progress`.
    pub fn parcel(&self, first: u64, has_room: bool, progress: Timestamp) -> Parcel {
        let first = first.clamp(self.oldest, self.end());
        let mut unsent = self.rows.range((first - self.oldest) as usize..).peekable();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(carried) = unsent.next_if(|_| has_room && bytes < PARCEL_BYTES) {
            let photos =
                carried.row.iter().map(|it| if let Value::Blob(it) = it { it.size() } else { 0 });
            bytes += saved_size(carried) + photos.sum::<u64>() as usize;
            rows.push(carried.clone());
        }
        let bounds = unsent.next().map(|next| next.stamp.time).into_iter().chain(self.full_since);
        Parcel { oldest: self.oldest, first, until: bounds.fold(progress, Ord::min), rows }
    }
}
