//! Recognises the rows that an operator's predecessor knew, as they reach it in a new plan.

use transom_sdk::Timestamp;

use crate::engine::batch::{Batch, Map, Row, consolidate, pick};
use crate::engine::operator::Recognised;
use crate::engine::saved::{CallId, CallResult, Carried, Item, ItemKind};

impl Carried {
    /// Gives what is known of the rows that enter, and takes those that are history out of `changes`.
    ///
    /// The leaving of such a row is taken out too. So when a new reading replaces it with an equal
    /// row, that one does enter, and a condition that stands is not kept silent for good.
    pub(super) fn recognise(
        &mut self,
        changes: &mut Batch,
        now: Timestamp,
        is_first: bool,
    ) -> Recognised {
        changes.retain_mut(|(row, weight)| {
            let muted = self.muted.count(row).min(-(*weight).min(0));
            self.muted.add(row.clone(), -muted);
            *weight += muted;
            *weight != 0
        });
        let mut recognised = Recognised::default();
        if !is_first && self.until < Some(now) {
            self.items = Vec::new();
            return recognised;
        }

        let mut unknown = consolidate(changes.clone());
        let mut muted = Batch::new();
        for key in &self.keys {
            let mut index = Map::<Row, Vec<Item>>::default();
            for item in self.items.drain(..).rev() {
                index.entry(pick(&item.row, key)).or_default().push(item);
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
            self.items.extend(index.into_values().flatten());
        }
        muted.extend(
            unknown.into_iter().filter(|(_, copies)| *copies > 0 && is_first && self.mutes),
        );
        if !muted.is_empty() {
            changes.extend(muted.iter().map(|(row, copies)| (row.clone(), -copies)));
            *changes = consolidate(std::mem::take(changes));
            self.muted.extend(muted);
        }
        recognised
    }

    /// Notes that a kept call has succeeded while its row was on its way.
    pub(super) fn record(&mut self, call: CallId, ending: &CallResult) {
        let items = self.items.iter_mut().filter(|it| it.ending.is_some());
        items
            .filter(|it| it.number(0) == Some(call.0))
            .for_each(|it| it.ending = Some(ending.clone()));
    }

    /// Whether it is still of use after the instant at `time`.
    pub(super) fn outlasts(&self, time: Timestamp) -> bool {
        self.until > Some(time) || !self.muted.is_empty()
    }
}
