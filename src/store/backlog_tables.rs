//! The database's tables `sinks` and `backlog`, which hold the backlogs within their share of the disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Params, params};
use serde::{Deserialize, Serialize};
use transom_sdk::{Change, Timestamp};

use super::backlog::{Backlog, READ_AHEAD, Update, weight};
use super::buffer::{Batch, Heads, SinkId};
use super::codec::{self, Damage};
use super::header::BacklogHeader;
use crate::engine::Row;

/// Changes share a row of `backlog` up to this weight. It goes once they all have been sent.
const CHUNK_WEIGHT: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct SavedChange {
    at: Timestamp,
    row: Row,
    is_deletion: bool,
}

/// A row of `backlog`.
pub struct Chunk {
    numbers: Range<i64>,
    packed: Vec<u8>,
}

impl Chunk {
    fn split(update: &Update) -> VecDeque<Self> {
        let (mut chunks, mut first) = (VecDeque::new(), update.first);
        let mut changes = update.changes.iter().peekable();
        while changes.peek().is_some() {
            let (mut saved, mut total) = (Vec::new(), 0);
            while let Some(change) = changes.next_if(|_| total < CHUNK_WEIGHT) {
                total += weight(change);
                let (at, is_deletion) = (change.at, change.is_deletion);
                saved.push(SavedChange { at, row: change.row.clone(), is_deletion });
            }
            let numbers = first..first + saved.len() as i64;
            first = numbers.end;
            chunks.push_back(Self { numbers, packed: codec::pack(&codec::encode(&saved)) });
        }
        chunks
    }

    fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { numbers: row.get(0)?..row.get(1)?, packed: row.get(2)? })
    }

    fn changes(&self) -> Result<Vec<Change>> {
        let saved: Vec<SavedChange> = codec::decode(&codec::unpack(&self.packed)?)?;
        Ok(saved.into_iter().map(|it| Change::new(it.at, it.row, it.is_deletion)).collect())
    }
}

const CHUNKS_FROM: &str =
    "SELECT first, until, changes FROM backlog WHERE sink = ? AND until > ? ORDER BY until";

/// What the disk has from some change on.
pub enum Stretch {
    /// With the number of the first.
    Changes(i64, Vec<Change>),
    Damaged(Range<i64>),
}

/// The next [`READ_AHEAD`] of a backlog, from the chunk that holds the change `next`.
pub fn read_from(connection: &Connection, sink: SinkId, next: i64) -> rusqlite::Result<Stretch> {
    let mut select = connection.prepare_cached(CHUNKS_FROM)?;
    let (mut first, mut all, mut total) = (next, Vec::new(), 0);
    for chunk in select.query_map([sink, next], Chunk::read)? {
        let chunk = chunk?;
        match chunk.changes() {
            Ok(changes) => {
                first = first.min(chunk.numbers.start);
                total += changes.iter().map(weight).sum::<usize>();
                all.extend(changes);
            }
            Err(_) if all.is_empty() => return Ok(Stretch::Damaged(chunk.numbers)),
            Err(_) => break,
        }
        if total >= READ_AHEAD {
            break;
        }
    }
    Ok(Stretch::Changes(first, all))
}

/// The room that one backlog takes.
#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: u64,
    chunks: u64,
    is_set_aside: bool,
}

impl Usage {
    /// A little more than the room that SQLite takes for a chunk. What does not fit in a quarter
    /// of a page gets whole pages.
    fn footprint(length: i64) -> u64 {
        match length.unsigned_abs() {
            small @ ..960 => (small + 32) * 3 / 2,
            large => large.div_ceil(4092) * 4096 + 1024,
        }
    }

    fn add(&mut self, length: i64) {
        self.bytes += Self::footprint(length);
        self.chunks += 1;
    }

    fn remove(&mut self, length: i64) {
        self.bytes = self.bytes.saturating_sub(Self::footprint(length));
        self.chunks = self.chunks.saturating_sub(1);
    }

    /// Deletes the chunks that meet `condition`, and gives the number that the last ended before.
    fn delete(
        &mut self,
        connection: &Connection,
        condition: &str,
        values: impl Params,
    ) -> rusqlite::Result<Option<i64>> {
        if self.chunks == 0 {
            return Ok(None);
        }
        let mut delete = connection.prepare_cached(&format!(
            "DELETE FROM backlog WHERE sink = ?1 AND {condition} RETURNING until, length(changes)"
        ))?;
        let mut end = None;
        for row in delete.query_map(values, |row| row.try_into())? {
            let (until, length): (i64, i64) = row?;
            self.remove(length);
            end = end.max(Some(until));
        }
        Ok(end)
    }
}

/// A transaction works on a copy, which takes the place of the original once it has committed.
#[derive(Clone, Default)]
pub struct BacklogTables(BTreeMap<SinkId, Usage>);

/// What a transaction has made room for, and has yet to write.
#[derive(Default)]
pub struct Additions {
    heads: Heads,
    chunks: BTreeMap<SinkId, VecDeque<Chunk>>,
}

