//! A virtual table also holds rows for the services that are away, which few readers are to see.
//!
//! Each row is followed by two times: since when its service has been present, which is NULL while
//! it is away, and since when it has been known.

use crate::engine::batch::{Batch, consolidate, extend};
use crate::engine::saved::Scan;

/// Which rows of a virtual table a reader takes.
#[derive(Debug, Clone, Copy)]
pub struct ServiceRows {
    /// The number of the table's columns.
    pub width: usize,
    pub includes_away: bool,
}

impl ServiceRows {
    /// Nothing, unless `scan` reads a virtual table.
    pub fn of(scan: &Scan) -> Option<Self> {
        let (width, includes_away) = (scan.schema.columns.len(), scan.includes_away);
        let is_virtual = scan.hidden == 1 && !scan.schema.is_stream && !scan.is_remote;
        is_virtual.then_some(Self { width, includes_away })
    }

    /// The changes to those rows, each followed by the time since which it has been among them.
    pub fn read(self, changes: Batch) -> Batch {
        let taken = changes.into_iter().filter_map(|(row, weight)| {
            let (columns, times) = row.split_at_checked(self.width)?;
            let since = if self.includes_away { times.last() } else { times.first() };
            let since = since.filter(|since| !since.is_null())?;
            Some((extend(columns, std::slice::from_ref(since)), weight))
        });
        consolidate(taken.collect())
    }
}
