//! Columns that are worked out only when a clause needs them.
//!
//! A call's output, a subquery, the clock and an item of the select list are all just columns to
//! the expressions that use them. Each clause asks for its columns as it is added to the plan, so
//! whatever is costly comes after every clause that can do without it.

use std::collections::BTreeMap;

use super::subquery::Subquery;
use crate::expr::{ColumnId, Comparison};
use crate::plan::draft::{Bound, Draft};
use crate::plan::predicate::compare;
use crate::plan::{ClockFunction, Columns, Expr, JoinKind, Node, Op, RelationKind};
use crate::sql::{Diagnostic, Span};

/// How to get a column that no input simply has.
#[derive(Clone)]
pub enum Provider {
    Computed(Expr),
    /// A column of `COLLAPSE`, which is worked out for the winner alone.
    Collapsed(Expr),
    /// A virtual input column of the table with this service column.
    Binding(Expr, ColumnId),
    /// An output of this call, which reads these columns.
    Call(usize, Vec<ColumnId>),
    Subquery(Box<Subquery>),
    Clock(ClockFunction),
    /// A condition that compares [`Expr::Now`] with the times in its columns.
    Timed(Expr),
    Now(Span),
    Over(Op, Span),
}

/// The providers of one `SELECT`.
pub struct Providers {
    all: BTreeMap<ColumnId, Provider>,
    /// Columns before this one belong to enclosing queries.
    first_column: ColumnId,
    /// What `now()` is the latest of: the timestamps of the streams in `FROM`, or else of the nearest
    /// enclosing query that has any. Grouping takes them away.
    pub instants: Vec<ColumnId>,
    /// The `SELECT`.
    pub span: Span,
}

/// What it takes to have some columns.
#[derive(Default)]
pub struct Needs {
    /// Columns of inputs that are not there.
    pub missing: Columns,
    /// The calls to make, each after those that it depends on.
    pub calls: Vec<usize>,
    /// Every column on the way, those asked for included.
    pub columns: Columns,
}

impl Needs {
    pub fn are_met(&self) -> bool {
        self.missing.is_empty() && self.calls.is_empty()
    }
}

impl Providers {
    pub fn new(first_column: ColumnId, instants: Vec<ColumnId>, span: Span) -> Self {
        Self { all: BTreeMap::new(), first_column, instants, span }
    }

    pub fn is_outer(&self, column: ColumnId) -> bool {
        column < self.first_column
    }

    pub fn insert(&mut self, column: ColumnId, provider: Provider) {
        self.all.insert(column, provider);
    }

    pub fn get(&self, column: &ColumnId) -> Option<&Provider> {
        self.all.get(column)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ColumnId, &Provider)> {
        self.all.iter().map(|(column, provider)| (*column, provider))
    }

    /// A column that has the value of `expr`.
    pub fn computed(&mut self, draft: &mut Draft, expr: Expr) -> ColumnId {
        let is_same =
            |provider: &Provider| matches!(provider, Provider::Computed(other) if *other == expr);
        match expr {
            Expr::Column(column) if !self.is_outer(column) => column,
            _ => self
                .all
                .iter()
                .find(|(_, provider)| is_same(provider))
                .map(|(column, _)| *column)
                .unwrap_or_else(|| {
                    let column = draft.column_for(&expr);
                    self.all.insert(column, Provider::Computed(expr));
                    column
                }),
        }
    }

    /// A column that has the present value of a [`Provider::Timed`] condition.
    pub fn timed(&mut self, draft: &mut Draft, condition: Expr) -> ColumnId {
        let is_same = |it: &Provider| matches!(it, Provider::Timed(other) if *other == condition);
        let known = self.iter().find(|(_, provider)| is_same(provider)).map(|(column, _)| column);
        let column = known.unwrap_or_else(|| draft.column_for(&condition));
        self.insert(column, Provider::Timed(condition));
        column
    }

    /// The columns that a provider reads.
    pub fn requirements(&self, provider: &Provider) -> Vec<ColumnId> {
        match provider {
            Provider::Computed(expr) | Provider::Collapsed(expr) => expr.columns(),
            Provider::Timed(condition) => condition.columns(),
            Provider::Binding(expr, service) => [expr.columns(), vec![*service]].concat(),
            Provider::Call(_, reads) => reads.clone(),
            Provider::Subquery(subquery) => subquery.correlation.clone(),
            Provider::Over(op, _) => op.reads().into_iter().collect(),
            Provider::Now(_) => self.instants.clone(),
            Provider::Clock(_) => Vec::new(),
        }
    }

    pub fn needs(&self, columns: impl IntoIterator<Item = ColumnId>, available: &Columns) -> Needs {
        let mut needs = Needs::default();
        columns.into_iter().for_each(|column| self.add_needs(column, available, &mut needs));
        needs
    }

    fn add_needs(&self, column: ColumnId, available: &Columns, needs: &mut Needs) {
        if !needs.columns.insert(column) || available.contains(&column) || self.is_outer(column) {
            return;
        }
        let Some(provider) = self.all.get(&column) else {
            needs.missing.insert(column);
            return;
        };
        self.requirements(provider)
            .into_iter()
            .for_each(|required| self.add_needs(required, available, needs));
        if let Provider::Call(call, _) = provider
            && !needs.calls.contains(call)
        {
            needs.calls.push(*call);
        }
    }

