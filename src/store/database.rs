//! The SQLite file that holds the checkpoint, the journal and the backlogs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::backlog::{Backlog, SavedChange, Update};
use super::buffer::{Batch, SinkId};
use super::folder::{DATABASE, FORMAT_1_COPY, Folder};
use super::shared::NotStored;
use super::wal::{self, Condition};
use super::{broker, codec, format1};

/// The version of the data folder's format.
const FORMAT: i32 = 2;
const APPLICATION: i32 = i32::from_be_bytes(*b"Trsm");
const PAGE_BYTES: u64 = 4096;
/// How many of a backlog's changes share a row, which goes once they all have been sent.
const CHUNK: usize = 1024;

const SCHEMA: &str = "
    CREATE TABLE gateway (identity TEXT NOT NULL, is_copy INTEGER NOT NULL);
    CREATE TABLE checkpoint (next_entry INTEGER NOT NULL, version TEXT NOT NULL, state BLOB NOT NULL);
    CREATE TABLE journal (entry INTEGER PRIMARY KEY, steps BLOB NOT NULL);
    CREATE TABLE sinks (id INTEGER PRIMARY KEY, head INTEGER NOT NULL, label BLOB NOT NULL);
    CREATE TABLE backlog (
        sink INTEGER NOT NULL, until INTEGER NOT NULL, first INTEGER NOT NULL, changes BLOB NOT NULL,
        PRIMARY KEY (sink, until)
    ) WITHOUT ROWID;";

/// The data cannot be trusted, as opposed to not being within reach.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    next_entry: i64,
    /// That of what is on disk. It becomes [`FORMAT`] together with the first checkpoint.
    format: i32,
}

/// All that a database holds, unpacked.
pub struct Contents {
    pub format: i32,
    pub identity: String,
    /// Whether `transom backup` made it, and no gateway has run on it since.
    pub is_copy: bool,
    /// With the version of Transom that wrote it.
    pub checkpoint: Option<(Vec<u8>, String)>,
    pub journal: Vec<Vec<u8>>,
    pub backlogs: BTreeMap<SinkId, Backlog>,
    pub was_torn: bool,
}

/// Opens the database in `folder`. The path is absolute, lest `file:` in it be read as a URI.
pub fn connect(folder: &Path, flags: OpenFlags) -> Result<Connection> {
    let path = std::path::absolute(folder.join(DATABASE))?;
    Ok(Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}

/// The format of the gateway's data, if there is any. Refuses any that this version cannot read.
pub fn format_of(connection: &Connection) -> Result<Option<i32>> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
    match (number("application_id")?, number("user_version")?) {
        (0, 0) if number("schema_version")? == 0 => Ok(None),
        (APPLICATION, format @ 1..=FORMAT) => Ok(Some(format)),
        (APPLICATION, format) if format > FORMAT => bail!(
            "a later Transom wrote it, in format {format}, and this one reads up to {FORMAT}; \
             run the later version, or restore a backup from before the upgrade"
        ),
        _ => bail!(Damage(format!("`{DATABASE}` is not a Transom database"))),
    }
}

