//! What outlasts the process: the engine's state, and the rows that wait for sinks.
//!
//! The engine is deterministic, so its state is a checkpoint and the instants since. The [`Journal`]
//! keeps those instants that changed something. A thread of its own commits them in groups, in one
//! transaction with the sinks' backlogs. Whatever must not happen before they are on disk, such as
//! an acknowledgement or an action, waits at a [`Barrier`].
//!
//! # Changing the format
//!
//! State is saved by the names of its fields and variants, and a query is saved with its operators,
//! so neither the order of fields nor the planner is part of the format. The names are. A new field
//! needs `#[serde(default)]` and a renamed one `#[serde(alias)]`. Any other change raises
//! `database::FORMAT`, and rewrites the older trees in `Database::open`. The folders under
//! `tests/fixtures` fail their test when one of these is forgotten.

mod backlog;
mod backup;
mod codec;
mod database;
mod doubts;
mod folder;
mod journal;
mod ledger;
mod recovery;
mod shared;
mod sinks;
mod step;
#[cfg(test)]
mod tests;
mod wal;
mod writer;

pub use backup::backup;
pub use folder::{Folder, make_private};
pub use journal::Journal;
pub use ledger::SinkId;
pub use recovery::{Recovered, recover};
pub use shared::{Barrier, NotStored, Outlet, Store};
pub use writer::Writer;

/// Numbers, in order, the instants that left anything to write.
type Mark = u64;
