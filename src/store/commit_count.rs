//! The number of commits, kept outside the database.
//!
//! To SQLite, a write-ahead log that is missing or cut short is just one with fewer commits. This
//! file is written after each commit and never synced, so it may be behind the database but never
//! ahead of it, unless commits have been lost.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::folder::COMMIT_COUNT;

pub struct CommitCount {
    file: File,
    identity: String,
}

impl CommitCount {
    /// Also gives the count that was last noted for the database with this identity.
    pub fn open(folder: &Path, identity: &str) -> io::Result<(Self, Option<i64>)> {
        let path = folder.join(COMMIT_COUNT);
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        let text = fs::read_to_string(&path).unwrap_or_default();
        let count = text.strip_prefix(identity).and_then(|count| count.trim().parse().ok());
        Ok((Self { file, identity: identity.to_owned() }, count))
    }

    /// A commit stands even if it cannot be noted.
    pub fn note(&self, count: i64) {
        _ = self.file.write_all_at(format!("{} {count:020}\n", self.identity).as_bytes(), 0);
    }
}
