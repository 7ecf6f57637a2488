//! What a driver does with the history of streams: it reads it, and keeps its files.

use transom_sdk::Value;

use super::Engine;
use super::batch::Row;
use super::saved::{Program, TableDef};
use super::table::{ArchiveStatus, HistoryMode, RecentRows, Retained, Table};
use crate::catalog::fold_case;
use crate::expr::Env;

impl Engine {
    pub fn set_history_mode(&mut self, mode: HistoryMode) {
        self.tables.archives.mode = mode;
    }

    /// What the stream of this name retains, if it says `retain`.
    pub fn retained(&self, name: &str) -> Option<Retained> {
        self.tables.retained(&fold_case(name), self.now.time, self.zone())
    }

    /// Whether some of the rows that this stream retains are in files.
    pub fn has_files(&self, name: &str) -> bool {
        self.tables.has_files(&fold_case(name))
    }

    /// What the query of this name runs, if it is running.
    pub fn program_of(&self, name: &str) -> Option<&Program> {
        Some(self.queries.find(&fold_case(name))?.circuit.program())
    }

    pub fn has_any_files(&self) -> bool {
        !self.tables.archives.is_empty()
    }

    /// Whether enough has happened, since this last said so, for rows or files to need attention.
    pub fn take_is_history_due(&mut self) -> bool {
        self.tables.archives.take_is_due()
    }

    pub fn recent_rows(&mut self) -> Vec<RecentRows> {
        self.forget_expired();
        self.tables.recent_rows()
    }

    pub fn archive_status(&self) -> Vec<ArchiveStatus> {
        self.tables.archive_status(self.now.time, self.zone())
    }
}

/// Makes rows of values as a write to the relation would, with its defaults and its checks.
pub fn row_maker(
    definition: TableDef,
) -> impl Fn(Vec<Option<Value>>, &mut Env) -> Result<Row, String> {
    let table = Table::new(definition);
    move |values, env| {
        let row = table.complete(values, env)?;
        table.check_filled(&row).map(|()| row)
    }
}
