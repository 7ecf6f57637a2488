//! Writes one Parquet file.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Field;
use transom_sdk::{Digest, Schema, Text, Timestamp, Type, Value};

use super::CHECKSUMS;
use super::column::{self, ColumnBuffer};
use super::reader::read_footer;
use crate::catalog::{fold_case, series_key};
use crate::engine::saved::{FileLayout, SegmentFile};
use crate::engine::{Row, time_of};

/// A row group is the most that is in memory at once, when writing and when reading.
const GROUP_ROWS: usize = 1 << 16;
const GROUP_BYTES: usize = 8 << 20;
/// A page is the least that is unpacked.
const PAGE_ROWS: usize = 8192;
/// Past these sizes a dictionary costs more than it saves. Whole numbers then go as differences.
const DICTIONARY_BYTES: usize = 128 << 10;
const TIME_DICTIONARY_BYTES: usize = 16 << 10;
/// One row in this many is looked at to find the median time.
const SAMPLED: u64 = 64;

/// The layout for these rows of a stream, each followed by its time and its number.
///
/// Rows are sorted by the columns that seem to name a point, and then by time. So one point's rows
/// stand together, and differ little from one to the next.
pub fn layout_of(schema: &Schema, rows: &[Row]) -> FileLayout {
    let mut columns: Vec<_> = schema.columns.iter().map(|it| (it.name.clone(), it.ty)).collect();
    let mut order = series_key(&schema.columns);

    let has_times = |place: &usize| rows.iter().all(|row| row[*place] == time_of(row).into());
    let own_time = (0..columns.len()).find(has_times);
    let mut add = |name: &str, ty| {
        let mut name = name.to_owned();
        while columns.iter().any(|(other, _)| *fold_case(other) == *name) {
            name.insert(0, '_');
        }
        columns.push((name.into(), ty));
        columns.len() - 1
    };
    let time = own_time.unwrap_or_else(|| add("at", Type::Timestamp));
    order.extend([time, add("_number", Type::Integer)]);
    FileLayout { columns, time, order }
}

pub struct SegmentWriter {
    file: SerializedFileWriter<File>,
    layout: FileLayout,
    buffers: Vec<ColumnBuffer>,
    /// The rows and the bytes in the buffers.
    buffered: (usize, usize),
    rows: u64,
    period: Option<(Timestamp, Timestamp)>,
    /// The times of some of the rows.
    sample: Vec<Timestamp>,
    nulls: Vec<u64>,
    blobs: BTreeSet<Digest>,
}

impl SegmentWriter {
    /// `file` must be empty, and open for reading too.
    pub fn new(file: File, layout: FileLayout) -> Result<Self> {
        let fields = layout.columns.iter().map(|(name, ty)| column::field(name, *ty).map(Arc::new));
        let schema =
            Field::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?);
        let file =
            SerializedFileWriter::new(file, schema.build()?.into(), properties(&layout).into())?;
        let buffers = layout.columns.iter().map(|(_, ty)| ColumnBuffer::new(*ty)).collect();
        let nulls = vec![0; layout.columns.len()];
        let (buffered, rows, period, sample, blobs) = Default::default();
        Ok(Self { file, layout, buffers, buffered, rows, period, sample, nulls, blobs })
    }

    /// Takes a value for each column. Rows must come in the layout's order.
    pub fn push<'a>(&mut self, values: impl Iterator<Item = &'a Value>) -> Result<()> {
        for (place, (buffer, value)) in self.buffers.iter_mut().zip(values).enumerate() {
            self.buffered.1 += buffer.push(value)?;
            match value {
                &Value::Timestamp(time) if place == self.layout.time => {
                    let (first, last) = self.period.unwrap_or((time, time));
                    self.period = Some((first.min(time), last.max(time)));
                    self.sample.extend(is_sampled(self.rows).then_some(time));
                }
                Value::Null => self.nulls[place] += 1,
                Value::Blob(blob) if blob.content().is_none() => {
                    self.blobs.insert(blob.digest());
                }
                _ => {}
            }
        }
        self.rows += 1;
        self.buffered.0 += 1;
        if self.buffered.0 >= GROUP_ROWS || self.buffered.1 >= GROUP_BYTES {
            self.write_group()?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for buffer in &mut self.buffers {
            let mut column = group.next_column()?.context("a column is missing")?;
            buffer.write(column.untyped())?;
            column.close()?;
        }
        group.close()?;
        self.buffered = (0, 0);
        Ok(())
    }

    /// Completes the file and syncs it. `name` gives its name from the time of its earliest row.
    pub fn finish(mut self, name: impl FnOnce(Timestamp) -> Result<Text>) -> Result<SegmentFile> {
        if self.buffered.0 > 0 {
            self.write_group()?;
        }
        self.file.flush()?;
        let mut checksums = Vec::new();
        for chunk in self.file.flushed_row_groups().iter().flat_map(|group| group.columns()) {
            let (start, length) = chunk.byte_range();
            let mut bytes = vec![0; length.try_into()?];
            self.file.inner().read_exact_at(&mut bytes, start)?;
            checksums.extend(crc32fast::hash(&bytes).to_be_bytes());
        }
        self.file
            .append_key_value_metadata(KeyValue::new(CHECKSUMS.into(), hex::encode(checksums)));
        let file = self.file.into_inner()?;
        file.sync_all()?;
        let (bytes, (first, last)) = (file.metadata()?.len(), self.period.unwrap_or_default());
        self.sample.sort_unstable();
        Ok(SegmentFile {
            name: name(first)?,
            layout: self.layout,
            rows: self.rows,
            bytes,
            checksum: crc32fast::hash(&read_footer(&file, bytes)?),
            first,
            last,
            median: self.sample.get(self.sample.len() / 2).copied().unwrap_or(first),
            nulls: self.nulls,
            blobs: self.blobs.into_iter().collect(),
        })
    }
}

/// Steps of the golden ratio keep no rhythm with the points, each of which has its rows together.
fn is_sampled(row: u64) -> bool {
    row.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= u64::MAX / SAMPLED
}

fn properties(layout: &FileLayout) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    for (place, (name, ty)) in layout.columns.iter().enumerate() {
        let path = || name.as_str().into();
        if matches!(ty, Type::Integer | Type::Timestamp) {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        }
        if place + 1 == layout.columns.len() {
            properties = properties.set_column_dictionary_enabled(path(), false);
        } else if *ty == Type::Timestamp {
            properties =
                properties.set_column_dictionary_page_size_limit(path(), TIME_DICTIONARY_BYTES);
        }
    }
    properties.build()
}
