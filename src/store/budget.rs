//! How `--disk-budget` is divided, so that no use of the disk can take the room of another.

use std::path::{Path, PathBuf};

/// The most free space that is left alone for the state.
const MAX_RESERVE: u64 = 256 << 20;

/// A use of the disk.
#[allow(dead_code, reason = "a build may lack some of the uses")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    /// Tables, queries and pending actions. Half of it is for the database's log.
    State,
    /// Rows that wait for sinks, and rows that sinks have given up on.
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

    /// How large a share that takes `used` bytes may grow now. The disk may be smaller than the
    /// budget, or filled by others, and the last of its free space is reserved for the state.
    /// That stops a share from growing, but never asks it to shrink.
    pub fn limit(&self, share: Share, used: u64) -> u64 {
        self.share(share).min(used.saturating_add(self.spare()))
    }

    /// The disk's free space, less the reserve. It takes a system call.
    pub fn spare(&self) -> u64 {
        // A disk that cannot be asked fails its writes too, and they report why.
        let Ok(disk) = rustix::fs::statvfs(&self.folder) else { return u64::MAX };
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        bytes(disk.f_bavail).saturating_sub(self.reserve(bytes(disk.f_blocks)))
    }

    fn reserve(&self, disk_size: u64) -> u64 {
        (disk_size / 8).min(self.share(Share::State)).min(MAX_RESERVE)
    }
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
