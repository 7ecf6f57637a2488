//! The calls that one `SELECT` could make, which of them it wants, and how each is added to its plan.

use std::time::Duration;

use transom_sdk::{Text, Type};

use super::Builder;
use super::providers::{Needs, Provider, Providers};
use crate::catalog::Method;
use crate::expr::ColumnId;
use crate::plan::draft::Bound;
use crate::plan::{
    Call, CallSite, Columns, Expr, Node, OnFailure, Op, Reading, RelationKind, WhenAway,
};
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
    pub possible: Vec<PotentialCall>,
    /// Those whose outputs the `SELECT` names, and those that these need.
    pub wanted: Vec<usize>,
    /// The conditions that bind inputs, and so do not filter.
    pub bindings: Vec<Expr>,
    /// The key of a `THROTTLE` that can be consulted before the first call.
    pub gate: Option<Vec<ColumnId>>,
    pub choice: Choice,
    /// The key of `GROUP BY`.
    pub group_key: Vec<ColumnId>,
    /// Whether aggregates are taken over the candidates of a `COLLAPSE`.
    pub counts_candidates: bool,
}

/// How a `SELECT` chooses among candidates.
#[derive(Clone, Default)]
pub struct Choice {
    pub has_collapse: bool,
    /// Whether `LIMIT` or `THROTTLE` would let another row through in the place of one that failed.
    pub has_quota: bool,
    pub has_limit: bool,
    pub within: Option<Duration>,
    /// The key of the `COLLAPSE`, once the plan has reached it.
    pub group: Option<Vec<ColumnId>>,
}

#[derive(Clone)]
pub struct PotentialCall {
    pub site: CallSite,
    pub service: ColumnId,
    pub pattern: Pattern,
    pub ranks: bool,
    /// The cost that `BALANCED` counts for it.
    pub cost: Option<ColumnId>,
    /// Whether the plan has a place where its candidates can be struck.
    pub can_strike: bool,
    pub is_made: bool,
    when_away: WhenAway,
    /// Whether a subquery has left it to this `SELECT`.
    is_deferred: bool,
    /// How that subquery chose among its candidates, if it did.
    choice: Option<Choice>,
}

impl PotentialCall {
    pub fn new(site: CallSite, service: ColumnId, pattern: Pattern) -> Self {
        let (ranks, cost, can_strike, is_made, is_deferred, choice) = Default::default();
        let when_away = WhenAway::default();
        Self {
            site,
            service,
            pattern,
            ranks,
            cost,
            can_strike,
            is_made,
            when_away,
            is_deferred,
            choice,
        }
    }
}

impl Calls {
    /// Adds a call as the provider of its outputs.
    pub fn add(&mut self, call: PotentialCall, providers: &mut Providers) -> usize {
        let index = self.possible.len();
        self.possible.push(call);
        for output in &self.possible[index].pattern.outputs {
            providers.insert(*output, Provider::Call(index, self.reads(index)));
        }
        index
    }

    /// Whether the `SELECT` itself names a call's output.
    pub fn has_own(&self) -> bool {
        self.wanted.iter().any(|call| !self.possible[*call].is_deferred)
    }

    fn choice_of(&self, call: usize) -> &Choice {
        self.possible[call].choice.as_ref().unwrap_or(&self.choice)
    }

    /// The pending calls, for the `SELECT` that reads this one.
    pub fn defer(&self) -> Vec<PotentialCall> {
        let defer = |index: usize| {
            let (call, choice) = (self.possible[index].clone(), self.choice_of(index));
            let choice = (call.can_strike || choice.has_collapse).then(|| choice.clone());
            PotentialCall { is_deferred: true, choice, ..call }
        };
        self.pending().map(defer).collect()
    }

    pub fn reads(&self, call: usize) -> Vec<ColumnId> {
        let PotentialCall { service, pattern, .. } = &self.possible[call];
        [*service].iter().chain(&pattern.inputs).copied().collect()
    }

    pub fn is_action(&self, call: usize) -> bool {
        self.possible[call].pattern.method.function.is_action
    }

    pub fn service(&self, call: usize) -> ColumnId {
        self.possible[call].service
    }

    pub fn is_called(&self, table: usize) -> bool {
        self.wanted.iter().any(|call| self.service(*call) == self.tables[table].service)
    }

