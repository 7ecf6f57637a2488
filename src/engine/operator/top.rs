use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Value};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, consolidate, key_of, negate, place_of, remove_places};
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

/// A row after its sort keys. The first stands apart, since it is often the only one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Ranked {
    first: Option<SortValue>,
    rest: Box<[SortValue]>,
    row: Row,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Group {
    ranked: BTreeMap<Ranked, i64>,
    shown: Batch,
    is_touched: bool,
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

    fn first(&self, mut offset: i64, mut limit: i64) -> impl Iterator<Item = (&Row, i64)> {
        let taken = self.ranked.iter().map_while(move |(Ranked { row, .. }, &copies)| {
            let (has_room, skipped) = (limit > 0, offset.min(copies));
            let taken = limit.min(copies - skipped);
            (offset, limit) = (offset - skipped, limit - taken);
            has_room.then_some((row, taken))
        });
        taken.filter(|(_, taken)| *taken > 0)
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
            self.ranked.keys().partition(|ranked| is_shown(&ranked.row));
        let cost = |ranked: &Ranked| device_time(ranked.first.as_ref()?.value());
        while (chosen.len() as i64) < limit {
            let finish = |ranked: &Ranked| {
                let name = ranked.row[service].as_text()?;
                let load = cx
                    .dispatcher
                    .load(name)
                    .saturating_add(promised.get(name).copied().unwrap_or_default());
                Some(load.saturating_add(cost(ranked)?))
            };
            let rank = |index: &usize| {
                let Ranked { rest, row, .. } = others[*index];
                let finish = finish(others[*index]);
                (finish.is_none(), finish, rest, row)
            };
            let Some(best) = (0..others.len()).min_by_key(rank) else { break };
            let winner = others.remove(best);
            if let (Value::Text(name), Some(cost)) = (&winner.row[service], cost(winner)) {
                let promised = promised.entry(name.clone()).or_default();
                *promised = promised.saturating_add(cost);
            }
            chosen.push(winner);
        }
        chosen.into_iter().map(|ranked| (ranked.row.clone(), 1)).collect()
    }
}

impl Operator for Top {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = Vec::new();
        for (row, weight) in changes.drain(..) {
            let place = place_of(&mut self.groups, &key_of(&row, &self.key), Group::default);
            let mut keys = self.order.iter().map(|key| key.eval(&row, cx.env(weight)));
            let (first, rest, group) = (keys.next(), keys.collect(), &mut self.groups[place]);
            group.add(Ranked { first, rest, row }, weight);
            if !std::mem::replace(&mut group.is_touched, true) {
                touched.push(place);
            }
        }
        let (mut output, mut emptied) = (changes, Vec::new());
        touched.retain(|&place| {
            let group = &mut self.groups[place];
            group.is_touched = false;
            emptied.extend(group.ranked.is_empty().then_some(place));
            let Choice::InOrder { offset, limit, only_grows } = self.choice else { return true };
            if only_grows {
                group.truncate(offset.saturating_add(limit));
            }
            group.first(offset, limit).ne(group.shown.iter().map(|(row, copies)| (row, *copies)))
        });
        touched.sort_unstable_by_key(|place| self.groups.get_index(*place).map(|(key, _)| key));
        let mut promised = Map::default();
        for place in touched {
            let group = &mut self.groups[place];
            let chosen: Batch = match self.choice {
                Choice::InOrder { offset, limit, .. } => {
                    group.first(offset, limit).map(|(row, copies)| (row.clone(), copies)).collect()
                }
                Choice::Balanced { limit, service } => {
                    group.soonest(limit, service, &mut promised, cx)
                }
            };
            output
                .extend(consolidate(negate(&group.shown).chain(chosen.iter().cloned()).collect()));
            group.shown = chosen;
        }
        remove_places(&mut self.groups, emptied);
        output
    }
}
