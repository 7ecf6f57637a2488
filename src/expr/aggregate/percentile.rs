use transom_sdk::{Interval, Value};

use super::bag::Bag;
use crate::expr::interval::{IntervalSum, scale};
use crate::expr::outcome::Outcome;

/// Values kept in two halves that meet at the wanted rank.
#[derive(Debug, Clone)]
pub struct Percentile {
    fraction: f64,
    interpolates: bool,
    /// Its largest value is the percentile, or the one before it.
    lower: Half,
    upper: Half,
}

#[derive(Debug, Clone, Default)]
struct Half {
    values: Bag<Value>,
    count: i64,
}

impl Half {
    fn add(&mut self, value: Value, copies: i64) {
        self.values.add(value, copies);
        self.count = self.count.wrapping_add(copies);
    }

    /// Hands over up to `wanted` copies of a value.
    fn give(&mut self, value: Value, wanted: i64, other: &mut Self) {
        let copies = self.values.copies(&value).min(wanted);
        self.add(value.clone(), -copies);
        other.add(value, copies);
    }
}

impl Percentile {
    pub fn new(fraction: f64, interpolates: bool) -> Self {
        Self { fraction, interpolates, lower: Half::default(), upper: Half::default() }
    }

    pub fn add(&mut self, value: Value, weight: i64) {
        if weight < 0 {
            // Copies of the value at which the halves meet may be in both.
            let from_lower = weight.max(-self.lower.values.copies(&value));
            self.lower.add(value.clone(), from_lower);
            self.upper.add(value, weight - from_lower);
        } else if self.lower.values.last().is_some_and(|largest| value <= *largest) {
            self.lower.add(value, weight);
        } else {
            self.upper.add(value, weight);
        }
        self.rebalance();
    }

    pub fn value(&self) -> Outcome<Value> {
        let Some(below) = self.lower.values.last() else { return Ok(Value::Null) };
        let part = self.position().fract();
        match (below, self.upper.values.first().filter(|_| self.interpolates)) {
            (&Value::Float(a), Some(&Value::Float(b))) => Ok(between(a, b, part).into()),
            (&Value::Interval(a), Some(&Value::Interval(b))) => between_intervals(a, b, part),
            _ => Ok(below.clone()),
        }
    }

    fn count(&self) -> i64 {
        self.lower.count.saturating_add(self.upper.count)
    }

    /// Where the interpolated percentile lies among the sorted values, counting from 0.
    fn position(&self) -> f64 {
        self.fraction * (self.count() as f64 - 1.0)
    }

    fn rebalance(&mut self) {
        let rank = match self.interpolates {
            true => self.position().floor() + 1.0,
            false => (self.fraction * self.count() as f64).ceil(),
        };
        let rank = (rank as i64).max(1).min(self.count());
        while let surplus @ 1.. = self.lower.count.saturating_sub(rank)
            && let Some(largest) = self.lower.values.last().cloned()
        {
            self.lower.give(largest, surplus, &mut self.upper);
        }
        while let shortage @ 1.. = rank.saturating_sub(self.lower.count)
            && let Some(smallest) = self.upper.values.first().cloned()
        {
            self.upper.give(smallest, shortage, &mut self.lower);
        }
    }

    pub fn halves(&self) -> [&Bag<Value>; 2] {
        [&self.lower.values, &self.upper.values]
    }
}

fn between(a: f64, b: f64, part: f64) -> f64 {
    if (b - a).is_finite() { a + (b - a) * part } else { a * (1.0 - part) + b * part }
}

fn between_intervals(a: Interval, b: Interval, part: f64) -> Outcome<Value> {
    let step = scale(IntervalSum::from(b).plus(a, -1).total()?, |x| x * part)?;
    IntervalSum::from(a).plus(step, 1).total().map(Value::from)
}
