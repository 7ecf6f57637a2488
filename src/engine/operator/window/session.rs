use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Batch, Map, Row, pick};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::Item;
use crate::engine::time::{Stamp, Timers};
use crate::expr::Env;

/// `[SESSION gap BY k]`: each key's burst, let out whole when no row has followed it for the gap.
///
/// Its output is insertions only, and stands for a table like that of `[NOW]`.
#[derive(Debug, Clone)]
pub struct Session {
    key: Vec<usize>,
    gap: Interval,
    bursts: Map<Row, Burst>,
    endings: Timers<Row>,
}

#[derive(Debug, Clone, Default)]
struct Burst {
    rows: Batch,
    ends: Option<Timestamp>,
}

impl Session {
    pub fn new(key: Vec<usize>, gap: Interval) -> Self {
        Self { key, gap, bursts: Map::default(), endings: Timers::default() }
    }

    fn add(&mut self, row: Row, weight: i64, ends: Option<Timestamp>) {
        let key = pick(&row, &self.key);
        let burst = self.bursts.entry(key.clone()).or_default();
        self.endings.reset(&mut burst.ends, ends, &key);
        burst.rows.push((row, weight));
    }
}

impl Operator for Session {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            (self.bursts, self.endings) = Default::default();
        }
        let mut output = Batch::new();
        while !cx.moment.is_paused
            && let Some(key) = self.endings.pop_due(cx.now())
        {
            output.extend(self.bursts.swap_remove(&key).into_iter().flat_map(|burst| burst.rows));
        }
        let ends = Some(cx.after(self.gap));
        for (row, weight) in arrivals {
            self.add(row, weight, ends);
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.endings.next().map(Stamp::from)
    }

    /// Each row with the time when its burst ends.
    fn save(&self, save: Save<'_>) {
        for Burst { rows, ends } in self.bursts.values() {
            rows.iter().for_each(|(row, copies)| save(Item::row(row, *copies).at(*ends)));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        items.into_iter().for_each(|item| self.add(item.row, item.copies, item.time));
    }
}
