//! Giving the two sides of a comparison one type.

use serde_json::Value as Tree;
use transom_sdk::{Type, Value, Zone};

use crate::expr::overload::built_in;
use crate::expr::types::{Mismatch, advise_cast, unify};
use crate::expr::{ColumnId, Comparison, Expr, Typed, coerce};
use crate::sql::{Diagnostic, Span};

/// A condition of a `CASE`, and its result.
type Arm = (Expr<ColumnId>, Expr<ColumnId>);

/// Compares two expressions as the type that they have in common.
pub fn compare(
    how: Comparison,
    left: Typed,
    right: Typed,
    span: Span,
    zone: &Zone,
) -> Result<Expr<ColumnId>, Diagnostic> {
    let ty = unify([&left, &right].into_iter(), zone).map_err(|Mismatch(a, b)| {
        let error = Diagnostic::error(span, format!("cannot compare {a} with {b}"));
        // It is text, or else a bare number, that needs to change.
        let is_right_at_fault = b == Type::Text
            || matches!(a, Type::Timestamp | Type::Date | Type::Time | Type::Interval);
        if is_right_at_fault { advise_cast(error, &right, a) } else { advise_cast(error, &left, b) }
    })?;
    let is_order = !matches!(how, Comparison::Eq | Comparison::NotEq | Comparison::Same);
    let is_json = |typed: &Typed| typed.ty == Some(Type::Json);
    let has_json = is_json(&left) || is_json(&right);
    let is_exact = has_json && (left.may_be_long() || right.may_be_long());
    let side = |typed: Typed| match ty {
        // Two long badge numbers can be one FLOAT.
        _ if is_exact && is_json(&typed) => Ok(built_in("json_number", [typed], span, zone)?.expr),
        _ if is_exact => Ok(Expr::Cast(typed.expr.into(), Type::Json)),
        Some(Type::Json) if is_order => {
            coerce(typed.without_json_null(span, zone)?, Type::Json, span, zone)
        }
        _ => coerce(typed, ty.unwrap_or(Type::Text), span, zone),
    };
    let if_number =
        if has_json { compare_as_numbers(how, [&left, &right], span, zone)? } else { None };
    let how =
        if (how, ty) == (Comparison::Eq, Some(Type::Interval)) { Comparison::AsLong } else { how };
    let compared = Expr::Compare(how, side(left)?.into(), side(right)?.into());
    Ok(match if_number {
        Some(arm) => Expr::Case(vec![arm], compared.into()),
        None => compared,
    })
}

/// For JSON beside a number in quotes: whether it is a number too, and the comparison if it is.
fn compare_as_numbers(
    how: Comparison,
    sides: [&Typed; 2],
    span: Span,
    zone: &Zone,
) -> Result<Option<Arm>, Diagnostic> {
    let quoted = (0..2).find_map(|at| Some((at, sides[at].quoted_number()?)));
    let Some((at, number)) = quoted else { return Ok(None) };
    // Text is equal where the numbers are, if it is written as JSON writes them.
    let is_equality = matches!(how, Comparison::Eq | Comparison::NotEq | Comparison::Same);
    if is_equality && sides[at].text_literal() == Some(&number.to_string()) {
        return Ok(None);
    }
    let kind = built_in("json_typeof", [sides[1 - at].clone()], span, zone)?.expr;
    let is_number =
        Expr::Compare(Comparison::Eq, kind.into(), Expr::Literal("number".into()).into());
    let mut sides = sides.map(|side| side.expr.clone());
    sides[at] = Expr::Literal(number);
    let [left, right] = sides;
    Ok(Some((is_number, Expr::Compare(how, left.into(), right.into()))))
}

impl Typed {
    /// The same, but NULL for JSON's `null`: a missing reading is not the smallest one.
    pub(super) fn without_json_null(self, span: Span, zone: &Zone) -> Result<Self, Diagnostic> {
        if self.ty != Some(Type::Json) {
            return Ok(self);
        }
        let null = Self::new(Expr::Literal(Tree::Null.into()), Type::Json);
        built_in("nullif", [self, null], span, zone)
    }

    /// Whether this is an INTEGER that a FLOAT may not hold exactly.
    fn may_be_long(&self) -> bool {
        let is_short = |n: f64| n.abs() < (1_u64 << f64::MANTISSA_DIGITS) as f64;
        self.ty == Some(Type::Integer)
            && !self.expr.as_literal().and_then(Value::as_f64).is_some_and(is_short)
    }
}
