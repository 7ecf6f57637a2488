//! Lays out the plan of a `SELECT` whose names have been resolved, and makes each call as late as it
//! can. What is built here is right without the optimiser. It sees neither names nor the catalog.

mod calls;
mod joins;
mod patterns;
mod providers;
mod select;
mod subquery;

use calls::Calls;
pub use calls::{Pattern, VirtualUse};
pub use joins::{Input, Joined};
pub use patterns::VirtualTables;
pub use providers::{Provider, Providers};
pub use select::{Clauses, Collapse, Grouping, Item, Select, sort_by};
pub use subquery::Subquery;
use transom_sdk::Interval;

use super::draft::Draft;
use crate::expr::ColumnId;
use crate::sql::Span;

/// Builds the plan of one `SELECT`, whose names have all been resolved.
pub struct Builder<'a> {
    pub draft: &'a mut Draft,
    pub providers: Providers,
    pub calls: Calls,
    pub streams: Streams,
}

/// The streams of `FROM`.
#[derive(Default)]
pub struct Streams {
    /// Where those with no window are.
    pub missing: Vec<Span>,
    /// How long rows stay in each window that goes by time.
    pub lifetimes: Vec<Interval>,
    /// The timestamps of those whose rows stay beyond their instant.
    pub lasting: Vec<ColumnId>,
    /// The columns that put the rows of a stream's joins back in the stream's order.
    pub order: Vec<ColumnId>,
}
