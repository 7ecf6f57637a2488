//! Windows turn a stream into a table. Each empties when its query's schedule closes.

mod batches;
mod by_value;
mod compactor;
mod rows;
mod session;
mod sliding;
mod timed;

pub use batches::Batches;
pub use by_value::ByValue;
pub use compactor::Compactor;
pub use rows::Rows;
pub use session::Session;
pub use sliding::Sliding;
pub use timed::{Now, Range, UntilStop};

/// How far off, for its size, a float can be after a few steps on numbers that were decimals.
const ROUNDING: f64 = 2.0 * f64::EPSILON;
