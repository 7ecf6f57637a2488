//! The aggregates that need only running totals.

use serde::{Deserialize, Serialize};
use transom_sdk::{Type, Value};

use super::Kind;
use super::exact::Exact;
use crate::expr::interval::IntervalSum;
use crate::expr::outcome::{NoValue, Outcome, overflow};

/// A count of values and their total.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sums {
    count: i64,
    total: Total,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Total {
    Unwanted,
    Trues(i64),
    /// Wide enough to pass out of an INTEGER's range and come back.
    Integers(i128),
    Floats(Exact),
    Intervals(Box<IntervalSum>),
    Moments(Box<Moments>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
