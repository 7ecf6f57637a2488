//! Finds two comparisons in a predicate that exclude each other, or of which one is enough.

use std::cmp::Ordering;

use transom_sdk::Value;

use crate::sql::ast::{BinaryOp, Expr, ExprKind};
use crate::sql::{Diagnostic, Span};

/// How many terms of a predicate are compared, each with each.
const MAX_TERMS: usize = 100;

/// A number, or what lies just below or above it.
type Edge = (f64, Ordering);

/// The values for which a comparison with a constant holds, both ends included.
struct Range<'a> {
    subject: &'a Expr,
    low: Edge,
    high: Edge,
    span: Span,
}

pub fn warning(predicate: &Expr) -> Option<Diagnostic> {
    let ExprKind::And(terms) = &predicate.kind else { return None };
    let ranges: Vec<_> = terms.iter().take(MAX_TERMS).filter_map(range).collect();
    let pairs =
        ranges.iter().enumerate().flat_map(|(at, a)| ranges[at + 1..].iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| a.subject == b.subject).find_map(|(a, b)| {
        if a.high < b.low || b.high < a.low {
            let message = "this can never hold: no value passes both comparisons";
            let help = "for what lies outside the two limits, write `or`";
            return Some(Diagnostic::warning(a.span.to(b.span), message).with_help(help));
        }
        let (wider, _) = [(a, b), (b, a)]
            .into_iter()
            .find(|(wider, narrower)| wider.low <= narrower.low && narrower.high <= wider.high)?;
        let message = "this comparison is redundant: another of the same value implies it";
        let help = "for what lies between two limits, turn one of them round";
        Some(Diagnostic::warning(wider.span, message).with_help(help))
    })
}

fn constant(expr: &Expr) -> Option<f64> {
    match &expr.kind {
        ExprKind::Literal(Value::Interval(length)) => Some(length.nominal_nanos() as f64),
        ExprKind::Literal(number @ (Value::Integer(_) | Value::Float(_))) => number.as_f64(),
        _ => None,
    }
}

fn range(term: &Expr) -> Option<Range<'_>> {
    let ExprKind::Binary { op, left, right } = &term.kind else { return None };
    let (subject, limit, is_turned) = match constant(right) {
        Some(limit) => (left, limit, false),
        None => (right, constant(left)?, true),
    };
    let at = (limit, Ordering::Equal);
    let [least, greatest] = [f64::NEG_INFINITY, f64::INFINITY].map(|end| (end, Ordering::Equal));
    let (low, high) = match (op, is_turned) {
        (BinaryOp::Eq, _) => (at, at),
        (BinaryOp::Less, false) | (BinaryOp::Greater, true) => (least, (limit, Ordering::Less)),
        (BinaryOp::Greater, false) | (BinaryOp::Less, true) => {
            ((limit, Ordering::Greater), greatest)
        }
        (BinaryOp::LessOrEq, false) | (BinaryOp::GreaterOrEq, true) => (least, at),
        (BinaryOp::GreaterOrEq, false) | (BinaryOp::LessOrEq, true) => (at, greatest),
        _ => return None,
    };
    Some(Range { subject, low, high, span: term.span })
}
