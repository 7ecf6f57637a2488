//! `GROUP BY`, aggregates and `COLLAPSE`.

use std::time::Duration;

use transom_sdk::{Interval, Type};

use super::Bound;
use super::block::Block;
use super::clauses::{Clauses, Prefer};
use super::lazy::Provider;
use super::names::Visibility;
use super::select::Item;
use crate::expr::{ColumnId, SortKey};
use crate::plan::predicate::{pairwise_same, rewrite};
use crate::plan::{Columns, Expr, JoinKind, Node, Op, Top};
use crate::sql::{Diagnostic, Span, ast};

pub struct Grouping {
    /// Each expression of `GROUP BY`, with its column.
    key: Vec<(ColumnId, Expr)>,
    pub collapse: Option<Collapse>,
}

pub struct Collapse {
    top: u64,
    /// The columns under the name after `INTO`.
    columns: Vec<ColumnId>,
    pub order: Vec<SortKey<ColumnId>>,
    is_balanced: bool,
    pub within: Option<Duration>,
    span: Span,
}

impl Grouping {
    pub fn is_explicit(&self) -> bool {
        !self.key.is_empty() || self.collapse.is_some()
    }

    pub fn has_key(&self, expr: &Expr) -> bool {
        self.key.iter().any(|(_, key)| key == expr)
    }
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

    pub fn grouping(
        &mut self,
        select: &ast::Select,
        mut collapse: Option<Collapse>,
        items: &[Item],
    ) -> Bound<Grouping> {
        self.aliases = items.iter().map(|item| (item.name.clone(), item.value.clone())).collect();
        let mut key: Vec<(ColumnId, Expr)> = Vec::new();
        for written in &select.group_by {
            let expr = self.key_before_grouping("GROUP BY", written, items)?.expr;
            if collapse
                .iter()
                .flat_map(|collapse| &collapse.columns)
                .any(|column| expr.columns().contains(column))
            {
                return Err(Diagnostic::error(
                    written.span,
                    "GROUP BY cannot use what COLLAPSE makes of its groups",
                ));
            }
            if key.iter().all(|(_, earlier)| *earlier != expr) {
                key.push((self.computed(expr.clone()), expr));
            }
        }
        if let (Some(collapse), Some(written)) = (&mut collapse, &select.collapse) {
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
        }
        Ok(Grouping { key, collapse })
    }

    fn key_before_grouping(
        &mut self,
        clause: &'static str,
        written: &ast::Expr,
        items: &[Item],
    ) -> Bound<crate::expr::Typed> {
        let typed = self.in_clause(clause, |block| block.key(written, items, Prefer::Input))?;
        match self.aggregates.iter().any(|(aggregate, _)| typed.expr.columns().contains(aggregate))
        {
            true => Err(Diagnostic::error(
                written.span,
                format!("an aggregate cannot be used in {clause}"),
            )),
            false => Ok(typed),
        }
    }

    /// Groups `node`, and has the later clauses read the groups.
    pub fn group(
        &mut self,
        node: &mut Node,
        Grouping { key, collapse }: Grouping,
        clauses: &mut Clauses,
    ) -> Bound<()> {
        let mut aggregates = std::mem::take(&mut self.aggregates);
        let only_grows = self.only_grows(node);
        if only_grows {
            aggregates.iter_mut().for_each(|(_, aggregate)| aggregate.never_retract());
        }
        let mut columns: Vec<_> = key.iter().map(|(column, _)| *column).collect();
        columns.extend(self.settled_by(&columns, clauses));
        let mut results: Columns =
            columns.iter().chain(aggregates.iter().map(|(column, _)| column)).copied().collect();
        results.extend(collapse.iter().flat_map(|collapse| &collapse.columns));

        let reads =
            aggregates.iter().flat_map(|(_, aggregate)| aggregate.exprs()).flat_map(Expr::columns);
        self.provide(node, &reads.chain(columns.iter().copied()).collect::<Vec<_>>())?;
        *node = node.take().into_table(self.stream_span());
        let is_collapsed = collapse.is_some();
        match collapse {
            None => {
                node.push(Op::Aggregate { is_total: columns.is_empty(), key: columns, aggregates })
            }
            Some(collapse) => self.collapse(node, collapse, columns, aggregates, only_grows)?,
        }

        self.is_grouped = true;
        let to_key = |part: &Expr| {
            key.iter().find(|(_, expr)| expr == part).map(|(column, _)| Expr::Column(*column))
        };
        for expr in clauses.exprs_mut() {
            rewrite(expr, &to_key);
            if let Some(column) = self.needs(expr.columns(), &results).missing.first() {
                return Err(self.not_grouped(expr, *column, &results, is_collapsed));
            }
        }
        // The winner of a COLLAPSE keeps its own row, and so its instant.
        self.is_grouped = !is_collapsed;
        Ok(())
    }

    /// The other columns that the later clauses read of the tables whose primary key is in `key`.
    fn settled_by(&self, key: &[ColumnId], clauses: &mut Clauses) -> Columns {
        let key = key.iter().copied().collect();
        let read = self.needs(clauses.exprs_mut().flat_map(|expr| expr.columns()), &key).missing;
        let tables = self.keyed_tables.iter().filter(|(primary, _)| primary.is_subset(&key));
        tables.flat_map(|(_, columns)| columns & &read).collect()
    }

    fn not_grouped(
        &self,
        expr: &Expr,
        missing: ColumnId,
        results: &Columns,
        is_collapsed: bool,
    ) -> Diagnostic {
        let is_written = |column: &ColumnId| {
            self.planner.mentions.contains_key(column)
                && !self.needs([*column], results).missing.is_empty()
        };
        let column = expr.columns().into_iter().find(is_written).unwrap_or(missing);
        let span = self.planner.mentions.get(&column).copied().unwrap_or(self.span);
        let help = if is_collapsed {
            "add it to GROUP BY or to the columns of COLLAPSE, and use it by the name after INTO"
        } else {
            "add it to GROUP BY, or use it in an aggregate"
        };
        Diagnostic::error(
            span,
            format!("`{}` has no single value in a group", self.planner.label(column)),
        )
        .with_help(help)
    }

    /// Takes each group's first rows. They go on whole, since later calls are made for them.
    fn collapse(
        &mut self,
        node: &mut Node,
        mut collapse: Collapse,
        key: Vec<ColumnId>,
        aggregates: Vec<(ColumnId, crate::expr::aggregate::Aggregate<ColumnId>)>,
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
