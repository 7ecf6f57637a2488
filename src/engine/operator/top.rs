use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use transom_sdk::{Text, Value};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{
    Bag, Batch, Key, Map, Places, Row, consolidate, key_of, negate, place_of, remove_places,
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
    groups: Map<Key, Group>,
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
    /// The rows that are skipped, and those that are skipped or shown.
    prefixes: [Prefix; 2],
    /// How what is shown has changed in this step.
    changes: Vec<(Ranked, i64)>,
    /// What `BALANCED` has chosen, which is no prefix.
    chosen: Batch,
    /// The rows shown whose call failed while their candidate stays. They take up no place.
    failed: Bag,
    is_touched: bool,
}

/// The first rows of a ranking: those before `last`, and `taken` of its copies.
#[derive(Debug, Clone, Default)]
struct Prefix {
    last: Option<Ranked>,
    taken: i64,
    rows: i64,
}

impl Prefix {
    /// How many of `weight` copies of a row, which now has `copies`, enter or leave it.
    fn follow(&mut self, ranked: &Ranked, weight: i64, copies: i64) -> i64 {
        let change = match self.last.as_ref().map(|last| ranked.cmp(last)) {
            Some(Ordering::Less) => weight,
            Some(Ordering::Equal) if copies < self.taken => {
                copies - std::mem::replace(&mut self.taken, copies)
            }
            _ => 0,
        };
        self.rows += change;
        change
    }

    /// Moves its end until it has `rows`, or all, and tells `note` what enters and leaves.
    fn resize(
        &mut self,
        rows: i64,
        all: &BTreeMap<Ranked, i64>,
        mut note: impl FnMut(&Ranked, i64),
    ) {
        while self.rows != rows {
            let copies = self.last.as_ref().and_then(|last| all.get(last)).copied().unwrap_or(0);
            let change = (rows - self.rows).clamp(-self.taken, copies - self.taken);
            let next = match &self.last {
                Some(last) if change != 0 => {
                    note(last, change);
                    (self.rows, self.taken) = (self.rows + change, self.taken + change);
                    continue;
                }
                Some(last) if self.rows > rows => {
                    all.range(..last).next_back().map(|it| (it.0, *it.1))
                }
                Some(last) => all.range((Excluded(last), Unbounded)).next().map(|it| (it.0, 0)),
                None => all.keys().next().map(|first| (first, 0)),
            };
            let Some((next, taken)) = next else { return };
            (self.last, self.taken) = (Some(next.clone()), taken);
        }
    }
}

impl Top {
    pub fn new(key: Vec<usize>, order: Vec<SortKey<usize>>, choice: Choice) -> Self {
        Self { key, order, choice, groups: Map::default() }
    }

    fn group_of(&mut self, row: &[Value]) -> &mut Group {
        let place = place_of(&mut self.groups, &key_of(row, &self.key), Group::default);
        &mut self.groups[place]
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
        let entry = self.ranked.entry(ranked);
        let copies = weight + if let Entry::Occupied(entry) = &entry { *entry.get() } else { 0 };
        let [skipped, all] =
            self.prefixes.each_mut().map(|it| it.follow(entry.key(), weight, copies));
        self.changes.extend((all != skipped).then(|| (entry.key().clone(), all - skipped)));
        match entry {
            Entry::Occupied(entry) if copies == 0 => drop(entry.remove()),
            entry => *entry.or_default() = copies,
        }
    }

    /// Brings what is shown up to date. Gives the rows that leave, last first, and then those that enter.
    fn show(&mut self, offset: i64, limit: i64, output: &mut Batch) {
        let Self { ranked, prefixes: [skipped, all], changes, .. } = self;
        skipped.resize(offset, ranked, |row, copies| changes.push((row.clone(), -copies)));
        all.resize(offset.saturating_add(limit), ranked, |row, it| changes.push((row.clone(), it)));
        if changes.is_empty() {
            return;
        }
        let mut changes = std::mem::take(changes);
        changes.sort_unstable();
        let net = changes.chunk_by(|a, b| a.0 == b.0);
        let net = net.map(|same| (&same[0].0.row, same.iter().map(|it| it.1).sum::<i64>()));
        let ordered = net.clone().rev().filter(|it| it.1 < 0).chain(net.filter(|it| it.1 > 0));
        output.extend(ordered.map(|(row, copies)| (row.clone(), copies)));
    }

    /// `limit`, with a place more for each row that has failed.
    fn places(&self, limit: i64) -> i64 {
        limit.saturating_add(self.failed.iter().map(|(_, copies)| copies).sum())
    }

