//! The parts of a circuit that have to do with calls: invocation, binding and failover.

use std::sync::Arc;

use super::{Builder, Built, position};
use crate::catalog::Keep;
use crate::engine::circuit::Pace;
use crate::engine::dispatch::Terms;
use crate::engine::operator::bind::{self, Bind};
use crate::engine::operator::invoke::{CallShape, Invoke};
use crate::engine::operator::strike::Strike;
use crate::expr::ColumnId;
use crate::plan::{CallSite, Nature, OnFailure, Op};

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
        // A function is kept too, or one lost answer would keep its row from ever reaching the action.
        let keep = self.settings.keep.filter(|_| input.nature == Nature::Table);
        let keep =
            keep.map(|keep| Keep { every: keep.every.filter(|_| call.method.function.is_action) });
        let shape = Arc::new(CallShape {
            site: call.site,
            method: call.method.clone(),
            service: position(&input.columns, call.service),
            inputs: input.positions(&call.inputs),
            faulted_input: call.faulted_input.map(|column| position(&input.columns, column)),
            group: input.positions(&call.group),
            cost: call.cost.map(|cost| position(&input.columns, cost)),
            terms: Terms { keep, within: call.within, leads_to_action: call.leads_to_action },
        });
        let strike = self.strikes.get(&call.site).cloned();
        let on_failure = bind::OnFailure {
            ranks_last: on_failure == OnFailure::RankLast,
            strike: strike.as_ref().map(|(_, key)| input.positions(key)),
            fails_over: on_failure == OnFailure::FailOver,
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
        self.trace_call(call, &invoked);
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
        for (index, node) in self.nodes.iter().enumerate().skip(strike) {
            is_downstream[index] =
                index == strike || node.inputs.iter().any(|input| is_downstream[*input]);
        }
        let is_in_loop = |index: usize| is_downstream[index] && upstream[index];
        for (index, node) in self.nodes.iter_mut().enumerate() {
            // An earlier call that this loop can make anew can also fail anew.
            if is_in_loop(index) || node.revised_until.is_some_and(is_in_loop) {
                node.revised_until = Some(binding);
            }
        }
    }
}
