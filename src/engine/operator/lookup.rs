use std::borrow::Cow;
use std::collections::VecDeque;

use transom_sdk::{Timestamp, Value};

use super::join_index::{Alternatives, Buckets, Side};
use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, row_size};
use crate::engine::saved::{Item, ItemKind, Matcher, run_notes, run_of};
use crate::engine::time::RunKey;
use crate::expr::Env;

/// Joins each event with a table as it stands at the event's instant, and never revisits it.
#[derive(Debug, Clone)]
pub struct Lookup {
    matcher: Matcher,
    keeps_unmatched: bool,
    alternatives: Alternatives,
    /// Each row with its copies.
    index: Buckets<i64>,
    /// What it takes to see the table as it stood, if calls or an absent node make events late.
    recent: Option<Box<Recent>>,
}

/// The table's changes since the oldest unfinished instant.
#[derive(Debug, Clone, Default)]
struct Recent {
    by_key: Map<Row, VecDeque<(RunKey, Row, i64)>>,
    /// Their keys, oldest first.
    keys: VecDeque<(RunKey, Row)>,
}

impl Recent {
    fn push(&mut self, run: RunKey, key: Row, row: Row, weight: i64) {
        self.by_key.entry(key.clone()).or_default().push_back((run, row, weight));
        self.keys.push_back((run, key));
    }

    fn forget_before(&mut self, oldest: RunKey) {
        while let Some((_, key)) = self.keys.pop_front_if(|(run, _)| *run < oldest) {
            let changes = self.by_key.entry(key.clone()).or_default();
            changes.pop_front();
            if changes.is_empty() {
                self.by_key.swap_remove(&key);
            }
        }
    }

    /// The changes to the rows of `key` since `run`, newest first.
    fn since(
        &self,
        key: &[Value],
        run: RunKey,
    ) -> impl Iterator<Item = &(RunKey, Row, i64)> + use<'_> {
        let changes = self.by_key.get(key).into_iter().flatten().rev();
        changes.take_while(move |(at, ..)| *at > run)
    }
}

/// Changes a row's copies, and says whether it has any left.
fn add(weight: i64) -> impl FnOnce(&mut i64) -> bool {
    move |copies| {
        *copies += weight;
        *copies != 0
    }
}

impl Lookup {
    pub fn new(matcher: Matcher, keeps_unmatched: bool, events_can_be_late: bool) -> Self {
        let recent = events_can_be_late.then(Box::default);
        let alternatives = Alternatives::of(&matcher);
        Self { matcher, keeps_unmatched, alternatives, index: Buckets::default(), recent }
    }

    fn update(&mut self, changes: Batch, cx: &mut Context<'_>) {
        if cx.moment.oldest_run < cx.moment.run {
            self.recent.get_or_insert_default();
        }
        if let Some(recent) = &mut self.recent {
            recent.forget_before(cx.moment.oldest_run);
        }
        for (row, weight) in changes {
            let Some(key) = self.matcher.key(1, &row, cx.env(weight)) else { continue };
            if let Some(recent) = &mut self.recent {
                recent.push(cx.moment.run, Row::from(&*key), row.clone(), weight);
            }
            let of = Side { alternatives: &self.alternatives, side: 1, env: cx.env(weight) };
            self.index.update((&key, &row), 0, add(weight), of);
        }
    }

    fn probe(&self, events: Batch, cx: &mut Context<'_>) -> Batch {
        let (mut output, mut compared) = (Batch::with_capacity(events.len()), 0);
        let alternatives = &self.alternatives;
        for (event, weight) in events {
            let before = output.len();
            let key = self.matcher.key(0, &event, cx.env(weight));
            let mut rows = key.as_deref().and_then(|key| self.index.get(key)).map(Cow::Borrowed);
            // The table is wound back to the event's instant.
            if let Some((key, recent)) = key.as_deref().zip(self.recent.as_ref()) {
                for (_, row, weight) in recent.since(key, cx.moment.run) {
                    let of = Side { alternatives, side: 1, env: cx.evaluator.muted() };
                    rows.get_or_insert_default().to_mut().update(row, 0, add(-weight), of);
                }
            }
            if let Some(rows) = rows {
                let of = Side { alternatives, side: 0, env: cx.env(weight) };
                for (row, copies) in rows.candidates(&event, of).filter_map(|it| rows.get(it)) {
                    if let Some(joined) = self.matcher.join(&event, row, cx.env(weight)) {
                        output.push((joined, weight.saturating_mul(*copies)));
                    }
                    compared += 1;
                }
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
        self.update(table, cx);
        self.probe(events, cx)
    }

    /// The table's rows, then its recent changes with their instants.
    fn save(&self, save: Save<'_>) {
        self.index.rows().for_each(|(row, copies)| save(Item::new(ItemKind::Right, row, *copies)));
        let mut changes: Vec<_> =
            self.recent.iter().flat_map(|it| it.by_key.values()).flatten().collect();
        changes.sort_by_key(|(run, ..)| *run);
        for (run, row, weight) in changes {
            save(Item::new(ItemKind::Change, row, *weight).noting(run_notes(*run)));
        }
    }

    fn state_size(&self) -> usize {
        let recent = self.recent.iter().flat_map(|it| it.by_key.values()).flatten();
        self.index.size()
            + recent.map(|(run, row, _)| size_of_val(run) + row_size(row)).sum::<usize>()
    }

    fn work(&self, [events, table]: &Inputs, _: Timestamp) -> usize {
        let probing = self.index.work(events.len(), table.len(), &self.matcher, &self.alternatives);
        probing.saturating_add(table.len())
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        for Item { row, copies, notes, .. } in items {
            let Some(key) = self.matcher.key(1, &row, env).map(|key| Row::from(&*key)) else {
                continue;
            };
            match run_of(&notes) {
                None => {
                    let of = Side { alternatives: &self.alternatives, side: 1, env };
                    self.index.update((&key, &row), 0, add(copies), of);
                }
                Some(run) => self.recent.get_or_insert_default().push(run, key, row, copies),
            }
        }
    }
}