impl BacklogTables {
    /// Finds the backlogs. It reads only those changes that may refer to a photo's file.
    pub fn open(connection: &Connection) -> Result<(Self, BTreeMap<SinkId, Backlog>)> {
        let mut sinks = connection.prepare("SELECT id, head, label FROM sinks")?;
        let mut lengths = connection.prepare(
            "SELECT first, until, length(changes) FROM backlog WHERE sink = ? ORDER BY until",
        )?;
        let (mut tables, mut backlogs) = (Self::default(), BTreeMap::new());
        for row in sinks.query_map([], |row| row.try_into())? {
            let (sink, head, header): (SinkId, i64, Vec<u8>) = row?;
            let header = codec::unpack(&header);
            let header = header.context(Damage("a sink's header is unreadable".into()))?;
            let header: BacklogHeader = codec::decode(&header)?;
            let mut usage = Usage { is_set_aside: header.set_aside.is_some(), ..Usage::default() };
            let mut end = head;
            for row in lengths.query_map([sink], |row| row.try_into())? {
                let (first, until, length): (i64, i64, i64) = row?;
                ensure!(first <= end, Damage("part of a sink's backlog is missing".into()));
                end = end.max(until);
                usage.add(length);
            }
            let mut backlog = Backlog::restore(header, head..end);
            if backlog.header.may_hold_blobs() {
                for chunk in
                    connection.prepare(CHUNKS_FROM)?.query_map([sink, head], Chunk::read)?
                {
                    let chunk = chunk?;
                    let changes = chunk.changes().unwrap_or_default();
                    chunk.numbers.zip(&changes).for_each(|(at, it)| backlog.note_files(at, it));
                }
            }
            tables.0.insert(sink, usage);
            backlogs.insert(sink, backlog);
        }
        Ok((tables, backlogs))
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|usage| usage.bytes).sum()
    }

    /// Deletes what `batch` makes obsolete, and counts what it adds.
    pub fn prepare(
        &mut self,
        connection: &Connection,
        batch: &Batch,
    ) -> rusqlite::Result<Additions> {
        for sink in &batch.closed {
            connection.execute("DELETE FROM sinks WHERE id = ?", [sink])?;
            connection.execute("DELETE FROM backlog WHERE sink = ?", [sink])?;
            self.0.remove(sink);
        }
        let mut additions = Additions::default();
        for (&sink, update) in &batch.updates {
            let usage = self.0.entry(sink).or_default();
            if let Some(header) = &update.header {
                usage.is_set_aside = header.set_aside.is_some();
                let values = params![sink, update.head, codec::pack(&codec::encode(header))];
                connection.execute("REPLACE INTO sinks VALUES (?, ?, ?)", values)?;
            }
            usage.delete(connection, "until <= ?2", [sink, update.head])?;
            usage.delete(connection, "until > ?2", [sink, update.first])?;
            let chunks = Chunk::split(update);
            chunks.iter().for_each(|chunk| usage.add(chunk.packed.len() as i64));
            additions.heads.insert(sink, update.head);
            additions.chunks.insert(sink, chunks);
        }
        Ok(additions)
    }

    /// Drops the oldest changes until all take no more than `limit`: those that were set aside, and
    /// then those of the largest backlog, so that a busy sink cannot crowd out an alarm's. A sink
    /// keeps its newest chunk, however large.
    pub fn trim(
        &mut self,
        connection: &Connection,
        additions: &mut Additions,
        limit: u64,
    ) -> rusqlite::Result<()> {
        while self.bytes() > limit {
            let able = self.0.iter_mut().filter(|(_, it)| it.chunks > u64::from(!it.is_set_aside));
            let Some((&sink, usage)) = able.max_by_key(|(_, it)| (it.is_set_aside, it.bytes))
            else {
                break;
            };
            let oldest = "until = (SELECT min(until) FROM backlog WHERE sink = ?1)";
            let head = usage.delete(connection, oldest, [sink])?.or_else(|| {
                let chunk = additions.chunks.get_mut(&sink)?.pop_front()?;
                usage.remove(chunk.packed.len() as i64);
                Some(chunk.numbers.end)
            });
            let Some(head) = head else { break };
            additions.heads.insert(sink, head);
        }
        Ok(())
    }
}

impl Additions {
    pub fn write(self, connection: &Connection) -> rusqlite::Result<Heads> {
        for (sink, head) in &self.heads {
            let advance = "UPDATE sinks SET head = ?2 WHERE id = ?1";
            connection.prepare_cached(advance)?.execute([sink, head])?;
        }
        for (sink, chunks) in self.chunks {
            let mut insert =
                connection.prepare_cached("REPLACE INTO backlog VALUES (?, ?, ?, ?)")?;
            for Chunk { numbers, packed } in chunks {
                insert.execute(params![sink, numbers.end, numbers.start, packed])?;
            }
        }
        Ok(self.heads)
    }
}
