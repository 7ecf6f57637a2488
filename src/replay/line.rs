//! What every form of recording is read into.

use transom_sdk::{Text, Timestamp};

use super::script::ScriptUpdate;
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
    pub script: Option<(Text, ScriptUpdate)>,
}

/// A reader of one form of recording.
pub trait Reader {
    fn next(&mut self) -> Result<Option<Line>, LineError>;

    /// Whether [`Reader::next`] would not wait for whatever writes the recording.
    fn is_ready(&self) -> bool {
        true
    }
}
