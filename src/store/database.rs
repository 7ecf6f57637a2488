//! The SQLite file that holds the checkpoint, the journal and the backlogs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::backlog::Backlog;
use super::backlog_tables::{self, BacklogTables, Stretch};
use super::broker;
use super::budget::{DiskBudget, Shortage};
use super::buffer::{Batch, Heads, Part, SinkId};
use super::codec::{self, Damage};
use super::commit_count::CommitCount;
use super::folder::{DATABASE, FORMAT_1_COPY, Folder};
use super::format1;
use super::reserve::Reserve;
use super::shared::NotStored;
use super::wal::{self, Condition};

/// The version of the data folder's format.
const FORMAT: i32 = 2;
const APPLICATION: i32 = i32::from_be_bytes(*b"Trsm");
const PAGE_BYTES: u64 = 4096;

const SCHEMA: &str = "
    CREATE TABLE gateway (identity TEXT NOT NULL, is_copy INTEGER NOT NULL);
    CREATE TABLE checkpoint (next_entry INTEGER NOT NULL, version TEXT NOT NULL, state BLOB NOT NULL);
    CREATE TABLE journal (entry INTEGER PRIMARY KEY, steps BLOB NOT NULL);
    CREATE TABLE sinks (id INTEGER PRIMARY KEY, head INTEGER NOT NULL, label BLOB NOT NULL);
    CREATE TABLE backlog (
        sink INTEGER NOT NULL, until INTEGER NOT NULL, first INTEGER NOT NULL, changes BLOB NOT NULL,
        PRIMARY KEY (sink, until)
    ) WITHOUT ROWID;";

/// Each checkpoint that is written whole leaves these as they are.
const RESET: &str = "
    DELETE FROM journal; DELETE FROM checkpoint; UPDATE gateway SET is_copy = 0;
    CREATE TABLE IF NOT EXISTS commits AS SELECT 0 AS unjournaled;
    CREATE TABLE IF NOT EXISTS checkpoint_parts (
        next_entry INTEGER NOT NULL, part INTEGER NOT NULL, state BLOB NOT NULL,
        PRIMARY KEY (next_entry, part)
    );
    DELETE FROM checkpoint_parts;";

