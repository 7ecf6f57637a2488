//! Lays out the plan of a `SELECT` whose names have been resolved, and makes each call as late as it
//! can. What is built here is right without the optimiser. It sees neither names nor the catalog.

mod calls;
mod derived;
mod integral;
mod joins;
mod lengths;
mod patterns;
mod periods;
mod providers;
mod select;
mod subquery;
mod timed;

use calls::Calls;
pub use calls::{Pattern, VirtualUse};
use derived::Actions;
pub use derived::{Derived, Planned};
pub use joins::{Input, Joined};
pub use lengths::Period;
pub use patterns::VirtualTables;
pub use providers::{Provider, Providers};
pub use select::{Clauses, Collapse, Grouping, Item, Select};
pub use subquery::Subquery;
use transom_sdk::{Interval, Timestamp};

use super::Expr;
use super::draft::Draft;
use crate::expr::ColumnId;
use crate::sql::Span;

/// Builds the plan of one `SELECT`, whose names have all been resolved.
pub struct Builder<'a> {
    draft: &'a mut Draft,
    providers: Providers,
    calls: Calls,
    streams: Streams,
    derived: Vec<Derived>,
    /// Whether calls that no clause needs are left to the `SELECT` that reads this one.
    defers: bool,
    /// Those of `ON`, `WHERE` and `HAVING`.
    conditions: Vec<Expr>,
    /// The conditions that wait for a deferred call.
    postponed: Vec<Expr>,
    /// Its own actions that were taken before grouping.
    grouped_actions: Actions,
}

impl<'a> Builder<'a> {
    pub fn new(
        draft: &'a mut Draft,
        providers: Providers,
        calls: Calls,
        streams: Streams,
        derived: Vec<Derived>,
    ) -> Self {
        let (defers, conditions, postponed, grouped_actions) = Default::default();
        Self {
            draft,
            providers,
            calls,
            streams,
            derived,
            defers,
            conditions,
            postponed,
            grouped_actions,
        }
    }
}

/// What a stream with no window is taken to be.
#[derive(Default, Clone, Copy, PartialEq)]
enum ImpliedWindow {
    /// Each row meets the other inputs as they stand, and is passed on.
    #[default]
    None,
    Now,
    Unbounded,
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
    /// The timestamp of an `every(…)` with no window.
    pub ticks: Option<ColumnId>,
    /// The start and the length of a `[RANGE …]` over history.
    pub recent: Option<(Timestamp, Interval)>,
    implied: ImpliedWindow,
    /// Whether the result is a stream without saying so, because of the implied window.
    implies_istream: bool,
}
