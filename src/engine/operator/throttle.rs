use transom_sdk::{Interval, Timestamp, Value};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, pick};
use crate::engine::saved::{Item, ItemKind, run_notes, run_of};
use crate::engine::time::{RunKey, Stamp, Timers};
use crate::expr::{Env, calendar};
use crate::plan::Length;

/// `THROTTLE`: the first row per key, then none for a period.
///
/// Instants may come out of order, since one event does not wait for another's calls. No two rows
/// of a key pass within a period of each other, whichever comes first. If rows bring their own
/// period, that of the row at hand counts.
#[derive(Debug, Clone)]
pub struct Throttle {
    period: Length<usize>,
    key: Vec<usize>,
    passes: Map<Row, Vec<Pass>>,
    expiries: Timers<Row>,
}

#[derive(Debug, Clone)]
struct Pass {
    run: RunKey,
    /// When it is forgotten.
    until: Timestamp,
    /// The row that passed, unless failover took it back to make room for the next candidate's.
    row: Option<Row>,
}

impl Pass {
    /// Whether it is within `period` of the instant at hand.
    fn blocks(&self, period: Interval, cx: &Context<'_>) -> bool {
        let (is_vacant, start) =
            (self.run == cx.moment.run && self.row.is_none(), self.run.stamp.time);
        let has_ended = calendar::add(start, period, cx.zone()).is_some_and(|end| end <= cx.now());
        !is_vacant && !has_ended && start < cx.after(period)
    }
}

impl Throttle {
    pub fn new(period: Length<usize>, key: Vec<usize>) -> Self {
        Self { period, key, passes: Map::default(), expiries: Timers::default() }
    }

    /// Whether another instant has used up `key`, so that no call need be made for a row of it.
    pub fn is_closed(&self, key: &Row, cx: &Context<'_>) -> bool {
        let Length::Fixed(period) = self.period else { return false };
        self.passes
            .get(key)
            .into_iter()
            .flatten()
            .any(|pass| pass.run != cx.moment.run && pass.blocks(period, cx))
    }

    /// Nothing, for a row whose own period is NULL or not positive.
    fn period_of(&self, row: &Row) -> Option<Interval> {
        match self.period.map_column(|column| &row[column]) {
            Length::Fixed(period) => Some(period),
            Length::Column(Value::Interval(own)) if *own > Interval::default() => Some(*own),
            Length::Column(_) => None,
        }
    }

    fn admit(&mut self, row: &Row, period: Option<Interval>, cx: &Context<'_>) -> bool {
        let (key, run) = (pick(row, &self.key), cx.moment.run);
        let passes = self.passes.entry(key.clone()).or_default();
        if period.is_some_and(|period| passes.iter().any(|pass| pass.blocks(period, cx))) {
            return false;
        }
        // With no earlier instant to come, this pass blocks all that the earlier ones would.
        let is_replaced = |it: &mut Pass| it.run == run || it.run < run && cx.moment.is_in_turn;
        passes
            .extract_if(.., is_replaced)
            .for_each(|it| self.expiries.cancel(it.until, key.clone()));
        let until = cx.after(self.period.horizon().max(period.unwrap_or_default()));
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
        let pass = |(row, weight): (Row, i64)| {
            let period = self.period_of(&row);
            let passes = match weight > 0 {
                true => cx.moment.is_open && self.admit(&row, period, cx),
                false => self.take_back(&row, cx.moment.run) || period.is_none(),
            };
            passes.then(|| (row, if period.is_some() { weight.signum() } else { weight }))
        };
        changes.into_iter().filter_map(pass).collect()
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
