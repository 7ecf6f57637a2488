//! Recognises the rows that an operator's predecessors knew, as they reach it in a new plan.
//!
//! Only the rows that an edit lets in are looked for: those of a plan's first instant, and those
//! that a `HELD FOR` has kept waiting since. A row that a new reading lets in is news.

use std::collections::BTreeMap;

use transom_sdk::{Interval, Timestamp, Zone};

use super::lineage::{Lineage, positions};
use super::pairing::{Plan, places, rearrange};
use crate::engine::batch::{Bag, Batch, Map, Row, consolidate, pick};
use crate::engine::operator::{AnyOperator, Recognised};
use crate::engine::saved::{CallId, CallResult, CallShape, Carried, Item, ItemKind, Op, Remnant};
use crate::expr::calendar;
use crate::plan::Length;

/// How many rows may come while a window keeps a record. Then it gives that up.
const MAX_RECORDED: usize = 100_000;

/// The start of the `period` that ends at `end`.
pub fn start_of(end: Timestamp, period: Interval, zone: &Zone) -> Timestamp {
    let back = Interval { months: -period.months, days: -period.days, nanos: -period.nanos };
    calendar::add(end, back, zone).unwrap_or(end)
}

pub fn end_of(start: Timestamp, period: Interval, zone: &Zone) -> Timestamp {
    calendar::add(start, period, zone).unwrap_or(Timestamp::from_nanos(i64::MAX))
}

impl Carried {
    /// Takes the leaving of muted rows out of `changes`. So when a new reading replaces one with an
    /// equal row, that does enter, and a condition that stands is not kept silent for good.
    pub(super) fn skip_muted(&mut self, changes: &mut Batch, now: Timestamp) {
        if self.muted_until.take_if(|until| *until < now).is_some() {
            self.muted = Bag::default();
        }
        if self.muted.is_empty() {
            return;
        }
        changes.retain_mut(|(row, weight)| {
            let muted = self.muted.count(row).min(-(*weight).min(0));
            self.muted.add(row.clone(), -muted);
            *weight += muted;
            *weight != 0
        });
    }

    /// Gives what is known of the rows that enter, and takes those that are history out of `changes`.
    pub(super) fn recognise(
        &mut self,
        changes: &mut Batch,
        now: Timestamp,
        zone: &Zone,
    ) -> Recognised {
        let (mut recognised, mut muted) = (Recognised::default(), Batch::new());
        let mut unknown = consolidate(changes.clone());
        let levels = self.remnants.iter().map(|it| it.keys.len()).max().unwrap_or(0);
        for level in 0..levels {
            for remnant in self.remnants.iter_mut().rev().filter(|it| it.until >= now) {
                unknown.retain(|(_, copies)| *copies > 0);
                let Some(key) = remnant.keys.get(level).filter(|_| !unknown.is_empty()) else {
                    continue;
                };
                let places: Vec<_> = key.iter().map(|column| remnant.places[*column]).collect();
                let mut index = Map::<Row, Vec<Item>>::default();
                for item in remnant.items.drain(..).rev() {
                    index.entry(rearrange(&item.row, &places, zone)).or_default().push(item);
                }
                for (row, copies) in &mut unknown {
                    let Some(items) = index.get_mut(&pick(row, key)) else { continue };
                    while let Some(item) = items.pop_if(|_| *copies > 0) {
                        *copies -= 1;
                        match item.kind {
                            ItemKind::Muted => muted.push((row.clone(), 1)),
                            _ => recognised.entry(row.clone()).or_default().push(item),
                        }
                    }
                }
                remnant.items = index.into_values().flatten().collect();
            }
        }
        self.remnants.retain(|remnant| !remnant.items.is_empty());
        muted.extend(unknown.into_iter().filter(|(_, copies)| *copies > 0 && self.mutes));
        if !muted.is_empty() {
            changes.extend(muted.iter().map(|(row, copies)| (row.clone(), -copies)));
            *changes = consolidate(std::mem::take(changes));
            self.muted.extend(muted);
        }
        recognised
    }

    /// For `DSTREAM` after a window was shortened: the leaving of the rows that have not come again.
    pub(super) fn take_lapsed(&mut self, zone: &Zone) -> Batch {
        let mut lapsed = Batch::new();
        for remnant in self.remnants.extract_if(.., |_| self.has_lapses) {
            let items = remnant.items.iter().filter(|item| item.kind != ItemKind::Muted);
            lapsed.extend(items.map(|item| (rearrange(&item.row, &remnant.places, zone), -1)));
        }
        lapsed
    }

