use std::collections::BTreeMap;

use transom_sdk::{Value, Zone};

use super::ROUNDING;
use crate::engine::batch::{Batch, Map, Row, negate, pick};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::Item;
use crate::expr::Env;
use crate::expr::calendar;

/// `[RANGE r ON c BY k]`: each key's rows with c in (greatest − r, greatest].
#[derive(Debug, Clone)]
pub struct ByValue {
    key: Vec<usize>,
    column: usize,
    range: Value,
    partitions: Map<Row, BTreeMap<Value, Batch>>,
}

impl ByValue {
    pub fn new(key: Vec<usize>, column: usize, range: Value) -> Self {
        Self { key, column, range, partitions: Map::default() }
    }
}

/// Whether `value` is at least `range` behind `greatest`.
fn is_behind(value: &Value, greatest: &Value, range: &Value, zone: &Zone) -> bool {
    match (value, greatest, range) {
        (Value::Integer(value), Value::Integer(greatest), Value::Integer(range)) => {
            greatest.checked_sub(*range).is_some_and(|edge| *value <= edge)
        }
        (Value::Timestamp(value), Value::Timestamp(greatest), Value::Interval(range)) => {
            calendar::expiry(*value, *range, zone).is_some_and(|leaves| leaves <= *greatest)
        }
        _ => match (value.as_f64(), greatest.as_f64(), range.as_f64()) {
            (Some(value), Some(greatest), Some(range)) => {
                value < greatest && value <= greatest - range + ROUNDING * greatest.abs().max(range)
            }
            _ => false,
        },
    }
}

impl Operator for ByValue {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            let partitions = std::mem::take(&mut self.partitions).into_values();
            let rows: Batch = partitions.flat_map(BTreeMap::into_values).flatten().collect();
            return negate(&rows).collect();
        }
        let mut output = Batch::new();
        for (row, weight) in arrivals.into_iter().filter(|(row, _)| !row[self.column].is_null()) {
            let rows = self.partitions.entry(pick(&row, &self.key)).or_default();
            rows.entry(row[self.column].clone()).or_default().push((row.clone(), weight));
            output.push((row, weight));
            let greatest = rows.keys().next_back().cloned().unwrap_or_default();
            while let Some(least) = rows.first_entry()
                && is_behind(least.key(), &greatest, &self.range, cx.zone())
            {
                output.extend(negate(&least.remove()));
            }
        }
        output
    }

    fn save(&self, save: Save<'_>) {
        let rows = self.partitions.values().flat_map(BTreeMap::values).flatten();
        rows.for_each(|(row, copies)| save(Item::row(row, *copies)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { row, copies, .. } in items {
            let rows = self.partitions.entry(pick(&row, &self.key)).or_default();
            rows.entry(row[self.column].clone()).or_default().push((row, copies));
        }
    }
}
