//! What outlasts the process: the engine's state, and the rows that wait for sinks.
//!
//! The engine is deterministic, so its state is a checkpoint and the instants since. The [`Journal`]
//! keeps those instants that changed something. A thread of its own commits them in groups, in one
//! transaction with the sinks' backlogs. Whatever must not happen before they are on disk, such as
//! an acknowledgement or an action, waits at a [`Barrier`].
//!
//! `docs/stored-format.md` describes what is stored, and how that may change.

mod backlog;
mod backlog_tables;
mod backup;
mod broker;
mod budget;
mod buffer;
mod checkpoint;
pub mod codec;
mod commit_count;
mod database;
mod entry;
mod folder;
mod format1;
mod header;
pub mod history;
mod in_doubt;
mod journal;
mod receipts;
mod recovery;
mod reserve;
mod sealing;
mod shared;
#[cfg(test)]
mod tests;
mod wal;
mod writer;

pub use backup::{StoredGateway, backup};
pub use budget::{DiskBudget, Share, Shortage};
pub use buffer::{BacklogChanges, OpenBacklog, SinkId};
pub use folder::{Folder, make_private};
pub use header::{BacklogHeader, SetAside};
pub use journal::Journal;
pub use receipts::Novelty;
pub use recovery::{Recovered, recover};
pub use sealing::SealingKey;
pub use shared::{BacklogReader, Barrier, Health, NotStored, Store};
pub use writer::Writer;

/// Numbers, in order, the instants that left anything to write.
type Sequence = u64;
