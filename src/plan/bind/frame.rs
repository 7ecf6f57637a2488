//! Aggregates with `OVER`, `lag(x, n)`, and the order that these and patterns go by.

use transom_sdk::{Interval, Type, Value};

use super::Binder;
use crate::expr::aggregate::Aggregate;
use crate::expr::{self, ColumnId, Scope, Typed};
use crate::plan::draft::Bound;
use crate::plan::lower::Provider;
use crate::plan::{Expr, Extent, Frame, Op};
use crate::sql::ast::{self, ExprKind};
use crate::sql::{Diagnostic, Span};

/// The number of rows that `written` says, as in `lag(x, 2)`.
pub fn offset(written: &ast::Expr) -> Bound<usize> {
    let number =
        if let ExprKind::Literal(Value::Integer(it)) = written.kind { Some(it) } else { None };
    number.and_then(|it| usize::try_from(it).ok()).ok_or_else(|| {
        Diagnostic::error(written.span, "expected a whole number of rows, such as 2")
    })
}

impl Binder<'_, '_> {
    /// Refuses any order but the one in which a stream's rows come.
    pub fn check_order(&mut self, order: &[ast::OrderKey]) -> Bound<()> {
        for key in order {
            let is_time = match self.plain("ORDER BY", &key.expr)?.expr {
                Expr::Column(column) if self.times.contains_key(&column) => {
                    self.go_by_time(column, key.expr.span);
                    true
                }
                Expr::Column(column) if self.history().is_some() => {
                    self.names.instants() == [column]
                        || self.planner.draft.scanned_times.contains(&column)
                }
                // Rows that are no stream are refused later, for that.
                _ => self.times.is_empty() && self.history().is_none(),
            };
            if !is_time || key.descending {
                let message = "a stream's rows can be taken only in the order of their time";
                return Err(Diagnostic::error(key.expr.span, message).with_help(
                    "write `ORDER BY at`, or leave it out; to go by a column, give the stream `TIME BY`",
                ));
            }
        }
        Ok(())
    }

    /// The time and the number of the rows, if this answers once and reads one stream's history.
    fn history(&self) -> Option<[ColumnId; 2]> {
        let [only] = self.names.arrivals[..] else { return None };
        self.planner.draft.is_once().then_some(only)
    }

    /// Notes that the plan depends on `column` being its row's time.
    pub fn go_by_time(&mut self, column: ColumnId, span: Span) {
        if !self.names.instants().contains(&column) {
            self.planner.draft.copied_time.get_or_insert(span);
        }
    }

    /// A call with `OVER` that is an aggregate, if it is taken without.
    pub fn framed_aggregate(
        &mut self,
        call: &ast::Call,
        key: &[ast::Expr],
        span: Span,
    ) -> Bound<Typed> {
        let plain = ast::Call { over: None, frame: None, ..call.clone() };
        let (aggregate, ty) = self.lone_aggregate(plain, span)?;
        let running = Extent::Range { start: None, end: Interval::default() };
        let extent = call.frame.as_ref().and_then(|frame| frame.extent).unwrap_or(running);
        if aggregate.is_integral() && !extent.is_running() {
            return Err(Diagnostic::error(span, "`integral` takes no frame that has a start")
                .with_help("use a window, such as [RANGE 1 HOUR SLIDE 1 MINUTE]"));
        } else if call.frame.is_none() && self.history().is_some() {
            return Err(Diagnostic::error(span, "a frame cannot have the rows that follow")
                .with_help(
                    "write ORDER BY at for a running aggregate, or a subquery for that of all rows",
                ));
        }
        let column = self.add_frame((aggregate, extent, false), key, span)?;
        Ok(Typed { expr: Expr::Column(column), ty })
    }

    /// `lag`, as the one row of a frame.
    pub fn far_lag(&mut self, call: &ast::Call, key: &[ast::Expr], span: Span) -> Bound<Typed> {
        if !(1..=3).contains(&call.args.len()) || !call.is_bare() {
            return Err(Diagnostic::error(span, "expected lag(x [, rows [, default]])"));
        }
        let value = self.plain("OVER", &call.args[0])?;
        let rows = call.args.get(1).map_or(Ok(1), offset)? as u64;
        let extent = Extent::Rows { start: Some(rows), end: rows };
        let only = Aggregate::only(value.expr, value.ty);
        let column = self.add_frame((only, extent, true), key, span)?;
        let earlier = Typed { expr: Expr::Column(column), ty: value.ty };
        let Some(written) = call.args.get(2) else { return Ok(earlier) };
        let default = self.plain("OVER", written)?;
        let ty = expr::unify([&earlier, &default].into_iter(), self.zone()).map_err(
            |expr::Mismatch(a, b)| {
                Diagnostic::error(
                    written.span,
                    format!("the value is {a}, and this default is {b}"),
                )
            },
        )?;
        let both = [earlier, default]
            .map(|it| expr::coerce(it, ty.unwrap_or(Type::Text), written.span, self.zone()));
        Ok(Typed { expr: Expr::Coalesce(both.into_iter().collect::<Bound<_>>()?), ty })
    }

    /// An aggregate that does not group the `SELECT`.
    pub fn lone_aggregate(
        &mut self,
        call: ast::Call,
        span: Span,
    ) -> Bound<(Aggregate<ColumnId>, Option<Type>)> {
        let ty = self.aggregate(&ast::Expr { kind: ExprKind::Call(call.into()), span })?.ty;
        let (_, aggregate) = self.aggregates.remove(self.aggregates.len() - 1);
        Ok((aggregate, ty))
    }

    fn add_frame(
        &mut self,
        (mut aggregate, extent, skips_nulls): (Aggregate<ColumnId>, Extent, bool),
        key: &[ast::Expr],
        span: Span,
    ) -> Bound<ColumnId> {
        if extent.is_running() {
            aggregate.never_retract();
            if aggregate.keeps_rows() && !self.planner.draft.is_once() {
                let message = "this frame has no start, so the query keeps its values for ever: its state is unbounded";
                let warning = Diagnostic::warning(span, message);
                self.planner
                    .draft
                    .warnings
                    .push(warning.with_help("give it one, such as RANGE 1 HOUR PRECEDING"));
            }
        }
        let key = self.key_columns("OVER", key)?;
        let history = self.history();
        let draft = &mut self.planner.draft;
        draft.grow(span)?;
        let label = match skips_nulls {
            true => "lag()".to_owned(),
            false => aggregate.map_columns(&mut |column| draft.label(*column)).to_string(),
        };
        let (output, mut columns) =
            (draft.column(label), Vec::from_iter(history.into_iter().flatten()));
        let aggregate = aggregate.map_columns(&mut |column| place_in(&mut columns, *column));
        let frame =
            Frame { aggregate, extent, skips_nulls, is_of_history: history.is_some() }.into();
        self.providers
            .insert(output, Provider::Over(Op::Frame { frame, key, columns, output }, span));
        Ok(output)
    }
}

/// Where `item` is in `all`, to which it is added if it is new.
pub fn place_in<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|other| *other == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}
