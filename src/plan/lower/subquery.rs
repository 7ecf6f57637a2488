//! Subqueries in expressions. Each is a column, which a left join provides.
//!
//! One that reads its outer query's row is made to answer for all such rows at once. The outer values
//! that occur are the *domain*. Joining it in at the subquery's leaves and carrying it up as extra key
//! columns gives a plain plan (Neumann and Kemper, "Unnesting Arbitrary Queries").

use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, SortKey};
use crate::plan::draft::{Bound, Draft};
use crate::plan::predicate::{
    conjuncts, copies, identified, is_not_null, pairwise_same, reads_only, substitute,
};
use crate::plan::{Expr, Join, JoinKind, Node, Op, Output, RelationKind, Top, Window};
use crate::sql::{Diagnostic, Span};

#[derive(Clone)]
pub struct Subquery {
    pub node: Node,
    /// The column of a scalar subquery. Of any other, it only matters whether it has a row.
    pub value: Option<Output>,
    /// The columns that it reads of the `SELECT` around it.
    pub correlation: Vec<ColumnId>,
    pub span: Span,
}

impl Subquery {
    /// Adds the subquery's value to each row of `node`, as `column`.
    pub fn apply(self, draft: &mut Draft, node: &mut Node, column: ColumnId) -> Bound<()> {
        let Subquery { node: inner, value, correlation, span } = self;
        let is_single = has_one_row_at_most(&inner);
        let kept = node.columns();
        let (inner, key) = match correlation.is_empty() {
            true => (inner.into_table(span), Vec::new()),
            false => {
                let domain =
                    Domain { outer: draft.share(node), columns: correlation.clone(), span };
                draft.decorrelate(inner, &domain)?
            }
        };
        let found = draft.column_like(column);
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
        let renamed = draft.columns_like(&key);
        let inner =
            Op::Project([copies(&renamed, &key), copies(&[found], &[found])].concat()).over(inner);
        let joined = node.take().join(JoinKind::Left, inner, pairwise_same(&correlation, &renamed));
        *node = Op::Project([copies(&kept, &kept), vec![(column, result)]].concat()).over(joined);
        Ok(())
    }
}

fn has_one_row_at_most(node: &Node) -> bool {
    match &node.op {
        Op::Project(_) | Op::Filter(_) | Op::Sort(_) => has_one_row_at_most(&node.inputs[0]),
        Op::Top(Top { key, limit, .. }) => key.is_empty() && limit.is_some_and(|limit| limit <= 1),
        Op::Aggregate { key, .. } => key.is_empty(),
        _ => false,
    }
}

struct Domain {
    /// The shared part that has the outer query's rows.
    outer: usize,
    /// Its columns that the subquery reads.
    columns: Vec<ColumnId>,
    span: Span,
}

/// Rows, and their columns that say which outer values each is for.
type Keyed = (Node, Vec<ColumnId>);

impl Domain {
    /// Has `op` read `key` in the place of the outer columns.
    fn localise(&self, mut op: Op, key: &[ColumnId]) -> Op {
        let definitions = copies(&self.columns, key);
        op.exprs_mut().into_iter().for_each(|expr| substitute(expr, &definitions));
        op
    }
}

/// A stream meets other inputs at its own instant, when the outer rows to come are not yet known.
fn meets_in_the_past(span: Span) -> Diagnostic {
    let message =
        "a subquery that reads the outer query's row cannot join a stream that has no window";
    Diagnostic::error(span, message).with_help("give the stream a window, such as [RANGE 1 HOUR]")
}

fn follows_time(span: Span) -> Diagnostic {
    let message =
        "a subquery that reads the outer query's row cannot call services or follow rows over time";
    Diagnostic::error(span, message)
        .with_help("do that in a query of its own, and read that query here")
}

fn is_relational(op: &Op) -> bool {
    use Op::{Aggregate, Filter, Project, Sort, Top, Unnest};
    matches!(op, Filter(_) | Project(_) | Unnest { .. } | Sort(_) | Aggregate { .. } | Top(_))
        || matches!(op, Op::Timed { .. })
}

impl Draft {
    /// For each of the values that `conditions` read of `left`, the row of `right` that comes first in
    /// `order` among those that fit. Gives those rows, and the conditions that join `left` to them.
    pub(super) fn first_partners(
        &mut self,
        left: &mut Node,
        right: Node,
        conditions: Vec<Expr>,
        mut order: Vec<SortKey<ColumnId>>,
        span: Span,
    ) -> (Node, Vec<Expr>) {
        let join = Op::Join(Join { kind: JoinKind::Inner, conditions, offer: None });
        let columns = Vec::from_iter(&join.reads() & &left.column_set());
        let domain = Domain { outer: self.share(left), columns, span };
        let (values, key) = self.outer_values(&domain);
        order.extend(right.columns().into_iter().map(Expr::Column).map(SortKey::ascending));
        let pairs = domain.localise(join, &key).between(values, right);
        let on = pairwise_same(&domain.columns, &key);
        (Op::Top(Top::first(key, order, 1)).over(pairs), on)
    }

    fn is_correlated(&self, node: &Node, domain: &Domain) -> bool {
        self.free_columns(node).iter().any(|column| domain.columns.contains(column))
    }

    fn outer_values(&mut self, domain: &Domain) -> Keyed {
        let (rows, key) = self.read_anew(domain.outer, &domain.columns);
        let rows = if rows.relation_kind() == RelationKind::Stream {
            Op::Window(Window::Now).over(rows)
        } else {
            rows
        };
        (rows.distinct(), key)
    }

