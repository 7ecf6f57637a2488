//! Timers that wait while a source catches up, because what it has yet to bring could cancel them.
//!
//! Input goes on meanwhile. Afterwards the timers that are left fire in order, each at its own time.

use transom_sdk::{Timestamp, Zone};

use super::{Circuit, Node};
use crate::engine::operator::{AnyOperator, Operator};
use crate::engine::saved::{Op, Window};
use crate::engine::time::Stamp;

#[derive(Debug, Clone, Default)]
pub struct Pause {
    /// Whether any of the circuit's input is catching up.
    is_behind: bool,
    pub resumed_at: Option<Timestamp>,
    /// Timers that resumed while instants were under way cannot go before those, and fire then.
    pub not_before: Option<Stamp>,
}

impl Node {
    /// Whether its timers say that something has not happened. A tick that a restart passed over
    /// waits too, so that it sees what was queued.
    fn can_pause(&self) -> bool {
        match &self.operator {
            AnyOperator::Held(_) | AnyOperator::RangeWindow(_) | AnyOperator::SessionWindow(_) => {
                true
            }
            AnyOperator::VariableHeld(_) => true,
            AnyOperator::Ticks(ticks) => ticks.is_overdue(),
            _ => false,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_behind && self.can_pause()
    }

    /// When its operator must next step.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Stamp> {
        let deadline = self.operator.deadline().filter(|_| !self.is_paused())?;
        Some(self.not_before.filter(|_| self.can_pause()).map_or(deadline, |it| it.max(deadline)))
    }
}

impl Circuit {
    pub fn is_behind(&self) -> bool {
        self.pause.is_behind
    }

    /// Pauses the timers that depend on these `scans`, and resumes the others at `now`. Says
    /// whether that changed anything.
    pub fn pause_timers(&mut self, scans: &[usize], now: Stamp) -> bool {
        self.pause.is_behind = !scans.is_empty();
        let (mut has_changed, mut has_resumed) = (false, false);
        for (index, node) in self.program.nodes.iter().enumerate() {
            let is_behind = match node.op {
                Op::Ticks(_) => self.pause.is_behind,
                _ => {
                    scans.contains(&index) || node.inputs.iter().any(|it| self.nodes[*it].is_behind)
                }
            };
            if let AnyOperator::Recognize(pattern) = &mut self.nodes[index].operator {
                pattern.set_behind(is_behind);
            }
            has_resumed |= self.nodes[index].is_paused() && !is_behind;
            has_changed |=
                std::mem::replace(&mut self.nodes[index].is_behind, is_behind) != is_behind;
        }
        if has_resumed {
            self.pause.resumed_at = Some(now.time);
            if !self.runs.is_empty() {
                self.delay_timers(Some(now));
            }
        }
        has_changed
    }

    pub(super) fn delay_timers(&mut self, not_before: Option<Stamp>) {
        self.pause.not_before = not_before;
        self.nodes.iter_mut().for_each(|node| node.not_before = not_before);
    }

    /// When the oldest timer fell due that has been kept from firing before `stamp`. An instant
    /// then sees a state of that age.
    pub(super) fn overdue_since(&self, stamp: Stamp) -> Option<Timestamp> {
        let is_delayed = Some(stamp) <= self.pause.not_before;
        if !self.pause.is_behind && !is_delayed {
            return None;
        }
        let late = self.nodes.iter().filter(|it| it.can_pause() && (it.is_behind || is_delayed));
        late.filter_map(|node| node.operator.deadline()).min().map(|due| due.time)
    }

    /// The gateway has been down until `now`, so each `every()` makes up for its last tick.
    pub fn make_up_ticks(&mut self, now: Timestamp, zone: &Zone) {
        // These have ticks too, and make up for every slide that has rows.
        let slides = |op: &Op| matches!(op, Op::Window(Window::Sliding { .. }));
        if self.program.nodes.iter().any(|node| slides(&node.op)) {
            return;
        }
        for node in &mut self.nodes {
            if let AnyOperator::Ticks(ticks) = &mut node.operator {
                ticks.make_up(now, zone);
            }
        }
    }
}
