use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::join::Matcher;
use super::{Context, Inputs, Operator};
use crate::engine::batch::{Bag, Batch, Map, Row, negate};
use crate::engine::time::RunKey;

/// Joins each event with a table as it stands at the event's instant, and never revisits it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lookup {
    matcher: Matcher,
    keeps_unmatched: bool,
    index: Map<Row, Bag>,
    /// The table's changes since the oldest unfinished instant, if calls can make events late.
    recent: Option<VecDeque<(RunKey, Batch)>>,
}

impl Lookup {
    pub fn new(matcher: Matcher, keeps_unmatched: bool, events_can_be_late: bool) -> Self {
        let recent = events_can_be_late.then(VecDeque::new);
        Self { matcher, keeps_unmatched, index: Map::default(), recent }
    }

    fn update(&mut self, changes: impl IntoIterator<Item = (Row, i64)>, cx: &mut Context<'_>) {
        for (row, weight) in changes {
            let Some(key) = self.matcher.key(1, &row, cx.env(weight)) else { continue };
            let bucket = self.index.entry(key.clone()).or_default();
            bucket.add(row, weight);
            if bucket.is_empty() {
                self.index.swap_remove(&key);
            }
        }
    }

    /// Notes this instant's changes, and gives those of later instants.
    fn changes_ahead(&mut self, changes: &Batch, cx: &Context<'_>) -> Batch {
        let Some(recent) = &mut self.recent else { return Batch::new() };
        while recent.pop_front_if(|(run, _)| *run < cx.moment.oldest_run).is_some() {}
        if !changes.is_empty() {
            recent.push_back((cx.moment.run, changes.clone()));
        }
        let ahead = recent.partition_point(|(run, _)| *run <= cx.moment.run);
        recent.range(ahead..).flat_map(|(_, changes)| changes.iter().cloned()).collect()
    }

    fn probe(&self, events: Batch, cx: &mut Context<'_>) -> Batch {
        let (mut output, mut compared) = (Batch::new(), 0);
        for (event, weight) in events {
            let before = output.len();
            let key = self.matcher.key(0, &event, cx.env(weight));
            for (row, copies) in
                key.and_then(|key| self.index.get(&key)).into_iter().flat_map(Bag::iter)
            {
                if let Some(joined) = self.matcher.join(&event, row, cx.env(weight)) {
                    output.push((joined, weight.saturating_mul(copies)));
                }
                compared += 1;
            }
            if self.keeps_unmatched && output.len() == before {
                output.push((self.matcher.pad(0, &event), weight));
            }
            if cx.join_overflows(output.len(), compared) {
                return Batch::new();
            }
        }
        cx.bounded(output)
    }
}

impl Operator for Lookup {
    fn step(&mut self, [events, table]: Inputs, cx: &mut Context<'_>) -> Batch {
        let ahead = self.changes_ahead(&table, cx);
        self.update(table, cx);
        self.update(negate(&ahead), cx);
        let output = self.probe(events, cx);
        self.update(ahead, cx);
        output
    }
}
