use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, consolidate};
use crate::plan::Combination;

/// `EXCEPT` and `INTERSECT`: each row as often as its counts on the two sides call for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Combine {
    combination: Combination,
    counts: Map<Row, [i64; 2]>,
}

impl Combine {
    pub fn new(combination: Combination) -> Self {
        Self { combination, counts: Map::default() }
    }
}

fn copies(combination: Combination, [left, right]: [i64; 2]) -> i64 {
    match combination {
        Combination::ExceptAll => (left - right).max(0),
        Combination::Except => i64::from(left > 0 && right == 0),
        Combination::IntersectAll => left.min(right),
        Combination::Intersect => i64::from(left > 0 && right > 0),
    }
}

impl Operator for Combine {
    fn step(&mut self, inputs: Inputs, _: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        for (side, changes) in inputs.into_iter().enumerate() {
            for (row, weight) in changes {
                let counts = self.counts.entry(row.clone()).or_default();
                let before = copies(self.combination, *counts);
                counts[side] += weight;
                let change = copies(self.combination, *counts) - before;
                if *counts == [0, 0] {
                    self.counts.swap_remove(&row);
                }
                output.extend((change != 0).then_some((row, change)));
            }
        }
        consolidate(output)
    }
}
