//! The parts of a circuit that have to do with calls: invocation, binding, failover and tracing.

use std::sync::Arc;

use transom_sdk::Text;

use super::{Builder, Built, position};
use crate::engine::circuit::Pace;
use crate::engine::circuit::trace::{Offer, Role, Sieve, Trace};
use crate::engine::dispatch::Terms;
use crate::engine::operator::bind::{self, Bind};
use crate::engine::operator::invoke::{CallShape, Invoke};
use crate::engine::operator::strike::Strike;
use crate::expr::ColumnId;
use crate::plan::{self, CallSite, Expr, Nature, OnFailure, Op};

impl Builder<'_> {
    /// An invocation operator and its binding operator.
    pub fn call(
        &mut self,
        invoke: &Op,
        input: Built,
        outputs: &[ColumnId],
        on_failure: OnFailure,
    ) -> Built {
        let Op::Invoke(call) = invoke else { return input };
        let is_kept = call.method.function.is_action && input.nature == Nature::Table;
        let shape = Arc::new(CallShape {
            site: call.site,
            method: call.method.clone(),
            service: position(&input.columns, call.service),
            inputs: input.positions(&call.inputs),
            group: input.positions(&call.group),
            cost: call.cost.map(|cost| position(&input.columns, cost)),
            terms: Terms {
                keep: self.settings.keep.filter(|_| is_kept),
                within: call.within,
                leads_to_action: call.leads_to_action,
            },
        });
        let strike = self.strikes.get(&call.site).cloned();
        let on_failure = match (on_failure, &strike) {
            (OnFailure::RankLast, _) => bind::OnFailure::Null,
            (_, Some((_, key))) => bind::OnFailure::Strike {
                key: input.positions(key),
                fails_over: on_failure == OnFailure::FailOver,
            },
            (_, None) => bind::OnFailure::Drop,
        };
        let invoked = Built {
            node: self.add_stateful(
                Invoke::new(shape.clone()),
                input.nature,
                Pace::RowByRow,
                &[&input],
            ),
            ..input.clone()
        };
        self.nodes[invoked.node].trace = Some(Trace::Call);
        let node = self.add_stateful(
            Bind::new(shape, on_failure),
            input.nature,
            Pace::RowByRow,
            &[&invoked],
        );
        if let Some((strike, _)) = strike {
            self.close_loop(strike, node);
        }
        Built { node, columns: input.and(outputs), nature: input.nature }
    }

    /// A candidate is known by the columns that it still has when it reaches its call.
    pub fn strike(&mut self, site: CallSite, input: &Built) -> usize {
        let at_call = self.calls.get(&site).and_then(|call| call.identity.as_ref());
        let key: Vec<_> = input
            .columns
            .iter()
            .filter(|column| at_call.is_some_and(|at_call| at_call.contains(column)))
            .copied()
            .collect();
        let node = self.add_stateful(
            Strike::new(input.positions(&key)),
            input.nature,
            Pace::Whole,
            &[input],
        );
        self.strikes.insert(site, (node, key));
        node
    }

    /// Marks the nodes through which a failure at `binding` sends changes again.
    fn close_loop(&mut self, strike: usize, binding: usize) {
        let upstream = self.ancestors(binding);
        let mut is_downstream = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter_mut().enumerate().skip(strike) {
            is_downstream[index] =
                index == strike || node.inputs.iter().any(|input| is_downstream[*input]);
            if is_downstream[index] && upstream[index] {
                node.revised_until = Some(binding);
            }
        }
    }

    pub fn trace_offer(&mut self, offer: &plan::Offer, joined: &Built) {
        // The plan lists each call before those beneath it.
        let last_call = self.plan.calls().find(|call| call.service == offer.service);
        self.nodes[joined.node].trace = Some(Trace::Offer(Offer {
            table: offer.table.clone(),
            interface: offer.interface.clone(),
            service: position(&joined.columns, offer.service),
            has_events: joined.nature != Nature::Table,
            picks: offer.picks,
            last_call: last_call.map(|call| (call.site, call.method.function.name.clone())),
        }));
    }

    /// Has decision records say which candidates `op` turned away, if it is one that does.
    pub fn trace_sieve(&mut self, node: usize, op: &Op, input: &Built) {
        let is_service =
            |column: &ColumnId| self.calls.values().any(|call| call.service == *column);
        let Some(service) = input.columns.iter().position(is_service) else { return };
        let keys = |top: &plan::Top| {
            top.order[..top.written_keys].iter().map(|key| key.expr.clone()).collect()
        };
        let (role, reason, evidence): (_, Text, Vec<Expr>) = match op {
            Op::Filter(predicate) => {
                let reason = format!("`{}` does not hold", self.plan.describe(predicate));
                (Role::Condition, reason.into(), op.reads().into_iter().map(Expr::Column).collect())
            }
            Op::Top(top) if top.is_collapse => {
                (Role::Choice, "another ranks before it".into(), keys(top))
            }
            Op::Top(top) => (Role::Brake, "it is beyond the LIMIT".into(), keys(top)),
            Op::Gate(_) | Op::Throttle { .. } => {
                (Role::Brake, "THROTTLE holds it back".into(), Vec::new())
            }
            _ => return,
        };
        let evidence = evidence
            .iter()
            .map(|expr| (self.plan.describe(expr).into(), input.compile(expr)))
            .collect();
        self.nodes[node].trace = Some(Trace::Sieve(Sieve { role, service, reason, evidence }));
    }
}
