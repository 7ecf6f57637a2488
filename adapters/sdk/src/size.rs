//! How much one message may become in memory.
//!
//! Its bytes do not tell: three of them, `{},`, make a row that takes hundreds. So it is counted in
//! values, each of which stands for about [`VALUE_BYTES`].

use serde_json::Value as Tree;

use crate::{Error, Value};

const MAX_VALUES: usize = 2_000_000;
const VALUE_BYTES: usize = 64;
/// What a row, an object or an array counts for, beside what is in it.
const CONTAINER: usize = 6;

/// Counts the rows that are made of one message, request or answer, so that it is refused before
/// they take too much memory.
#[derive(Debug, Default)]
pub struct MessageBudget {
    values: usize,
}

impl MessageBudget {
    /// Counts a row of so many columns.
    pub fn add_row(&mut self, columns: usize) -> Result<(), Error> {
        self.add(CONTAINER + columns)
    }

    /// Counts what a row's value holds, if that is long text, a blob or a document.
    pub fn add_content(&mut self, value: &Value) -> Result<(), Error> {
        self.add(value.footprint() / VALUE_BYTES)
    }

    /// Refuses JSON that would be too large once it is parsed whole. It need not be well formed.
    pub fn check_json(json: &[u8]) -> Result<(), Error> {
        if json.len() <= MAX_VALUES / (1 + CONTAINER) {
            return Ok(());
        }
        let (mut budget, mut strings) = (Self::default(), InString::default());
        json.iter().try_for_each(|&byte| {
            strings.pass_byte(byte);
            match byte {
                _ if strings.is_inside => Ok(()),
                b'{' | b'[' => budget.add(1 + CONTAINER),
                b',' | b':' => budget.add(1),
                _ => Ok(()),
            }
        })
    }

    fn add(&mut self, values: usize) -> Result<(), Error> {
        self.values += values;
        if self.values > MAX_VALUES {
            let why = format!("it counts as more than {MAX_VALUES} values; send it in parts");
            return Err(Error::new(why));
        }
        Ok(())
    }
}

impl Value {
    /// Roughly the bytes of memory that it takes, with all that it holds.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Blob(blob) => blob.content().map_or(0, |content| content.len()),
                Self::Json(json) => footprint(json),
                _ => 0,
            }
    }
}

fn footprint(tree: &Tree) -> usize {
    let member = |(key, value): (&String, &Tree)| VALUE_BYTES + key.len() + footprint(value);
    VALUE_BYTES
        + match tree {
            Tree::String(text) => text.len(),
            Tree::Array(all) => CONTAINER * VALUE_BYTES + all.iter().map(footprint).sum::<usize>(),
            Tree::Object(all) => CONTAINER * VALUE_BYTES + all.iter().map(member).sum::<usize>(),
            _ => 0,
        }
}

/// Follows JSON text to tell whether it has stopped inside a string.
#[derive(Default)]
pub(crate) struct InString {
    pub(crate) is_inside: bool,
    is_escaped: bool,
}

impl InString {
    pub(crate) fn pass(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.pass_byte(byte));
    }

    fn pass_byte(&mut self, byte: u8) {
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = byte == b'\\' && !self.is_escaped;
    }
}
