//! Adds a call to the plan, with what is to happen when it fails.

use super::block::Block;
use super::calls::Possible;
use super::provider::Provider;
use super::{Bound, Mode};
use crate::expr::ColumnId;
use crate::plan::{Call, Dial, Expr, Nature, Node, OnFailure, Op};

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
            faulted_input: None,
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
