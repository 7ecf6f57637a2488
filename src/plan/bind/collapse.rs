//! `COLLAPSE`: each group's first rows.

use std::time::Duration;

use transom_sdk::{Interval, Type};

use super::Bound;
use super::block::Block;
use super::names::Visibility;
use super::provider::Provider;
use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, SortKey};
use crate::plan::predicate::pairwise_same;
use crate::plan::{Expr, JoinKind, Node, Op, Top};
use crate::sql::{Diagnostic, Span, ast};

pub struct Collapse {
    top: u64,
    /// The columns under the name after `INTO`.
    pub columns: Vec<ColumnId>,
    pub order: Vec<SortKey<ColumnId>>,
    is_balanced: bool,
    pub within: Option<Duration>,
    span: Span,
}

impl Block<'_, '_> {
    /// Brings the columns of `COLLAPSE … INTO name` into scope.
    pub fn declare_collapsed(&mut self, written: &ast::Collapse) -> Bound<Collapse> {
        if self.names.has_table(&written.into) {
            return Err(Diagnostic::error(
                written.into.span,
                format!("`{}` is in FROM already", written.into.text),
            )
            .with_help("collapse INTO another name"));
        }
        let mut columns = Vec::new();
        for (expr, alias) in &written.columns {
            let value = self.plain("COLLAPSE", expr)?;
            let name =
                alias.as_ref().map_or_else(|| self.name_for(expr), |alias| alias.text.clone());
            let column = self.declare(Some(&written.into), &name, value.ty, Visibility::Qualified);
            self.providers.insert(column, Provider::Collapsed(value.expr));
            columns.push(column);
        }
        let within = written.within.map(Interval::to_duration);
        Ok(Collapse {
            top: written.top,
            columns,
            order: Vec::new(),
            is_balanced: written.balanced,
            within,
            span: written.span,
        })
    }

    pub fn bind_using(&mut self, collapse: &mut Collapse, written: &ast::Collapse) -> Bound<()> {
        for (index, using) in written.using.iter().enumerate() {
            let typed = self.plain("USING", &using.expr)?;
            if index == 0
                && written.balanced
                && (using.descending || !matches!(typed.ty, Some(Type::Integer | Type::Float)))
            {
                return Err(Diagnostic::error(
                    using.expr.span,
                    "BALANCED reads the first USING key as seconds, so it must be a number in ascending order",
                ));
            }
            collapse.order.push(SortKey {
                expr: typed.expr,
                descending: using.descending,
                nulls_first: using.nulls_first.unwrap_or(false),
            });
        }
        Ok(())
    }

    /// Takes each group's first rows. They go on whole, since later calls are made for them.
    pub fn collapse(
        &mut self,
        node: &mut Node,
        mut collapse: Collapse,
        key: Vec<ColumnId>,
        aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
        only_grows: bool,
    ) -> Bound<()> {
        let balances = collapse.is_balanced.then(|| self.balance(&mut collapse)).transpose()?;
        self.provide(
            node,
            &collapse.order.iter().flat_map(|key| key.expr.columns()).collect::<Vec<_>>(),
        )?;
        self.allow_strikes(node, None)?;
        let beside = (!aggregates.is_empty()).then(|| {
            self.planner.share(node);
            let renamed: Vec<_> =
                key.iter().map(|column| self.planner.column_like(*column)).collect();
            let keys =
                renamed.iter().zip(&key).map(|(new, old)| (*new, Expr::Column(*old))).collect();
            (
                Op::Aggregate { key: renamed.clone(), aggregates, is_total: false }
                    .over(node.clone().extend(keys)),
                renamed,
            )
        });
        let written_keys = collapse.order.len();
        collapse
            .order
            .extend(self.tie_breakers(node).map(|column| SortKey::ascending(Expr::Column(column))));
        node.push(Op::Top(Top {
            key: key.clone(),
            order: collapse.order,
            written_keys,
            offset: 0,
            limit: Some(collapse.top),
            is_collapse: true,
            balances,
            only_grows,
        }));
        if let Some((aggregated, renamed)) = beside {
            *node = node.take().join(JoinKind::Inner, aggregated, pairwise_same(&key, &renamed));
        }
        self.calls.group = Some(key);
        Ok(())
    }

    /// The service names, then the row. Beside calls, only the columns that the query names count
    /// as the row, because a change to any other is no new row.
    fn tie_breakers(&self, node: &Node) -> impl Iterator<Item = ColumnId> {
        let available = node.column_set();
        let shown = self
            .names
            .columns
            .iter()
            .filter(|named| named.visibility != Visibility::Hidden)
            .flat_map(|named| named.value.expr.columns());
        let row = shown.filter(|column| {
            !self.providers.contains_key(column)
                && (self.calls.wanted.is_empty() || self.planner.mentions.contains_key(column))
        });
        let arrivals = self
            .names
            .arrivals
            .iter()
            .flatten()
            .copied()
            .filter(|column| self.planner.mentions.contains_key(column));
        self.virtuals
            .iter()
            .map(|table| table.service)
            .chain(row)
            .chain(arrivals)
            .filter(move |column| available.contains(column))
    }

    /// Has the action that follows count the first key as its cost, and says whose load that is.
    fn balance(&mut self, collapse: &mut Collapse) -> Bound<ColumnId> {
        let action = self
            .calls
            .pending()
            .find(|call| self.calls.is_action(*call))
            .or_else(|| self.calls.wanted.last().copied());
        let action = action.ok_or_else(|| {
            Diagnostic::error(
                collapse.span,
                "BALANCED spreads actions over devices, and this SELECT calls none",
            )
        })?;
        let cost = self.computed(collapse.order[0].expr.clone());
        collapse.order[0].expr = Expr::Column(cost);
        self.calls.balanced = self.calls.is_action(action).then_some((action, cost));
        Ok(self.calls.service(action))
    }
}
