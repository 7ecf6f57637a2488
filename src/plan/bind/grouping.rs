//! `GROUP BY` and aggregates.

use super::Bound;
use super::block::Block;
use super::clauses::{Clauses, Item, Prefer};
use super::collapse::Collapse;
use crate::expr::ColumnId;
use crate::plan::predicate::rewrite;
use crate::plan::{Columns, Expr, Node, Op};
use crate::sql::{Diagnostic, ast};

pub struct Grouping {
    /// Each expression of `GROUP BY`, with its column.
    key: Vec<(ColumnId, Expr)>,
    pub collapse: Option<Collapse>,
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
            self.bind_using(collapse, written)?;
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
}
