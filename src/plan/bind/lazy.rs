//! Columns that are worked out only when a clause needs them.
//!
//! A call's output, a subquery, the clock and an item of the select list are all just columns to
//! the expressions that use them. Each clause asks for its columns as it is added to the plan, so
//! whatever is costly comes after every clause that can do without it.

use super::Bound;
use super::block::Block;
use super::provider::Provider;
use crate::expr::{ColumnId, Comparison};
use crate::plan::predicate::compare;
use crate::plan::{Columns, Expr, JoinKind, Nature, Node, Op};
use crate::sql::{Diagnostic, Span};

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

impl Block<'_, '_> {
    /// A column that has the value of `expr`.
    pub fn computed(&mut self, expr: Expr) -> ColumnId {
        let is_same =
            |provider: &Provider| matches!(provider, Provider::Computed(other) if *other == expr);
        match expr {
            Expr::Column(column) if !self.is_outer(column) => column,
            _ => self
                .providers
                .iter()
                .find(|(_, provider)| is_same(provider))
                .map(|(column, _)| *column)
                .unwrap_or_else(|| {
                    let column = self.planner.column_for(&expr);
                    self.providers.insert(column, Provider::Computed(expr));
                    column
                }),
        }
    }

    /// The columns that a provider reads.
    pub fn requirements(&self, provider: &Provider) -> Vec<ColumnId> {
        match provider {
            Provider::Computed(expr) | Provider::Collapsed(expr) => expr.columns(),
            Provider::Binding(expr, service) => [expr.columns(), vec![*service]].concat(),
            Provider::Call(call) => self.calls.reads(*call),
            Provider::Subquery(subquery) => subquery.correlation.clone(),
            Provider::Over(op, _) => op.reads().into_iter().collect(),
            Provider::Now(_) if !self.is_grouped => self.instants(),
            Provider::Now(_) | Provider::Clock(_) => Vec::new(),
        }
    }

    /// The timestamps of the streams in `FROM`, or else of the nearest enclosing query that has any.
    fn instants(&self) -> Vec<ColumnId> {
        let mut scopes = self.planner.enclosing.iter().chain([&self.names]).rev();
        let arrivals = scopes
            .find(|names| !names.arrivals.is_empty())
            .into_iter()
            .flat_map(|names| &names.arrivals);
        arrivals.map(|[at, _]| *at).collect()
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
        let Some(provider) = self.providers.get(&column) else {
            needs.missing.insert(column);
            return;
        };
        self.requirements(provider)
            .into_iter()
            .for_each(|required| self.add_needs(required, available, needs));
        if let Provider::Call(call) = provider
            && !needs.calls.contains(call)
        {
            needs.calls.push(*call);
        }
    }

    /// Adds to `node` whatever it takes to have `columns`.
    pub fn provide(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        loop {
            let available = node.column_set();
            let needs = self.needs(columns.iter().copied(), &available);
            if let Some(&column) = needs.missing.first() {
                return Err(self.out_of_reach(column));
            }
            match self.first_call(&needs, &available) {
                Some(call) => self.make_call(node, call)?,
                None => return self.compute(node, columns),
            }
        }
    }

    /// Provides as much of `columns` as is not held up, and gives the columns that this comes to.
    pub fn provide_unless(
        &mut self,
        node: &mut Node,
        columns: &[ColumnId],
        is_held_up: &dyn Fn(&Needs) -> bool,
    ) -> Bound<Vec<ColumnId>> {
        let available = node.column_set();
        let (mut ready, mut seen) = (Vec::new(), Columns::new());
        let mut stack: Vec<_> = columns.iter().rev().copied().collect();
        while let Some(column) = stack.pop() {
            if !seen.insert(column) || self.is_outer(column) {
                continue;
            }
            if !is_held_up(&self.needs([column], &available)) {
                ready.push(column);
            } else if let Some(provider) = self.providers.get(&column) {
                stack.extend(self.requirements(provider).into_iter().rev());
            }
        }
        self.provide(node, &ready)?;
        Ok(ready)
    }

    /// Keeps the rows for which all `conditions` hold, making each call only for the rows that have
    /// passed every condition that does not need it. Those that need other inputs are left.
    pub fn filter_lazily(&mut self, node: &mut Node, conditions: &mut Vec<Expr>) -> Bound<()> {
        self.filter_without_calls(node, conditions)?;
        while self.call_for_one_of(node, conditions.iter().map(Expr::columns))? {
            self.filter_without_calls(node, conditions)?;
        }
        Ok(())
    }

