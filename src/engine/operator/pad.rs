use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, consolidate, extend, nulls};

/// Ends a `LEFT JOIN` on a virtual table: the rows that services served, and with NULLs the others.
///
/// The first input is the left side. The second is the served rows, each starting with its left row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pad {
    left_width: usize,
    padding: Row,
    /// For each left row, its copies on each input.
    counts: Map<Row, [i64; 2]>,
}

impl Pad {
    pub fn new(left_width: usize, width: usize) -> Self {
        Self { left_width, padding: nulls(width - left_width), counts: Map::default() }
    }
}

impl Operator for Pad {
    fn step(&mut self, [left, served]: Inputs, _: &mut Context<'_>) -> Batch {
        let unserved = |[left, served]: [i64; 2]| if served == 0 { left } else { 0 };
        let mut padded = Batch::new();
        for (side, changes) in [(1, &served), (0, &left)] {
            for (row, weight) in changes {
                let row = Row::from(&row[..self.left_width]);
                let counts = self.counts.entry(row.clone()).or_default();
                let before = unserved(*counts);
                counts[side] += weight;
                let change = unserved(*counts) - before;
                if *counts == [0, 0] {
                    self.counts.swap_remove(&row);
                }
                padded.extend((change != 0).then(|| (extend(&row, &self.padding), change)));
            }
        }
        served.into_iter().chain(consolidate(padded)).collect()
    }
}
