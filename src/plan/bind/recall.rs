//! The functions that take `OVER`.

use transom_sdk::{Type, Value};

use super::Bound;
use super::block::Block;
use super::provider::Provider;
use crate::expr::{self, Scope, Typed};
use crate::plan::{Expr, Op, Recall};
use crate::sql::{Diagnostic, Span, ast};

pub const RECALLS: [(&str, Recall); 7] = [
    ("lag", Recall::Lag),
    ("changed", Recall::Changed),
    ("increase", Recall::Increase),
    ("latch", Recall::Latch),
    ("row_number", Recall::RowNumber),
    ("newest", Recall::Newest),
    ("all_seen", Recall::AllSeen),
];

/// Whether the function of this name, in lower case, needs `OVER`.
pub fn takes_over(name: &str) -> bool {
    RECALLS.iter().any(|(recall, _)| *recall == name)
}

/// The types of the arguments and of the result, given that of the first argument.
fn signature(function: Recall, first: Type) -> ([Type; 3], Type) {
    match (function, first) {
        (Recall::Latch, _) => ([Type::Boolean; 3], Type::Boolean),
        (Recall::Changed, ty) => ([ty; 3], Type::Boolean),
        (Recall::Lag, ty) | (Recall::Increase, ty @ Type::Integer) => ([ty; 3], ty),
        (Recall::Increase, _) => ([Type::Float; 3], Type::Float),
        (Recall::RowNumber, _) => ([Type::Integer; 3], Type::Integer),
        (Recall::Newest, ty) => ([ty, Type::Boolean, Type::Boolean], ty),
        (Recall::AllSeen, _) => ([Type::Integer; 3], Type::Boolean),
    }
}

impl Block<'_, '_> {
    pub fn over(
        &mut self,
        function: Recall,
        call: &ast::Call,
        key: &[ast::Expr],
        span: Span,
    ) -> Bound<Typed> {
        let (counts, form) = match function {
            Recall::Lag => (1..=1, "lag(x)"),
            Recall::Increase => (1..=1, "increase(counter)"),
            Recall::Changed => (1..=2, "changed(x [, first value])"),
            Recall::Latch => (2..=3, "latch(set, reset [, first value])"),
            Recall::RowNumber => (0..=0, "row_number()"),
            Recall::Newest => (2..=2, "newest(x, condition)"),
            Recall::AllSeen => (2..=2, "all_seen(n, count)"),
        };
        if !counts.contains(&call.args.len()) || !call.is_bare() {
            return Err(Diagnostic::error(span, format!("expected {form}")));
        }
        if function == Recall::AllSeen {
            check_count(&call.args[1])?;
        }
        let arguments = call
            .args
            .iter()
            .map(|argument| self.plain("OVER", argument))
            .collect::<Bound<Vec<_>>>()?;
        let first = arguments.first().and_then(|first| first.ty).unwrap_or(Type::Text);
        let (inputs, output) = signature(function, first);
        let arguments = (arguments.into_iter().zip(&call.args).zip(inputs))
            .map(|((typed, written), ty)| expr::coerce(typed, ty, written.span, self.zone()));
        let arguments = arguments.collect::<Bound<_>>()?;
        let key = self.key_columns("OVER", key)?;
        self.planner.grow(span)?;
        let column = self.planner.column(format!("{}()", call.name.key()));
        self.providers.insert(
            column,
            Provider::Over(Op::Over { function, arguments, key, output: column }, span),
        );
        Ok(Typed::new(Expr::Column(column), output))
    }
}

fn check_count(count: &ast::Expr) -> Bound<()> {
    match count.kind {
        ast::ExprKind::Literal(Value::Integer(1..=Recall::MAX_SEEN)) => Ok(()),
        _ => Err(Diagnostic::error(
            count.span,
            format!("expected a whole number from 1 to {}", Recall::MAX_SEEN),
        )),
    }
}
