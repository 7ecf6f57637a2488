//! Operators that count each row on two inputs.

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, consolidate, extend, nulls};
use crate::engine::saved::{Item, ItemKind};
use crate::expr::Env;
use crate::plan::Combination;

/// For each row, its copies on each input.
#[derive(Debug, Clone, Default)]
struct Counts(Map<Row, [i64; 2]>);

impl Counts {
    /// Applies a change of one input, and says how that changes the `copies` that the row should have.
    fn add(
        &mut self,
        row: &Row,
        side: usize,
        weight: i64,
        copies: impl Fn([i64; 2]) -> i64,
    ) -> i64 {
        let counts = self.0.entry(row.clone()).or_default();
        let before = copies(*counts);
        counts[side] += weight;
        let change = copies(*counts) - before;
        if *counts == [0, 0] {
            self.0.swap_remove(row);
        }
        change
    }

    fn save(&self, save: Save<'_>) {
        for (row, counts) in &self.0 {
            let sides = [ItemKind::Row, ItemKind::Right].into_iter().zip(*counts);
            sides
                .filter(|(_, copies)| *copies != 0)
                .for_each(|(kind, it)| save(Item::new(kind, row, it)));
        }
    }

    fn restore(&mut self, items: Vec<Item>) {
        for Item { kind, row, copies, .. } in items {
            self.0.entry(row).or_default()[usize::from(kind == ItemKind::Right)] += copies;
        }
    }
}

/// `EXCEPT` and `INTERSECT`: each row as often as its counts on the two sides call for.
#[derive(Debug, Clone)]
pub struct Combine {
    combination: Combination,
    counts: Counts,
}

impl Combine {
    pub fn new(combination: Combination) -> Self {
        Self { combination, counts: Counts::default() }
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
                let change = self.counts.add(&row, side, weight, |it| copies(self.combination, it));
                output.extend((change != 0).then_some((row, change)));
            }
        }
        consolidate(output)
    }

    fn save(&self, save: Save<'_>) {
        self.counts.save(save);
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.counts.restore(items);
    }
}

/// Ends a `LEFT JOIN` on a virtual table: the rows that services served, and with NULLs the others.
///
/// The first input is the left side. The second is the served rows, each starting with its left row.
#[derive(Debug, Clone)]
pub struct Pad {
    left_width: usize,
    padding: Row,
    counts: Counts,
}

impl Pad {
    pub fn new(left_width: usize, width: usize) -> Self {
        Self { left_width, padding: nulls(width - left_width), counts: Counts::default() }
    }
}

impl Operator for Pad {
    fn step(&mut self, [left, served]: Inputs, _: &mut Context<'_>) -> Batch {
        let unserved = |[left, served]: [i64; 2]| if served == 0 { left } else { 0 };
        let mut padded = Batch::new();
        for (side, changes) in [(1, &served), (0, &left)] {
            for (row, weight) in changes {
                let row = Row::from(&row[..self.left_width]);
                let change = self.counts.add(&row, side, *weight, unserved);
                padded.extend((change != 0).then(|| (extend(&row, &self.padding), change)));
            }
        }
        served.into_iter().chain(consolidate(padded)).collect()
    }

    fn save(&self, save: Save<'_>) {
        self.counts.save(save);
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.counts.restore(items);
    }
}