    pub fn filter_without_calls(
        &self,
        draft: &mut Draft,
        node: &mut Node,
        conditions: &mut Vec<Expr>,
    ) -> Bound<()> {
        let available = node.column_set();
        let simple = conditions.extract_if(.., |condition| {
            condition
                .columns()
                .iter()
                .all(|column| available.contains(column) || self.is_outer(*column))
        });
        *node = node.take().filter(simple.collect());
        let ready: Vec<_> = conditions
            .extract_if(.., |condition| self.needs(condition.columns(), &available).are_met())
            .collect();
        self.compute(draft, node, &ready.iter().flat_map(Expr::columns).collect::<Vec<_>>())?;
        *node = node.take().filter(ready);
        Ok(())
    }

    /// Provides columns that need no further call.
    pub fn compute(&self, draft: &mut Draft, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        let mut available = node.column_set();
        let mut expressions: Vec<(ColumnId, Expr)> = Vec::new();
        for &column in columns {
            if available.contains(&column) || self.is_outer(column) {
                continue;
            }
            let provider =
                self.all.get(&column).cloned().ok_or_else(|| self.out_of_reach(draft, column))?;
            let required = self.requirements(&provider);
            if !required.iter().all(|required| available.contains(required)) {
                self.compute(draft, node, &required)?;
                available = node.column_set();
            }
            match provider {
                Provider::Computed(expr)
                | Provider::Collapsed(expr)
                | Provider::Binding(expr, _) => {
                    expressions.push((column, expr));
                    continue;
                }
                Provider::Now(span) => {
                    expressions.push((column, self.now(node, span)?));
                    continue;
                }
                Provider::Subquery(subquery) => subquery.apply(draft, node, column)?,
                Provider::Clock(function) => {
                    *node = node.take().join(
                        JoinKind::Inner,
                        Op::Clock(function, column).leaf(),
                        Vec::new(),
                    )
                }
                Provider::Timed(condition) => {
                    draft.grow(self.span)?;
                    node.push(Op::Timed { condition, output: column });
                }
                Provider::Over(op, span) => Self::analytic(draft, node, op, span)?,
                Provider::Call(..) => return Err(self.out_of_reach(draft, column)),
            }
            available = node.column_set();
        }
        expressions.retain(|(column, _)| available.insert(*column));
        *node = node.take().extend(expressions);
        Ok(())
    }

    /// `now()`: the instant at hand, or for a row that stays, the instant that it arrived at.
    fn now(&self, node: &Node, span: Span) -> Bound<Expr> {
        if node.relation_kind() != RelationKind::Table {
            return Ok(Expr::Now);
        }
        let instants = &self.instants;
        let is_latest = |at: ColumnId| {
            Expr::And(
                instants.iter().map(|other| compare(Comparison::GreaterOrEq, at, *other)).collect(),
            )
        };
        match instants[..] {
            [] => {
                let message = "here `now()` is the present, which can only be compared with a time";
                Err(Diagnostic::error(span, message).with_help(
                    "write it as in `until > now()`; for the time of a change, use ISTREAM in a subquery; \
                     after GROUP BY use max(at) or window_end()",
                ))
            }
            [only] => Ok(Expr::Column(only)),
            _ => {
                let latest =
                    instants.iter().map(|at| (is_latest(*at), Expr::Column(*at))).collect();
                let any = Expr::Coalesce(instants.iter().copied().map(Expr::Column).collect());
                Ok(Expr::Case(latest, any.into()))
            }
        }
    }

    fn analytic(draft: &Draft, node: &mut Node, over: Op, span: Span) -> Bound<()> {
        if let Op::Frame { frame, columns, .. } = &over
            && frame.is_of_history
        {
            node.push(Op::sort_by(columns[..2].iter().copied()));
        } else if node.relation_kind() == RelationKind::Table {
            let help = match draft.is_once() {
                true => "use it in CREATE QUERY",
                false => {
                    "use it on the stream itself in a subquery, and window, join or group that subquery's rows"
                }
            };
            let message = "OVER follows a stream row by row, and these rows are a table";
            return Err(Diagnostic::error(span, message).with_help(help));
        }
        node.push(over);
        Ok(())
    }

    pub fn out_of_reach(&self, draft: &Draft, column: ColumnId) -> Diagnostic {
        let message =
            format!("`{}` cannot be used from this part of the query", draft.label(column));
        Diagnostic::error(self.place_of(draft, column), message).with_help(
            "a join's ON can read only that join's inputs, \
             and a subquery in an outer join's ON only one of them",
        )
    }

    /// Whether any of `columns` changes with `current_date` or `during()`.
    pub fn reads_calendar(&self, columns: Vec<ColumnId>) -> bool {
        let is_calendar = |it| {
            matches!(
                self.get(it),
                Some(
                    Provider::Clock(ClockFunction::Today(_) | ClockFunction::During(_))
                        | Provider::Timed(_)
                )
            )
        };
        self.needs(columns, &Columns::new()).columns.iter().any(is_calendar)
    }

    /// Where the text first names `column`.
    pub fn place_of(&self, draft: &Draft, column: ColumnId) -> Span {
        draft.mentions.get(&column).copied().unwrap_or(self.span)
    }
}
