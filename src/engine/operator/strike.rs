use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Bag, Batch, Map, Row, consolidate, pick};

/// The candidates of a `COLLAPSE` or a `LEFT JOIN`, less those whose call failed.
///
/// This is all there is to failover. The binding operator sends a failed candidate's key to the
/// second input, its rows are retracted, and the operators between the two judge the group again
/// as they would after any other deletion.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Strike {
    key: Vec<usize>,
    candidates: Map<Row, Bag>,
    struck: Bag,
}

impl Strike {
    pub fn new(key: Vec<usize>) -> Self {
        Self { key, candidates: Map::default(), struck: Bag::default() }
    }

    fn pass(&mut self, row: Row, weight: i64, output: &mut Batch) {
        if weight == 0 {
            return;
        }
        let key = pick(&row, &self.key);
        let rows = self.candidates.entry(key.clone()).or_default();
        rows.add(row.clone(), weight);
        if rows.is_empty() {
            self.candidates.swap_remove(&key);
        }
        output.push((row, weight));
    }
}

impl Operator for Strike {
    fn step(&mut self, [changes, strikes]: Inputs, _: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        for (row, weight) in consolidate(changes) {
            let already_gone = self.struck.count(&row).min(-weight.min(0));
            self.struck.add(row.clone(), -already_gone);
            self.pass(row, weight + already_gone, &mut output);
        }
        for (key, mut remaining) in strikes {
            for (row, copies) in self.candidates.get(&key).map(Bag::to_batch).unwrap_or_default() {
                let copies = copies.min(remaining);
                remaining -= copies;
                self.struck.add(row.clone(), copies);
                self.pass(row, -copies, &mut output);
            }
        }
        output
    }
}
