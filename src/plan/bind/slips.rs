//! Expressions that are valid, and surely not what was meant.

use transom_sdk::Value;

use super::block::Block;
use crate::sql::Diagnostic;
use crate::sql::ast::{BinaryOp, Expr, ExprKind};

fn constant(e: &Expr) -> Option<&Value> {
    if let ExprKind::Literal(value) = &e.kind { Some(value) } else { None }
}

impl Block<'_, '_> {
    /// A warning if `e` is NULL for every row, which would silence a rule.
    pub fn always_null(&self, e: &Expr) -> Option<Diagnostic> {
        let is_null = |e: &Expr| constant(e).is_some_and(Value::is_null);
        match &e.kind {
            // With a virtual table, the comparison may bind an input.
            ExprKind::Binary { op: BinaryOp::Eq | BinaryOp::NotEq, left, right }
                if is_null(left) != is_null(right) && self.virtuals.is_empty() =>
            {
                let warning = Diagnostic::warning(e.span, "a comparison with NULL is never true");
                Some(warning.with_help("write IS NULL or IS NOT NULL"))
            }
            ExprKind::Cast(operand, ty) if !self.planner.is_once() => {
                let text = constant(operand)?.as_text()?;
                let error =
                    crate::expr::cast(&text.clone().into(), *ty, self.planner.zone).err()?;
                Some(Diagnostic::warning(e.span, format!("this is always NULL, since {error}")))
            }
            _ => None,
        }
    }
}
