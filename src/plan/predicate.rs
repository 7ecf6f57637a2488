//! Taking conditions apart, and putting them together.

use transom_sdk::Value;

use super::{Columns, Expr};
use crate::expr::{ColumnId, Comparison};

/// The top-level operands of `AND`.
pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::And(operands) => operands.into_iter().flat_map(conjuncts).collect(),
        other => vec![other],
    }
}

/// The conjunction, unless there is nothing to check.
pub fn all_of(mut conditions: Vec<Expr>) -> Option<Expr> {
    if conditions.len() > 1 { Some(Expr::And(conditions)) } else { conditions.pop() }
}

pub fn compare(how: Comparison, left: ColumnId, right: ColumnId) -> Expr {
    Expr::Compare(how, Expr::Column(left).into(), Expr::Column(right).into())
}

/// That each of `left` is its counterpart in `right`, NULL or not.
pub fn pairwise_same(left: &[ColumnId], right: &[ColumnId]) -> Vec<Expr> {
    left.iter().zip(right).map(|(left, right)| compare(Comparison::Same, *left, *right)).collect()
}

/// Defines each of `new` as its counterpart in `old`.
pub fn copies(new: &[ColumnId], old: &[ColumnId]) -> Vec<(ColumnId, Expr)> {
    new.iter().zip(old).map(|(new, old)| (*new, Expr::Column(*old))).collect()
}

pub fn is_not_null(expr: Expr) -> Expr {
    Expr::Not(Expr::IsNull(expr.into()).into())
}

pub fn reads_only(expr: &Expr, columns: &Columns) -> bool {
    expr.columns().iter().all(|column| columns.contains(column))
}

/// Whether its value depends on when it is evaluated, so that it must stay where it is.
pub fn is_volatile(expr: &Expr) -> bool {
    expr.nodes().any(|node| matches!(node, Expr::Now | Expr::Arrival))
}

/// The two sides of an equality, each way round, and whether NULL equals NULL in it.
pub fn equated(condition: &Expr) -> impl Iterator<Item = (&Expr, &Expr, bool)> {
    let sides = match condition {
        Expr::Compare(how @ (Comparison::Eq | Comparison::AsLong | Comparison::Same), a, b) => {
            Some((&**a, &**b, *how == Comparison::Same))
        }
        _ => None,
    };
    sides.into_iter().flat_map(|(a, b, null_matches)| [(a, b, null_matches), (b, a, null_matches)])
}

/// [`equated`], if the equality holds only between values that are one and the same.
pub fn identified(condition: &Expr) -> impl Iterator<Item = (&Expr, &Expr, bool)> {
    equated(condition).filter(move |_| !matches!(condition, Expr::Compare(Comparison::AsLong, ..)))
}

/// An equality between something of `left` and something of `right`, which a join can index.
pub fn join_key<'a>(
    condition: &'a Expr,
    left: &Columns,
    right: &Columns,
) -> Option<(&'a Expr, &'a Expr, bool)> {
    let is_of = |expr: &Expr, side: &Columns| !expr.columns().is_empty() && reads_only(expr, side);
    identified(condition).find(|(a, b, _)| is_of(a, left) && is_of(b, right))
}

/// Replaces each outermost part of `expr` for which there is a replacement.
pub fn rewrite(expr: &mut Expr, replacement: &impl Fn(&Expr) -> Option<Expr>) {
    match replacement(expr) {
        Some(new) => *expr = new,
        None => expr.children_mut().into_iter().for_each(|child| rewrite(child, replacement)),
    }
}

/// Puts their definitions in the place of columns.
pub fn substitute(expr: &mut Expr, definitions: &[(ColumnId, Expr)]) {
    rewrite(expr, &|part| {
        let Expr::Column(column) = part else { return None };
        definitions
            .iter()
            .find(|(defined, _)| defined == column)
            .map(|(_, definition)| definition.clone())
    });
}

/// A condition that is true when `condition` is. Where NULL and false are alike, `IN` is cheaper.
pub fn only_if_true(condition: Expr) -> Expr {
    match condition {
        Expr::Case(mut arms, otherwise) if is_membership(&arms, &otherwise) => {
            arms.swap_remove(0).0
        }
        other => other,
    }
}

fn is_membership(arms: &[(Expr, Expr)], otherwise: &Expr) -> bool {
    matches!(
        (arms, otherwise),
        (
            [(_, Expr::Literal(Value::Boolean(true))), (_, Expr::Literal(Value::Null))],
            Expr::Literal(Value::Boolean(false))
        )
    )
}
