//! The files of history in a data folder: making them, reading them, and deleting them.
//!
//! They all stand in `segments`, under names that never change. For other tools, `history` has a
//! folder for each stream, with a hard link to each file that the stream has at present.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use transom_sdk::{Schema, Text, Timestamp, Value};

use super::reader::BlockReader;
use super::writer::{SegmentWriter, layout_of};
use crate::engine::saved::{FileLayout, Segment, SegmentFile};
use crate::engine::{ArchiveStatus, BlockVisitor, Bounds, Period, Row, SegmentReader};
use crate::store::folder::make_private;

pub const SEGMENTS: &str = "segments";
const LINKS: &str = "history";
/// How the name of a file starts while it is being written.
const PARTIAL: &str = ".partial-";
/// What is escaped in the name of a stream's folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

#[derive(Debug)]
pub struct SegmentFolder {
    data: PathBuf,
    /// The files that the engine, a scan or a write under way may still need, by name.
    known: Mutex<HashMap<Text, Weak<SegmentFile>>>,
}

/// Keeps a gateway from deleting any file of history in `data`, until the result is dropped.
pub fn keep_segments(data: &Path) -> io::Result<Option<File>> {
    match File::open(data.join(SEGMENTS)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        folder => folder.and_then(|folder| folder.lock_shared().map(|()| Some(folder))),
    }
}

