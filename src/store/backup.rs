//! Copies a data folder as of one moment, whether or not its gateway is running.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::OpenFlags;
use tempfile::TempDir;
use transom_sdk::{Timestamp, Zone};

use super::database::{connect, format_of};
use super::folder::{ADAPTERS, BLOBS, DATABASE, Folder, make_private};
use super::history::{SEGMENTS, keep_segments};
use super::recovery::recover;
use super::{DiskBudget, format1};
use crate::ddl::Instance;

/// A gateway's instance as it was last stored, to be read beside the gateway.
pub struct StoredGateway {
    pub instance: Instance,
    /// While these last, its files of history can be read.
    pub guards: (TempDir, Option<File>),
}

impl StoredGateway {
    /// Changes nothing in `data`: a copy of the database is recovered.
    pub fn open(data: &Path, zone: &Zone) -> Result<Self> {
        let (source, lock) = (open_database(data)?, keep_segments(data)?);
        let copy = TempDir::with_prefix("transom-").context("cannot make a temporary folder")?;
        copy_database(&source, copy.path())?;
        let segments = std::path::absolute(data.join(SEGMENTS))?;
        std::os::unix::fs::symlink(segments, copy.path().join(SEGMENTS))?;
        let (folder, budget) =
            (Folder::claim(Some(copy.path()))?, DiskBudget::new(copy.path(), u64::MAX));
        let recovered = recover(&folder, &budget, zone, Timestamp::default());
        let recovered =
            recovered.with_context(|| format!("cannot read a copy of `{}`", data.display()))?;
        Ok(Self { instance: recovered.instance, guards: (copy, lock) })
    }
}

fn open_database(data: &Path) -> Result<rusqlite::Connection> {
    let absent = || format!("there is no gateway's data in `{}`", data.display());
    let unreadable = || format!("cannot read the data in `{}`", data.display());
    ensure!(data.join(DATABASE).try_exists().with_context(unreadable)?, absent());
    let source = connect(data, OpenFlags::SQLITE_OPEN_READ_ONLY).with_context(unreadable)?;
    ensure!(format_of(&source).with_context(unreadable)?.is_some(), absent());
    Ok(source)
}

fn copy_database(source: &rusqlite::Connection, folder: &Path) -> Result<()> {
    let database = folder.join(DATABASE);
    source.execute("VACUUM INTO ?", [database.to_str().context("its name is not UTF-8")?])?;
    Ok(())
}

/// Makes the folder `target`, which appears whole or not at all. It can be used as `--data`.
pub fn backup(data: &Path, target: &Path) -> Result<()> {
    let source = open_database(data)?;
    let is_free =
        !target.exists() || fs::read_dir(target).is_ok_and(|mut in_it| in_it.next().is_none());
    ensure!(is_free, "`{}` exists; name a new folder for the backup", target.display());
    let copied = copy(&source, data, &std::path::absolute(target)?);
    copied.with_context(|| format!("cannot write a backup to `{}`", target.display()))
}

fn copy(source: &rusqlite::Connection, data: &Path, target: &Path) -> Result<()> {
    let parent = target.parent().context("it has no parent folder")?;
    make_private(parent)?;
    let scratch = TempDir::with_prefix_in(".transom-backup-", parent)?;
    let copy = scratch.path().join("data");
    make_private(&copy)?;

    // A blob that the snapshot names is there before it, or else too new to be collected after it.
    copy_new_files(&data.join(BLOBS), &copy.join(BLOBS))?;
    let _kept = keep_segments(data)?;
    copy_database(source, &copy)?;
    copy_new_files(&data.join(BLOBS), &copy.join(BLOBS))?;
    copy_new_files(&data.join(SEGMENTS), &copy.join(SEGMENTS))?;
    copy_new_files(&data.join(ADAPTERS), &copy.join(ADAPTERS))?;
    connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?
        .execute("UPDATE gateway SET is_copy = 1", [])?;
    if format_of(source)? == Some(1) {
        format1::scrub(&connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?)?;
    }

    File::open(copy.join(DATABASE))?.sync_all()?;
    File::open(&copy)?.sync_all()?;
    fs::rename(&copy, target)?;
    Ok(File::open(parent)?.sync_all()?)
}

/// Files may vanish meanwhile.
fn copy_new_files(from: &Path, to: &Path) -> io::Result<()> {
    let Some(entries) = unless_gone(fs::read_dir(from))? else { return Ok(()) };
    make_private(to)?;
    for entry in entries {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_new_files(&entry.path(), &copy)?;
        } else if !copy.exists() && unless_gone(fs::copy(entry.path(), &copy))?.is_some() {
            let file = File::open(&copy)?;
            // A blob's age is that of its file.
            if let Some(original) = unless_gone(entry.metadata())? {
                _ = file.set_modified(original.modified()?);
            }
            file.sync_all()?;
        }
    }
    File::open(to)?.sync_all()
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
