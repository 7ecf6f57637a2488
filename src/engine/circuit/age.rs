//! The age of timers. One that an old row starts, as from a queued message, runs its full period,
//! but what it then does counts as caused that much earlier. So no `EXPIRE` is extended by a wait.

use std::time::Duration;

use transom_sdk::{Timestamp, Zone};

use super::{Circuit, ExecutionContext, Node};
use crate::engine::batch::Batch;
use crate::engine::operator::{AnyOperator, Operator};
use crate::engine::saved::{LateStart, Op, Owner, Window};
use crate::expr::calendar;

/// How many late starts a node tells apart. More are merged, so a timer may count as older than it is.
const MAX_LATE_STARTS: usize = 1024;

fn has_timers(op: &Op) -> bool {
    matches!(op, Op::Held { .. } | Op::Window(Window::Range(_) | Window::Session { .. }))
}

/// When a timer of `op` that starts at `start` falls due, at the latest.
fn due(op: &Op, operator: &AnyOperator, start: Timestamp, zone: &Zone) -> Timestamp {
    let due = match *op {
        Op::Held { period, .. } => calendar::add(start, operator.longest_wait(period), zone),
        Op::Window(Window::Session { gap, .. }) => calendar::add(start, gap, zone),
        Op::Window(Window::Range(range)) => calendar::expiry(start, range, zone),
        _ => None,
    };
    due.unwrap_or(Timestamp::from_nanos(i64::MAX))
}

impl Node {
    /// The node is about to step with these `changes`. The timers that they start take the age of
    /// the instant, and those that fire give it theirs.
    #[inline]
    pub(super) fn pass_on_ages(
        &mut self,
        op: &Op,
        changes: &Batch,
        owner: &mut Owner,
        exec: &ExecutionContext<'_>,
    ) {
        let Some(origin) = owner.origin.filter(|_| has_timers(op)) else { return };
        let (stamp, zone) = (owner.run.stamp, &exec.evaluator.env.zone);
        let due = |start| due(op, &self.operator, start, zone);
        if !self.late_starts.is_empty() && !self.is_paused() {
            if let AnyOperator::VariableHeld(held) = &self.operator {
                let caused = held.due_by(stamp.time).filter_map(|(start, end)| {
                    let late =
                        self.late_starts.iter().find(|it| (it.from..=it.until).contains(&start))?;
                    Some(exec.dispatcher.own_time(end).saturating_sub(late.age))
                });
                owner.origin = caused.chain([origin]).min();
            } else if let Some(first) = self.operator.deadline().filter(|first| *first <= stamp) {
                let ripe = self.late_starts.iter().take_while(|it| due(it.from) <= stamp.time);
                // The timers of earlier ones were cancelled.
                let fired = ripe.filter(|it| due(it.until) >= first.time);
                let caused = |it: &LateStart| {
                    exec.dispatcher.own_time(due(it.from).max(first.time)).saturating_sub(it.age)
                };
                owner.origin = fired.map(caused).chain([origin]).min();
            }
            while self.late_starts.pop_front_if(|it| stamp >= due(it.until).into()).is_some() {}
        }
        let age = exec.dispatcher.own_time(stamp.time).since(origin);
        if !age.is_zero() && changes.iter().any(|(_, weight)| *weight > 0) {
            self.note_late_start(stamp.time, age);
        }
    }

    fn note_late_start(&mut self, at: Timestamp, age: Duration) {
        let is_full = self.late_starts.len() >= MAX_LATE_STARTS;
        match self.late_starts.back_mut().filter(|last| is_full || at <= last.until) {
            Some(last) => (last.until, last.age) = (last.until.max(at), last.age.max(age)),
            None => self.late_starts.push_back(LateStart { from: at, until: at, age }),
        }
    }
}

impl Circuit {
    /// The node `index` takes over the timers of the node `other` of the plan that was replaced.
    pub(super) fn inherit_ages(&mut self, index: usize, old: &Self, other: usize) {
        if has_timers(&self.program.nodes[index].op) {
            self.nodes[index].late_starts.clone_from(&old.nodes[other].late_starts);
        }
    }
}
