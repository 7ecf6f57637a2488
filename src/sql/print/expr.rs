use std::fmt::{self, Display, Formatter, from_fn};

use super::{clause, commas, joined, list_clause, literal, table, when};
use crate::sql::ast::{BinaryOp, Call, Expr, ExprKind, Extent, Precedence};

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ExprKind::Not(test) if has_negated_form(test) => write_expr(f, test, true),
            _ => write_expr(f, self, false),
        }
    }
}

/// Whether `NOT test` is written with the `NOT` inside, like `IS NOT NULL`.
fn has_negated_form(test: &Expr) -> bool {
    matches!(test.kind, ExprKind::IsNull(_) | ExprKind::Binary { op: BinaryOp::Same, .. })
        || !matches!(test.kind, ExprKind::Not(_)) && precedence(test) == Precedence::Membership
}

fn precedence(expr: &Expr) -> Precedence {
    match &expr.kind {
        ExprKind::Or(_) => Precedence::Or,
        ExprKind::And(_) => Precedence::And,
        ExprKind::Not(_) => Precedence::Not,
        ExprKind::IsNull(_) => Precedence::Is,
        ExprKind::Between { .. }
        | ExprKind::Like { .. }
        | ExprKind::InList { .. }
        | ExprKind::Any { op: BinaryOp::Eq, .. } => Precedence::Membership,
        ExprKind::Binary { op, .. } | ExprKind::Any { op, .. } => op.precedence(),
        ExprKind::Negate(_) => Precedence::Sign,
        _ => Precedence::Highest,
    }
}

/// `expr`, in parentheses unless it holds more tightly than `floor`.
fn above(expr: &Expr, floor: Precedence) -> impl Display {
    from_fn(move |f| if precedence(expr) > floor { expr.fmt(f) } else { write!(f, "({expr})") })
}

fn write_expr(f: &mut Formatter<'_>, expr: &Expr, negated: bool) -> fmt::Result {
    let own = precedence(expr);
    let tight = |operand| above(operand, own);
    match &expr.kind {
        ExprKind::Literal(value) => literal(value).fmt(f),
        ExprKind::Column { table: None, name } => name.fmt(f),
        ExprKind::Column { table: Some(owner), name } => write!(f, "{}.{name}", table(owner)),
        // Without the parentheses the sign would join a number, or start a comment.
        ExprKind::Negate(operand) if matches!(operand.kind, ExprKind::Literal(_)) => {
            write!(f, "-({operand})")
        }
        ExprKind::Negate(operand) => write!(f, "-{}", tight(operand)),
        ExprKind::Not(operand) => write!(f, "NOT {}", above(operand, Precedence::And)),
        ExprKind::And(operands) => joined(operands.iter().map(tight), " AND ").fmt(f),
        ExprKind::Or(operands) => joined(operands.iter().map(tight), " OR ").fmt(f),
        ExprKind::Binary { op, left, right } => write_binary(f, *op, left, right, negated),
        ExprKind::Exists(query) => write!(f, "EXISTS ({query})"),
        ExprKind::Subquery(query) => write!(f, "({query})"),
        ExprKind::Case { operand, branches, otherwise } => {
            f.write_str("CASE")?;
            operand.iter().try_for_each(|operand| write!(f, " {operand}"))?;
            branches.iter().try_for_each(|(when, then)| write!(f, " WHEN {when} THEN {then}"))?;
            clause(f, "ELSE", otherwise.as_ref())?;
            f.write_str(" END")
        }
        ExprKind::Cast(operand, ty) => write!(f, "CAST({operand} AS {ty})"),
        ExprKind::Call(call) => call.fmt(f),
        ExprKind::IsNull(operand) => write!(f, "{} IS {}NULL", tight(operand), not(negated)),
        ExprKind::Between { operand, low, high } => {
            write!(f, "{} {}BETWEEN ", tight(operand), not(negated))?;
            write!(f, "{} AND {}", tight(low), tight(high))
        }
        ExprKind::Like { operand, pattern, escape, ignore_case } => {
            let like = if *ignore_case { "ILIKE" } else { "LIKE" };
            write!(f, "{} {}{like} {}", tight(operand), not(negated), tight(pattern))?;
            clause(f, "ESCAPE", escape.as_deref().map(tight))
        }
        ExprKind::InList { operand, list } => {
            write!(f, "{} {}IN ({})", tight(operand), not(negated), commas(list))
        }
        ExprKind::Any { operands, op, query } => {
            match &operands[..] {
                [only] => tight(only).fmt(f),
                row => write!(f, "({})", commas(row)),
            }?;
            match op {
                BinaryOp::Eq => write!(f, " {}IN ({query})", not(negated)),
                _ => write!(f, " {} ANY ({query})", op.symbol()),
            }
        }
    }
}

fn not(negated: bool) -> &'static str {
    when(negated, "NOT ")
}

fn write_binary(
    f: &mut Formatter<'_>,
    op: BinaryOp,
    left: &Expr,
    right: &Expr,
    negated: bool,
) -> fmt::Result {
    let own = op.precedence();
    let is_chain = own >= Precedence::Other && precedence(left) == own;
    let left = above(left, if is_chain { Precedence::Lowest } else { own });
    let symbol = if negated { "IS DISTINCT FROM" } else { op.symbol() };
    write!(f, "{left} {symbol} {}", above(right, own))
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Before `(` these are plainly functions, but `position(a IN (b))` is not a plain call.
        match &*self.name.key() {
            "left" | "right" | "current_date" => f.write_str(&self.name.text),
            "position" => write!(f, "\"{}\"", self.name.text),
            _ => self.name.fmt(f),
        }?;
        write!(f, "({}{}", when(self.star, "*"), when(self.distinct, "DISTINCT "))?;
        commas(&self.args).fmt(f)?;
        list_clause(f, "ORDER BY", &self.order_by)?;
        f.write_str(")")?;
        self.filter.iter().try_for_each(|filter| write!(f, " FILTER (WHERE {filter})"))?;
        self.over.iter().try_for_each(|keys| {
            let order = self.frame.as_ref().map_or(&[][..], |frame| &frame.order_by);
            let parts = [
                (!keys.is_empty()).then(|| format!("PARTITION BY {}", commas(keys))),
                (!order.is_empty()).then(|| format!("ORDER BY {}", commas(order))),
                self.frame.as_ref().and_then(|frame| Some(frame.extent?.to_string())),
            ];
            write!(f, " OVER ({})", joined(parts.iter().flatten(), " "))
        })
    }
}

impl Display for Extent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (unit, start, end) = match *self {
            Self::Rows { start, end } => {
                ("ROWS", start.map(|it| it.to_string()), (end > 0).then(|| end.to_string()))
            }
            Self::Range { start, end } => {
                let length = |it| super::duration(it).to_string();
                ("RANGE", start.map(length), (end != Default::default()).then(|| length(end)))
            }
        };
        let start = start.as_deref().unwrap_or("UNBOUNDED");
        match end {
            Some(end) => write!(f, "{unit} BETWEEN {start} PRECEDING AND {end} PRECEDING"),
            None => write!(f, "{unit} {start} PRECEDING"),
        }
    }
}
