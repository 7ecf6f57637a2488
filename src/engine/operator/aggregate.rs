use transom_sdk::Value;

use super::summary::{Grouping, Totals};
use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Key, Map, Places, Row, key_of, place_of, remove_places};
use crate::engine::saved::{Item, ItemKind};
use crate::expr::Env;

/// A row per group: its key, then its aggregates. With no aggregates this is `DISTINCT`.
#[derive(Debug, Clone)]
pub struct Aggregation {
    grouping: Grouping,
    /// Whether there is one group, which has its row even while it is empty.
    is_total: bool,
    groups: Map<Key, Group>,
}

#[derive(Debug, Clone)]
struct Group {
    totals: Totals,
    shown: Option<Row>,
    is_touched: bool,
}

impl Aggregation {
    pub fn new(grouping: Grouping, is_total: bool) -> Self {
        Self { grouping, is_total, groups: Map::default() }
    }

    fn touch(&mut self, key: &[Value], touched: &mut Places) -> usize {
        let place = place_of(&mut self.groups, key, || Group {
            totals: self.grouping.totals(),
            shown: None,
            is_touched: false,
        });
        if !std::mem::replace(&mut self.groups[place].is_touched, true) {
            touched.push(place);
        }
        place
    }

    /// Brings a group's row up to date, and says whether it has one.
    fn show(&mut self, place: usize, env: &mut Env, output: &mut Batch) -> bool {
        let Some((key, group)) = self.groups.get_index_mut(place) else { return false };
        group.is_touched = false;
        let row = (group.totals.rows > 0 || self.is_total).then(|| {
            let accumulators = group.totals.accumulators.iter().zip(&self.grouping.aggregates);
            let values =
                accumulators.map(|(accumulator, aggregate)| accumulator.value(aggregate, env));
            key.iter().cloned().chain(values).collect::<Row>()
        });
        if row != group.shown {
            output.extend(std::mem::replace(&mut group.shown, row.clone()).map(|old| (old, -1)));
            output.extend(row.map(|new| (new, 1)));
        }
        group.shown.is_some()
    }
}

impl Operator for Aggregation {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut touched = Places::new();
        if self.is_total && self.groups.is_empty() {
            self.touch(&[], &mut touched);
        }
        for (row, weight) in changes.drain(..) {
            let place = self.touch(&key_of(&row, &self.grouping.key), &mut touched);
            self.grouping.add(&mut self.groups[place].totals, &row, weight, cx.env(weight));
        }
        let (mut output, mut emptied) = (changes, touched);
        emptied.retain(|place| !self.show(*place, cx.env(1), &mut output));
        remove_places(&mut self.groups, emptied);
        output
    }

    /// Each group's key with its number of rows, then the parts of its accumulators, by their number.
    fn save(&self, save: Save<'_>) {
        for (key, group) in &self.groups {
            let values = group.shown.iter().flat_map(|row| &row[key.len()..]).cloned();
            save(Item::new(ItemKind::Key, &Row::from(&**key), group.totals.rows).noting(values));
            for (number, accumulator) in (0_i64..).zip(&group.totals.accumulators) {
                accumulator.save(&mut |values, copies| {
                    save(
                        Item::new(ItemKind::Accumulator, &values.into(), copies)
                            .noting([number.into()]),
                    )
                });
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        let (mut touched, mut place) = (Places::new(), 0);
        for item in items {
            if item.kind == ItemKind::Key {
                place = self.touch(&item.row, &mut touched);
                self.groups[place].totals.rows += item.copies;
            } else if let Some(number) = item.number(0).and_then(|it| usize::try_from(it).ok()) {
                let accumulator = &mut self.groups[place].totals.accumulators[number];
                accumulator.restore(&self.grouping.aggregates[number], &item.row, item.copies);
            }
        }
        touched.into_iter().for_each(|place| _ = self.show(place, env, &mut Batch::new()));
    }
}