    /// Those of the prefixes, which stay empty under `BALANCED`.
    fn offset_and_limit(&self, choice: Choice) -> (i64, i64) {
        match choice {
            Choice::InOrder { offset, limit, .. } => (offset, self.places(limit)),
            Choice::Balanced { .. } => (0, 0),
        }
    }

    fn shown(&self, choice: Choice) -> impl Iterator<Item = (&Row, i64)> {
        let (offset, limit) = self.offset_and_limit(choice);
        self.first(offset, limit).chain(self.chosen.iter().map(|(row, copies)| (row, *copies)))
    }

    /// Frees the place of a row shown that agrees with `known`, which has NULL for any value. The
    /// calls of `standing` such rows have not failed, so as many keep theirs.
    fn note_failure(&mut self, known: &Row, standing: i64, choice: Choice) {
        let agrees = |row: &Row| row.iter().zip(known.iter()).all(|(a, b)| b.is_null() || a == b);
        let alike = self.shown(choice).filter(|(row, _)| agrees(row));
        let placed: Batch =
            alike.map(|(row, copies)| (row.clone(), copies - self.failed.count(row))).collect();
        let has_surplus = placed.iter().map(|(_, copies)| copies).sum::<i64>() > standing;
        if let Some((row, _)) = placed.into_iter().rfind(|(_, copies)| has_surplus && *copies > 0) {
            self.failed.add(row, 1);
        }
    }

    /// Takes back the places that were freed for rows which have left, or been outranked.
    fn forget_failures(&mut self, choice: Choice) {
        while !self.failed.is_empty() {
            let (before, mut failed) = (self.places(0), Bag::default());
            let stays = |row: &Row| self.ranked.keys().any(|ranked| ranked.row == *row);
            let shown = self.shown(choice).filter(|(row, _)| stays(row));
            failed.extend(shown.map(|(row, all)| (row.clone(), self.failed.count(row).min(all))));
            self.failed = failed;
            if self.places(0) == before {
                break;
            }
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
            cx.carried.contains_key(row) || self.chosen.iter().any(|(shown, _)| shown == row)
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
    fn step(&mut self, [mut changes, failures]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = Places::new();
        for (row, weight) in changes.drain(..) {
            let place = self.rank(row, weight, cx.env(weight));
            if !std::mem::replace(&mut self.groups[place].is_touched, true) {
                touched.push(place);
            }
        }
        for (known, standing) in failures {
            let group = self.groups.get_full_mut(&*key_of(&known, &self.key));
            let Some((place, _, group)) = group else { continue };
            group.note_failure(&known, standing, self.choice);
            touched.extend((!std::mem::replace(&mut group.is_touched, true)).then_some(place));
        }
        let (mut output, mut emptied) = (changes, Places::new());
        touched.sort_unstable_by_key(|place| self.groups.get_index(*place).map(|(key, _)| &**key));
        let mut promised = Map::default();
        for place in touched {
            let group = &mut self.groups[place];
            group.is_touched = false;
            emptied.extend(group.ranked.is_empty().then_some(place));
            group.forget_failures(self.choice);
            match self.choice {
                Choice::InOrder { offset, limit, only_grows } => {
                    let limit = group.places(limit);
                    group.show(offset, limit, &mut output);
                    if only_grows {
                        group.truncate(offset.saturating_add(limit));
                    }
                }
                Choice::Balanced { limit, service } => {
                    let chosen = group.soonest(group.places(limit), service, &mut promised, cx);
                    let changes = negate(&group.chosen).chain(chosen.iter().cloned());
                    output.extend(consolidate(changes.collect()));
                    group.chosen = chosen;
                }
            }
        }
        remove_places(&mut self.groups, emptied);
        output
    }

    fn save(&self, save: Save<'_>) {
        for group in self.groups.values() {
            group.ranked.iter().for_each(|(ranked, copies)| save(Item::row(&ranked.row, *copies)));
            let (chosen, failed) = (group.shown(self.choice), group.failed.iter());
            chosen.for_each(|(row, copies)| save(Item::new(ItemKind::Chosen, row, copies)));
            failed.for_each(|(row, copies)| save(Item::new(ItemKind::Failed, row, copies)));
        }
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        for Item { kind, row, copies, .. } in items {
            match (kind, self.choice) {
                (ItemKind::Chosen, Choice::InOrder { .. }) => {}
                (ItemKind::Chosen, _) => self.group_of(&row).chosen.push((row, copies)),
                (ItemKind::Failed, _) => self.group_of(&row).failed.add(row, copies),
                _ => _ = self.rank(row, copies, env),
            }
        }
        for group in self.groups.values_mut() {
            let (offset, limit) = group.offset_and_limit(self.choice);
            group.show(offset, limit, &mut Batch::new());
        }
    }
}
