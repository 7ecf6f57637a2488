//! Adds a call to the plan, with what is to happen when it fails.

use std::time::Duration;

use super::block::Block;
use super::lazy::Provider;
use super::patterns::Pattern;
use super::{Bound, Mode};
use crate::expr::ColumnId;
use crate::plan::{Call, CallSite, Dial, Expr, Nature, Node, OnFailure, Op};

/// The calls of one `SELECT`, and what its clauses mean for them.
#[derive(Default)]
pub struct Calls {
    possible: Vec<Possible>,
    /// Those whose outputs the `SELECT` names, and those that these need.
    pub wanted: Vec<usize>,
    /// The conditions that bind inputs, and so do not filter.
    pub bindings: Vec<Expr>,
    /// The key of a `THROTTLE` that can be consulted before the first call.
    pub gate: Option<Vec<ColumnId>>,
    pub has_collapse: bool,
    /// Whether `LIMIT` or `THROTTLE` would let another row through in the place of one that failed.
    pub has_quota: bool,
    pub within: Option<Duration>,
    /// The key of the `COLLAPSE`, once the plan has reached it.
    pub group: Option<Vec<ColumnId>>,
    /// The action that `BALANCED` counts, with its cost.
    pub balanced: Option<(usize, ColumnId)>,
    follows_schedule: bool,
}

struct Possible {
    site: CallSite,
    table: usize,
    service: ColumnId,
    pattern: Pattern,
    ranks: bool,
    /// Whether the plan has a place where its candidates can be struck.
    can_strike: bool,
    is_made: bool,
}

impl Calls {
    pub fn add(
        &mut self,
        site: CallSite,
        table: usize,
        service: ColumnId,
        pattern: Pattern,
    ) -> usize {
        self.possible.push(Possible {
            site,
            table,
            service,
            pattern,
            ranks: false,
            can_strike: false,
            is_made: false,
        });
        self.possible.len() - 1
    }

    pub fn reads(&self, call: usize) -> Vec<ColumnId> {
        let Possible { service, pattern, .. } = &self.possible[call];
        [*service].iter().chain(&pattern.inputs).copied().collect()
    }

    pub fn is_action(&self, call: usize) -> bool {
        self.possible[call].pattern.method.function.is_action
    }

    pub fn service(&self, call: usize) -> ColumnId {
        self.possible[call].service
    }

    pub fn is_called(&self, table: usize) -> bool {
        self.wanted.iter().any(|call| self.possible[*call].table == table)
    }

    /// The wanted calls that are not in the plan yet.
    pub fn pending(&self) -> impl Iterator<Item = usize> {
        self.wanted.iter().copied().filter(|call| !self.possible[*call].is_made)
    }

    /// An output of each pending call.
    pub fn pending_outputs(&self) -> Vec<ColumnId> {
        self.pending().map(|call| self.possible[call].pattern.outputs[0]).collect()
    }

    /// Notes that a `USING` key needs these calls.
    pub fn rank_by(&mut self, calls: &[usize]) {
        calls.iter().for_each(|call| self.possible[*call].ranks = !self.is_action(*call));
    }
}

impl Block<'_, '_> {
    pub fn make_call(&mut self, node: &mut Node, call: usize) -> Bound<()> {
        self.spare_needless_calls(node)?;
        self.compute(node, &self.calls.reads(call))?;
        self.calls.possible[call].is_made = true;
        let calls = &self.calls;
        let Possible { site, table, service, pattern, ranks, can_strike, .. } =
            &calls.possible[call];
        let on_failure = match (ranks, can_strike) {
            (true, _) => OnFailure::RankLast,
            (_, true) if calls.group.is_some() || calls.has_quota => OnFailure::FailOver,
            (_, true) => OnFailure::Strike,
            (_, false) => OnFailure::Drop,
        };
        let acts_later = calls
            .pending()
            .any(|later| calls.is_action(later) && calls.possible[later].table == *table);
        node.push(Op::Invoke(Box::new(Call {
            site: *site,
            method: pattern.method.clone(),
            service: *service,
            inputs: pattern.inputs.clone(),
            group: calls.group.clone().filter(|_| *can_strike).unwrap_or_default(),
            cost: calls.balanced.filter(|(action, _)| *action == call).map(|(_, cost)| cost),
            within: calls.within,
            leads_to_action: acts_later && !calls.has_collapse,
            identity: None,
        })));
        node.push(Op::Bind { outputs: pattern.outputs.clone(), on_failure });
        Ok(())
    }

    /// Has standing rows leave at STOP and enter again at START. Events are stopped at their source.
    pub fn follow_schedule(&mut self, node: &mut Node) -> Bound<()> {
        let is_first = !std::mem::replace(&mut self.calls.follows_schedule, true);
        let Mode::Continuous { schedule: Some(hours), .. } = &self.planner.mode else {
            return Ok(());
        };
        if is_first && node.nature() == Nature::Table {
            let dial = Dial::During(hours.clone());
            let is_open = self.planner.column("schedule");
            self.providers.insert(is_open, Provider::Clock(dial));
            self.filter_without_calls(node, &mut vec![Expr::Column(is_open)])?;
        }
        Ok(())
    }

    /// Before the first call, drops the rows that the schedule or a throttle is sure to stop.
    fn spare_needless_calls(&mut self, node: &mut Node) -> Bound<()> {
        self.follow_schedule(node)?;
        if let Some(key) = self.calls.gate.take()
            && node.nature() == Nature::Instant
            && self.needs(key.iter().copied(), &node.column_set()).are_met()
        {
            self.compute(node, &key)?;
            node.push(Op::Gate(key));
        }
        Ok(())
    }

    /// Makes `node` the place where candidates are struck when a later call of one of them fails.
    pub fn allow_strikes(&mut self, node: &mut Node, service: Option<ColumnId>) -> Bound<()> {
        // A kept action is tried until it succeeds.
        if matches!(self.planner.mode, Mode::Continuous { is_kept: true, .. }) {
            return Ok(());
        }
        // One that only ranks is among them, since an answer with no row leaves nothing to rank.
        let may_strike = |call: &Possible| {
            !call.can_strike && service.is_none_or(|service| service == call.service)
        };
        let calls: Vec<_> =
            self.calls.pending().filter(|call| may_strike(&self.calls.possible[*call])).collect();
        // A candidate is known by its inputs too: one sender may be tried with several numbers.
        let inputs: Vec<_> = calls.iter().flat_map(|call| self.calls.reads(*call)).collect();
        self.provide_unless(node, &inputs, &|needs| !needs.are_met())?;
        for call in calls {
            self.calls.possible[call].can_strike = true;
            node.push(Op::Strike(self.calls.possible[call].site));
        }
        Ok(())
    }
}
