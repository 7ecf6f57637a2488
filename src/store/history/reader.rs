//! Reads one Parquet file, and checks all that it reads against checksums.

use std::fs::File;
use std::io::Cursor;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use transom_sdk::Value;

use super::CHECKSUMS;
use super::column::{self, ColumnCursor};
use crate::engine::Bounds;
use crate::engine::saved::SegmentFile;

/// How many rows are read, or skipped, at a time.
const BLOCK_ROWS: usize = 1024;

/// Gives some of a file's columns, a block of rows at a time.
pub struct BlockReader<'a> {
    file: OpenFile<'a>,
    places: Vec<usize>,
    may_match: &'a dyn Fn(&Bounds) -> bool,
    next_group: usize,
    /// For the row group at hand: a cursor for each place, and the blocks that are still wanted,
    /// last first, each as the rows to skip before it and its own.
    cursors: Vec<ColumnCursor>,
    wanted: Vec<(usize, usize)>,
    /// The values of the block at hand, for each place.
    pub block: Vec<Vec<Value>>,
}

struct OpenFile<'a> {
    segment: &'a SegmentFile,
    handle: File,
    metadata: ParquetMetaData,
    checksums: Vec<u8>,
}

/// One column chunk in memory, addressed as in its file.
struct Chunk {
    start: u64,
    bytes: Bytes,
}

/// The metadata at the end of a file of `size` bytes.
pub fn read_footer(file: &File, size: u64) -> Result<Vec<u8>> {
    let (mut length, end) = ([0; 4], size.checked_sub(8).context("it is cut short")?);
    file.read_exact_at(&mut length, end)?;
    let length = u32::from_le_bytes(length);
    let start = end.checked_sub(length.into()).context("its footer is damaged")?;
    let mut footer = vec![0; length.try_into()?];
    file.read_exact_at(&mut footer, start)?;
    Ok(footer)
}

impl<'a> BlockReader<'a> {
    /// Nothing, if the file is empty: that is how a user gives up one that is damaged.
    pub fn open(
        path: &Path,
        segment: &'a SegmentFile,
        places: Vec<usize>,
        may_match: &'a dyn Fn(&Bounds) -> bool,
    ) -> Result<Option<Self>> {
        let handle = File::open(path)?;
        let size = handle.metadata()?.len();
        if size == 0 {
            return Ok(None);
        }
        ensure!(size == segment.bytes, "it has {size} bytes, and should have {}", segment.bytes);
        let footer = read_footer(&handle, size)?;
        ensure!(crc32fast::hash(&footer) == segment.checksum, "its footer is damaged");
        let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
        let mut notes = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let checksums = notes.find(|it| it.key == CHECKSUMS).and_then(|it| it.value.as_ref());
        let checksums = hex::decode(checksums.context("it has no checksums")?)?;
        let file = OpenFile { segment, handle, metadata, checksums };
        let (block, cursors, wanted) = (vec![Vec::new(); places.len()], Vec::new(), Vec::new());
        Ok(Some(Self { file, places, may_match, next_group: 0, cursors, wanted, block }))
    }

    /// Reads the next block that may match, and says how many rows it has. At the end that is 0.
    pub fn advance(&mut self) -> Result<usize> {
        while self.wanted.is_empty() && self.next_group < self.file.metadata.num_row_groups() {
            self.enter_group()?;
        }
        let Some((skipped, count)) = self.wanted.pop() else { return Ok(0) };
        for (cursor, values) in self.cursors.iter_mut().zip(&mut self.block) {
            values.clear();
            cursor.skip(skipped)?;
            cursor.read(count, values)?;
        }
        Ok(count)
    }

    fn enter_group(&mut self) -> Result<()> {
        let (index, layout) = (self.next_group, &self.file.segment.layout);
        self.next_group += 1;
        let group = self.file.metadata.row_group(index);
        let chunks = group.columns().iter().zip(&layout.columns);
        let mut bounds: Vec<_> =
            chunks.map(|(chunk, (_, ty))| column::bounds(chunk.statistics()?, *ty)).collect();
        if !(self.may_match)(&bounds) {
            return Ok(());
        }
        // The first column in the order is sorted, so a block's first value bounds the one before.
        let (rows, sorted) = (usize::try_from(group.num_rows())?, layout.order[0]);
        let (mut cursor, mut firsts) = (self.file.cursor(index, sorted)?, Vec::new());
        let counts = (0..rows).step_by(BLOCK_ROWS).map(|start| BLOCK_ROWS.min(rows - start));
        for count in counts.clone() {
            cursor.read(1, &mut firsts)?;
            cursor.skip(count - 1)?;
        }
        // NULL is greater than any value.
        firsts.push(bounds[sorted].take().map(|(_, greatest)| greatest).unwrap_or_default());
        let mut skipped = 0;
        for (count, ends) in counts.zip(firsts.windows(2)) {
            bounds[sorted] = Some((ends[0].clone(), ends[1].clone()));
            match (self.may_match)(&bounds) {
                true => self.wanted.push((std::mem::take(&mut skipped), count)),
                false => skipped += count,
            }
        }
        self.wanted.reverse();
        let places = self.places.iter().filter(|_| !self.wanted.is_empty());
        self.cursors =
            places.map(|place| self.file.cursor(index, *place)).collect::<Result<_>>()?;
        Ok(())
    }
}

impl OpenFile<'_> {
    fn cursor(&self, group: usize, place: usize) -> Result<ColumnCursor> {
        let (columns, metadata) = (&self.segment.layout.columns, self.metadata.row_group(group));
        let (chunk, (name, ty)) = (metadata.column(place), &columns[place]);
        let (start, length) = chunk.byte_range();
        let mut bytes = vec![0; length.try_into()?];
        self.handle.read_exact_at(&mut bytes, start)?;
        let checksum = self.checksums.as_chunks::<4>().0.get(group * columns.len() + place);
        let is_whole = checksum == Some(&crc32fast::hash(&bytes).to_be_bytes());
        ensure!(is_whole, "its column `{name}` is damaged");
        let (bytes, rows) = (Arc::new(Chunk { start, bytes: bytes.into() }), metadata.num_rows());
        let pages = SerializedPageReader::new(bytes, chunk, rows.try_into()?, None)?;
        let reader = get_column_reader(chunk.column_descr_ptr(), Box::new(pages));
        Ok(ColumnCursor { reader, ty: *ty })
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut cursor = Cursor::new(self.bytes.clone());
        cursor.set_position(start.wrapping_sub(self.start));
        Ok(cursor)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.wrapping_sub(self.start), length)
    }
}
