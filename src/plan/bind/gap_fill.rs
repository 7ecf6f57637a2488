//! `time_bucket_gapfill`, `locf` and `interpolate`, as TimescaleDB spells them.

use std::time::Duration;

use transom_sdk::{Timestamp, Type, Value};

use super::Binder;
use crate::expr::aggregate::is_aggregate;
use crate::expr::calendar::Grid;
use crate::expr::{self, ColumnId, Comparison, Env, Scope, Typed};
use crate::plan::draft::{Bound, Mode};
use crate::plan::{Expr, Fill, GapFill};
use crate::sql::ast::{self, ExprKind, Name};
use crate::sql::{Diagnostic, Span};

const BUCKET: &str = "time_bucket_gapfill";
pub const GAP_FUNCTIONS: [&str; 3] = [BUCKET, "locf", "interpolate"];

/// What the calls of one `SELECT` ask for.
#[derive(Default)]
pub struct Gaps {
    buckets: Option<Buckets>,
    fills: Vec<(ColumnId, Fill, Span)>,
}

struct Buckets {
    bucket: Expr,
    time: Expr,
    grid: Grid,
    range: [Option<Timestamp>; 2],
    span: Span,
}

impl Binder<'_, '_> {
    /// A call of one of [`GAP_FUNCTIONS`].
    pub fn gap_function(&mut self, call: &ast::Call, span: Span) -> Bound<Typed> {
        let name = call.name.key();
        if call.name.is(BUCKET) {
            return self.buckets(call, span);
        }
        let is_of_rows = |argument: &ast::Expr| matches!(&argument.kind, ExprKind::Call(it) if is_aggregate(&it.name.key()));
        let typed = match &call.args[..] {
            [argument] if call.is_bare() && is_of_rows(argument) && self.plain_clause.is_none() => {
                self.aggregate(argument)?
            }
            _ => {
                return Err(Diagnostic::error(span, format!("`{name}` takes one aggregate"))
                    .with_help(format!("write `{name}(avg(x))` in the select list")));
            }
        };
        let fill = if call.name.is("locf") { Fill::Previous } else { Fill::Linear };
        if fill == Fill::Linear && !matches!(typed.ty, Some(Type::Integer | Type::Float)) {
            return Err(Diagnostic::error(span, "only numbers can be interpolated"));
        }
        self.gaps.fills.extend(typed.expr.columns().into_iter().map(|it| (it, fill, span)));
        Ok(typed)
    }

    fn buckets(&mut self, call: &ast::Call, span: Span) -> Bound<Typed> {
        if !self.planner.draft.is_once() {
            return Err(Diagnostic::error(
                span,
                "gaps are filled only in a SELECT that answers once",
            )
            .with_help("use `time_bucket` here, and fill the gaps when you read the result"));
        }
        if !matches!(call.args.len(), 2 | 4) || !call.is_bare() || self.gaps.buckets.is_some() {
            let message = format!("expected one {BUCKET}(length, time [, start, end]) in a SELECT");
            return Err(Diagnostic::error(span, message));
        }
        let types = [Type::Interval, Type::Timestamp, Type::Timestamp, Type::Timestamp];
        let mut arguments = Vec::new();
        for (written, ty) in call.args.iter().zip(types) {
            let typed = self.plain(BUCKET, written)?;
            arguments.push(expr::coerce(typed, ty, written.span, self.zone())?);
        }
        let grid = match self.constant(&arguments[0]) {
            Some(Value::Interval(length)) => Grid::new(length),
            _ => None,
        };
        let not_constant = |place: usize, what: &str| {
            Diagnostic::error(call.args[place].span, format!("expected a constant {what}"))
        };
        let grid = grid.ok_or_else(|| not_constant(0, "length above zero"))?;
        let mut range = [None; 2];
        for (place, limit) in arguments.iter().enumerate().skip(2) {
            range[place - 2] = Some(self.time(limit).ok_or_else(|| not_constant(place, "time"))?);
        }
        let name = Name { text: "time_bucket".into(), ..call.name.clone() };
        let plain = ast::Call { name, args: call.args[..2].to_vec(), ..call.clone() };
        let typed = expr::bind(&ast::Expr { kind: ExprKind::Call(plain.into()), span }, self)?;
        let (bucket, time) = (typed.expr.clone(), arguments.swap_remove(1));
        self.gaps.buckets = Some(Buckets { bucket, time, grid, range, span });
        Ok(typed)
    }

    fn constant(&self, expr: &Expr) -> Option<Value> {
        let Mode::Once { now } = self.planner.draft.mode else { return None };
        let mut env = Env { now, ..Env::new(self.zone().clone()) };
        expr.columns().is_empty().then(|| expr.map_columns(&mut |_| 0).eval(&[], &mut env))
    }

    fn time(&self, expr: &Expr) -> Option<Timestamp> {
        if let Value::Timestamp(time) = self.constant(expr)? { Some(time) } else { None }
    }

    /// What is to be filled in the groups of `key`, whose rows have passed `conditions`.
    pub fn gap_fill(
        &mut self,
        key: &[(ColumnId, Expr)],
        conditions: &[Expr],
    ) -> Bound<Option<GapFill<ColumnId>>> {
        let Gaps { buckets, fills } = std::mem::take(&mut self.gaps);
        let ungrouped = |span| Diagnostic::error(span, format!("this needs GROUP BY {BUCKET}(…)"));
        let Some(Buckets { bucket, time, grid, range: [start, end], span }) = buckets else {
            return fills.first().map_or(Ok(None), |(.., span)| Err(ungrouped(*span)));
        };
        let bucket = key.iter().find(|(_, expr)| *expr == bucket).ok_or_else(|| ungrouped(span))?.0;
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for condition in conditions {
            let Expr::Compare(how, left, right) = condition else { continue };
            let (limit, is_left) = if **left == time { (right, true) } else { (left, false) };
            let Some(limit) = self.time(limit).filter(|_| is_left || **right == time) else {
                continue;
            };
            let next = limit.saturating_add(Duration::from_nanos(1));
            match (how, is_left) {
                (Comparison::GreaterOrEq, true) | (Comparison::LessOrEq, false) => {
                    starts.push(limit)
                }
                (Comparison::Greater, true) | (Comparison::Less, false) => starts.push(next),
                (Comparison::Less, true) | (Comparison::Greater, false) => ends.push(limit),
                (Comparison::LessOrEq, true) | (Comparison::GreaterOrEq, false) => ends.push(next),
                _ => {}
            }
        }
        let fills = self.aggregates.iter().map(|(column, aggregate)| {
            let asked = fills.iter().find(|(other, ..)| other == column).map(|(_, fill, _)| *fill);
            let empty = if aggregate.empty_value().is_null() { Fill::Null } else { Fill::Zero };
            (*column, asked.unwrap_or(empty))
        });
        Ok(Some(GapFill {
            bucket,
            grid,
            start: start.or(starts.into_iter().max()),
            end: end.or(ends.into_iter().min()),
            fills: fills.collect(),
        }))
    }
}