impl Database {
    /// The file may grow to `limit` bytes.
    pub fn open(folder: &Folder, limit: u64) -> Result<(Self, Contents)> {
        let condition = match fs::read(folder.path().join(format!("{DATABASE}-wal"))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Condition::Whole,
            log => wal::inspect(&log?),
        };
        if condition == Condition::Damaged {
            bail!(Damage(format!("`{DATABASE}-wal` is unreadable before its last commit")));
        }
        let lost = || Damage(format!("`{DATABASE}` is missing or empty"));
        let size = fs::metadata(folder.path().join(DATABASE)).map_or(0, |file| file.len());
        ensure!(size > 0 || !folder.has_held_data(), lost());

        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let connection = connect(folder.path(), flags)?;
        let format = format_of(&connection)?;
        let (is_new, format) = (format.is_none(), format.unwrap_or(FORMAT));
        ensure!(!is_new || !folder.has_held_data(), lost());
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = 4200000; PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY;
             PRAGMA max_page_count = {};",
            (limit / PAGE_BYTES).clamp(1, u32::MAX.into())
        ))?;
        let mut database =
            Self { connection, folder: folder.path().to_owned(), next_entry: 0, format };
        if is_new {
            database.create()?;
        }
        let contents = database.read(condition == Condition::Torn)?;
        database.empty_log();
        folder.mark()?;
        Ok((database, contents))
    }

    fn create(&self) -> Result<()> {
        let identity = getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))?;
        Ok(self.connection.execute_batch(&format!(
            "BEGIN; {SCHEMA} INSERT INTO gateway VALUES ('{identity:016x}', 0);
             PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?)
    }

    /// Moves the log into the database, which gives its room back. If it cannot, nothing is lost.
    fn empty_log(&self) {
        _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    fn read(&mut self, was_torn: bool) -> Result<Contents> {
        let connection = &self.connection;
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damage(verdict.replace('\n', " ")));
        let (identity, is_copy) =
            connection
                .query_row("SELECT identity, is_copy FROM gateway", [], |row| row.try_into())?;

        let select = "SELECT next_entry, version, state FROM checkpoint";
        let saved: Option<(i64, String, Vec<u8>)> =
            connection.query_row(select, [], |row| row.try_into()).optional()?;
        let mut checkpoint = None;
        if let Some((next_entry, version, state)) = saved {
            checkpoint = Some((unpack(&state, "the checkpoint")?, version));
            self.next_entry = next_entry;
        }
        let mut journal = Vec::new();
        let mut select = connection.prepare("SELECT entry, steps FROM journal ORDER BY entry")?;
        for row in select.query_map([], |row| row.try_into())? {
            let (entry, entries): (i64, Vec<u8>) = row?;
            let follows = entry == self.next_entry && checkpoint.is_some();
            ensure!(follows, Damage(format!("what came before journal entry {entry} is missing")));
            journal.push(unpack(&entries, &format!("journal entry {entry}"))?);
            self.next_entry += 1;
        }
        let backlogs = read_backlogs(connection)?;
        Ok(Contents {
            format: self.format,
            identity,
            is_copy,
            checkpoint,
            journal,
            backlogs,
            was_torn,
        })
    }

    #[cfg(feature = "broker")]
    pub fn broker_records<T: serde::de::DeserializeOwned>(&self) -> Result<Vec<T>> {
        broker::read(&self.connection).with_context(|| {
            format!("the MQTT broker's data in `{}` is unreadable", self.folder.display())
        })
    }

    /// Writes all of `batch` and syncs it, or fails. It may be tried again, with more in it.
    pub fn write(&mut self, batch: &Batch) -> Result<(), NotStored> {
        self.back_up_format_1().and_then(|()| Ok(self.transact(batch)?)).map_err(|error| {
            self.empty_log();
            let cause = match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
                Some(ErrorCode::DiskFull) => "the disk is full, or --disk-budget is used up".into(),
                _ => error.to_string(),
            };
            NotStored(format!("cannot write to `{}`: {cause}", self.folder.display()).into())
        })
    }

    /// Copies a database that is about to be migrated. The copy appears whole or not at all.
    fn back_up_format_1(&self) -> Result<()> {
        if self.format == FORMAT {
            return Ok(());
        }
        // Format 1 has typed secrets in the clear, in free pages too. None may stay behind.
        self.connection.execute_batch("PRAGMA secure_delete = ON; VACUUM")?;
        self.empty_log();
        let copy = std::path::absolute(self.folder.join(FORMAT_1_COPY))?;
        let partial = copy.with_added_extension("partial");
        fs::File::create(&partial)?;
        self.connection
            .execute("VACUUM INTO ?", [partial.to_str().context("its name is not UTF-8")?])?;
        // This gateway goes on to use the keys that the copy would give out next.
        Connection::open(&partial)?.execute("UPDATE gateway SET is_copy = 1", [])?;
        format1::scrub(&Connection::open(&partial)?)?;
        fs::File::open(&partial)?.sync_all()?;
        fs::rename(partial, copy)?;
        Ok(fs::File::open(&self.folder)?.sync_all()?)
    }

    fn transact(&mut self, batch: &Batch) -> rusqlite::Result<()> {
        let transaction = self.connection.transaction()?;
        for sink in &batch.closed {
            transaction.execute("DELETE FROM sinks WHERE id = ?", [sink])?;
            transaction.execute("DELETE FROM backlog WHERE sink = ?", [sink])?;
        }
        if let Some(state) = &batch.checkpoint {
            transaction.execute_batch(
                "DELETE FROM journal; DELETE FROM checkpoint; UPDATE gateway SET is_copy = 0",
            )?;
            if self.format != FORMAT {
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            let values = params![self.next_entry, env!("CARGO_PKG_VERSION"), codec::pack(state)];
            transaction.execute("INSERT INTO checkpoint VALUES (?, ?, ?)", values)?;
        }
        // A commit that was reported as failed may have reached the disk, so a retry replaces it.
        if !batch.entries.is_empty() {
            let mut insert = transaction.prepare_cached("REPLACE INTO journal VALUES (?, ?)")?;
            insert.execute(params![self.next_entry, codec::pack(&batch.entries)])?;
        }
        for (sink, update) in &batch.updates {
            write_backlog(&transaction, *sink, update)?;
        }
        broker::write(&transaction, &batch.broker)?;
        transaction.commit()?;
        if batch.checkpoint.is_some() && self.format != FORMAT {
            self.format = FORMAT;
            _ = self.connection.execute_batch("PRAGMA secure_delete = OFF");
            self.empty_log();
        }
        self.next_entry += i64::from(!batch.entries.is_empty());
        Ok(())
    }
}

