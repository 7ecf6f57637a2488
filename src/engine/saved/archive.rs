//! What the engine knows of the retained rows that are in files.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Digest, Schema, Text, Timestamp, Type, Value};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Archives {
    /// By the stream's name in lower case. The stream may have been removed.
    pub streams: Vec<(Text, Archive)>,
    /// How many times a retained stream has been edited.
    pub revision: u64,
    pub jumps: Vec<ClockJump>,
}

/// One stream's files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Archive {
    /// They may overlap in time.
    pub segments: Vec<Segment>,
    /// No row in them has a higher number.
    pub count: i64,
}

/// A file, and how its stream reads it. An edit changes only the latter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    pub file: Arc<SegmentFile>,
    pub columns: Vec<SegmentColumn>,
    /// What is added to the numbers of the file's rows.
    pub number_offset: i64,
    /// How long it is kept at least, if an edit has left some of its rows without a place.
    pub set_aside_until: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SegmentColumn {
    /// As of the last rename, in lower case.
    pub name: Text,
    pub values: ColumnValues,
    /// When it is forgotten, if the stream no longer has it.
    pub set_aside_until: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ColumnValues {
    /// The file's column at this place.
    Stored(usize),
    /// The default of a column that was added after the file was written.
    Constant(Value),
}

/// A file of rows. It never changes.
#[derive(Debug, Serialize, Deserialize)]
pub struct SegmentFile {
    pub name: Text,
    pub layout: FileLayout,
    pub rows: u64,
    pub bytes: u64,
    /// The CRC-32 of its footer, which holds those of its data.
    pub checksum: u32,
    /// The times of its earliest row and of its latest.
    pub first: Timestamp,
    pub last: Timestamp,
    /// About half its rows are earlier than this.
    pub median: Timestamp,
    /// How many NULLs each of its columns has.
    pub nulls: Vec<u64>,
    /// The blobs of which it has only handles.
    pub blobs: Vec<Digest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileLayout {
    /// The stream's, then the rows' times unless one of those has them, and last their numbers.
    pub columns: Vec<(Text, Type)>,
    /// The place of the rows' times.
    pub time: usize,
    /// The places by which the rows are sorted.
    pub order: Vec<usize>,
}

/// Time that the gateway did not see pass: an outage, or a step of the wall clock.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ClockJump {
    pub to: Timestamp,
    pub length: Duration,
    /// Until then the clock may turn out to be wrong, so no row is deleted for it.
    pub doubted_until: Timestamp,
}

/// How far a query's retained rows tell what it makes of the history that it reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// From when it has retained all that it gave. Format 1 did not say.
    pub since: Option<Timestamp>,
    pub missed: Option<Missed>,
}

/// Rows of the past that a query was not sent, and that its results may lack.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    /// Earlier results do not lack them.
    pub from: Timestamp,
    /// The time of the latest of the rows.
    pub last: Timestamp,
    /// How many times rows were missed. It shows a backfill whether more came while it ran.
    pub count: u64,
}

/// What a backfill does besides adding rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Repair {
    /// The query's rows of this time go, since they have been worked out again.
    pub replaced: Option<RangeInclusive<Timestamp>>,
    /// Each file that spans some of that time, with one of its other rows if it has any.
    pub trimmed: Vec<(Text, Option<Arc<SegmentFile>>)>,
    /// What the query had missed when the backfill began, and what is left of that.
    pub missed: Option<Missed>,
    pub still_missed: Option<Missed>,
}

/// Tells the engine of files that have been written, or that are to go.
#[derive(Debug, Serialize, Deserialize)]
pub enum ArchiveChange {
    /// The recent rows whose numbers are from `first` to `last` leave memory. With no file they
    /// are lost.
    Flush {
        stream: Text,
        revision: u64,
        first: i64,
        last: i64,
        file: Option<Arc<SegmentFile>>,
    },
    /// Rows of the past, which no query is sent. Each file numbers its own from 1.
    Load {
        schema: Arc<Schema>,
        files: Vec<Arc<SegmentFile>>,
        /// If they are a backfill's.
        #[serde(default)]
        repair: Option<Box<Repair>>,
    },
    Merge {
        inputs: Vec<Text>,
        output: Arc<SegmentFile>,
    },
    Delete {
        files: Vec<Text>,
    },
}

impl Archives {
    pub fn files(&self) -> impl Iterator<Item = &Arc<SegmentFile>> {
        self.streams.iter().flat_map(|(_, archive)| &archive.segments).map(|it| &it.file)
    }
}
