//! The data folder: who may use it, and what is where in it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

pub const DATABASE: &str = "transom.db";
/// The database as it was before it was migrated from format 1: the way back.
pub const FORMAT_1_COPY: &str = "transom.db.format-1";
/// The key to the secrets that were typed into statements. No backup has it.
pub const SECRETS_KEY: &str = "secrets.key";
pub const BLOBS: &str = "blobs";
pub const ADAPTERS: &str = "adapters";
pub const COMMIT_COUNT: &str = "commits";
pub const RESERVE: &str = "reserve";

/// It is written after the database, so where it stands alone the database has been lost.
pub const NOTICE: &str = "README.txt";
const NOTICE_TEXT: &str =
    "This is a Transom gateway's data. Copy it with `transom backup`, and edit none of it.\n";

/// A folder that no other gateway can use until this is dropped, or the process ends.
pub struct Folder {
    path: PathBuf,
    handle: File,
    _temporary: Option<TempDir>,
}

impl Folder {
    /// Makes the folder if need be, or a temporary one if none is named.
    pub fn claim(path: Option<&Path>) -> Result<Self> {
        let (path, temporary) = match path {
            Some(path) => (path.to_owned(), None),
            None => {
                let folder = TempDir::with_prefix("transom-");
                let folder = folder.context("cannot make a temporary folder")?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        let unusable =
            || format!("cannot use `{}`; name another folder with --data", path.display());
        let handle = make_private(&path).and_then(|()| File::open(&path)).with_context(unusable)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle, _temporary: temporary }),
            Err(TryLockError::WouldBlock) => bail!(
                "another gateway is using `{}`; stop it, or name another folder with --data",
                path.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn blobs(&self) -> PathBuf {
        self.path.join(BLOBS)
    }

    pub fn adapters(&self) -> PathBuf {
        self.path.join(ADAPTERS)
    }

    pub(super) fn has_held_data(&self) -> bool {
        fs::read(self.path.join(NOTICE)).is_ok_and(|text| text == NOTICE_TEXT.as_bytes())
    }

    /// Notes that the folder has a database. A file of the user's with that name is left alone.
    pub(super) fn mark(&self) -> io::Result<()> {
        let notice = self.path.join(NOTICE);
        if !notice.exists() {
            self.handle.sync_all()?;
            fs::write(notice, NOTICE_TEXT)?;
        }
        Ok(())
    }
}

/// Makes a folder that only its owner can read, and that a power cut does not take back.
pub fn make_private(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
