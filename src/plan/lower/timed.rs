//! `now()` among rows that stay and have no time of their own, where it is the present.
//!
//! A comparison with it is solved for `now()`, which tells when it will change. It then becomes a
//! column that [`Op::Timed`](crate::plan::Op::Timed) keeps up to date.

use transom_sdk::{Interval, Type, Value, Zone};

use super::joins::Input;
use super::providers::Provider;
use super::{Builder, Clauses, Select};
use crate::expr::calendar::SECOND;
use crate::expr::{Comparison, Typed, built_in};
use crate::plan::{Expr, RelationKind};
use crate::sql::Span;

/// The conditions of joins, unless the rows of some input do not stay.
fn conditions_among_tables(inputs: &mut [Input]) -> Option<Vec<&mut Expr>> {
    let (mut inputs, mut conditions) = (Vec::from_iter(inputs), Vec::new());
    while let Some(input) = inputs.pop() {
        match input {
            Input::Join(join) => {
                conditions.extend(&mut join.conditions);
                inputs.extend([&mut join.left, &mut join.right]);
            }
            Input::Rows(rows) if rows.relation_kind() != RelationKind::Table => return None,
            Input::Stream(..) => return None,
            Input::Unnest { array, .. } => conditions.push(array),
            Input::Rows(_) | Input::Services(_) | Input::Nothing => {}
        }
    }
    Some(conditions)
}

impl Builder<'_> {
    /// Has `now()` follow the clock throughout a `SELECT` that reads only tables.
    pub(super) fn follow_clock(&mut self, select: &mut Select) {
        let Select { inputs, conditions, grouping, clauses } = select;
        let has_now = self.providers.iter().any(|(column, _)| self.place_of_now(&column).is_some());
        let is_present = has_now && self.providers.instants.is_empty();
        let Some(mut exprs) = conditions_among_tables(inputs).filter(|_| is_present) else {
            return;
        };
        exprs.extend(conditions.iter_mut().chain(clauses.exprs_mut()));
        if let Some(grouping) = grouping {
            exprs.extend(grouping.aggregates.iter_mut().flat_map(|(_, it)| it.exprs_mut()));
            let order = grouping.collapse.iter_mut().flat_map(|collapse| &mut collapse.order);
            exprs.extend(order.map(|key| &mut key.expr));
        }
        let mut bindings = std::mem::take(&mut self.calls.bindings);
        let mut providers: Vec<_> = self.providers.iter().map(|(a, b)| (a, b.clone())).collect();
        exprs.extend(providers.iter_mut().filter_map(|(_, provider)| provider.expr_mut()));
        exprs.into_iter().chain(&mut bindings).for_each(|expr| self.put_in_present(expr));
        providers.into_iter().for_each(|(column, it)| self.providers.insert(column, it));
        self.calls.bindings = bindings;
    }

    /// The same for the clauses that read groups, which have no time of their own either.
    pub(super) fn follow_clock_in_groups(&mut self, clauses: &mut Clauses) {
        clauses.exprs_mut().for_each(|expr| self.put_in_present(expr));
    }

    fn put_in_present(&mut self, expr: &mut Expr) {
        self.put_in_clocks(expr);
        self.put_in_timers(expr);
    }

    fn put_in_timers(&mut self, expr: &mut Expr) {
        expr.children_mut().into_iter().for_each(|child| self.put_in_timers(child));
        let Expr::Compare(how, left, right) = expr else { return };
        let solved = match [&*left, &*right].map(|side| self.reads_now(side)) {
            [true, false] => self.solve(left, (**right).clone(), true),
            [false, true] => self.solve(right, (**left).clone(), false),
            _ => None,
        };
        let Some(Solved { clock, edge, is_clock_left }) = solved else { return };
        let edge = self.providers.computed(self.draft, edge);
        let [left, right] =
            if is_clock_left { [clock, Expr::Column(edge)] } else { [Expr::Column(edge), clock] };
        let how = if *how == Comparison::AsLong { Comparison::Eq } else { *how };
        let condition = Expr::Compare(how, left.into(), right.into());
        *expr = Expr::Column(self.providers.timed(self.draft, condition));
    }

    fn reads_now(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|column| self.place_of_now(column).is_some())
    }

    /// Moves all that stands beside `now()` in `side` over to `other`.
    fn solve(&self, side: &Expr, other: Expr, is_left: bool) -> Option<Solved> {
        let solved = |clock, edge| Some(Solved { clock, edge, is_clock_left: is_left });
        let (function, [a, b]) = match side {
            Expr::Column(_) => return solved(Expr::Now, other),
            Expr::Cast(now, Type::Time) if matches!(**now, Expr::Column(_)) => {
                return solved(Expr::Cast(Expr::Now.into(), Type::Time), other);
            }
            Expr::Call(function, arguments) => {
                (function, <&[_; 2]>::try_from(&arguments[..]).ok()?)
            }
            _ => return None,
        };
        let types = [function.parameter_type(0)?, function.parameter_type(1)?];
        let other = match (function.name(), types) {
            ("date_part", [_, Type::Interval]) if *a == Expr::Literal("epoch".into()) => {
                return self.solve(b, seconds(Typed::new(other, Type::Float))?.expr, is_left);
            }
            // Between timestamps, a day is 24 hours.
            ("-", [Type::Timestamp, Type::Timestamp]) => {
                seconds(apply("/", Typed::new(other, Type::Interval), one_second())?)?
            }
            (_, [Type::Timestamp, Type::Interval] | [Type::Interval, Type::Timestamp]) => {
                Typed::new(other, Type::Timestamp)
            }
            (_, [Type::Interval, Type::Interval]) => Typed::new(other, Type::Interval),
            _ => return None,
        };
        let operand = |place: usize| Typed::new([a, b][place].clone(), types[place]);
        match (function.name(), self.reads_now(a), self.reads_now(b)) {
            ("+", true, false) => self.solve(a, apply("-", other, operand(1))?.expr, is_left),
            ("+", false, true) => self.solve(b, apply("-", other, operand(0))?.expr, is_left),
            ("-", true, false) => self.solve(a, apply("+", other, operand(1))?.expr, is_left),
            ("-", false, true) => self.solve(b, apply("-", operand(0), other)?.expr, !is_left),
            _ => None,
        }
    }
}

/// The two sides of a comparison that has been solved.
struct Solved {
    /// The present time, or the present time of day.
    clock: Expr,
    edge: Expr,
    is_clock_left: bool,
}

impl Provider {
    fn expr_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Computed(expr) | Self::Collapsed(expr) | Self::Binding(expr, _) => Some(expr),
            _ => None,
        }
    }
}

fn apply(operator: &str, left: Typed, right: Typed) -> Option<Typed> {
    built_in(operator, [left, right], Span::default(), &Zone::UTC).ok()
}

fn one_second() -> Typed {
    Typed::new(Expr::Literal(Value::Interval(Interval::from_nanos(SECOND))), Type::Interval)
}

fn seconds(count: Typed) -> Option<Typed> {
    apply("*", count, one_second())
}