    pub fn filter_without_calls(
        &mut self,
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
        self.compute(node, &ready.iter().flat_map(Expr::columns).collect::<Vec<_>>())?;
        *node = node.take().filter(ready);
        Ok(())
    }

    /// Makes the next call that one of `wants` needs, in written order and functions before actions.
    pub fn call_for_one_of(
        &mut self,
        node: &mut Node,
        wants: impl Iterator<Item = Vec<ColumnId>>,
    ) -> Bound<bool> {
        let available = node.column_set();
        let wants = wants
            .map(|columns| self.needs(columns, &available))
            .filter(|needs| needs.missing.is_empty());
        let calls = wants.filter_map(|needs| self.first_call(&needs, &available));
        let Some(call) = calls.min_by_key(|call| self.calls.is_action(*call)) else {
            return Ok(false);
        };
        self.make_call(node, call)?;
        Ok(true)
    }

    fn first_call(&self, needs: &Needs, available: &Columns) -> Option<usize> {
        let is_ready =
            |call: &usize| self.needs(self.calls.reads(*call), available).calls.is_empty();
        needs.calls.iter().copied().filter(is_ready).min_by_key(|call| self.calls.is_action(*call))
    }

    /// Provides columns that need no further call.
    pub fn compute(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        let mut available = node.column_set();
        let mut expressions: Vec<(ColumnId, Expr)> = Vec::new();
        for &column in columns {
            if available.contains(&column) || self.is_outer(column) {
                continue;
            }
            let provider =
                self.providers.get(&column).cloned().ok_or_else(|| self.out_of_reach(column))?;
            let required = self.requirements(&provider);
            if !required.iter().all(|required| available.contains(required)) {
                self.compute(node, &required)?;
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
                Provider::Subquery(subquery) => self.apply(node, *subquery, column)?,
                Provider::Clock(dial) => {
                    *node = node.take().join(
                        JoinKind::Inner,
                        Op::Clock(dial, column).leaf(),
                        Vec::new(),
                    )
                }
                Provider::Over(op, span) => self.recall(node, op, span)?,
                Provider::Call(_) => return Err(self.out_of_reach(column)),
            }
            available = node.column_set();
        }
        expressions.retain(|(column, _)| available.insert(*column));
        *node = node.take().extend(expressions);
        Ok(())
    }

    /// `now()`: the instant at hand, or for a row that stays, the instant that it arrived at.
    fn now(&self, node: &Node, span: Span) -> Bound<Expr> {
        if node.nature() != Nature::Table {
            return Ok(Expr::Now);
        }
        let instants = if self.is_grouped { Vec::new() } else { self.instants() };
        let is_latest = |at: ColumnId| {
            Expr::And(
                instants.iter().map(|other| compare(Comparison::GreaterOrEq, at, *other)).collect(),
            )
        };
        match instants[..] {
            [] => Err(Diagnostic::error(span, "`now()` is the instant of a stream's row, and here there is no such row")
                .with_help("for time that passes use a window, HELD FOR, during() or every(); after GROUP BY use max(at) or window_end()")),
            [only] => Ok(Expr::Column(only)),
            _ => {
                let latest = instants.iter().map(|at| (is_latest(*at), Expr::Column(*at))).collect();
                Ok(Expr::Case(latest, Expr::Coalesce(instants.iter().copied().map(Expr::Column).collect()).into()))
            }
        }
    }

    fn recall(&self, node: &mut Node, over: Op, span: Span) -> Bound<()> {
        if node.nature() == Nature::Table {
            let help = match self.planner.is_once() {
                true => "use it in CREATE QUERY",
                false => {
                    "use it on the stream itself in a subquery, and window, join or group that subquery's rows"
                }
            };
            return Err(Diagnostic::error(
                span,
                "OVER follows a stream row by row, and these rows are a table",
            )
            .with_help(help));
        }
        node.push(over);
        Ok(())
    }

    pub fn out_of_reach(&self, column: ColumnId) -> Diagnostic {
        let span = self.planner.mentions.get(&column).copied().unwrap_or(self.span);
        Diagnostic::error(span, format!("`{}` cannot be used from this part of the query", self.planner.label(column)))
            .with_help("a join's ON can read only that join's inputs, and a subquery in an outer join's ON only one of them")
    }
}
