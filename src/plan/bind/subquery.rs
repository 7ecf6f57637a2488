//! Subqueries in expressions. Each becomes a column, which a left join provides.

use transom_sdk::{Type, Value};

use super::block::Block;
use super::decorrelate::Domain;
use super::provider::{Provider, Subquery};
use super::{Bound, Planned};
use crate::expr::aggregate::Aggregate;
use crate::expr::{self, ColumnId, Comparison, Scope, Typed};
use crate::plan::predicate::{all_of, is_not_null, pairwise_same};
use crate::plan::{Expr, JoinKind, Node, Op, Output, Top};
use crate::sql::ast::{self, BinaryOp};
use crate::sql::{Diagnostic, Span};

fn has_one_row_at_most(node: &Node) -> bool {
    match &node.op {
        Op::Project(_) | Op::Filter(_) | Op::Sort(_) => has_one_row_at_most(&node.inputs[0]),
        Op::Top(Top { key, limit, .. }) => key.is_empty() && limit.is_some_and(|limit| limit <= 1),
        Op::Aggregate { key, .. } => key.is_empty(),
        _ => false,
    }
}

impl Block<'_, '_> {
    fn inner_query(&mut self, query: &ast::Query, width: Option<usize>) -> Bound<Planned> {
        self.planner.enclosing.push(self.names.clone());
        let planned = self.planner.query(query);
        self.planner.enclosing.pop();
        let planned = planned?;
        match width.filter(|width| *width != planned.outputs.len()) {
            Some(width) => Err(Diagnostic::error(
                query.span,
                format!(
                    "this subquery has {} columns, and {width} would fit here",
                    planned.outputs.len()
                ),
            )),
            None => Ok(planned),
        }
    }

    fn subquery(&mut self, node: Node, value: Option<Output>, span: Span) -> Bound<Expr> {
        self.planner.grow(span)?;
        let correlation = self
            .planner
            .free_columns(&node)
            .into_iter()
            .filter(|column| !self.is_outer(*column))
            .collect();
        let column = self.planner.column(if value.is_some() { "subquery" } else { "exists" });
        self.providers.insert(
            column,
            Provider::Subquery(Box::new(Subquery { node, value, correlation, span })),
        );
        Ok(Expr::Column(column))
    }

    pub fn exists(&mut self, query: &ast::Query) -> Bound<Typed> {
        let planned = self.inner_query(query, None)?;
        Ok(Typed::new(self.subquery(planned.node, None, query.span)?, Type::Boolean))
    }

    pub fn scalar(&mut self, query: &ast::Query) -> Bound<Typed> {
        let Planned { node, mut outputs } = self.inner_query(query, Some(1))?;
        let ty = outputs[0].ty;
        Ok(Typed { expr: self.subquery(node, outputs.pop(), query.span)?, ty })
    }

    /// `operands op ANY (query)`: true if some row compares true, else NULL if some row compares NULL.
    pub fn any(
        &mut self,
        operands: &[ast::Expr],
        op: BinaryOp,
        query: &ast::Query,
    ) -> Bound<Typed> {
        let how = Comparison::of(op)
            .ok_or_else(|| Diagnostic::error(query.span, "ANY and ALL go with a comparison"))?;
        let values =
            operands.iter().map(|operand| expr::bind(operand, self)).collect::<Bound<Vec<_>>>()?;
        let Planned { mut node, outputs } = self.inner_query(query, Some(operands.len()))?;
        self.planner.share(&mut node);
        let mut comparisons = Vec::new();
        for ((value, written), output) in values.into_iter().zip(operands).zip(&outputs) {
            let mut comparison = expr::compare(
                how,
                value,
                Typed { expr: Expr::Column(output.column), ty: output.ty },
                written.span,
                self.zone(),
            )?;
            if let Expr::Compare(_, operand, _) = &mut comparison {
                **operand = Expr::Column(self.computed((**operand).clone()));
            }
            comparisons.push(comparison);
        }
        let mut has_row = |conditions: Vec<Expr>| {
            self.subquery(node.clone().filter(conditions), None, query.span)
        };
        let is_true = has_row(comparisons.clone())?;
        let is_unknown = match &comparisons[..] {
            [Expr::Compare(_, operand, member)] => {
                let with_null_operand =
                    Expr::And(vec![Expr::IsNull(operand.clone()), has_row(Vec::new())?]);
                Expr::Or(vec![has_row(vec![Expr::IsNull(member.clone())])?, with_null_operand])
            }
            _ => has_row(
                all_of(comparisons.clone())
                    .map(|all| Expr::IsNull(all.into()))
                    .into_iter()
                    .collect(),
            )?,
        };
        let arms =
            vec![(is_true, Expr::Literal(true.into())), (is_unknown, Expr::Literal(Value::Null))];
        Ok(Typed::new(Expr::Case(arms, Expr::Literal(false.into()).into()), Type::Boolean))
    }

    /// Adds the subquery's value to each row of `node`, as `column`.
    pub fn apply(&mut self, node: &mut Node, subquery: Subquery, column: ColumnId) -> Bound<()> {
        let Subquery { node: inner, value, correlation, span } = subquery;
        let is_single = has_one_row_at_most(&inner);
        let kept = node.columns();
        let (inner, key) = match correlation.is_empty() {
            true => (inner.into_table(span), Vec::new()),
            false => {
                let domain =
                    Domain { outer: self.planner.share(node), columns: correlation.clone(), span };
                self.planner.decorrelate(inner, &domain)?
            }
        };
        let found = self.planner.column_like(column);
        let grouped = |aggregates| Op::Aggregate { key: key.clone(), aggregates, is_total: false };
        let (inner, result) = match value {
            None => (
                grouped(Vec::new()).over(inner).extend(vec![(found, Expr::Literal(true.into()))]),
                is_not_null(Expr::Column(found)),
            ),
            Some(value) if is_single => {
                (inner.extend(vec![(found, Expr::Column(value.column))]), Expr::Column(found))
            }
            Some(value) => (
                grouped(vec![(found, Aggregate::only(Expr::Column(value.column), value.ty))])
                    .over(inner),
                Expr::Column(found),
            ),
        };
        // Under new names, since the same subquery may be applied again further up.
        let renamed: Vec<_> = key.iter().map(|column| self.planner.column_like(*column)).collect();
        let columns = renamed
            .iter()
            .zip(&key)
            .chain([(&found, &found)])
            .map(|(new, old)| (*new, Expr::Column(*old)));
        let joined = node.take().join(
            JoinKind::Left,
            Op::Project(columns.collect()).over(inner),
            pairwise_same(&correlation, &renamed),
        );
        *node = Op::Project(
            kept.into_iter()
                .map(|kept| (kept, Expr::Column(kept)))
                .chain([(column, result)])
                .collect(),
        )
        .over(joined);
        Ok(())
    }
}
