//! Tells the nodes that services' rows go through what they mean for a decision record.

use transom_sdk::Text;

use super::{Builder, Built, position};
use crate::engine::circuit::run::trace::{Offer, Role, Sieve, Trace, Wish};
use crate::expr::ColumnId;
use crate::plan::predicate::all_of;
use crate::plan::{self, Expr, JoinKind, Nature, Op};

impl Builder<'_> {
    fn is_service(&self, column: &ColumnId) -> bool {
        self.calls.values().any(|call| call.service == *column)
    }

    fn labels(&self, columns: &[ColumnId]) -> Vec<Text> {
        columns.iter().map(|column| self.plan.label(*column).clone()).collect()
    }

    pub fn trace_call(&mut self, call: &plan::Call, invoked: &Built) {
        self.nodes[invoked.node].trace = Some(Box::new(Trace::Call {
            site: call.site,
            service: position(&invoked.columns, call.service),
            event: self.events.get(&call.site).map(|event| invoked.positions(event)),
        }));
    }

    pub fn trace_join(&mut self, join: &plan::Join, left: &Built, joined: &Built) {
        match &join.offer {
            // Standing rows do not each want serving, as events do.
            Some(_) if joined.nature == Nature::Table => {}
            Some(offer) => self.trace_offer(offer, left, joined),
            None if join.kind == JoinKind::Inner => {
                let Some(condition) = all_of(join.conditions.clone()) else { return };
                let reason = format!("no row that fits has `{}`", self.plan.describe(&condition));
                let own = condition.columns().into_iter().filter(|it| left.columns.contains(it));
                let evidence: Vec<_> = own.map(Expr::Column).collect();
                self.add_sieve(joined.node, Role::Condition, &reason, &evidence, left);
            }
            None => {}
        }
    }

    fn trace_offer(&mut self, offer: &plan::Offer, left: &Built, joined: &Built) {
        // The plan lists each call before those beneath it.
        let last_call = self.plan.calls().find(|call| call.service == offer.service);
        let wish = last_call.map(|call| {
            let event = self.event_columns(call, left);
            let (positions, labels) = (left.positions(&event), self.labels(&event));
            self.events.insert(call.site, event);
            let function = call.method.function.name.clone();
            Wish { site: call.site, function, event: positions, labels }
        });
        self.nodes[joined.node].trace = Some(Box::new(Trace::Offer(Offer {
            table: offer.table.clone(),
            interface: offer.interface.clone(),
            service: position(&joined.columns, offer.service),
            picks: offer.picks,
            wish,
        })));
    }

    /// The columns of `events` that reach `call` and tell one event, or one group, from another.
    fn event_columns(&self, call: &plan::Call, events: &Built) -> Vec<ColumnId> {
        // Once it has met another table's services, an event is many rows.
        let has_met_others = events.columns.iter().any(|column| self.is_service(column));
        let earlier = self.events.values().last().filter(|_| has_met_others);
        let is_telling = |column: &&ColumnId| {
            events.columns.contains(column)
                && (call.group.is_empty() || call.group.contains(column))
                && earlier.is_none_or(|earlier| earlier.contains(column))
        };
        call.identity.iter().flatten().filter(is_telling).copied().collect()
    }

    /// Has decision records say which candidates `op` turned away, if it is one that does.
    pub fn trace_sieve(&mut self, node: usize, op: &Op, input: &Built) {
        let keys = |top: &plan::Top| -> Vec<_> {
            top.order[..top.written_keys].iter().map(|key| key.expr.clone()).collect()
        };
        match op {
            Op::Filter(predicate) => {
                let reason = format!("`{}` does not hold", self.plan.describe(predicate));
                let evidence: Vec<_> = op.reads().into_iter().map(Expr::Column).collect();
                self.add_sieve(node, Role::Condition, &reason, &evidence, input);
            }
            Op::Top(top) if top.is_collapse => {
                let role = Role::Choice {
                    group: input.positions(&top.key),
                    labels: self.labels(&top.key),
                    is_balanced: top.balances.is_some(),
                };
                self.add_sieve(node, role, "another ranks before it", &keys(top), input);
            }
            Op::Top(top) => {
                self.add_sieve(node, Role::Brake, "it is beyond the LIMIT", &keys(top), input)
            }
            Op::Gate(_) | Op::Throttle { .. } => {
                self.add_sieve(node, Role::Brake, "THROTTLE holds it back", &[], input)
            }
            _ => {}
        }
    }

    fn add_sieve(
        &mut self,
        node: usize,
        role: Role,
        reason: &str,
        evidence: &[Expr],
        input: &Built,
    ) {
        if self.calls.is_empty() {
            return;
        }
        let service = self.service_judged_by(evidence, input);
        if service.is_none() && !self.follows_a_call(input.node) {
            return;
        }
        let evidence = evidence.iter();
        let evidence =
            evidence.map(|expr| (self.plan.describe(expr).into(), input.compile(expr))).collect();
        let sieve = Sieve { role, service, reason: reason.into(), evidence };
        self.nodes[node].trace = Some(Box::new(Trace::Sieve(sieve)));
    }

    fn follows_a_call(&self, node: usize) -> bool {
        let mut upstream = self.nodes.iter().zip(self.ancestors(node)).filter(|(_, flows)| *flows);
        upstream.any(|(node, _)| matches!(node.trace.as_deref(), Some(Trace::Call { .. })))
    }

    /// Where `input` has the service whose answers are in `evidence`, or else any service.
    fn service_judged_by(&self, evidence: &[Expr], input: &Built) -> Option<usize> {
        let any = input.columns.iter().position(|column| self.is_service(column))?;
        let read: Vec<_> = evidence.iter().flat_map(Expr::columns).collect();
        let answering = self.plan.nodes().into_iter().find_map(|node| {
            match (&node.op, &node.inputs.first()?.op) {
                (Op::Bind { outputs, .. }, Op::Invoke(call))
                    if outputs.iter().any(|output| read.contains(output)) =>
                {
                    input.columns.iter().position(|column| *column == call.service)
                }
                _ => None,
            }
        });
        Some(answering.unwrap_or(any))
    }
}
