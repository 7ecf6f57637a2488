//! "Today" and "this month", written with `now()`, for rows that are kept.
//!
//! `now()` is the time of the row at hand, so `at >= date_trunc('day', now())` would hold for every
//! row for ever. Where a row is compared with the present period, that period follows the clock, as
//! `current_date` does.

use transom_sdk::{Interval, Type, Value};

use super::joins::Input;
use super::providers::Provider;
use super::{Builder, Grouping};
use crate::expr::ColumnId;
use crate::expr::calendar::Grid;
use crate::plan::draft::Bound;
use crate::plan::{ClockFunction, Expr};
use crate::sql::{Diagnostic, Span};

const MINUTE: i64 = 60_000_000_000;

impl Builder<'_> {
    /// Has the conditions of a `SELECT` whose rows are kept follow the clock.
    pub(super) fn follow_periods(
        &mut self,
        inputs: &mut [Input],
        conditions: &mut [Expr],
        grouping: Option<&mut Grouping>,
    ) -> Bound<()> {
        let mut exprs: Vec<_> = conditions.iter_mut().collect();
        let mut inputs: Vec<_> = inputs.iter_mut().collect();
        while let Some(input) = inputs.pop() {
            if let Input::Join(join) = input {
                exprs.extend(&mut join.conditions);
                inputs.extend([&mut join.left, &mut join.right]);
            }
        }
        let aggregates = grouping.into_iter().flat_map(|grouping| &mut grouping.aggregates);
        exprs.extend(aggregates.flat_map(|(_, aggregate)| aggregate.exprs_mut()));
        exprs.retain(|expr| !self.calls.bindings.contains(expr));
        while let Some(expr) = exprs.pop() {
            if let Expr::Compare(_, left, right) = expr {
                self.compare_with_present(left, right)?;
                self.compare_with_present(right, left)?;
            }
            exprs.extend(expr.children_mut());
        }
        Ok(())
    }

    /// Where the text says `now()`, if that is what `column` is.
    pub(super) fn place_of_now(&self, column: &ColumnId) -> Option<Span> {
        if let Provider::Now(span) = self.providers.get(column)? { Some(*span) } else { None }
    }

    fn compare_with_present(&mut self, present: &mut Expr, other: &Expr) -> Bound<()> {
        let of_row = other.columns();
        if of_row.is_empty() || of_row.iter().any(|it| self.place_of_now(it).is_some()) {
            return Ok(());
        }
        self.put_in_clocks(present);
        let is_own_time = of_row.iter().all(|it| self.providers.instants == [*it]);
        let nows: Option<Vec<_>> =
            present.columns().iter().map(|it| self.place_of_now(it)).collect();
        let Some(&[span, ..]) = nows.as_deref().filter(|_| is_own_time) else { return Ok(()) };
        let message = "`now()` is the row's own time, so this would not change as time passes";
        Err(Diagnostic::error(span, message).with_help(
            "keep the recent rows with a window such as [RANGE 1 HOUR], find old ones with HELD FOR, \
             or compare with date_trunc('day', now())",
        ))
    }

    /// Replaces each `now()` of which `expr` reads only the period by the start of that period.
    pub(super) fn put_in_clocks(&mut self, expr: &mut Expr) {
        let grid = period_read_by(expr).and_then(Grid::new);
        for part in expr.children_mut() {
            match (&*part, grid) {
                (Expr::Column(now), Some(grid)) if self.place_of_now(now).is_some() => {
                    let is_it =
                        |it: &ColumnId| self.step_of_clock(it).and_then(Grid::new) == Some(grid);
                    let known = self.providers.iter().map(|(column, _)| column).find(is_it);
                    let start = known.unwrap_or_else(|| self.draft.column_like(*now));
                    self.providers.insert(start, Provider::Clock(ClockFunction::Today(grid)));
                    *part = Expr::Column(start);
                }
                _ => self.put_in_clocks(part),
            }
        }
    }

    fn step_of_clock(&self, column: &ColumnId) -> Option<Interval> {
        match self.providers.get(column)? {
            Provider::Clock(ClockFunction::Today(grid)) => Some((*grid).into()),
            _ => None,
        }
    }

    /// If `expr` is the start of the present day, month or the like: how far back that can lie.
    pub(super) fn age_of_period(&self, expr: &Expr) -> Option<Interval> {
        let period = match expr {
            Expr::Column(column) => self.step_of_clock(column)?,
            Expr::Cast(inner, _) => return self.age_of_period(inner),
            Expr::Call(function, all) => match (function.name(), &all[..]) {
                ("date", [inner]) => return self.age_of_period(inner),
                ("date_trunc" | "date_bin" | "time_bucket", [_, inner]) => {
                    let inner = inner.nodes().find(|part| !matches!(part, Expr::Cast(..)));
                    let Expr::Column(clock) = inner? else { return None };
                    self.step_of_clock(clock).and(period_read_by(expr))?
                }
                _ => return None,
            },
            _ => return None,
        };
        // A cast may cut it to its day, and no day is longer than two.
        Some(Interval { days: period.days.max(1).checked_add(1)?, ..period })
    }
}

/// The length of the period within which `expr` gives the same, whatever time it is given.
fn period_read_by(expr: &Expr) -> Option<Interval> {
    let (name, arguments) = match expr {
        Expr::Cast(_, Type::Date) => return period_of("day"),
        Expr::Call(function, arguments) => (function.name(), &arguments[..]),
        _ => return None,
    };
    let (period, zone) = match (name, arguments) {
        ("date_trunc", [unit, _, zone @ ..]) => (period_of(unit.as_literal()?.as_text()?)?, zone),
        ("date_part", [field, _, zone @ ..]) => {
            (period_of(field.as_literal()?.as_text()?)?.min(period_of("day")?), zone)
        }
        ("date_bin" | "time_bucket", [Expr::Literal(Value::Interval(length)), _]) => {
            return Some(*length).filter(|it| it.nominal_nanos() >= MINUTE.into());
        }
        ("date" | "day_of_year", [_, zone @ ..]) => (period_of("day")?, zone),
        (_, [_, zone @ ..]) => (period_of(name)?, zone),
        _ => return None,
    };
    // Zones are whole quarters of an hour apart.
    Some(if zone.is_empty() { period } else { period.min(Interval::from_nanos(15 * MINUTE)) })
}

fn period_of(unit: &str) -> Option<Interval> {
    let (months, days, minutes) = match unit.to_lowercase().trim_end_matches('s') {
        "minute" => (0, 0, 1),
        "hour" => (0, 0, 60),
        "day" | "dow" | "isodow" | "doy" | "isoyear" => (0, 1, 0),
        "week" => (0, 7, 0),
        "month" => (1, 0, 0),
        "quarter" => (3, 0, 0),
        "year" => (12, 0, 0),
        _ => return None,
    };
    Some(Interval { months, days, nanos: minutes * MINUTE })
}
