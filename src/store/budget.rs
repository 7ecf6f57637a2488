//! How `--disk-budget` is divided, so that no use of the disk can take the room of another.

use std::path::{Path, PathBuf};

/// The most free space that is left alone for the state.
const MAX_MARGIN: u64 = 64 << 20;
/// Room for a full journal and a full log, and for a small checkpoint.
const MIN_RESERVE: u64 = 12 << 20;

/// A use of the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    /// Tables, queries and pending actions. Half of it is for the database's log and the reserve.
    State,
    /// Rows that wait for sinks.
    Backlogs,
    Photos,
    History,
    /// The embedded broker's queues and retained messages.
    Broker,
}

impl Share {
    const fn percent(self) -> u64 {
        match self {
            Self::State => 40,
            Self::Backlogs | Self::Photos => 15,
            Self::History => 25,
            Self::Broker => 5,
        }
    }
}

/// The room that a data folder may take.
#[derive(Debug, Clone)]
pub struct DiskBudget {
    folder: PathBuf,
    bytes: u64,
}

impl DiskBudget {
    pub const DEFAULT_BYTES: u64 = 8 << 30;

    pub fn new(folder: &Path, bytes: u64) -> Self {
        Self { folder: folder.to_owned(), bytes }
    }

    /// A share's size in bytes, if the disk has the room.
    pub fn share(&self, share: Share) -> u64 {
        self.bytes / 100 * share.percent()
    }

    /// The budget under which a share would be `bytes`.
    pub fn needed_for(share: Share, bytes: u64) -> u64 {
        bytes.div_ceil(share.percent()).saturating_mul(100)
    }

    /// How large a share that takes `used` bytes may grow now. The disk may be smaller than the
    /// budget, or filled by others, and the last of its free space is left to the state.
    /// That stops a share from growing, but never asks it to shrink.
    pub fn limit(&self, share: Share, used: u64) -> u64 {
        self.share(share).min(used.saturating_add(self.spare()))
    }

    /// The disk's free space, less what is left to the state. It takes a system call.
    pub fn spare(&self) -> u64 {
        let (free, size) = self.disk();
        free.saturating_sub(self.margin(size))
    }

    /// How much of the database the state may take, together with the broker's records.
    pub fn state_limit(&self) -> u64 {
        self.share(Share::State) / 2 + self.share(Share::Broker)
    }

    /// As [`Self::limit`], given the database's free room. Backlogs may always have a little of
    /// the margin, since rows pass through them to a sink that is well, too.
    pub(super) fn backlog_limit(&self, used: u64, free_in_database: u64) -> u64 {
        let (free, size) = self.disk();
        let spare = free.saturating_add(free_in_database).saturating_sub(self.margin(size));
        self.share(Share::Backlogs).min(used.saturating_add(spare).max(self.margin(size) / 4))
    }

    /// The size of the reserve, which must see a checkpoint of this size through.
    pub(super) fn reserve(&self, checkpoint: u64) -> u64 {
        let wanted = MIN_RESERVE + 2 * checkpoint.next_multiple_of(1 << 20);
        wanted.min(self.state_limit() / 4).min(self.disk().1 / 16)
    }

    pub(super) fn free(&self) -> u64 {
        self.disk().0
    }

    fn margin(&self, disk_size: u64) -> u64 {
        (disk_size / 8).min(self.share(Share::State)).min(MAX_MARGIN)
    }

    /// Its free bytes and its size. One that does not tell them counts as endless.
    fn disk(&self) -> (u64, u64) {
        let disk = rustix::fs::statvfs(&self.folder).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or((u64::MAX, u64::MAX), |disk| {
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize)).into()
        })
    }
}

/// What the state has run short of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("the disk is full")]
    Disk,
    #[error("the state has used up its share of --disk-budget")]
    Budget,
}

#[cfg(test)]
mod tests {
    use super::Share::*;
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_budget() {
        let budget = DiskBudget::new(Path::new("."), 1000);
        let shares = [State, Backlogs, Photos, History, Broker].map(|share| budget.share(share));
        assert_eq!(shares.iter().sum::<u64>(), 1000);
    }

    #[test]
    fn a_share_is_limited_by_a_disk_that_is_smaller_than_the_budget() {
        let vast = DiskBudget::new(Path::new("."), u64::MAX);
        assert!((1 << 50..vast.share(Photos)).contains(&vast.limit(Photos, 1 << 50)));
        assert_eq!(DiskBudget::new(Path::new("."), 1000).limit(Photos, 9000), 150);
    }
}
