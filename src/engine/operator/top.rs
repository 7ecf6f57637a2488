use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Value};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, consolidate, negate, pick};
use crate::engine::dispatch::device_time;
use crate::expr::{SortKey, SortValue};

/// The first rows of each group in some order: `COLLAPSE`, and `ORDER BY … LIMIT` as one group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Top {
    key: Vec<usize>,
    order: Vec<SortKey<usize>>,
    choice: Choice,
    groups: Map<Row, Group>,
}

/// Which of a group's rows are taken.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Choice {
    InOrder {
        offset: i64,
        limit: i64,
        /// Whether no row is ever taken back, so that those further down can be forgotten.
        only_grows: bool,
    },
    /// The first sort key is seconds of device time, to which the device's load is added. A row
    /// stays chosen until it leaves, since its own action is part of that load.
    Balanced { limit: i64, service: usize },
}

type Ranked = (Vec<SortValue>, Row);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Group {
    ranked: BTreeMap<Ranked, i64>,
    shown: Batch,
}

impl Top {
    pub fn new(key: Vec<usize>, order: Vec<SortKey<usize>>, choice: Choice) -> Self {
        Self { key, order, choice, groups: Map::default() }
    }
}

impl Group {
    fn add(&mut self, ranked: Ranked, weight: i64) {
        match self.ranked.entry(ranked) {
            Entry::Occupied(entry) if *entry.get() + weight == 0 => drop(entry.remove()),
            entry => *entry.or_default() += weight,
        }
    }

    fn truncate(&mut self, rows: i64) {
        while i64::try_from(self.ranked.len()).is_ok_and(|held| held > rows) {
            self.ranked.pop_last();
        }
    }

    fn first(&self, mut offset: i64, mut limit: i64) -> Batch {
        let mut chosen = Batch::new();
        for ((_, row), &copies) in &self.ranked {
            if limit == 0 {
                break;
            }
            let skipped = copies.min(offset);
            let taken = (copies - skipped).min(limit);
            (offset, limit) = (offset - skipped, limit - taken);
            chosen.extend((taken > 0).then(|| (row.clone(), taken)));
        }
        chosen
    }

    /// `promised` is the time of the choices made in this step, whose actions are not yet queued.
    fn soonest(
        &self,
        limit: i64,
        service: usize,
        promised: &mut Map<Text, Duration>,
        cx: &Context<'_>,
    ) -> Batch {
        let is_shown = |row: &Row| self.shown.iter().any(|(shown, _)| shown == row);
        let (mut chosen, mut others): (Vec<_>, Vec<_>) =
            self.ranked.keys().partition(|(_, row)| is_shown(row));
        let cost = |keys: &[SortValue]| keys.first().and_then(|key| device_time(key.value()));
        while (chosen.len() as i64) < limit {
            let finish = |(keys, row): &Ranked| {
                let name = row[service].as_text()?;
                let load = cx
                    .dispatcher
                    .load(name)
                    .saturating_add(promised.get(name).copied().unwrap_or_default());
                Some(load.saturating_add(cost(keys)?))
            };
            let rank = |index: &usize| {
                let (keys, row) = others[*index];
                let finish = finish(others[*index]);
                (finish.is_none(), finish, keys.get(1..), row)
            };
            let Some(best) = (0..others.len()).min_by_key(rank) else { break };
            let winner @ (keys, row) = others.remove(best);
            if let (Value::Text(name), Some(cost)) = (&row[service], cost(keys)) {
                let promised = promised.entry(name.clone()).or_default();
                *promised = promised.saturating_add(cost);
            }
            chosen.push(winner);
        }
        chosen.into_iter().map(|(_, row)| (row.clone(), 1)).collect()
    }
}

impl Operator for Top {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = BTreeSet::new();
        for (row, weight) in changes {
            let key = pick(&row, &self.key);
            let keys = self.order.iter().map(|key| key.eval(&row, cx.env(weight))).collect();
            self.groups.entry(key.clone()).or_default().add((keys, row), weight);
            touched.insert(key);
        }
        let mut output = Batch::new();
        let mut promised = Map::default();
        for key in touched {
            let Some(group) = self.groups.get_mut(&key) else { continue };
            let chosen = match self.choice {
                Choice::InOrder { offset, limit, only_grows } => {
                    if only_grows {
                        group.truncate(offset.saturating_add(limit));
                    }
                    group.first(offset, limit)
                }
                Choice::Balanced { limit, service } => {
                    group.soonest(limit, service, &mut promised, cx)
                }
            };
            if chosen != group.shown {
                output.extend(consolidate(
                    negate(&group.shown).chain(chosen.iter().cloned()).collect(),
                ));
                group.shown = chosen;
            }
            if group.ranked.is_empty() {
                self.groups.swap_remove(&key);
            }
        }
        output
    }
}