    fn decorrelate(&mut self, node: Node, domain: &Domain) -> Bound<Keyed> {
        self.grow(domain.span)?;
        if !self.is_correlated(&node, domain) {
            let (values, key) = self.outer_values(domain);
            return Ok((
                values.join(JoinKind::Inner, node.into_table(domain.span), Vec::new()),
                key,
            ));
        }
        let Node { op, inputs } = node;
        let mut inputs = inputs.into_iter();
        match (op, inputs.next(), inputs.next()) {
            (Op::Shared { index, columns, .. }, ..) => {
                let renamed = columns.into_iter().map(|(here, there)| (here, Expr::Column(there)));
                self.decorrelate(
                    Op::Project(renamed.collect()).over(self.shared(index).clone()),
                    domain,
                )
            }
            (Op::Window(Window::Unbounded(_)), Some(input), _) => self.decorrelate(input, domain),
            (Op::Join(_), Some(left), Some(right))
                if [left.relation_kind(), right.relation_kind()]
                    .contains(&RelationKind::Stream) =>
            {
                Err(meets_in_the_past(domain.span))
            }
            (Op::Join(join @ Join { offer: None, .. }), Some(left), Some(right)) => {
                self.decorrelate_join(join, left, right, domain)
            }
            (Op::Combine(combination, columns), Some(left), Some(right)) => {
                let key = self.columns_like(&domain.columns);
                let [left, right] = [left, right].map(|side| {
                    let (side, own) = self.decorrelate(side, domain)?;
                    Ok(side.extend(copies(&key, &own)))
                });
                Ok((
                    Op::Combine(combination, [columns, key.clone()].concat())
                        .between(left?, right?),
                    key,
                ))
            }
            (op, Some(input), _) if is_relational(&op) => self.decorrelate_unary(op, input, domain),
            _ => Err(follows_time(domain.span)),
        }
    }

    fn decorrelate_unary(&mut self, op: Op, input: Node, domain: &Domain) -> Bound<Keyed> {
        let (input, key) = match self.keyed_by_equalities(&op, &input, domain) {
            Some(keyed) => keyed,
            None => self.decorrelate(input, domain)?,
        };
        let mut op = domain.localise(op, &key);
        match &mut op {
            Op::Project(columns) => columns.extend(copies(&key, &key)),
            Op::Top(top) => {
                top.key.extend(&key);
                // An outer value that leaves takes its rows with it.
                top.only_grows = false;
            }
            Op::Aggregate { key: groups, is_total: false, .. } => groups.extend(&key),
            Op::Aggregate { aggregates, .. } => {
                // An outer row with no inner rows still has its one group: count(*) is 0, not NULL.
                let mut results = Vec::new();
                for (column, aggregate) in aggregates.iter_mut() {
                    let of_rows = self.column_like(*column);
                    let or_empty =
                        vec![Expr::Column(of_rows), Expr::Literal(aggregate.empty_value())];
                    results.push((*column, Expr::Coalesce(or_empty)));
                    *column = of_rows;
                }
                let groups = Op::Aggregate {
                    key: key.clone(),
                    aggregates: std::mem::take(aggregates),
                    is_total: false,
                }
                .over(input);
                let (values, all) = self.outer_values(domain);
                let joined = values.join(JoinKind::Left, groups, pairwise_same(&all, &key));
                return Ok((Op::Project([copies(&all, &all), results].concat()).over(joined), all));
            }
            _ => {}
        }
        Ok((op.over(input), key))
    }

    /// Where a filter equates each outer column with something of its own, that is the key. The
    /// subquery then needs no domain, and an outer row costs a lookup however many rows it matches.
    fn keyed_by_equalities(&mut self, op: &Op, input: &Node, domain: &Domain) -> Option<Keyed> {
        let Op::Filter(predicate) = op else { return None };
        let (conditions, own) = (conjuncts(predicate.clone()), input.column_set());
        let equal_to = |outer: &ColumnId| {
            let mut sides = conditions.iter().flat_map(identified);
            sides
                .find(|(side, other, _)| **side == Expr::Column(*outer) && reads_only(other, &own))
                .map(|(_, other, _)| other.clone())
        };
        let values: Vec<_> = domain
            .columns
            .iter()
            .map(equal_to)
            .collect::<Option<_>>()
            .filter(|_| !self.is_correlated(input, domain))?;
        let key = self.columns_like(&domain.columns);
        Some((
            input.clone().into_table(domain.span).extend(key.iter().copied().zip(values).collect()),
            key,
        ))
    }

    fn decorrelate_join(
        &mut self,
        mut join: Join,
        left: Node,
        right: Node,
        domain: &Domain,
    ) -> Bound<Keyed> {
        let is_right_keyed = join.kind == JoinKind::Full || self.is_correlated(&right, domain);
        let is_left_keyed =
            join.kind != JoinKind::Inner || !is_right_keyed || self.is_correlated(&left, domain);
        let [left, right] = [(left, is_left_keyed), (right, is_right_keyed)].map(
            |(side, is_keyed)| match is_keyed {
                true => self.decorrelate(side, domain),
                false => Ok((side, Vec::new())),
            },
        );
        let ((left, left_key), (right, right_key)) = (left?, right?);
        join.conditions.extend(pairwise_same(&left_key, &right_key));
        let (kind, key) = (join.kind, if is_left_keyed { left_key } else { right_key.clone() });
        let joined = domain.localise(Op::Join(join), &key).between(left, right);
        if kind != JoinKind::Full {
            return Ok((joined, key));
        }
        let either = self.columns_like(&domain.columns);
        let values = key
            .into_iter()
            .zip(right_key)
            .map(|(left, right)| Expr::Coalesce(vec![Expr::Column(left), Expr::Column(right)]));
        Ok((joined.extend(either.iter().copied().zip(values).collect()), either))
    }
}
