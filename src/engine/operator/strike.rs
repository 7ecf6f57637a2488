use std::collections::BTreeSet;

use super::{CandidateServices, Context, Inputs, Operator, Save};
use crate::engine::batch::{Bag, Batch, Map, Row, consolidate, pick};
use crate::engine::saved::{CallShape, Item, ItemKind};
use crate::expr::Env;

/// The candidates of a `COLLAPSE` or a `LEFT JOIN`, less those whose call failed.
///
/// This is all there is to failover. The binding operator sends a failed candidate's key to the
/// second input, its rows are retracted, and the operators between the two judge the group again
/// as they would after any other deletion.
#[derive(Debug, Clone)]
pub struct Strike {
    key: Vec<usize>,
    candidates: Map<Row, Bag>,
    struck: Bag,
}

impl Strike {
    pub fn new(key: Vec<usize>) -> Self {
        Self { key, candidates: Map::default(), struck: Bag::default() }
    }

    /// The services that `call` may still go to. `key` is where a candidate's key is in its rows.
    pub fn services(&self, call: &CallShape, key: &[usize]) -> CandidateServices {
        let in_key = |column: &usize| key.iter().position(|other| other == column);
        let (group, places): (Vec<_>, Vec<_>) =
            call.group.iter().filter_map(|column| Some((*column, in_key(column)?))).unzip();
        let (service, mut groups) = (in_key(&call.service), Map::<_, BTreeSet<_>>::default());
        for candidate in self.candidates.keys() {
            let name = service.and_then(|service| candidate[service].as_text());
            groups.entry(pick(candidate, &places)).or_default().extend(name.cloned());
        }
        let by_group = groups.into_iter().map(|(group, all)| (group, all.into_iter().collect()));
        CandidateServices { group, by_group: by_group.collect() }
    }

    fn pass(&mut self, row: Row, weight: i64, output: &mut Batch) {
        if weight == 0 {
            return;
        }
        let key = pick(&row, &self.key);
        let rows = self.candidates.entry(key.clone()).or_default();
        rows.add(row.clone(), weight);
        if rows.is_empty() {
            self.candidates.swap_remove(&key);
        }
        output.push((row, weight));
    }
}

impl Operator for Strike {
    fn step(&mut self, [changes, strikes]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        for (row, weight) in consolidate(changes) {
            // Those that were struck before the query was edited stay so.
            let carried = cx.carried.swap_remove(&row).map_or(0, |copies| copies.len() as i64);
            let already_gone = self.struck.count(&row).min(-weight.min(0)) - carried;
            self.struck.add(row.clone(), -already_gone);
            self.pass(row, weight + already_gone, &mut output);
        }
        for (key, mut remaining) in strikes {
            for (row, copies) in self.candidates.get(&key).map(Bag::to_batch).unwrap_or_default() {
                let copies = copies.min(remaining);
                remaining -= copies;
                self.struck.add(row.clone(), copies);
                self.pass(row, -copies, &mut output);
            }
        }
        output
    }

    fn save(&self, save: Save<'_>) {
        self.candidates.values().flat_map(Bag::iter).for_each(|(row, it)| save(Item::row(row, it)));
        self.struck.iter().for_each(|(row, copies)| save(Item::new(ItemKind::Struck, row, copies)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { kind, row, copies, .. } in items {
            match kind {
                ItemKind::Struck => self.struck.add(row, copies),
                _ => self.pass(row, copies, &mut Batch::new()),
            }
        }
    }
}
