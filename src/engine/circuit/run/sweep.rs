//! Takes a run as far through its circuit as it can go.

use super::{Progress, Run, append};
use crate::engine::batch::{Batch, Map, consolidate, pick};
use crate::engine::circuit::{Meter, Node, Pace, Work, World};
use crate::engine::inheritance::Inheritance;
use crate::engine::operator::{AnyOperator, Context, Inputs, Moment, Operator};
use crate::engine::time::{RunKey, Stamp};
use crate::plan::CallSite;

/// One attempt to take a run further.
pub struct Sweep<'a, 'w> {
    pub nodes: &'a mut [Node],
    pub strikes: &'a Map<CallSite, usize>,
    /// The unfinished run just before this one.
    pub earlier: Option<&'a Run>,
    pub oldest_run: RunKey,
    pub run: &'a mut Run,
    pub inheritance: &'a mut Inheritance,
    pub meter: &'a mut Meter,
    pub world: &'a mut World<'w>,
}

impl Sweep<'_, '_> {
    pub fn go(mut self) -> Progress {
        let mut progress = Progress::Stuck;
        let mut index = 0;
        while index < self.nodes.len() && !self.meter.has_overflowed {
            let (was_settled, was_past) =
                (self.run.slots[index].is_settled, self.run.slots[index].is_past);
            if !was_past && let Err(timer) = self.visit(index) {
                return Progress::MissedTimer(timer);
            }
            if !was_past && self.run.slots[index].is_past {
                progress = Progress::Further;
            }
            // When failover ends, the nodes that it could have revised are free for later runs.
            let ends_failover = !was_settled
                && self.run.slots[index].is_settled
                && self.nodes[index].revised_until == Some(index);
            index = self.deliver_strikes().or(ends_failover.then_some(0)).unwrap_or(index + 1);
        }
        if self.run.slots.last().is_some_and(|root| root.is_past) {
            Progress::Done
        } else {
            progress
        }
    }

    /// Steps a node if it may and must, and notes how far that got it. Fails with a missed timer.
    fn visit(&mut self, index: usize) -> Result<(), Stamp> {
        let (node, slots, stamp) = (&self.nodes[index], &self.run.slots, self.run.key().stamp);
        let has_all_input = node.inputs.iter().all(|&input| slots[input].is_settled);
        let is_in_turn = self.earlier.is_none_or(|earlier| earlier.slots[index].is_past);
        let mut deadline = None;
        if has_all_input && is_in_turn {
            deadline = node.operator().and_then(Operator::deadline);
            // Failover in a timer's instant goes back to the candidates, so this one must not have
            // changed them yet.
            let last = node.revised_until.filter(|_| node.pace == Pace::InOrder).unwrap_or(index);
            if last > index || deadline.is_some_and(|deadline| deadline < stamp) {
                let nodes = self.nodes[index..=last].iter();
                let timers = nodes.filter_map(|it| it.wake_time(self.world.clock));
                if let Some(timer) = timers.min().filter(|timer| *timer < stamp) {
                    return Err(timer);
                }
            }
        }
        let may_step = match node.pace {
            Pace::RowByRow => true,
            Pace::Lookup => slots[node.inputs[1]].is_past,
            Pace::Whole => has_all_input,
            Pace::InOrder => has_all_input && is_in_turn,
        };
        let slot = &slots[index];
        let is_binding = matches!(node.operator(), Some(AnyOperator::Bind(_)));
        let has_work = slot.must_step
            || slot.inbox.iter().any(|changes| !changes.is_empty())
            || deadline.is_some_and(|deadline| deadline <= stamp)
            || (is_binding && slot.seen_answers < self.run.ledger.answers.len());
        if may_step && has_work {
            self.step(index, is_in_turn);
        }

        let (node, slots) = (&self.nodes[index], &mut self.run.slots);
        let operator = slots[index].own_operator.as_deref().or(node.operator());
        // A timer's run may come to an operator that is waiting for the calls of a later one.
        let has_calls_out = slots[index].has_stepped && operator.is_some_and(Operator::is_waiting);
        let is_waiting = has_calls_out || !self.run.ledger.strikes.is_empty();
        slots[index].is_settled = may_step && has_all_input && !is_waiting;
        let is_final = node.revised_until.is_none_or(|binding| slots[binding].is_settled);
        slots[index].is_past = slots[index].is_settled && is_in_turn && is_final;
        Ok(())
    }

