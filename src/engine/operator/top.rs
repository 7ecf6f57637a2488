use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use transom_sdk::{Text, Value};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{
    Batch, Map, Row, consolidate, key_of, negate, pick, place_of, remove_places,
};
use crate::engine::dispatch::device_time;
use crate::engine::saved::{Choice, Item, ItemKind};
use crate::expr::Env;
use crate::expr::{SortKey, SortValue};

/// The first rows of each group in some order: `COLLAPSE`, and `ORDER BY … LIMIT` as one group.
#[derive(Debug, Clone)]
pub struct Top {
    key: Vec<usize>,
    order: Vec<SortKey<usize>>,
    choice: Choice,
    groups: Map<Row, Group>,
}

/// A row after its sort keys. The first stands apart, since it is often the only one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    first: Option<SortValue>,
    rest: Box<[SortValue]>,
    row: Row,
}

#[derive(Debug, Clone, Default)]
struct Group {
    ranked: BTreeMap<Ranked, i64>,
    shown: Batch,
    is_touched: bool,
}

impl Top {
    pub fn new(key: Vec<usize>, order: Vec<SortKey<usize>>, choice: Choice) -> Self {
        Self { key, order, choice, groups: Map::default() }
    }

    /// Applies a change to its group, and says where that is.
    fn rank(&mut self, row: Row, weight: i64, env: &mut Env) -> usize {
        let place = place_of(&mut self.groups, &key_of(&row, &self.key), Group::default);
        let mut keys = self.order.iter().map(|key| key.eval(&row, env));
        let (first, rest) = (keys.next(), keys.collect());
        self.groups[place].add(Ranked { first, rest, row }, weight);
        place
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
        let is_shown = |row: &Row| {
            cx.carried.contains_key(row) || self.shown.iter().any(|(shown, _)| shown == row)
        };
        let (mut chosen, mut others): (Vec<_>, Vec<_>) =
            self.ranked.keys().partition(|ranked| is_shown(&ranked.row));
        chosen.truncate(usize::try_from(limit).unwrap_or(usize::MAX));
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
            let place = self.rank(row, weight, cx.env(weight));
            if !std::mem::replace(&mut self.groups[place].is_touched, true) {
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

    fn save(&self, save: Save<'_>) {
        for Group { ranked, shown, .. } in self.groups.values() {
            ranked.iter().for_each(|(ranked, copies)| save(Item::row(&ranked.row, *copies)));
            shown.iter().for_each(|(row, copies)| save(Item::new(ItemKind::Chosen, row, *copies)));
        }
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        for Item { kind, row, copies, .. } in items {
            match kind {
                ItemKind::Chosen => {
                    self.groups.entry(pick(&row, &self.key)).or_default().shown.push((row, copies))
                }
                _ => _ = self.rank(row, copies, env),
            }
        }
    }
}