impl SegmentFolder {
    /// The folders are made with the first file.
    pub fn new(data: &Path) -> Self {
        Self { data: data.to_owned(), known: Mutex::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.data.join(SEGMENTS).join(name)
    }

    /// Writes rows of a stream, each followed by its time and its number, to a new file.
    pub fn write(&self, schema: &Schema, mut rows: Vec<Row>) -> Result<Arc<SegmentFile>> {
        let (layout, width) = (layout_of(schema, &rows), schema.columns.len());
        let has_own_time = layout.time == width;
        // Where a column has the times, the place after the stream's columns is that of the numbers.
        let position = |place: usize| place + usize::from(place == width && !has_own_time);
        let order: Vec<_> = layout.order.iter().map(|place| position(*place)).collect();
        rows.sort_unstable_by(|a, b| {
            order.iter().map(|it| &a[*it]).cmp(order.iter().map(|it| &b[*it]))
        });
        let positions: Vec<_> = (0..layout.columns.len()).map(position).collect();
        self.create(layout, |writer| {
            rows.iter().try_for_each(|row| writer.push(positions.iter().map(|it| &row[*it])))
        })
    }

    /// Writes the rows of several files of one layout to a new one.
    pub fn merge(
        &self,
        inputs: &[Segment],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Arc<SegmentFile>> {
        self.rewrite(inputs, None, is_cancelled)
    }

    /// Writes the rows of a file that are outside `period` to a new one, if there are any.
    pub fn trim(
        &self,
        input: &Segment,
        period: &Period,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Arc<SegmentFile>>> {
        if period.contains(&input.file.first) && period.contains(&input.file.last) {
            return Ok(None);
        }
        let rest = self.rewrite(std::slice::from_ref(input), Some(period), is_cancelled)?;
        Ok(Some(rest).filter(|file| file.rows > 0))
    }

    fn rewrite(
        &self,
        inputs: &[Segment],
        except: Option<&Period>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Arc<SegmentFile>> {
        let is_left_out = |time: &Value| matches!(time, Value::Timestamp(at) if except.is_some_and(|it| it.contains(at)));
        let layout = &inputs.first().context("there is nothing to merge")?.file.layout;
        let mut runs = Vec::new();
        for segment in inputs {
            let places = (0..layout.columns.len()).collect();
            let Some(reader) = self.open(&segment.file, places, &|_| true)? else { continue };
            let mut run = Run { segment, reader, next: 0, count: 0 };
            runs.extend(run.refill(self)?.then_some(run));
        }
        self.create(layout.clone(), |writer| {
            let compare = |a: &usize, b: &usize, runs: &[Run]| {
                runs[*a].values(&layout.order).cmp(runs[*b].values(&layout.order))
            };
            // Each turn takes from the least run for as long as it stays ahead of the second least.
            while let Some(least) = (0..runs.len()).min_by(|a, b| compare(a, b, &runs)) {
                let others = (0..runs.len()).filter(|other| *other != least);
                let second = others.min_by(|a, b| compare(a, b, &runs));
                ensure!(!is_cancelled(), "it was cancelled");
                loop {
                    let run = &mut runs[least];
                    if !is_left_out(&run.reader.block[layout.time][run.next]) {
                        writer.push(run.reader.block.iter().map(|values| &values[run.next]))?;
                    }
                    run.next += 1;
                    if run.next == run.count && !run.refill(self)? {
                        runs.swap_remove(least);
                        break;
                    } else if second.is_some_and(|second| compare(&least, &second, &runs).is_gt()) {
                        break;
                    }
                }
            }
            Ok(())
        })
    }

    /// The file appears whole or not at all.
    fn create(
        &self,
        layout: FileLayout,
        fill: impl FnOnce(&mut SegmentWriter) -> Result<()>,
    ) -> Result<Arc<SegmentFile>> {
        let folder = self.data.join(SEGMENTS);
        make_private(&folder)?;
        let (handle, partial) =
            tempfile::NamedTempFile::with_prefix_in(PARTIAL, &folder)?.into_parts();
        let mut writer = SegmentWriter::new(handle, layout)?;
        fill(&mut writer)?;
        let file = Arc::new(writer.finish(new_name)?);
        self.known.lock().insert(file.name.clone(), Arc::downgrade(&file));
        partial.persist(self.path(&file.name))?;
        File::open(folder)?.sync_all()?;
        Ok(file)
    }

    fn open<'a>(
        &self,
        file: &'a SegmentFile,
        places: Vec<usize>,
        may_match: &'a dyn Fn(&Bounds) -> bool,
    ) -> Result<Option<BlockReader<'a>>> {
        let opened = BlockReader::open(&self.path(&file.name), file, places, may_match);
        opened.map_err(|why| self.unreadable(file, &why))
    }

    fn unreadable(&self, file: &SegmentFile, why: &anyhow::Error) -> anyhow::Error {
        anyhow!(
            "cannot read `{}`, which has rows from {} to {}: {why:#}. Copy it from a backup, or \
             put an empty file in its place to go on without those rows",
            self.path(&file.name).display(),
            file.first,
            file.last
        )
    }

    /// Deletes the files that an earlier run was writing when it ended.
    pub fn remove_partial_files(&self) -> io::Result<()> {
        let names = names_in(&self.data.join(SEGMENTS))?;
        let mut partial = names.iter().filter(|name| name.starts_with(PARTIAL));
        partial.try_for_each(|name| fs::remove_file(self.path(name)))
    }

    /// The files that `archives` lack, which is all that the engine has, and that nothing else in
    /// this process holds. Also says whether some are held, and so must go later.
    pub fn unused(&self, archives: &[ArchiveStatus]) -> io::Result<(Vec<String>, bool)> {
        let mut names = names_in(&self.data.join(SEGMENTS))?;
        names.retain(|name| is_segment(name));
        let mut known = self.known.lock();
        for Segment { file, .. } in archives.iter().flat_map(|archive| &archive.segments) {
            known.insert(file.name.clone(), Arc::downgrade(file));
            names.remove(file.name.as_str());
        }
        known.retain(|_, file| file.strong_count() > 0);
        let (held, unused): (Vec<_>, _) =
            names.into_iter().partition(|name| known.contains_key(name.as_str()));
        Ok((unused, !held.is_empty()))
    }

    /// Says whether it could: a backup or a backtest may be reading them.
    pub fn delete(&self, names: &[String]) -> io::Result<bool> {
        let folder = File::open(self.data.join(SEGMENTS))?;
        match folder.try_lock() {
            Ok(()) => names.iter().try_for_each(|it| fs::remove_file(self.path(it))).map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Makes the links for other tools match `archives`.
    pub fn link(&self, archives: &[ArchiveStatus]) -> io::Result<()> {
        let (root, mut wanted) = (self.data.join(LINKS), BTreeSet::new());
        for archive in archives.iter().filter(|archive| archive.period.is_some()) {
            let stream = utf8_percent_encode(&archive.stream, ESCAPED).to_string();
            let names = archive.segments.iter().map(|segment| segment.file.name.to_string());
            wanted.extend(names.map(|name| (stream.clone(), name)));
        }
        for stream in names_in(&root)? {
            let folder = root.join(&stream);
            for name in names_in(&folder)?.into_iter().filter(|name| is_segment(name)) {
                if !wanted.remove(&(stream.clone(), name.clone())) {
                    fs::remove_file(folder.join(name))?;
                    // It stays unless that was its last file.
                    _ = fs::remove_dir(&folder);
                }
            }
        }
        wanted.into_iter().try_for_each(|(stream, name)| {
            make_private(&root.join(&stream))?;
            fs::hard_link(self.path(&name), root.join(stream).join(&name))
        })
    }
}

impl SegmentReader for SegmentFolder {
    fn read(
        &self,
        file: &SegmentFile,
        places: &[usize],
        may_match: &dyn Fn(&Bounds) -> bool,
        visit: BlockVisitor<'_>,
    ) -> Result<(), String> {
        let reader = self.open(file, places.to_vec(), may_match).map_err(|why| why.to_string())?;
        let Some(mut reader) = reader else { return Ok(()) };
        loop {
            match reader.advance().map_err(|why| self.unreadable(file, &why).to_string())? {
                0 => return Ok(()),
                count => visit(count, &reader.block)?,
            }
        }
    }
}

/// One file's rows, on their way into a merge.
struct Run<'a> {
    segment: &'a Segment,
    reader: BlockReader<'a>,
    /// The next row of the block at hand, and how many that has.
    next: usize,
    count: usize,
}

impl Run<'_> {
    fn values<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a Value> {
        places.iter().map(|place| &self.reader.block[*place][self.next])
    }

    /// Says whether there are more rows.
    fn refill(&mut self, folder: &SegmentFolder) -> Result<bool> {
        let count =
            self.reader.advance().map_err(|why| folder.unreadable(&self.segment.file, &why))?;
        (self.next, self.count) = (0, count);
        for value in self.reader.block.last_mut().into_iter().flatten() {
            if let Value::Integer(number) = value {
                *number += self.segment.number_offset;
            }
        }
        Ok(count > 0)
    }
}

/// Such as `20300501T080000Z-9f86d081884c7d65.parquet`, after the time of the earliest row.
fn new_name(first: Timestamp) -> Result<Text> {
    let random = getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))?;
    let time = jiff::Timestamp::from(first).to_string();
    let time: String = time.chars().take(19).filter(char::is_ascii_alphanumeric).collect();
    Ok(format!("{time}Z-{random:016x}.parquet").into())
}

/// Any other file is the user's, and is left alone.
fn is_segment(name: &str) -> bool {
    let parts = name.strip_suffix(".parquet").and_then(|stem| stem.split_once("Z-"));
    parts.is_some_and(|(time, random)| {
        time.len() == 15 && random.len() == 16 && random.bytes().all(|it| it.is_ascii_hexdigit())
    })
}

/// What is in a folder, if there is such a folder.
fn names_in(folder: &Path) -> io::Result<BTreeSet<String>> {
    match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(BTreeSet::new())
        }
        entries => entries?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect(),
    }
}
