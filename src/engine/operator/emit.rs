//! Operators that decide what a stream says at an instant, and in which order.

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Bag, Batch, canonical, consolidate};
use crate::engine::saved::Item;
use crate::expr::Env;
use crate::expr::SortKey;

/// An instant's rows in some order, with ties left as they came.
#[derive(Debug, Clone)]
pub struct Sort {
    pub order: Vec<SortKey<usize>>,
    /// Whether the input is a table's changes, which are netted first.
    pub nets: bool,
}

impl Operator for Sort {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut changes = if self.nets { consolidate(changes) } else { changes };
        changes.sort_by_cached_key(|(row, weight)| {
            self.order.iter().map(|key| key.eval(row, cx.env(*weight))).collect::<Vec<_>>()
        });
        changes
    }
}

/// An instant's rows with those of absent services last, for a throttle to take the first of.
#[derive(Debug, Clone)]
pub struct PresentFirst {
    pub service: usize,
}

impl Operator for PresentFirst {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        changes.sort_by_cached_key(|(row, weight)| {
            let service = row[self.service].as_text();
            *weight > 0 && service.is_some_and(|service| !cx.dispatcher.is_present(service))
        });
        changes
    }
}

/// `ISTREAM` and `DSTREAM`: the rows that entered a table, or those that left it.
#[derive(Debug, Clone, Copy)]
pub enum Changes {
    Insertions,
    Deletions,
}

impl Operator for Changes {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        // These had entered before the query was edited.
        changes.extend(cx.carried.drain(..).map(|(row, copies)| (row, -(copies.len() as i64))));
        if !cx.moment.is_open {
            return Batch::new();
        }
        let changes = canonical(changes).into_iter();
        match self {
            // Failover takes back a row that this same instant let through to a call.
            Self::Insertions if cx.moment.is_revising => changes.collect(),
            Self::Insertions => changes.filter(|(_, weight)| *weight > 0).collect(),
            Self::Deletions => changes
                .filter(|(_, weight)| *weight < 0)
                .map(|(row, weight)| (row, -weight))
                .collect(),
        }
    }
}

/// `RSTREAM`: the whole of the first input, whenever the second has anything.
#[derive(Debug, Clone, Default)]
pub struct Snapshots(Bag);

impl Operator for Snapshots {
    fn step(&mut self, [changes, triggers]: Inputs, cx: &mut Context<'_>) -> Batch {
        self.0.extend(changes);
        let is_triggered = cx.moment.is_open && triggers.iter().any(|(_, weight)| *weight > 0);
        if is_triggered { canonical(self.0.to_batch()) } else { Batch::new() }
    }

    fn save(&self, save: Save<'_>) {
        self.0.iter().for_each(|(row, copies)| save(Item::row(row, copies)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.0.extend(items.into_iter().map(|item| (item.row, item.copies)));
    }
}