    fn step(&mut self, index: usize, is_in_turn: bool) {
        let mut inputs = std::mem::take(&mut self.run.slots[index].inbox);
        if self.run.is_revised && matches!(self.nodes[index].pace, Pace::Whole | Pace::InOrder) {
            inputs[0] = consolidate(std::mem::take(&mut inputs[0]));
        }
        self.meter.has_changed |= match self.nodes[index].pace {
            Pace::Lookup => !inputs[1].is_empty(),
            pace => {
                pace == Pace::InOrder
                    || matches!(self.nodes[index].operator(), Some(AnyOperator::Throttle(_)))
            }
        };
        let traced = self.nodes[index]
            .trace
            .as_ref()
            .map(|trace| self.run.trace_input(trace, &inputs[0], self.world));
        let output = self.operate(index, inputs, is_in_turn);
        self.meter.rows += output.len().max(1);
        self.nodes[index].rows_out += output.len() as u64;
        let node = &self.nodes[index];
        if let (Some(trace), Some(input)) = (&node.trace, traced) {
            self.run.trace_output(trace, &input, &output, self.world);
        }
        self.run.trace_closures(self.world);
        match node.consumers.split_last() {
            None => append(self.run.output.get_or_insert_default(), output),
            Some((&(last, port), others)) => {
                for &(consumer, port) in others {
                    self.run.slots[consumer].inbox[port].extend_from_slice(&output);
                }
                append(&mut self.run.slots[last].inbox[port], output);
            }
        }
    }

    fn operate(&mut self, index: usize, mut inputs: Inputs, is_in_turn: bool) -> Batch {
        let Run { owner, slots, ledger, is_closed, is_revised, .. } = &mut *self.run;
        let slot = &mut slots[index];
        self.world.evaluator.env.now = owner.run.stamp.time;
        let mut cx = Context {
            moment: Moment {
                run: owner.run,
                oldest_run: self.oldest_run,
                is_in_turn,
                clock: self.world.clock,
                is_open: !*is_closed,
                is_revising: *is_revised && slot.has_stepped,
            },
            evaluator: self.world.evaluator,
            row_limit: self.meter.row_limit,
            has_overflowed: false,
            ledger,
            unseen_answers: slot.seen_answers,
            dispatcher: self.world.dispatcher,
            inheritance: self.inheritance,
            owner,
        };
        let (nodes, later_nodes) = self.nodes.split_at_mut(index + 1);
        let Node { work, is_per_run, .. } = &mut nodes[index];
        let output = match work {
            Work::Operator(template) if *is_per_run => slot
                .own_operator
                .get_or_insert_with(|| Box::new(template.clone()))
                .step(inputs, &mut cx),
            Work::Operator(operator) => operator.step(inputs, &mut cx),
            Work::Gate { throttle, key } => {
                if let Some(AnyOperator::Throttle(throttle)) =
                    later_nodes[*throttle - index - 1].operator()
                {
                    inputs[0].retain(|(row, _)| !throttle.is_closed(&pick(row, key), &cx));
                }
                std::mem::take(&mut inputs[0])
            }
        };
        self.meter.has_overflowed |= cx.has_overflowed;
        (slot.must_step, slot.has_stepped, slot.seen_answers) = (false, true, ledger.answers.len());
        output
    }

    /// Sends failed candidates back to be struck, and says from which node the run must go again.
    fn deliver_strikes(&mut self) -> Option<usize> {
        if self.run.ledger.strikes.is_empty() {
            return None;
        }
        let mut first = None;
        for (site, key, copies) in self.run.ledger.strikes.drain(..) {
            let node = self.strikes[&site];
            self.run.slots[node].inbox[1].push((key, copies));
            first = Some(node.min(first.unwrap_or(node)));
        }
        for slot in self.run.slots.iter_mut().skip(first?).filter(|slot| !slot.is_past) {
            slot.is_settled = false;
        }
        self.run.is_revised = true;
        first
    }
}
