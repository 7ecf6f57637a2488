//! The calls that one `SELECT` could make, which of them it wants, and how each is added to its plan.

use std::time::Duration;

use transom_sdk::{Text, Type};

use super::Builder;
use super::providers::{Needs, Provider};
use crate::catalog::Method;
use crate::expr::ColumnId;
use crate::plan::draft::Bound;
use crate::plan::{Call, CallSite, Columns, Dial, Expr, Nature, Node, OnFailure, Op};
use crate::sql::Span;

/// A virtual table in `FROM`.
pub struct VirtualUse {
    pub name: Text,
    pub interface: Text,
    /// A row per service.
    pub scan: Node,
    pub service: ColumnId,
    /// Since when the service has been present.
    pub since: ColumnId,
    /// Whether it is the right side of a `LEFT JOIN`.
    pub is_optional: bool,
    pub span: Span,
    /// The `VIRTUAL` columns.
    pub columns: Vec<(ColumnId, Type)>,
    pub patterns: Vec<Pattern>,
}

#[derive(Clone)]
pub struct Pattern {
    pub method: Method,
    pub inputs: Vec<ColumnId>,
    pub outputs: Vec<ColumnId>,
}

/// The calls of one `SELECT`, and what its clauses mean for them.
#[derive(Default)]
pub struct Calls {
    pub tables: Vec<VirtualUse>,
    pub possible: Vec<Possible>,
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
    pub follows_schedule: bool,
}

pub struct Possible {
    pub site: CallSite,
    pub table: usize,
    pub service: ColumnId,
    pub pattern: Pattern,
    pub ranks: bool,
    /// Whether the plan has a place where its candidates can be struck.
    pub can_strike: bool,
    pub is_made: bool,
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

impl Builder<'_> {
    /// Adds to `node` whatever it takes to have `columns`.
    pub fn provide(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<()> {
        loop {
            let available = node.column_set();
            let needs = self.providers.needs(columns.iter().copied(), &available);
            if let Some(&column) = needs.missing.first() {
                return Err(self.providers.out_of_reach(self.draft, column));
            }
            match self.first_call(&needs, &available) {
                Some(call) => self.make_call(node, call)?,
                None => return self.providers.compute(self.draft, node, columns),
            }
        }
    }

    /// Provides as much of `columns` as is not held up, and gives the columns that this comes to.
    pub fn provide_unless(
        &mut self,
        node: &mut Node,
        columns: &[ColumnId],
        is_held_up: &dyn Fn(&Needs) -> bool,
    ) -> Bound<Vec<ColumnId>> {
        let available = node.column_set();
        let (mut ready, mut seen) = (Vec::new(), Columns::new());
        let mut stack: Vec<_> = columns.iter().rev().copied().collect();
        while let Some(column) = stack.pop() {
            if !seen.insert(column) || self.providers.is_outer(column) {
                continue;
            }
            if !is_held_up(&self.providers.needs([column], &available)) {
                ready.push(column);
            } else if let Some(provider) = self.providers.get(&column) {
                stack.extend(self.providers.requirements(provider).into_iter().rev());
            }
        }
        self.provide(node, &ready)?;
        Ok(ready)
    }

    /// Keeps the rows for which all `conditions` hold, making each call only for the rows that have
    /// passed every condition that does not need it. Those that need other inputs are left.
    pub fn filter_lazily(&mut self, node: &mut Node, conditions: &mut Vec<Expr>) -> Bound<()> {
        self.providers.filter_without_calls(self.draft, node, conditions)?;
        while self.call_for_one_of(node, conditions.iter().map(Expr::columns))? {
            self.providers.filter_without_calls(self.draft, node, conditions)?;
        }
        Ok(())
    }

    /// Makes the next call that one of `wants` needs, in written order and functions before actions.
    pub fn call_for_one_of(
        &mut self,
        node: &mut Node,
        wants: impl Iterator<Item = Vec<ColumnId>>,
    ) -> Bound<bool> {
        let available = node.column_set();
        let wants = wants
            .map(|columns| self.providers.needs(columns, &available))
            .filter(|needs| needs.missing.is_empty());
        let calls = wants.filter_map(|needs| self.first_call(&needs, &available));
        let Some(call) = calls.min_by_key(|call| self.calls.is_action(*call)) else {
            return Ok(false);
        };
        self.make_call(node, call)?;
        Ok(true)
    }

    fn first_call(&self, needs: &Needs, available: &Columns) -> Option<usize> {
        let is_ready = |call: &usize| {
            self.providers.needs(self.calls.reads(*call), available).calls.is_empty()
        };
        needs.calls.iter().copied().filter(is_ready).min_by_key(|call| self.calls.is_action(*call))
    }

    fn make_call(&mut self, node: &mut Node, call: usize) -> Bound<()> {
        self.spare_needless_calls(node)?;
        self.providers.compute(self.draft, node, &self.calls.reads(call))?;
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
        let Some(hours) = self.draft.schedule() else {
            return Ok(());
        };
        if is_first && node.nature() == Nature::Table {
            let dial = Dial::During(hours.clone());
            let is_open = self.draft.column("schedule");
            self.providers.insert(is_open, Provider::Clock(dial));
            self.providers.filter_without_calls(
                self.draft,
                node,
                &mut vec![Expr::Column(is_open)],
            )?;
        }
        Ok(())
    }

    /// Before the first call, drops the rows that the schedule or a throttle is sure to stop.
    fn spare_needless_calls(&mut self, node: &mut Node) -> Bound<()> {
        self.follow_schedule(node)?;
        if let Some(key) = self.calls.gate.take()
            && node.nature() == Nature::Instant
            && self.providers.needs(key.iter().copied(), &node.column_set()).are_met()
        {
            self.providers.compute(self.draft, node, &key)?;
            node.push(Op::Gate(key));
        }
        Ok(())
    }

    /// Makes `node` the place where candidates are struck when a later call of one of them fails.
    pub fn allow_strikes(&mut self, node: &mut Node, service: Option<ColumnId>) -> Bound<()> {
        // A kept action is tried until it succeeds.
        if self.draft.is_kept() {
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
