//! Shortens long values, so that records are bounded in bytes whatever devices send.

use transom_sdk::{Text, Value};

use super::{Change, Note};
use crate::engine::batch::Row;
use crate::engine::dispatch::Outcome;
use crate::engine::saved_size;

/// How many bytes of a text or of JSON a record keeps.
const MAX_BYTES: usize = 500;

fn excerpt(text: &str) -> Text {
    format!("{}…", &text[..text.floor_char_boundary(MAX_BYTES)]).into()
}

/// What stands for `value`, if it is too long. Large blobs are handles already.
fn shortened(value: &Value) -> Option<Value> {
    match value {
        Value::Text(text) if text.len() > MAX_BYTES => Some(excerpt(text).into()),
        Value::Json(_) if saved_size(value) > MAX_BYTES => Some(excerpt(&value.to_string()).into()),
        _ => None,
    }
}

fn abridged(row: &Row) -> Row {
    row.iter().map(|value| shortened(value).unwrap_or_else(|| value.clone())).collect()
}

impl Change {
    pub(super) fn abridge(&mut self) {
        self.row = abridged(&self.row);
    }
}

impl Note {
    pub(super) fn abridge(&mut self) {
        let fields = match self {
            Self::Candidates { .. } | Self::Halted { .. } => return,
            Self::Result(changes) => return changes.iter_mut().for_each(Change::abridge),
            Self::Rejected { values, .. }
            | Self::Dropped { values, .. }
            | Self::Chosen { values, .. }
            | Self::Unserved { values, .. } => values,
            Self::Call { inputs, outcome, .. } => {
                match outcome {
                    Outcome::Ok(rows) => {
                        *rows = rows.iter().take(super::MAX_ROWS).map(abridged).collect()
                    }
                    Outcome::Failed(error) | Outcome::Unknown(error) if error.len() > MAX_BYTES => {
                        *error = excerpt(error);
                    }
                    _ => {}
                }
                inputs
            }
        };
        for (_, value) in fields {
            if let Some(short) = shortened(value) {
                *value = short;
            }
        }
    }
}