    /// The wanted calls that are not in the plan yet.
    pub fn pending(&self) -> impl Iterator<Item = usize> {
        self.wanted.iter().copied().filter(|call| !self.possible[*call].is_made)
    }

    /// An output of each pending call.
    pub fn pending_outputs(&self) -> Vec<ColumnId> {
        self.pending().map(|call| self.possible[call].pattern.outputs[0]).collect()
    }

    /// Decides what the actions with `RETRY` on a virtual table do while a service is away, and so
    /// which of its services rows are to meet. `stands`: those rows stay beyond their instant.
    pub fn plan_for_absence(&mut self, service: ColumnId, stands: bool) -> Reading {
        let calls = self.wanted.iter().copied().filter(|call| self.service(*call) == service);
        let (retried, others): (Vec<_>, Vec<_>) =
            calls.partition(|call| self.possible[*call].pattern.method.is_retried_action());
        // One that is away can answer no function. And a choice among standing rows that waited for
        // it would hold up all later ones.
        let chooses = self.choice.has_collapse || self.choice.has_limit;
        let meets_away = others.is_empty() && !self.counts_candidates && !(stands && chooses);
        let when_away = if stands && !meets_away { WhenAway::Fail } else { WhenAway::Wait };
        retried.into_iter().for_each(|call| self.possible[call].when_away = when_away);
        if meets_away { Reading::KnownServices } else { Reading::Table }
    }

    /// The services for which pending calls will wait.
    pub fn awaited_services(&self) -> Columns {
        let pending = self.pending().map(|call| &self.possible[call]);
        pending.filter(|call| call.when_away == WhenAway::Wait).map(|call| call.service).collect()
    }

    /// Notes that a `USING` key needs these calls.
    pub fn rank_by(&mut self, calls: &[usize]) {
        for call in calls {
            self.possible[*call].ranks =
                !self.is_action(*call) && !self.possible[*call].is_deferred;
        }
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

    /// What the pending calls, and the conditions that wait for them, are yet to be given.
    pub fn still_needed(&self) -> Vec<ColumnId> {
        let for_failover = self.calls.pending().flat_map(|call| {
            let group = self.calls.choice_of(call).group.iter().flatten().copied();
            group.chain(self.calls.possible[call].cost)
        });
        let tested = self.postponed.iter().flat_map(Expr::columns);
        self.calls.pending_outputs().into_iter().chain(for_failover).chain(tested).collect()
    }

    /// Cuts rows down to `columns`, with its inputs standing in for each call that is yet to be made.
    pub fn narrow(&mut self, node: &mut Node, columns: &[ColumnId]) -> Bound<Vec<ColumnId>> {
        let wanted = [columns, &self.still_needed()].concat();
        let kept = self.provide_unless(node, &wanted, &|needs| !needs.calls.is_empty())?;
        *node = node.take().keep(kept.iter().copied());
        Ok(kept)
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
        let (calls, choice) = (&self.calls, self.calls.choice_of(call));
        let PotentialCall { site, service, pattern, ranks, cost, can_strike, when_away, .. } =
            &calls.possible[call];
        let on_failure = match (ranks, can_strike) {
            (true, _) => OnFailure::RankLast,
            (_, true) if choice.group.is_some() || choice.has_quota => OnFailure::FailOver,
            (_, true) => OnFailure::Strike,
            (_, false) => OnFailure::Drop,
        };
        let acts_later =
            calls.pending().any(|later| calls.is_action(later) && calls.service(later) == *service);
        node.push(Op::Invoke(Box::new(Call {
            site: *site,
            method: pattern.method.clone(),
            service: *service,
            inputs: pattern.inputs.clone(),
            faulted_input: None,
            group: choice.group.clone().filter(|_| *can_strike).unwrap_or_default(),
            cost: *cost,
            within: choice.within,
            leads_to_action: acts_later && !choice.has_collapse,
            when_away: *when_away,
            identity: None,
        })));
        node.push(Op::Bind { outputs: pattern.outputs.clone(), on_failure });
        Ok(())
    }

    /// Before the first call, drops the rows that the schedule or a throttle is sure to stop.
    fn spare_needless_calls(&mut self, node: &mut Node) -> Bound<()> {
        self.draft.follow_schedule(node);
        if let Some(key) = self.calls.gate.take()
            && node.relation_kind() == RelationKind::Instant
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
        let may_strike = |call: &PotentialCall| {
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
