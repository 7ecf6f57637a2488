use transom_sdk::Value;

use super::bag::Bag;
use super::exact::Exact;
use super::sequence::Item;
use super::sums::finite;
use crate::expr::SortValue;
use crate::expr::calendar::SECOND;
use crate::expr::outcome::Outcome;

/// Readings in order of time, and the area under the steps that they make.
#[derive(Debug, Clone)]
pub struct TimeWeighted {
    readings: Bag<Item>,
    area: Exact,
    /// Readings that are further apart have a step of the clock between them, and add no area.
    longest_gap: i128,
}

/// A reading's time in nanoseconds, and its value.
fn point(item: &Item) -> Option<(i128, f64)> {
    match (item.order.first().map(SortValue::value)?, &item.value) {
        (Value::Timestamp(at), Value::Float(x)) => Some((at.nanos().into(), *x)),
        _ => None,
    }
}

impl TimeWeighted {
    /// `range` is that of the readings' window, if they are in one.
    pub fn new(range: Option<&Value>) -> Self {
        let longest_gap = match range {
            // Days and months can be longer than their nominal length.
            Some(Value::Interval(range)) => 2 * range.nominal_nanos(),
            _ => i128::MAX,
        };
        Self { readings: Bag::default(), area: Exact::default(), longest_gap }
    }

    /// In value × seconds.
    pub fn area(&self) -> Outcome<Value> {
        let area = |_| finite(self.area.divided_by(SECOND.into()));
        self.readings.first().map_or(Ok(Value::Null), area)
    }

    pub fn add(&mut self, item: Item, weight: i64) {
        let Some(reading) = point(&item) else { return };
        let (before, after) = self.readings.neighbours(&item);
        let (before, after) = (before.and_then(point), after.and_then(point));
        let sign = self.readings.add(item, weight);
        self.add_step(before, Some(reading), sign);
        self.add_step(Some(reading), after, sign);
        self.add_step(before, after, -sign);
    }

    pub fn value(&self) -> Value {
        match (self.readings.first().and_then(point), self.readings.last().and_then(point)) {
            (Some((start, _)), Some((end, _))) if start < end => {
                self.area.divided_by(end - start).into()
            }
            (_, last) => last.map(|(_, x)| x).into(),
        }
    }

    fn add_step(&mut self, from: Option<(i128, f64)>, to: Option<(i128, f64)>, sign: i64) {
        if let (Some((start, x)), Some((end, _))) = (from, to)
            && end - start <= self.longest_gap
        {
            self.area.add_product(&Exact::multiple(x, sign), &(end - start).into());
        }
    }

    pub fn readings(&self) -> &Bag<Item> {
        &self.readings
    }
}
