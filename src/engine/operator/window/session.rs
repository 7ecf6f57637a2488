use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Batch, Map, Row, pick};
use crate::engine::operator::{Context, Inputs, Operator};
use crate::engine::time::{Stamp, Timers};

/// `[SESSION gap BY k]`: each key's burst, let out whole when no row has followed it for the gap.
///
/// Its output is insertions only, and stands for a table like that of `[NOW]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    key: Vec<usize>,
    gap: Interval,
    bursts: Map<Row, Burst>,
    endings: Timers<Row>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Burst {
    rows: Batch,
    ends: Option<Timestamp>,
}

impl Session {
    pub fn new(key: Vec<usize>, gap: Interval) -> Self {
        Self { key, gap, bursts: Map::default(), endings: Timers::default() }
    }
}

impl Operator for Session {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            (self.bursts, self.endings) = Default::default();
        }
        let mut output = Batch::new();
        while let Some(key) = self.endings.pop_due(cx.now()) {
            output.extend(self.bursts.swap_remove(&key).into_iter().flat_map(|burst| burst.rows));
        }
        let ends = Some(cx.after(self.gap));
        for (row, weight) in arrivals {
            let key = pick(&row, &self.key);
            let burst = self.bursts.entry(key.clone()).or_default();
            self.endings.reset(&mut burst.ends, ends, &key);
            burst.rows.push((row, weight));
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.endings.next().map(Stamp::from)
    }
}