/// What a checkpoint in parts has replaced goes a little with each commit, and faster than it came.
const SWEEPS: [&str; 2] = [
    "DELETE FROM journal WHERE entry IN (SELECT entry FROM journal WHERE entry < ? LIMIT 64)",
    "DELETE FROM checkpoint_parts WHERE rowid IN
        (SELECT rowid FROM checkpoint_parts WHERE next_entry < ? LIMIT 2)",
];

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    next_entry: i64,
    /// The first journal row after the checkpoint that is being written in parts.
    mark: i64,
    /// The first after the present checkpoint, while there is something to sweep before it.
    sweep_until: Option<i64>,
    /// That of what is on disk. It becomes [`FORMAT`] together with the first checkpoint.
    format: i32,
    /// How many commits added no row to the journal. `next_entry` counts the others.
    unjournaled: i64,
    commit_count: CommitCount,
    budget: DiskBudget,
    reserve: Reserve,
    backlogs: BacklogTables,
    /// What the last commit lacked, if it failed for want of room.
    lacked: Option<Shortage>,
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
    /// How many commits were made, and are not there.
    pub lost_commits: i64,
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
    pub fn open(folder: &Folder, budget: DiskBudget) -> Result<(Self, Contents)> {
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

        let reserve = Reserve::open(folder.path(), &budget);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let connection = connect(folder.path(), flags)?;
        let format = format_of(&connection)?;
        let (is_new, format) = (format.is_none(), format.unwrap_or(FORMAT));
        ensure!(!is_new || !folder.has_held_data(), lost());
        // The reserve must have room for what the log has yet to move into the database.
        let log_pages = (budget.reserve(0) / 2 / PAGE_BYTES).clamp(1, 1000);
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = 4200000; PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = {log_pages};"
        ))?;
        if is_new {
            create(&connection)?;
        }
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damage(verdict.replace('\n', " ")));
        let select = "SELECT identity, is_copy FROM gateway";
        let (identity, is_copy): (String, bool) =
            connection.query_row(select, [], |row| row.try_into())?;
        let (commit_count, noted) = CommitCount::open(folder.path(), &identity)?;
        let (tables, backlogs) = BacklogTables::open(&connection)?;
        let unjournaled = match connection.table_exists(None, "commits")? {
            true => {
                connection.query_row("SELECT unjournaled FROM commits", [], |row| row.get(0))?
            }
            false => 0,
        };
        let mut database = Self {
            connection,
            folder: folder.path().to_owned(),
            next_entry: 0,
            mark: 0,
            sweep_until: None,
            format,
            unjournaled,
            commit_count,
            budget,
            reserve,
            backlogs: tables,
            lacked: None,
        };
        let checkpoint = database.read_checkpoint()?;
        let journal = database.read_journal(checkpoint.is_some())?;
        // A copy that is put in the database's place is older by design.
        let noted = noted.filter(|_| format == FORMAT && !is_copy);
        let lost_commits = noted.map_or(0, |noted| (noted - database.commits()).max(0));
        database.move_log("TRUNCATE");
        folder.mark()?;
        let was_torn = condition == Condition::Torn;
        let contents = Contents {
            format,
            identity,
            is_copy,
            checkpoint,
            journal,
            backlogs,
            was_torn,
            lost_commits,
        };
        Ok((database, contents))
    }

    fn commits(&self) -> i64 {
        self.next_entry + self.unjournaled
    }

    /// Moves the log into the database, so that its room can be used again. If it cannot, nothing
    /// is lost. `PASSIVE` keeps that room for the log, and `TRUNCATE` gives it back to the disk.
    fn move_log(&self, mode: &str) {
        _ = self.connection.execute_batch(&format!("PRAGMA wal_checkpoint({mode})"));
    }

    fn read_checkpoint(&mut self) -> Result<Option<(Vec<u8>, String)>> {
        let select = "SELECT next_entry, version, state FROM checkpoint";
        let saved: Option<(i64, String, Vec<u8>)> =
            self.connection.query_row(select, [], |row| row.try_into()).optional()?;
        let Some((next_entry, version, state)) = saved else { return Ok(None) };
        self.next_entry = next_entry;
        let mut state = unpack(&state, "the checkpoint")?;
        if state.is_empty() {
            let select =
                "SELECT part, state FROM checkpoint_parts WHERE next_entry = ? ORDER BY part";
            let mut select = self.connection.prepare(select)?;
            for (wanted, row) in (0..).zip(select.query_map([next_entry], |row| row.try_into())?) {
                let (part, packed): (i64, Vec<u8>) = row?;
                ensure!(
                    part == wanted,
                    Damage(format!("part {wanted} of the checkpoint is missing"))
                );
                state.extend(unpack(&packed, "the checkpoint")?);
            }
        }
        Ok(Some((state, version)))
    }

    fn read_journal(&mut self, has_checkpoint: bool) -> Result<Vec<Vec<u8>>> {
        let mut journal = Vec::new();
        let select = "SELECT entry, steps FROM journal WHERE entry >= ? ORDER BY entry";
        let mut select = self.connection.prepare(select)?;
        for row in select.query_map([self.next_entry], |row| row.try_into())? {
            let (entry, entries): (i64, Vec<u8>) = row?;
            let follows = entry == self.next_entry && has_checkpoint;
            ensure!(follows, Damage(format!("what came before journal entry {entry} is missing")));
            journal.push(unpack(&entries, &format!("journal entry {entry}"))?);
            self.next_entry += 1;
        }
        Ok(journal)
    }

    /// Part of a backlog, from the change `next` on.
    pub fn read_backlog(&self, sink: SinkId, next: i64) -> Result<Stretch, NotStored> {
        backlog_tables::read_from(&self.connection, sink, next).map_err(|why| {
            NotStored::new(format!("cannot read `{}`: {why}", self.folder.display()))
        })
    }

    #[cfg(feature = "broker")]
    pub fn broker_records<T: serde::de::DeserializeOwned>(&self) -> Result<Vec<T>> {
        broker::read(&self.connection).with_context(|| {
            format!("the MQTT broker's data in `{}` is unreadable", self.folder.display())
        })
    }

    /// How many bytes the state may yet grow by, which is negative once it is past its limit.
    pub fn room_for_state(&self) -> i64 {
        let bytes = |pragma| bytes_in(&self.connection, pragma).unwrap_or_default();
        let in_use = bytes("PRAGMA page_count").saturating_sub(bytes("PRAGMA freelist_count"));
        (self.budget.state_limit() + self.backlogs.bytes()).wrapping_sub(in_use).cast_signed()
    }

    /// Refills the reserve if it can, and says whether the state lives on it, or has run out.
    pub fn shortage(&mut self) -> Option<Shortage> {
        if self.lacked.is_some() {
            return self.lacked;
        }
        self.reserve.refill(&self.budget);
        let over_budget = || (self.room_for_state() < 0).then_some(Shortage::Budget);
        self.reserve.is_drawn().then_some(Shortage::Disk).or_else(over_budget)
    }

    /// Whether what a checkpoint in parts has replaced is still being deleted, a little with each write.
    pub fn is_sweeping(&self) -> bool {
        self.sweep_until.is_some()
    }

    /// Writes all of `batch` and syncs it, or fails. It may be tried again, with more in it.
    pub fn write(&mut self, batch: &Batch) -> Result<Heads, NotStored> {
        self.lacked = None;
        let written = self.back_up_format_1().and_then(|()| Ok(self.transact_on_reserve(batch)?));
        written.map_err(|error| {
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            self.lacked = (code == Some(ErrorCode::DiskFull)).then(|| match self.budget.spare() {
                0 => Shortage::Disk,
                _ => Shortage::Budget,
            });
            self.move_log("TRUNCATE");
            let cause = self.lacked.map_or_else(|| error.to_string(), |it| it.to_string());
            NotStored::new(format!("cannot write to `{}`: {cause}", self.folder.display()))
        })
    }

    /// On a full disk it tries again with the room of the log, and then with parts of the reserve.
    fn transact_on_reserve(&mut self, batch: &Batch) -> rusqlite::Result<Heads> {
        let state = batch.checkpoint.as_deref().map(codec::pack);
        if let Some(state) = &state {
            self.reserve.resize(self.budget.reserve(state.len() as u64));
        } else if let Some(part) = batch.part.as_ref().filter(|part| part.is_last) {
            self.reserve.resize(self.budget.reserve(part.whole_bytes));
        }
        let (mut written, mut parts) = (self.transact(batch, state.as_deref()), 0);
        while written.is_err()
            && self.budget.spare() == 0
            && (parts == 0 || self.reserve.draw(parts))
        {
            self.move_log("PASSIVE");
            (written, parts) = (self.transact(batch, state.as_deref()), (2 * parts).max(1));
        }
        written
    }

    /// Copies a database that is about to be migrated. The copy appears whole or not at all.
    fn back_up_format_1(&self) -> Result<()> {
        if self.format == FORMAT {
            return Ok(());
        }
        // Format 1 has typed secrets in the clear, in free pages too. None may stay behind.
        self.connection.execute_batch("PRAGMA secure_delete = ON; VACUUM")?;
        self.move_log("TRUNCATE");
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

    /// `state` is the batch's checkpoint, packed.
    fn transact(&mut self, batch: &Batch, state: Option<&[u8]>) -> rusqlite::Result<Heads> {
        let (transaction, mut backlogs) = (self.connection.transaction()?, self.backlogs.clone());
        let free = bytes_in(&transaction, "PRAGMA freelist_count")?;
        let limit = self.budget.backlog_limit(backlogs.bytes(), free);
        let mut additions = backlogs.prepare(&transaction, batch)?;
        backlogs.trim(&transaction, &mut additions, limit)?;
        // Past its limit the state still has a quarter more, so that actions can be stored.
        let pages = (self.budget.state_limit() / 4 * 5 + backlogs.bytes()) / PAGE_BYTES;
        let pages = u32::try_from(pages).unwrap_or(u32::MAX - 1).max(1);
        transaction.pragma_update(None, "max_page_count", pages)?;
        if let Some(state) = state {
            transaction.execute_batch(RESET)?;
            if self.format != FORMAT {
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            let values = params![self.next_entry, env!("CARGO_PKG_VERSION"), state];
            transaction.execute("INSERT INTO checkpoint VALUES (?, ?, ?)", values)?;
        }
        // A commit that was reported as failed may have reached the disk, so a retry replaces it.
        let (mut next_entry, mut mark) = (self.next_entry, self.mark);
        let (before, after) = batch.entries.split_at(batch.mark.unwrap_or(0));
        for (entries, is_marked) in [(before, batch.mark.is_some()), (after, false)] {
            if !entries.is_empty() {
                let mut insert =
                    transaction.prepare_cached("REPLACE INTO journal VALUES (?, ?)")?;
                insert.execute(params![next_entry, codec::pack(entries)])?;
                next_entry += 1;
            }
            mark = if is_marked { next_entry } else { mark };
        }
        let mut sweep_until = self.sweep_until.filter(|_| state.is_none());
        if let Some(part) = &batch.part {
            write_part(&transaction, mark, part)?;
            sweep_until = part.is_last.then_some(mark).or(sweep_until);
        }
        if let Some(until) = sweep_until {
            let swept = SWEEPS.map(|sweep| transaction.prepare_cached(sweep)?.execute([until]));
            sweep_until =
                (swept.into_iter().sum::<rusqlite::Result<usize>>()? > 0).then_some(until);
        }
        if batch.entries.is_empty() {
            let mut count = transaction.prepare_cached("UPDATE commits SET unjournaled = ?")?;
            count.execute([self.unjournaled + 1])?;
        }
        let heads = additions.write(&transaction)?;
        broker::write(&transaction, &batch.broker)?;
        transaction.commit()?;
        if state.is_some() && self.format != FORMAT {
            self.format = FORMAT;
            _ = self.connection.execute_batch("PRAGMA secure_delete = OFF");
            self.move_log("TRUNCATE");
        }
        (self.next_entry, self.mark, self.sweep_until) = (next_entry, mark, sweep_until);
        self.unjournaled += i64::from(batch.entries.is_empty());
        self.backlogs = backlogs;
        self.commit_count.note(self.commits());
        Ok(heads)
    }
}

/// `mark` is the first journal row after the part's checkpoint.
fn write_part(connection: &Connection, mark: i64, part: &Part) -> rusqlite::Result<()> {
    let insert = "REPLACE INTO checkpoint_parts VALUES (?, ?, ?)";
    connection.execute(insert, params![mark, part.number, part.packed])?;
    if part.is_last {
        let replace = "UPDATE checkpoint SET next_entry = ?, version = ?, state = ?";
        connection.execute(replace, params![mark, env!("CARGO_PKG_VERSION"), codec::pack(&[])])?;
    }
    Ok(())
}

fn create(connection: &Connection) -> Result<()> {
    let identity = getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(connection.execute_batch(&format!(
        "BEGIN; {SCHEMA} INSERT INTO gateway VALUES ('{identity:016x}', 0);
         PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT;"
    ))?)
}

/// The size of the pages that `pragma` counts.
fn bytes_in(connection: &Connection, pragma: &str) -> rusqlite::Result<u64> {
    let pages: u32 = connection.prepare_cached(pragma)?.query_row([], |row| row.get(0))?;
    Ok(u64::from(pages) * PAGE_BYTES)
}

fn unpack(packed: &[u8], what: &str) -> Result<Vec<u8>, Damage> {
    codec::unpack(packed).map_err(|why| Damage(format!("{what} is unreadable: {why}")))
}
