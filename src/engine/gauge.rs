//! What `sys.queries` says of a query, and the check of its state against `max_state`.

use serde::{Deserialize, Serialize};
use transom_sdk::Value;

use super::batch::Batch;

/// The default of `max_state`, in bytes as they would be saved.
pub const DEFAULT_MAX_STATE: usize = 128 << 20;
/// What a row is taken to add to the state when its size is not known.
const ROW_BYTES: usize = 32;
/// Roughly the memory that a narrow row takes on its way between operators.
const ROW_MEMORY: usize = 128;

/// Measuring takes time in proportion to the state, so it is done only once enough has come in to
/// use up a good part of the room that was left. The cost to each row is then constant.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gauge {
    /// The rows in its result table, or those that its stream has given.
    pub rows: i64,
    pub errors: i64,
    pub max_state: usize,
    /// As last measured.
    pub state_bytes: usize,
    /// The size of its operators while they hold nothing.
    empty_size: usize,
    /// Roughly how many bytes have come in since then.
    inflow: usize,
}

impl Gauge {
    pub fn new(max_state: usize, empty_size: usize) -> Self {
        Self { rows: 0, errors: 0, max_state, state_bytes: 0, empty_size, inflow: 0 }
    }

    /// The most rows that one operator may make at one instant.
    pub fn row_limit(max_state: usize) -> usize {
        (max_state / ROW_MEMORY).max(10_000)
    }

    pub fn count_rows(&mut self, rows: usize) {
        self.inflow = self.inflow.saturating_add(rows.saturating_mul(ROW_BYTES));
    }

    pub fn count_bytes(&mut self, bytes: usize) {
        self.inflow = self.inflow.saturating_add(bytes);
    }

    pub fn is_stale(&self) -> bool {
        self.inflow > 0
    }

    pub fn could_be_over(&self) -> bool {
        self.inflow
            > (self.max_state.saturating_sub(self.state_bytes) / 2).max(self.state_bytes / 8)
    }

    /// Takes the size of all that the query holds.
    pub fn record(&mut self, size: usize) {
        (self.state_bytes, self.inflow) = (size.saturating_sub(self.empty_size), 0);
    }
}

/// The bytes in those values of `changes` that can be large.
pub fn bulk(changes: &Batch) -> usize {
    let bulk = |value: &Value| match value {
        Value::Text(text) => text.len(),
        Value::Json(_) | Value::Blob(_) => super::saved_size(value),
        _ => 0,
    };
    changes.iter().flat_map(|(row, _)| row.iter()).map(bulk).sum()
}
