//! How much a query may come to. A short text can stand for a vast plan, which is refused before
//! it is made.

use super::{Bound, Planner};
use crate::sql::{Diagnostic, Span};

/// The most inputs, subqueries and calls.
const MAX_PARTS: usize = 500;
/// The most columns, counting those of every input, select list and key.
const MAX_COLUMNS: usize = 20_000;
/// The most aggregates.
const MAX_AGGREGATES: usize = 1000;
/// The most terms that named functions, aliases, `IN`, `BETWEEN` and `CASE` may repeat.
const MAX_REPEATED_TERMS: usize = 2_000_000;

fn check(count: usize, limit: usize, what: &str, span: Span) -> Bound<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Diagnostic::error(span, format!("this query comes to more than {limit} {what}"))
        .with_help("make some of it a query of its own, which others can read"))
}

impl Planner<'_> {
    /// Counts one more part of the plan.
    pub(super) fn grow(&mut self, span: Span) -> Bound<()> {
        self.parts += 1;
        check(self.parts, MAX_PARTS, "inputs, subqueries and calls", span)?;
        self.check_columns(span)
    }

    pub(super) fn check_columns(&self, span: Span) -> Bound<()> {
        check(self.labels.len(), MAX_COLUMNS, "columns in all its parts", span)
    }

    pub(super) fn count_aggregate(&mut self, span: Span) -> Bound<()> {
        self.aggregate_count += 1;
        check(self.aggregate_count, MAX_AGGREGATES, "aggregates", span)
    }

    pub(super) fn count_repeated(&mut self, terms: usize, span: Span) -> Bound<()> {
        self.repeated_terms += terms;
        check(self.repeated_terms, MAX_REPEATED_TERMS, "terms once it is written out", span)
    }
}
