//! The older rows of retained streams, in Parquet files that are written once and never changed.
//!
//! A file is on disk before the engine is told of it, and is deleted only once a checkpoint no
//! longer names it. So a crash can leave a file too many, and never one too few.

mod column;
mod folder;
pub mod policy;
mod reader;
mod writer;

pub use folder::{SEGMENTS, SegmentFolder, keep_segments};

/// The key, in a file's footer, of the CRC-32s of its column chunks. The Parquet writer has none.
const CHECKSUMS: &str = "transom.crc32";