fn unpack(packed: &[u8], what: &str) -> Result<Vec<u8>, Damage> {
    codec::unpack(packed).map_err(|why| Damage(format!("{what} is unreadable: {why}")))
}

fn read_backlogs(connection: &Connection) -> Result<BTreeMap<SinkId, Backlog>> {
    let mut sinks = connection.prepare("SELECT id, head, label FROM sinks")?;
    let mut chunks =
        connection.prepare("SELECT first, changes FROM backlog WHERE sink = ? ORDER BY until")?;
    let mut backlogs = BTreeMap::new();
    for row in sinks.query_map([], |row| row.try_into())? {
        let (sink, head, header): (SinkId, i64, Vec<u8>) = row?;
        let mut changes = Vec::new();
        for row in chunks.query_map([sink], |row| row.try_into())? {
            let (first, chunk): (i64, Vec<u8>) = row?;
            let known = usize::try_from(head + changes.len() as i64 - first);
            let known = known.ok().context(Damage("part of a sink's backlog is missing".into()))?;
            let chunk: Vec<SavedChange> = codec::decode(&unpack(&chunk, "a sink's backlog")?)?;
            changes.extend(chunk.into_iter().skip(known));
        }
        let header = codec::decode(&unpack(&header, "a sink's header")?)?;
        backlogs.insert(sink, Backlog::restore(header, head, changes));
    }
    Ok(backlogs)
}

fn write_backlog(connection: &Connection, sink: SinkId, update: &Update) -> rusqlite::Result<()> {
    let Update { header, head, first, changes } = update;
    if let Some(header) = header {
        let values = params![sink, head, codec::pack(&codec::encode(header))];
        connection.execute("REPLACE INTO sinks VALUES (?, ?, ?)", values)?;
    }
    let mut advance = connection.prepare_cached("UPDATE sinks SET head = ?2 WHERE id = ?1")?;
    let mut forget =
        connection.prepare_cached("DELETE FROM backlog WHERE sink = ? AND until <= ?")?;
    advance.execute([sink, *head])?;
    forget.execute([sink, *head])?;
    let mut insert = connection.prepare_cached("REPLACE INTO backlog VALUES (?, ?, ?, ?)")?;
    for (chunk, first) in changes.chunks(CHUNK).zip((*first..).step_by(CHUNK)) {
        let (until, packed) = (first + chunk.len() as i64, codec::pack(&codec::encode(&chunk)));
        insert.execute(params![sink, until, first, packed])?;
    }
    Ok(())
}
