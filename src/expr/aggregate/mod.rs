//! Aggregates, whose accumulators take rows in and give them back.
//!
//! An accumulator's value depends only on the rows that it holds, not on any that came and went.

mod accumulator;
mod bag;
mod exact;
mod mode;
mod percentile;
mod regression;
mod sequence;
mod subtotal;
mod sums;
mod table;
mod time_weighted;

use std::fmt;

pub use accumulator::Accumulator;
#[cfg(test)]
pub use table::AGGREGATES;
pub(super) use table::{Definition, Takes, find};
pub use table::{is_aggregate, names};
use transom_sdk::{Interval, Type, Value};

use super::display::write_list;
use super::{Expr, SortKey};

/// A checked call of an aggregate function. It ignores rows whose argument is NULL, except in
/// `array_agg`.
#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate<C> {
    pub(super) kind: Kind,
    pub(super) argument: Expr<C>,
    /// The argument's type.
    pub(super) input: Type,
    /// The fraction of a percentile, the separator of `string_agg`, the x of a regression, or the
    /// range of an integral's window.
    pub(super) parameter: Option<Expr<C>>,
    pub(super) is_distinct: bool,
    pub(super) order: Vec<SortKey<C>>,
    pub(super) filter: Option<Expr<C>>,
    /// Whether no row will ever be taken back.
    pub(super) only_grows: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    StddevSamp,
    StddevPop,
    VarSamp,
    VarPop,
    Median,
    PercentileCont,
    PercentileDisc,
    BoolAnd,
    BoolOr,
    ArrayAgg,
    StringAgg,
    TimeWeightedAvg,
    Integral,
    /// These two are bound as [`Self::First`].
    ArgMin,
    ArgMax,
    Mode,
    RegrSlope,
    /// The value of a scalar subquery.
    Only,
    Subtotal,
    MergedSum,
    MergedAvg,
}

/// What each is called in a stored plan.
const STORED_NAMES: [(Kind, &str); 26] = [
    (Kind::Count, "count"),
    (Kind::Sum, "sum"),
    (Kind::Avg, "avg"),
    (Kind::Min, "min"),
    (Kind::Max, "max"),
    (Kind::First, "first"),
    (Kind::Last, "last"),
    (Kind::StddevSamp, "stddevsamp"),
    (Kind::StddevPop, "stddevpop"),
    (Kind::VarSamp, "varsamp"),
    (Kind::VarPop, "varpop"),
    (Kind::Median, "median"),
    (Kind::PercentileCont, "percentilecont"),
    (Kind::PercentileDisc, "percentiledisc"),
    (Kind::BoolAnd, "booland"),
    (Kind::BoolOr, "boolor"),
    (Kind::ArrayAgg, "arrayagg"),
    (Kind::StringAgg, "stringagg"),
    (Kind::TimeWeightedAvg, "timeweightedavg"),
    (Kind::Integral, "integral"),
    (Kind::Mode, "mode"),
    (Kind::RegrSlope, "regrslope"),
    (Kind::Only, "only"),
    (Kind::Subtotal, "subtotal"),
    (Kind::MergedSum, "mergedsum"),
    (Kind::MergedAvg, "mergedavg"),
];

impl Kind {
    pub(super) fn stored_name(self) -> &'static str {
        STORED_NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    pub(super) fn from_stored_name(name: &str) -> Option<Self> {
        STORED_NAMES.iter().find(|(_, other)| *other == name).map(|(kind, _)| *kind)
    }
}

impl<C> Aggregate<C> {
    /// The value of a group's one row. More rows are a fault.
    pub fn only(argument: Expr<C>, ty: Option<Type>) -> Self {
        let (kind, input, order) = (Kind::Only, ty.unwrap_or(Type::Text), Vec::new());
        Self {
            kind,
            argument,
            input,
            parameter: None,
            is_distinct: false,
            order,
            filter: None,
            only_grows: false,
        }
    }

    /// How many of the rows that pass `filter` have an `argument`, which is a truth value.
    pub fn count(argument: Expr<C>, filter: Option<Expr<C>>) -> Self {
        Self { kind: Kind::Count, filter, ..Self::only(argument, Some(Type::Boolean)) }
    }

    /// `max`, or else `min`.
    pub fn extreme(argument: Expr<C>, ty: Type, is_max: bool) -> Self {
        Self { kind: if is_max { Kind::Max } else { Kind::Min }, ..Self::only(argument, Some(ty)) }
    }

    /// Whether it is [`Self::only`].
    pub fn is_scalar_subquery(&self) -> bool {
        self.kind == Kind::Only
    }

