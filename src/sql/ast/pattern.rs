//! `MATCH_RECOGNIZE`.

use transom_sdk::Interval;

use super::{Expr, Name, OrderKey, TableFactor};
use crate::sql::Span;

/// `input MATCH_RECOGNIZE (…)`
#[derive(Debug, Clone, PartialEq)]
pub struct Match {
    pub input: TableFactor,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderKey>,
    pub measures: Vec<(Expr, Name)>,
    /// `SHOW TIMEOUTS`, which comes only with `WITHIN`.
    pub shows_timeouts: bool,
    pub skip: Skip,
    pub pattern: Pattern,
    pub pattern_span: Span,
    pub within: Option<Interval>,
    pub definitions: Vec<(Name, Expr)>,
}

/// `AFTER MATCH SKIP …`
#[derive(Debug, Clone, PartialEq)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(Name),
    ToLast(Name),
}

/// What stands in `PATTERN (…)`. Parentheses leave no trace.
#[derive(Debug, Clone, PartialEq)]
pub enum Pattern {
    Variable(Name),
    /// Two or more.
    Sequence(Vec<Pattern>),
    /// Two or more, of which the earlier are preferred.
    Alternatives(Vec<Pattern>),
    /// Any quantifier. `max` is at least 1, and at least `min`.
    Repeat {
        body: Box<Pattern>,
        min: u64,
        max: Option<u64>,
        is_reluctant: bool,
    },
}

impl Match {
    /// Its expressions, but for those of its input.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        (self.partition_by.iter_mut())
            .chain(self.order_by.iter_mut().map(|key| &mut key.expr))
            .chain(self.measures.iter_mut().map(|(expr, _)| expr))
            .chain(self.definitions.iter_mut().map(|(_, expr)| expr))
    }
}
