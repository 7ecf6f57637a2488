use std::collections::VecDeque;

use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Batch, Map, Row, copies, key_of, pick, place_of};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::{Item, ItemKind};
use crate::engine::time::{Stamp, Timers};
use crate::expr::Env;

/// `[PARTITION BY k ROWS n SLIDE m RANGE r]`: each key's last n rows, as of its last m-th row.
///
/// A key that has had no row for r is forgotten.
#[derive(Debug, Clone)]
pub struct Rows {
    key: Vec<usize>,
    size: usize,
    slide: usize,
    idle: Option<Interval>,
    partitions: Map<Row, Partition>,
    forgetting: Timers<Row>,
}

#[derive(Debug, Clone, Default)]
struct Partition {
    shown: VecDeque<Row>,
    /// The rows since the last slide.
    waiting: Vec<Row>,
    forget_at: Option<Timestamp>,
}

impl Rows {
    pub fn new(key: Vec<usize>, size: usize, slide: usize, idle: Option<Interval>) -> Self {
        Self { key, size, slide, idle, partitions: Map::default(), forgetting: Timers::default() }
    }
}

impl Partition {
    fn slide(&mut self, size: usize, output: &mut Batch) {
        let skipped = self.waiting.len().saturating_sub(size);
        for row in self.waiting.drain(..).skip(skipped) {
            if self.shown.len() == size {
                output.extend(self.shown.pop_front().map(|oldest| (oldest, -1)));
            }
            output.push((row.clone(), 1));
            self.shown.push_back(row);
        }
    }
}

impl Operator for Rows {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut forgotten = Vec::new();
        while let Some(key) = self.forgetting.pop_due(cx.now()) {
            forgotten.extend(self.partitions.swap_remove(&key));
        }
        if !cx.moment.is_open {
            self.forgetting = Timers::default();
            forgotten.extend(std::mem::take(&mut self.partitions).into_values());
        }
        let departures = forgotten.into_iter().flat_map(|partition| partition.shown);
        let mut output: Batch = departures.map(|row| (row, -1)).collect();

        let forget_at = self.idle.map(|idle| cx.after(idle));
        for row in copies(arrivals) {
            let place =
                place_of(&mut self.partitions, &key_of(&row, &self.key), Partition::default);
            let Some((key, partition)) = self.partitions.get_index_mut(place) else { continue };
            self.forgetting.reset(&mut partition.forget_at, forget_at, key);
            partition.waiting.push(row);
            if partition.waiting.len() == self.slide {
                partition.slide(self.size, &mut output);
            }
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.forgetting.next().map(Stamp::from)
    }

    /// Each row with the time when its key is forgotten.
    fn save(&self, save: Save<'_>) {
        for Partition { shown, waiting, forget_at } in self.partitions.values() {
            shown.iter().for_each(|row| save(Item::row(row, 1).at(*forget_at)));
            waiting
                .iter()
                .for_each(|row| save(Item::new(ItemKind::Waiting, row, 1).at(*forget_at)));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { kind, row, time, .. } in items {
            let key = pick(&row, &self.key);
            let partition = self.partitions.entry(key.clone()).or_default();
            self.forgetting.reset(&mut partition.forget_at, time, &key);
            match kind {
                ItemKind::Waiting => partition.waiting.push(row),
                _ => partition.shown.push_back(row),
            }
        }
    }
}