    /// Whether it has a value whenever a row has one, unless that value is too large.
    pub fn can_overflow(&self) -> bool {
        matches!(self.kind, Kind::Sum | Kind::ArrayAgg | Kind::StringAgg | Kind::Integral)
    }

    /// Whether it is `integral`, which the planner completes from the ends of its window.
    pub fn is_integral(&self) -> bool {
        self.kind == Kind::Integral
    }

    /// The area between the first reading and the last, the times of those two, and the last value.
    /// Unless they are `of_history`, readings go by arrival, which a step of the clock does not upset.
    pub fn parts_of_integral(&self, range: Interval, of_history: bool) -> [Self; 4]
    where
        C: Clone,
    {
        let is_reading = Expr::Not(Expr::IsNull(self.argument.clone().into()).into());
        let filter = Expr::And(self.filter.iter().cloned().chain([is_reading]).collect());
        let time = |is_max| Self {
            filter: Some(filter.clone()),
            ..Self::extreme(self.order[0].expr.clone(), Type::Timestamp, is_max)
        };
        let order = self.order[usize::from(!of_history)..].to_vec();
        let area = Self { parameter: Some(Expr::Literal(range.into())), ..self.clone() };
        [area, time(false), time(true), Self { kind: Kind::Last, order, ..self.clone() }]
    }

    /// The name of its function, and never an alias.
    pub fn name(&self) -> &'static str {
        self.kind.name()
    }

    /// What it aggregates, and the type of that.
    pub fn argument(&self) -> (&Expr<C>, Type) {
        (&self.argument, self.input)
    }

    pub fn is_distinct(&self) -> bool {
        self.is_distinct
    }

    pub fn filter(&self) -> Option<&Expr<C>> {
        self.filter.as_ref()
    }

    /// Promises that no row will be taken back, so that only the leading one need be remembered.
    pub fn never_retract(&mut self) {
        self.only_grows = true;
    }

    /// The expressions that it evaluates for each row.
    pub fn exprs(&self) -> Vec<&Expr<C>> {
        let order = self.order.iter().map(|key| &key.expr);
        let arguments = [&self.argument].into_iter().chain(&self.parameter);
        arguments.chain(order).chain(&self.filter).collect()
    }

    /// [`Self::exprs`], to be changed.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr<C>> {
        let order = self.order.iter_mut().map(|key| &mut key.expr);
        let arguments = [&mut self.argument].into_iter().chain(&mut self.parameter);
        arguments.chain(order).chain(&mut self.filter).collect()
    }

    /// The same aggregate over other columns.
    pub fn map_columns<D>(&self, rename: &mut impl FnMut(&C) -> D) -> Aggregate<D> {
        Aggregate {
            kind: self.kind,
            argument: self.argument.map_columns(rename),
            input: self.input,
            parameter: self.parameter.as_ref().map(|expr| expr.map_columns(rename)),
            is_distinct: self.is_distinct,
            order: self.order.iter().map(|key| key.map_columns(rename)).collect(),
            filter: self.filter.as_ref().map(|expr| expr.map_columns(rename)),
            only_grows: self.only_grows,
        }
    }

    /// Whether its state grows with the rows.
    pub fn keeps_rows(&self) -> bool {
        use Kind::*;
        let is_summed = matches!(
            self.kind,
            Count | Sum | Avg | StddevSamp | StddevPop | VarSamp | VarPop | BoolAnd | BoolOr
        ) || matches!(self.kind, Subtotal | MergedSum | MergedAvg | RegrSlope);
        let keeps_leader = self.only_grows && matches!(self.kind, Min | Max | First | Last);
        self.is_distinct || !(is_summed || keeps_leader)
    }

    /// Whether its value is that of one leading row, so that a row that is outdone has no bearing on it.
    pub fn selects(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Min | Max | First | Last | BoolAnd | BoolOr)
    }

    /// Its value over no rows.
    pub fn empty_value(&self) -> Value {
        if self.kind == Kind::Count { Value::Integer(0) } else { Value::Null }
    }
}

impl<C: fmt::Display> fmt::Display for Aggregate<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}", self.kind.name(), if self.is_distinct { "DISTINCT " } else { "" })?;
        match (self.kind, self.is_distinct, &self.argument) {
            (Kind::Count, false, Expr::Literal(value)) if !value.is_null() => f.write_str("*")?,
            _ => write_list(f, [&self.argument].into_iter().chain(&self.parameter), ", ")?,
        }
        if !self.order.is_empty() {
            f.write_str(" ORDER BY ")?;
            write_list(f, &self.order, ", ")?;
        }
        f.write_str(")")?;
        self.filter.iter().try_for_each(|filter| write!(f, " FILTER (WHERE {filter})"))
    }
}
