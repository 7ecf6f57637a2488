//! Decision records: for each event that reaches a call, what was tried, chosen and done, and why.
//!
//! They are written by watching. A [`Tracer`] is shown the rows that go in and out of operators,
//! which know nothing of it, and it can change nothing but the records.

mod records;
mod render;
mod tracer;

pub use records::{Decisions, MAX_ROWS, excerpt};
pub use render::object;
pub use tracer::{CandidatesProbe, ExpectedCall, FilterProbe, FilterRole, Probe, Probes, Tracer};
