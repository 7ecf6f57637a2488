use std::time::Duration;

use transom_sdk::{Timestamp, Value, Zone};

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, consolidate, extend};
use crate::engine::saved::Item;
use crate::engine::time::{Stamp, Timers};
use crate::expr::{Env, Expr, calendar};

/// Each row of a table, followed by a condition on the present time that the clock keeps up to date.
#[derive(Debug, Clone)]
pub struct Timed {
    condition: Expr<usize>,
    /// The columns with the timestamps and times of day at which the condition can change.
    edges: Vec<usize>,
    rows: Map<Row, Verdict>,
    checks: Timers<Row>,
}

#[derive(Debug, Clone, Default)]
struct Verdict {
    copies: i64,
    value: Value,
    next_check: Option<Timestamp>,
}

impl Timed {
    pub fn new(condition: Expr<usize>) -> Self {
        let edges = condition.columns();
        Self { condition, edges, rows: Map::default(), checks: Timers::default() }
    }

    /// Adds `weight` copies of a row, and judges all its copies at the time of `env`.
    fn judge(&mut self, row: Row, weight: i64, env: &mut Env, output: &mut Batch) {
        let verdict = self.rows.entry(row.clone()).or_default();
        output.push((extend(&row, std::slice::from_ref(&verdict.value)), -verdict.copies));
        verdict.copies += weight;
        if verdict.copies == 0 {
            self.checks.reset(&mut verdict.next_check, None, &row);
            self.rows.swap_remove(&row);
            return;
        }
        verdict.value = self.condition.eval(&row, env);
        output.push((extend(&row, std::slice::from_ref(&verdict.value)), verdict.copies));
        let edges = self.edges.iter().filter_map(|edge| next_edge(&row[*edge], env.now, &env.zone));
        self.checks.reset(&mut verdict.next_check, edges.min(), &row);
    }
}

/// When a comparison of the clock with `edge` can next change: as it gets there, or just after.
fn next_edge(edge: &Value, now: Timestamp, zone: &Zone) -> Option<Timestamp> {
    let reached = match *edge {
        Value::Timestamp(at) => at,
        Value::Time(time) => calendar::next_showing(time, now, zone),
        _ => return None,
    };
    [reached, reached.saturating_add(Duration::from_nanos(1))].into_iter().find(|at| *at > now)
}

impl Operator for Timed {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let (now, mut output) = (cx.elapsed(), Batch::new());
        let env = cx.evaluator.muted();
        env.now = now;
        for (row, weight) in changes {
            self.judge(row, weight, env, &mut output);
        }
        while let Some(row) = self.checks.pop_due(now) {
            self.judge(row, 0, env, &mut output);
        }
        output.retain(|(_, weight)| *weight != 0);
        consolidate(output)
    }

    fn deadline(&self) -> Option<Stamp> {
        self.checks.next().map(Stamp::from)
    }

    /// What began and ended while the gateway was down is passed over, as with `during`.
    fn recurs(&self) -> bool {
        true
    }

    /// Each row with the time of its next check, noting the condition's value.
    fn save(&self, save: Save<'_>) {
        for (row, Verdict { copies, value, next_check }) in &self.rows {
            save(Item::row(row, *copies).at(*next_check).noting([value.clone()]));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { row, copies, time, mut notes, .. } in items {
            let mut verdict = Verdict { copies, value: notes.pop().into(), next_check: None };
            self.checks.reset(&mut verdict.next_check, time, &row);
            self.rows.insert(row, verdict);
        }
    }
}
