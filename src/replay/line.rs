//! What every form of recording is read into.

use transom_sdk::{Text, Timestamp};

use super::script::Revision;
use crate::engine::Input;
use crate::format::LineError;

/// One line of a recording.
pub struct Line {
    pub number: u64,
    /// A line with no time belongs to the first instant.
    pub at: Option<Timestamp>,
    pub input: Option<Input>,
    /// A table that loses all its rows.
    pub cleared: Option<Text>,
    /// How a service answers calls from now on.
    pub script: Option<(Text, Revision)>,
}

/// A reader of one form of recording.
pub trait Feed {
    fn next(&mut self) -> Result<Option<Line>, LineError>;

    /// Whether [`Feed::next`] would not wait for whatever writes the recording.
    fn is_ready(&self) -> bool {
        true
    }
}
