use transom_sdk::{Interval, Timestamp};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, pick};
use crate::engine::saved::{Item, ItemKind, run_notes, run_of};
use crate::engine::time::{RunKey, Stamp, Timers};
use crate::expr::Env;

/// `THROTTLE`: the first row per key, then none for a period.
///
/// Instants may come out of order, since one event does not wait for another's calls. No two rows
/// of a key pass within a period of each other, whichever comes first.
#[derive(Debug, Clone)]
pub struct Throttle {
    period: Interval,
    key: Vec<usize>,
    passes: Map<Row, Vec<Pass>>,
    expiries: Timers<Row>,
}

#[derive(Debug, Clone)]
struct Pass {
    run: RunKey,
    until: Timestamp,
    /// The row that passed, unless failover took it back to make room for the next candidate's.
    row: Option<Row>,
}

impl Pass {
    fn blocks(&self, run: RunKey, until: Timestamp) -> bool {
        let is_vacant = self.run == run && self.row.is_none();
        !is_vacant && run.stamp.time < self.until && self.run.stamp.time < until
    }
}

impl Throttle {
    pub fn new(period: Interval, key: Vec<usize>) -> Self {
        Self { period, key, passes: Map::default(), expiries: Timers::default() }
    }

    /// Whether another instant has used up `key`, so that no call need be made for a row of it.
    pub fn is_closed(&self, key: &Row, cx: &Context<'_>) -> bool {
        let (run, until) = (cx.moment.run, cx.after(self.period));
        self.passes
            .get(key)
            .into_iter()
            .flatten()
            .any(|pass| pass.run != run && pass.blocks(run, until))
    }

    fn admit(&mut self, row: &Row, run: RunKey, until: Timestamp) -> bool {
        let key = pick(row, &self.key);
        let passes = self.passes.entry(key.clone()).or_default();
        if passes.iter().any(|pass| pass.blocks(run, until)) {
            return false;
        }
        passes.retain(|pass| pass.run != run);
        passes.push(Pass { run, until, row: Some(row.clone()) });
        self.expiries.set(until, key);
        true
    }

    fn take_back(&mut self, row: &Row, run: RunKey) -> bool {
        let mut passes = self.passes.get_mut(&pick(row, &self.key)).into_iter().flatten();
        passes.any(|pass| pass.run == run && pass.row.take_if(|passed| passed == row).is_some())
    }

    fn expire(&mut self, now: Timestamp) {
        while let Some(key) = self.expiries.pop_due(now) {
            let passes = self.passes.entry(key.clone()).or_default();
            passes.retain(|pass| pass.until > now);
            if passes.is_empty() {
                self.passes.swap_remove(&key);
            }
        }
    }
}

impl Operator for Throttle {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        // An instant that has overtaken others must leave them the passes that still block them.
        if cx.moment.is_in_turn {
            self.expire(cx.now());
        }
        let (run, until) = (cx.moment.run, cx.after(self.period));
        let mut passes = |(row, weight): &(Row, i64)| match *weight > 0 {
            true => cx.moment.is_open && self.admit(row, run, until),
            false => self.take_back(row, run),
        };
        changes
            .into_iter()
            .filter(|change| passes(change))
            .map(|(row, weight)| (row, weight.signum()))
            .collect()
    }

    fn deadline(&self) -> Option<Stamp> {
        self.expiries.next().map(Stamp::from)
    }

    /// Each pass: its key and its end, noting its instant and the row that passed.
    fn save(&self, save: Save<'_>) {
        for (key, passes) in &self.passes {
            for Pass { run, until, row } in passes {
                let notes =
                    run_notes(*run).into_iter().chain(row.iter().flat_map(|it| it.iter().cloned()));
                save(Item::new(ItemKind::Key, key, row.is_some().into()).at(*until).noting(notes));
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { row: key, copies, time, notes, .. } in items {
            let Some((run, until)) = run_of(&notes).zip(time) else { continue };
            let row = (copies > 0).then(|| notes[run_notes(run).len()..].into());
            self.passes.entry(key.clone()).or_default().push(Pass { run, until, row });
            self.expiries.set(until, key);
        }
    }
}
