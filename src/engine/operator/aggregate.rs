use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, pick};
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

    fn touch(&mut self, key: Row, touched: &mut Vec<Row>) -> usize {
        let entry = self.groups.entry(key.clone());
        let index = entry.index();
        let group = entry.or_insert_with(|| Group {
            rows: 0,
            accumulators: self.aggregates.iter().map(Accumulator::new).collect(),
            shown: None,
            is_touched: false,
        });
        if !std::mem::replace(&mut group.is_touched, true) {
            touched.push(key);
        }
        index
    }

    fn show(&mut self, key: &Row, cx: &mut Context<'_>, output: &mut Batch) {
        let Some(group) = self.groups.get_mut(key) else { return };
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
        if group.shown.is_none() {
            self.groups.swap_remove(key);
        }
    }
}

impl Operator for Aggregation {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = Vec::new();
        if self.is_total && self.groups.is_empty() {
            self.touch(Row::default(), &mut touched);
        }
        for (row, weight) in changes {
            let index = self.touch(pick(&row, &self.key), &mut touched);
            let group = &mut self.groups[index];
            group.rows += weight;
            for (accumulator, aggregate) in group.accumulators.iter_mut().zip(&self.aggregates) {
                accumulator.update(aggregate, &row, weight, cx.env(weight));
            }
        }
        let mut output = Batch::new();
        touched.iter().for_each(|key| self.show(key, cx, &mut output));
        output
    }
}
