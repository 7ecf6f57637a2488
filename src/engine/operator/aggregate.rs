use serde::{Deserialize, Serialize};
use transom_sdk::Value;

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, key_of, place_of, remove_places};
use crate::expr::aggregate::{Accumulator, Aggregate};

/// A row per group: its key, then its aggregates. With no aggregates this is `DISTINCT`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Aggregation {
    key: Vec<usize>,
    aggregates: Vec<Aggregate<usize>>,
    /// Whether there is one group, which has its row even while it is empty.
    is_total: bool,
    groups: Map<Row, Group>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Group {
    rows: i64,
    accumulators: Vec<Accumulator>,
    shown: Option<Row>,
    is_touched: bool,
}

impl Aggregation {
    pub fn new(key: Vec<usize>, aggregates: Vec<Aggregate<usize>>, is_total: bool) -> Self {
        Self { key, aggregates, is_total, groups: Map::default() }
    }

    fn touch(&mut self, key: &[Value], touched: &mut Vec<usize>) -> usize {
        let place = place_of(&mut self.groups, key, || Group {
            rows: 0,
            accumulators: self.aggregates.iter().map(Accumulator::new).collect(),
            shown: None,
            is_touched: false,
        });
        if !std::mem::replace(&mut self.groups[place].is_touched, true) {
            touched.push(place);
        }
        place
    }

    /// Brings a group's row up to date, and says whether it has one.
    fn show(&mut self, place: usize, cx: &mut Context<'_>, output: &mut Batch) -> bool {
        let Some((key, group)) = self.groups.get_index_mut(place) else { return false };
        group.is_touched = false;
        let row = (group.rows > 0 || self.is_total).then(|| {
            let accumulators = group.accumulators.iter().zip(&self.aggregates);
            let values = accumulators
                .map(|(accumulator, aggregate)| accumulator.value(aggregate, cx.env(1)));
            key.iter().cloned().chain(values).collect::<Row>()
        });
        if row != group.shown {
            output.extend(std::mem::replace(&mut group.shown, row.clone()).map(|old| (old, -1)));
            output.extend(row.map(|new| (new, 1)));
        }
        group.shown.is_some()
    }
}

impl Operator for Aggregation {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = Vec::new();
        if self.is_total && self.groups.is_empty() {
            self.touch(&[], &mut touched);
        }
        for (row, weight) in changes.drain(..) {
            let place = self.touch(&key_of(&row, &self.key), &mut touched);
            let group = &mut self.groups[place];
            group.rows += weight;
            for (accumulator, aggregate) in group.accumulators.iter_mut().zip(&self.aggregates) {
                accumulator.update(aggregate, &row, weight, cx.env(weight));
            }
        }
        let (mut output, mut emptied) = (changes, touched);
        emptied.retain(|place| !self.show(*place, cx, &mut output));
        remove_places(&mut self.groups, emptied);
        output
    }
}