    /// For `HELD FOR`: whether a wait that an edit began ends `now`.
    pub(super) fn ends_wait(
        &mut self,
        (length, held): (Length<usize>, &AnyOperator),
        now: Timestamp,
        zone: &Zone,
    ) -> bool {
        let longest = held.longest_wait(length);
        self.waits.retain(|start| end_of(*start, longest, zone) >= now);
        match held {
            AnyOperator::VariableHeld(held) => {
                held.due_by(now).any(|(start, _)| self.waits.contains(&start))
            }
            _ => self.waits.iter().any(|start| end_of(*start, longest, zone) == now),
        }
    }

    /// For a window: adds the rows that arrive to its record.
    pub(super) fn record(&mut self, arrivals: &Batch, now: Timestamp) {
        let Some(last) = self.remnants.last_mut() else { return };
        last.items.extend(arrivals.iter().map(|(row, copies)| Item::row(row, *copies).at(now)));
        let count: usize = self.remnants.iter().skip(1).map(|it| it.items.len()).sum();
        if count > MAX_RECORDED {
            self.remnants.clear();
        }
    }

    /// Notes that a kept call has succeeded while its row was on its way.
    pub(super) fn note_ending(&mut self, call: CallId, ending: &CallResult) {
        let items = self.remnants.iter_mut().flat_map(|it| &mut it.items);
        let items = items.filter(|it| it.ending.is_some() && it.number(0) == Some(call.0));
        items.for_each(|it| it.ending = Some(ending.clone()));
    }

    /// Forgets what is of no use after the instant at `time`, and says whether anything is left.
    pub(super) fn outlasts(&mut self, time: Timestamp) -> bool {
        self.mutes = false;
        self.remnants.retain(|remnant| remnant.until > time);
        self.unknown_inputs.retain(|_, until| *until > time);
        !(self.remnants.is_empty()
            && self.muted.is_empty()
            && self.waits.is_empty()
            && self.unknown_inputs.is_empty())
    }
}

impl Remnant {
    /// The node of `new` that is to recognise its rows.
    pub(super) fn find_heir(
        &mut self,
        own: &Plan<'_>,
        new: &Plan<'_>,
        pairs: &BTreeMap<usize, usize>,
    ) -> Option<usize> {
        self.keys.clear();
        let (&heir, _) = pairs.iter().find(|(_, old)| **old == self.node)?;
        self.adapt(own, (new, heir));
        Some(heir)
    }

    /// Works out how the node `heir` of `new` tells that a row is one of these.
    pub(super) fn adapt(&mut self, own: &Plan<'_>, (new, heir): (&Plan<'_>, usize)) {
        let calls = match (&new.nodes[heir].op, &own.nodes[self.node].op) {
            (Op::Invoke(call), Op::Invoke(old)) => Some([&**call, &**old]),
            _ => None,
        };
        let input = new.input(heir, 0);
        let positions;
        (positions, self.keys) = identify(input, own.input(self.node, 0), calls);
        self.places = places(&positions, &input.columns);
    }
}

/// Where the columns of `input` are in the rows of `was`, and the sets of them by which a row is
/// recognised. `calls` are the new and the old call that these rows enter, if they enter one.
fn identify(
    input: &Lineage,
    was: &Lineage,
    calls: Option<[&CallShape; 2]>,
) -> (Vec<Option<usize>>, Vec<Vec<usize>>) {
    let by_meaning = positions(&input.columns, &was.columns);
    let mut places = by_meaning.clone();
    let mut exact: Vec<_> = (0..places.len()).collect();
    match calls {
        Some([call, old_call]) => {
            let [new, old] = [call, old_call].map(|it| [&[it.service], &it.inputs[..]].concat());
            new.iter().zip(&old).for_each(|(new, old)| places[*new] = Some(*old));
            exact = new;
        }
        None if places.len() == was.columns.len() => {
            places.iter_mut().enumerate().for_each(|(own, place)| *place = place.or(Some(own)));
        }
        None => exact.retain(|column| places[*column].is_some()),
    }
    let is_shared =
        |column: &usize| places[*column].is_some() && places[*column] == by_meaning[*column];
    let mut shared: Vec<_> = (0..places.len()).filter(is_shared).collect();
    shared.extend(calls.map(|[call, _]| call.service));
    // A row whose wording has changed is the same row, unless that is what a device is to be
    // kept at or asked about, or the query now reads something else.
    let is_repeatable =
        |[call, _]: [&CallShape; 2]| call.terms.keep.is_some() || !call.method.function.is_action;
    let is_related = input.origin.is_subset(&was.origin) || input.origin.is_superset(&was.origin);
    let mut keys = vec![[&exact[..], &shared].concat()];
    keys.extend(calls.is_some().then(|| exact.clone()));
    keys.extend((is_related && !calls.is_some_and(is_repeatable)).then_some(shared));
    keys.retain(|_| !exact.is_empty() || is_related);
    (places, keys)
}
