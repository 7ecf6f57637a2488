//! The aggregates that need only running totals.

use transom_sdk::{Type, Value};

use super::Kind;
use super::exact::Exact;
use crate::expr::interval::IntervalSum;
use crate::expr::outcome::{NoValue, Outcome, overflow};

/// A count of values and their total.
#[derive(Debug, Clone)]
pub struct Sums {
    count: i64,
    total: Total,
}

#[derive(Debug, Clone)]
enum Total {
    Unwanted,
    Trues(i64),
    /// Wide enough to pass out of an INTEGER's range and come back.
    Integers(i128),
    Floats(Exact),
    Intervals(Box<IntervalSum>),
    Moments(Box<Moments>),
}

#[derive(Debug, Clone, Default)]
struct Moments {
    sum: Exact,
    squares: Exact,
}

impl Sums {
    pub fn new(kind: Kind, input: Type) -> Self {
        let total = match (kind, input) {
            (Kind::Count, _) => Total::Unwanted,
            (Kind::BoolAnd | Kind::BoolOr, _) => Total::Trues(0),
            (Kind::Sum | Kind::Avg, Type::Integer) => Total::Integers(0),
            (Kind::Sum | Kind::Avg, Type::Interval) => Total::Intervals(Box::default()),
            (Kind::Sum | Kind::Avg, _) => Total::Floats(Exact::default()),
            _ => Total::Moments(Box::default()),
        };
        Self { count: 0, total }
    }

    pub fn add(&mut self, value: &Value, weight: i64) {
        self.count = self.count.wrapping_add(weight);
        match (&mut self.total, value) {
            (Total::Trues(trues), Value::Boolean(true)) => *trues = trues.wrapping_add(weight),
            (Total::Integers(sum), &Value::Integer(n)) => {
                *sum = sum.wrapping_add(i128::from(n) * i128::from(weight));
            }
            (Total::Floats(sum), &Value::Float(x)) => sum.add(x, weight),
            (Total::Intervals(sum), &Value::Interval(length)) => **sum = sum.plus(length, weight),
            (Total::Moments(moments), &Value::Float(x)) => {
                moments.sum.add(x, weight);
                moments.squares.add_product(&Exact::multiple(x, weight), &Exact::multiple(x, 1));
            }
            _ => {}
        }
    }

    pub fn value(&self, kind: Kind) -> Outcome<Value> {
        let count = self.count;
        match (&self.total, kind) {
            (Total::Unwanted, _) => Ok(count.into()),
            _ if count <= 0 => Ok(Value::Null),
            (Total::Trues(trues), Kind::BoolAnd) => Ok((*trues == count).into()),
            (Total::Trues(trues), _) => Ok((*trues > 0).into()),
            (Total::Integers(sum), Kind::Avg) => finite(*sum as f64 / count as f64),
            (Total::Integers(sum), _) => {
                i64::try_from(*sum).map(Value::from).map_err(|_| overflow())
            }
            (Total::Floats(sum), Kind::Avg) => finite(sum.divided_by(count.into())),
            (Total::Floats(sum), _) => finite(sum.divided_by(1)),
            (Total::Intervals(sum), Kind::Avg) => sum.divided_by(count).map(Value::from),
            (Total::Intervals(sum), _) => sum.total().map(Value::from),
            (Total::Moments(moments), _) => finite(moments.spread(kind, count)?),
        }
    }

    /// Gives its totals, with its count.
    pub fn save(&self, save: &mut dyn FnMut(Vec<Value>, i64)) {
        let totals = match &self.total {
            Total::Unwanted => Vec::new(),
            Total::Trues(trues) => vec![save_integer((*trues).into())],
            Total::Integers(sum) => vec![save_integer(*sum)],
            Total::Floats(sum) => vec![sum.save()],
            Total::Intervals(sum) => [sum.months, sum.days, sum.nanos].map(save_integer).into(),
            Total::Moments(moments) => vec![moments.sum.save(), moments.squares.save()],
        };
        save(totals, self.count);
    }

    /// Adds saved totals, `weight` times. An edit may have changed its input from one type of number
    /// to the other.
    pub fn merge(&mut self, totals: &[Value], count: i64, weight: i64) -> Option<()> {
        let integer = |index| restore_integer(totals.get(index)?);
        let exact = |index| Exact::restore(totals.get(index)?);
        let add =
            |sum: &mut i128, more: i128| *sum = sum.wrapping_add(more.wrapping_mul(weight.into()));
        let add_exact = |sum: &mut Exact, more| sum.add_product(&more, &i128::from(weight).into());
        match &mut self.total {
            Total::Unwanted => {}
            Total::Trues(trues) => *trues += i64::try_from(integer(0)?).ok()? * weight,
            Total::Integers(sum) => {
                add(sum, integer(0).or_else(|| Some(exact(0)?.divided_by(1).round() as i128))?)
            }
            Total::Floats(sum) => add_exact(sum, exact(0).or_else(|| Some(integer(0)?.into()))?),
            Total::Intervals(sum) => {
                add(&mut sum.months, integer(0)?);
                add(&mut sum.days, integer(1)?);
                add(&mut sum.nanos, integer(2)?);
            }
            Total::Moments(moments) => {
                add_exact(&mut moments.sum, exact(0)?);
                add_exact(&mut moments.squares, exact(1)?);
            }
        }
        self.count = self.count.wrapping_add(count.wrapping_mul(weight));
        Some(())
    }
}

impl Moments {
    /// The variance, (n Σx² − (Σx)²) / n², or its like. It is exact up to the division.
    fn spread(&self, kind: Kind, count: i64) -> Outcome<f64> {
        let count = i128::from(count);
        let is_sample = matches!(kind, Kind::VarSamp | Kind::StddevSamp);
        let divisor = match count * (count - i128::from(is_sample)) {
            0 => return Err(NoValue::Null),
            divisor if divisor > 1 << 94 => return Err(overflow()),
            divisor => divisor,
        };
        let (mut numerator, mut negated_sum) = (Exact::default(), Exact::default());
        negated_sum.add_product(&self.sum, &(-1).into());
        numerator.add_product(&self.squares, &count.into());
        numerator.add_product(&self.sum, &negated_sum);
        let variance = numerator.divided_by(divisor);
        Ok(if matches!(kind, Kind::VarSamp | Kind::VarPop) { variance } else { variance.sqrt() })
    }
}

pub fn finite(x: f64) -> Outcome<Value> {
    if x.is_finite() { Ok(x.into()) } else { Err(overflow()) }
}

/// A sum is stored as text, since it may be too large for an INTEGER.
pub fn save_integer(sum: i128) -> Value {
    sum.to_string().into()
}

pub fn restore_integer(saved: &Value) -> Option<i128> {
    saved.as_text()?.parse().ok()
}
