//! One instant on its way through a circuit.

use std::collections::BTreeMap;

use super::task::{StepId, Suspension, Task};
use super::{ExecutionContext, Meter, Node, Pace};
use crate::engine::batch::{Batch, Map, append, consolidate, pick, state_size};
use crate::engine::operator::{
    AnyOperator, CallLog, CandidateServices, Context, Detached, Evaluator, Feedback, Inputs,
    Moment, Operator, Recognised,
};
use crate::engine::saved::{
    self, CallShape, Carried, Finished, InstantInput, Op, Owner, Program, Trace,
};
use crate::engine::time::{RunKey, Stamp};
use crate::engine::trace::{Probes, Tracer};
use crate::expr::Env;
use crate::plan::{CallSite, WhenAway};

/// Whether a query is outside its schedule at an instant, and was until then.
#[derive(Debug, Clone, Copy, Default)]
pub struct Schedule {
    pub is_closed: bool,
    pub was_closed: bool,
}

type Progress = saved::Progress<Box<AnyOperator>>;

#[derive(Debug, Clone)]
pub struct Run {
    owner: Owner,
    /// By node.
    progress: Vec<Progress>,
    pub calls: CallLog,
    trace: Trace,
    schedule: Schedule,
    /// Whether it is the circuit's first.
    is_first: bool,
    /// Whether its rows are ones that an edit has let in.
    is_edit: bool,
    /// Whether a failed call has sent changes through the circuit again.
    is_revised: bool,
    /// The result so far, until it is let out.
    output: Option<Batch>,
}

/// What came of one sweep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Advance {
    Done,
    /// It got past more nodes, which later runs may have waited for.
    Further,
    Stuck,
    /// A node that lags behind a call has a timer before this instant, which needs a run of its own.
    MissedTimer(Stamp),
    /// A step has been made a task.
    Suspended,
}

impl Run {
    /// It takes the memory of the `spare` run, if there is one.
    pub fn new(
        mut owner: Owner,
        nodes: usize,
        InstantInput { inputs, event, causes, wakes_all, origin, is_edit, history }: InstantInput,
        (schedule, is_first): (Schedule, bool),
        spare: &mut Option<Box<Self>>,
    ) -> Box<Self> {
        owner.origin = owner.origin.into_iter().chain(origin).min();
        let untouched = |_| Progress {
            inbox: Inputs::default(),
            state: None,
            must_step: wakes_all || schedule.is_closed != schedule.was_closed,
            has_stepped: false,
            seen_answers: 0,
            is_settled: false,
            is_past: false,
        };
        let mut run = match spare.take() {
            Some(mut spare) => {
                spare.owner = owner;
                spare
            }
            None => Self::blank(owner),
        };
        run.progress.extend((0..nodes).map(untouched));
        (run.trace.event, run.trace.causes, run.output) = (event, causes, Some(Batch::new()));
        (run.schedule, run.is_first, run.is_edit) = (schedule, is_first, is_edit || is_first);
        inputs.into_iter().for_each(|(node, changes)| run.give(node, 0, changes));
        history.into_iter().for_each(|it| run.give(it.node, it.port, vec![(it.row, 1)]));
        run
    }

    fn blank(owner: Owner) -> Box<Self> {
        let (progress, calls, trace, schedule, output) = Default::default();
        let (is_first, is_edit, is_revised) = (false, false, false);
        Self { owner, progress, calls, trace, schedule, is_first, is_edit, is_revised, output }
            .into()
    }

    /// Lets go of its rows, so that it can be the spare one. It must have made no call.
    pub fn emptied(mut self: Box<Self>) -> Box<Self> {
        self.progress.clear();
        self
    }

    /// A run with no input, between the one before and this one.
    pub fn before(&self, owner: Owner) -> Box<Self> {
        let schedule = Schedule { is_closed: self.schedule.was_closed, ..self.schedule };
        Self::new(owner, self.progress.len(), InstantInput::default(), (schedule, false), &mut None)
    }

    pub fn save(&self) -> saved::Instant {
        let CallLog { answers, shared, spare, closed, .. } = self.calls.clone();
        saved::Instant {
            owner: self.owner.clone(),
            is_first: self.is_first,
            is_edit: self.is_edit,
            is_closed: self.schedule.is_closed,
            was_closed: self.schedule.was_closed,
            is_revised: self.is_revised,
            progress: self.progress.iter().map(|it| it.map(|own| own.items())).collect(),
            output: self.output.clone(),
            answers,
            shared_calls: shared.into_iter().collect(),
            spare_calls: spare.into_iter().collect(),
            closed_groups: closed,
            trace: self.trace.clone(),
        }
    }

    /// The operators of `nodes` hold nothing yet.
    pub(super) fn restore(saved: saved::Instant, nodes: &[Node], env: &mut Env) -> Self {
        let saved::Instant { owner, is_first, is_edit, is_closed, was_closed, is_revised, .. } =
            saved;
        let progress = saved.progress.iter().zip(nodes).map(|(progress, node)| {
            progress.map(|items| {
                let mut own = Box::new(node.operator.clone());
                own.restore(items.clone(), env);
                own
            })
        });
        let mut calls = CallLog::default();
        saved.answers.into_iter().for_each(|(call, ending)| calls.record(call, ending));
        calls.shared.extend(saved.shared_calls);
        calls.spare.extend(saved.spare_calls);
        calls.closed = saved.closed_groups;
        let (schedule, trace, output) =
            (Schedule { is_closed, was_closed }, saved.trace, saved.output);
        let progress = progress.collect();
        Self { owner, progress, calls, trace, schedule, is_first, is_edit, is_revised, output }
    }

    pub fn state_size(&self) -> usize {
        let of_node = |progress: &Progress| {
            let own = progress.state.as_ref().map_or(0, |own| own.state_size());
            size_of::<u64>() + own + progress.inbox.iter().map(state_size).sum::<usize>()
        };
        self.progress.iter().map(of_node).chain(self.output.iter().map(state_size)).sum()
    }

    pub fn key(&self) -> RunKey {
        self.owner.run
    }

    pub fn is_past(&self, node: usize) -> bool {
        self.progress[node].is_past
    }

    pub fn has_settled(&self, node: usize) -> bool {
        self.progress[node].is_settled
    }

    pub fn inbox(&self, node: usize, port: usize) -> &Batch {
        &self.progress[node].inbox[port]
    }

    /// Its own copy of a node's operator, if that has one for each instant and has stepped.
    pub fn state(&self, node: usize) -> Option<&AnyOperator> {
        self.progress[node].state.as_deref()
    }

    pub fn is_settled(&self) -> bool {
        self.progress.last().is_some_and(|root| root.is_settled)
    }

    /// Whether its result has been let out.
    pub fn is_finished(&self) -> bool {
        self.output.is_none()
    }

    /// Adds to one input of a node.
    pub fn give(&mut self, node: usize, port: usize, changes: Batch) {
        append(&mut self.progress[node].inbox[port], changes);
    }

    /// Hands a node's output to its consumers, or with none adds it to the result.
    pub(super) fn pass_on(&mut self, node: &Node, output: Batch) {
        let Some((&(last, port), others)) = node.consumers.split_last() else {
            return append(self.output.get_or_insert_default(), output);
        };
        for &(consumer, port) in others {
            self.progress[consumer].inbox[port].extend_from_slice(&output);
        }
        self.give(last, port, output);
    }

    /// The operator that it steps at a node: the circuit's, or its own copy of that.
    #[inline]
    pub(super) fn operator<'a>(
        &'a mut self,
        program: &Program,
        nodes: &'a mut [Node],
        index: usize,
    ) -> &'a mut AnyOperator {
        operator_of(&program.nodes[index], &mut nodes[index], &mut self.progress[index])
    }

    /// Counts the output of a node's step, and hands it on.
    #[inline]
    pub(super) fn end_step(&mut self, node: &mut Node, output: Batch, meter: &mut Meter) {
        meter.rows += output.len().max(1);
        node.rows_out += output.len() as u64;
        self.pass_on(node, output);
    }

    pub fn tracer<'a>(&'a mut self, exec: &'a mut ExecutionContext<'_>) -> Tracer<'a> {
        let ExecutionContext { now, evaluator, dispatcher, decisions, services, .. } = exec;
        let (owner, trace, env) = (&mut self.owner, &mut self.trace, evaluator.muted());
        Tracer { owner, trace, decisions, services, dispatcher, env, now: *now }
    }

    /// The result, the first time that it is asked for.
    pub fn finish(&mut self, probes: &Probes, exec: &mut ExecutionContext<'_>) -> Option<Finished> {
        let changes = self.output.take()?;
        let unserved = match probes.is_empty() {
            true => Vec::new(),
            false => self.tracer(exec).unserved(probes),
        };
        let (stamp, causes) = (self.key().stamp, std::mem::take(&mut self.trace.causes));
        let Owner { decision, origin, .. } = self.owner;
        Some(Finished { stamp, changes, decision, causes, unserved, origin, is_edit: self.is_edit })
    }
}

#[inline]
fn operator_of<'a>(
    spec: &saved::Node,
    node: &'a mut Node,
    own: &'a mut Progress,
) -> &'a mut AnyOperator {
    match spec.is_per_instant {
        true => own.state.get_or_insert_with(|| node.operator.clone().into()),
        false => &mut node.operator,
    }
}

/// One attempt to take a run further.
pub struct Pass<'a, 'w> {
    pub program: &'a Program,
    pub probes: &'a Probes,
    pub nodes: &'a mut [Node],
    pub strikes: &'a Map<CallSite, usize>,
    /// The unfinished run just before this one.
    pub earlier: Option<&'a Run>,
    pub oldest_run: RunKey,
    pub run: &'a mut Run,
    pub carried: &'a mut BTreeMap<usize, Carried>,
    pub meter: &'a mut Meter,
    pub suspension: &'a mut Option<Suspension>,
    pub exec: &'a mut ExecutionContext<'w>,
}

impl Pass<'_, '_> {
    pub fn run(mut self) -> Advance {
        let mut advance = Advance::Stuck;
        let mut index = 0;
        while index < self.nodes.len() && !self.meter.has_overflowed {
            let Progress { is_settled: was_settled, is_past: was_past, .. } =
                self.run.progress[index];
            if !was_past && let Err(halt) = self.visit(index) {
                return halt;
            }
            if !was_past && self.run.is_past(index) {
                advance = Advance::Further;
            }
            // When failover ends, the nodes that it could have revised are free for later runs.
            let ends_failover = !was_settled
                && self.run.progress[index].is_settled
                && self.nodes[index].revised_until == Some(index);
            index = self.deliver_strikes().or(ends_failover.then_some(0)).unwrap_or(index + 1);
        }
        if self.run.is_past(self.nodes.len() - 1) { Advance::Done } else { advance }
    }

    /// Steps a node if it may and must, and notes how far that got it. Fails if the sweep must end.
    fn visit(&mut self, index: usize) -> Result<(), Advance> {
        let (node, progress, stamp) =
            (&self.nodes[index], &self.run.progress, self.run.key().stamp);
        let inputs = &self.program.nodes[index].inputs;
        let has_all_input = inputs.iter().all(|&input| progress[input].is_settled);
        let is_in_turn = self.earlier.is_none_or(|earlier| earlier.is_past(index));
        let mut deadline = None;
        if has_all_input && is_in_turn && node.pace != Pace::RowByRow {
            deadline = node.deadline();
            // Failover in a timer's instant goes back to the candidates, so this one must not have
            // changed them yet.
            let last = node.revised_until.filter(|_| node.pace == Pace::InOrder).unwrap_or(index);
            if last > index || deadline.is_some_and(|deadline| deadline < stamp) {
                let nodes = self.nodes[index..=last].iter();
                let timers = nodes.filter_map(|it| it.wake_time(self.exec.clock));
                if let Some(timer) = timers.min().filter(|timer| *timer < stamp) {
                    return Err(Advance::MissedTimer(timer));
                }
            }
        }
        let may_step = match node.pace {
            Pace::RowByRow => true,
            Pace::Lookup => progress[inputs[1]].is_past,
            Pace::Whole => has_all_input,
            Pace::InOrder => has_all_input && is_in_turn,
        };
        let own = &progress[index];
        let has_work = own.must_step
            || own.inbox.iter().any(|changes| !changes.is_empty())
            || deadline.is_some_and(|deadline| deadline <= stamp)
            || (matches!(node.operator, AnyOperator::Bind(_))
                && own.seen_answers < self.run.calls.answers.len());
        if may_step && has_work {
            self.step(index, is_in_turn);
            if self.suspension.is_some() {
                return Err(Advance::Suspended);
            }
        }

        let (node, progress) = (&self.nodes[index], &mut self.run.progress);
        let operator = progress[index].state.as_deref().unwrap_or(&node.operator);
        // A timer's run may come to an operator that is waiting for the calls of a later one.
        let has_calls_out = progress[index].has_stepped && operator.is_waiting();
        let is_waiting = has_calls_out || !self.run.calls.strikes.is_empty();
        progress[index].is_settled = may_step && has_all_input && !is_waiting;
        let is_final = node.revised_until.is_none_or(|binding| progress[binding].is_settled);
        progress[index].is_past = progress[index].is_settled && is_in_turn && is_final;
        Ok(())
    }

    fn step(&mut self, index: usize, is_in_turn: bool) {
        let (node, mut inputs) =
            (&self.nodes[index], std::mem::take(&mut self.run.progress[index].inbox));
        if self.run.is_revised && matches!(node.pace, Pace::Whole | Pace::InOrder) {
            inputs[0] = consolidate(std::mem::take(&mut inputs[0]));
        }
        self.meter.has_changed |=
            node.is_lasting() || (node.pace == Pace::Lookup && !inputs[1].is_empty());
        let is_carried = self.run.is_edit || self.carried.contains_key(&index);
        let recognised = is_carried.then(|| self.recognise(index, &mut inputs[0]));
        let recognised = recognised.unwrap_or_default();

        let op = &self.program.nodes[index].op;
        self.nodes[index].pass_on_ages(op, &inputs[0], &mut self.run.owner, self.exec);

        let probe = self.probes.get(&index);
        let entered = probe.map(|probe| self.run.tracer(self.exec).see_input(probe, &inputs[0]));
        if let Some(call) = self.program.invocation(index) {
            self.run.calls.candidates = self.candidates_of(call).unwrap_or_default();
            let now = self.run.key().stamp.time;
            let unknown = self.carried.get(&index).into_iter().flat_map(|it| &it.unknown_inputs);
            self.run.calls.unknown_inputs =
                unknown.filter(|(_, until)| **until > now).map(|(input, _)| *input).collect();
        }
        let Some(output) = self.operate(index, inputs, recognised, is_in_turn) else { return };
        if let Some((probe, entered)) = probe.zip(entered) {
            self.run.tracer(self.exec).see_output(probe, &entered, &output);
        }
        if !self.run.calls.stops.is_empty() {
            for (group, closure) in std::mem::take(&mut self.run.calls.stops) {
                self.run.tracer(self.exec).see_stop(group, closure);
            }
        }
        self.run.end_step(&mut self.nodes[index], output, self.meter);
    }

    /// The services that could take over from a call that would otherwise wait for its own.
    fn candidates_of(&self, call: &CallShape) -> Option<CandidateServices> {
        let node =
            *self.strikes.get(&call.site).filter(|_| call.terms.when_away == WhenAway::Wait)?;
        let (.., on_failure) = self.program.bindings().find(|(_, it, _)| it.site == call.site)?;
        let key = on_failure.strike.as_ref().filter(|_| !on_failure.choosers.is_empty())?;
        match self.run.state(node).unwrap_or(&self.nodes[node].operator) {
            AnyOperator::Strike(strike) => Some(strike.services(call, key)),
            _ => None,
        }
    }

    /// Does for the changes that enter a node whatever edits have left to be done.
    fn recognise(&mut self, index: usize, changes: &mut Batch) -> Recognised {
        let (now, zone) = (self.run.key().stamp.time, &self.exec.evaluator.env.zone);
        let (node, mut recognised) = (&self.program.nodes[index], Recognised::default());
        if let Some(carried) = self.carried.get_mut(&index) {
            carried.skip_muted(changes, now);
            match node.op {
                Op::Window(_) => carried.record(changes, now),
                _ if self.run.is_edit || Some(now) <= carried.until => {
                    recognised = carried.recognise(changes, now, zone);
                    changes.extend(carried.take_lapsed(zone));
                }
                _ => {}
            }
        }
        let count = |sign: i64| {
            let changes = consolidate(changes.clone()).into_iter();
            changes.map(|(_, weight)| usize::try_from(sign * weight).unwrap_or(0)).sum::<usize>()
        };
        let unknown = || count(1).saturating_sub(recognised.values().map(Vec::len).sum());
        let fired = match &node.op {
            Op::Held { period, .. } => {
                if self.run.is_edit && unknown() > 0 {
                    self.carried.entry(index).or_default().waits.push(now);
                }
                let carried = self.carried.get_mut(&index);
                let held = (*period, &self.nodes[index].operator);
                self.run.is_edit |= carried.is_some_and(|it| it.ends_wait(held, now, zone));
                0
            }
            _ if !self.run.is_first || self.run.schedule.is_closed || node.is_per_instant => 0,
            Op::Invoke(call) if call.method.function.is_action => unknown(),
            Op::Insertions => unknown(),
            Op::Deletions => count(-1),
            _ => 0,
        };
        self.meter.fired = self.meter.fired.max(fired);
        recognised
    }

    /// The node's output, unless its step has been made a task.
    #[inline]
    fn operate(
        &mut self,
        index: usize,
        mut inputs: Inputs,
        carried: Recognised,
        is_in_turn: bool,
    ) -> Option<Batch> {
        let Run { owner, progress, calls, schedule, is_revised, .. } = &mut *self.run;
        let own = &mut progress[index];
        self.exec.evaluator.env.now = owner.run.stamp.time;
        let mut cx = Context {
            moment: Moment {
                run: owner.run,
                oldest_run: self.oldest_run,
                is_in_turn,
                clock: self.exec.clock,
                is_open: !schedule.is_closed,
                is_revising: *is_revised && own.has_stepped,
                is_paused: self.nodes[index].is_paused(),
            },
            evaluator: self.exec.evaluator,
            row_limit: self.meter.row_limit,
            has_overflowed: false,
            calls,
            unseen_answers: own.seen_answers,
            dispatcher: self.exec.dispatcher,
            carried,
            owner,
        };
        let spec = &self.program.nodes[index];
        if let Op::Gate { throttle, key } = &spec.op
            && let AnyOperator::Throttle(throttle) = &self.nodes[*throttle].operator
        {
            inputs[0].retain(|(row, _)| !throttle.is_closed(&pick(row, key), &cx));
        }
        (own.must_step, own.has_stepped) = (false, true);
        let operator = operator_of(spec, &mut self.nodes[index], own);
        if self.exec.may_offload
            && let Some(id) = self.exec.offload.choose((cx.owner, index), operator, &inputs)
        {
            let operator = std::mem::replace(operator, AnyOperator::new(self.program, index));
            *self.suspension = Some(suspend((id, index), operator, inputs, cx));
            return None;
        }
        let output = operator.step(inputs, &mut cx);
        self.meter.has_overflowed |= cx.has_overflowed;
        own.seen_answers = calls.answers.len();
        Some(output)
    }

    /// Sends failed candidates back to be struck, and says from which node the run must go again.
    fn deliver_strikes(&mut self) -> Option<usize> {
        if self.run.calls.strikes.is_empty() {
            return None;
        }
        let mut first = None;
        for (feedback, key, copies) in self.run.calls.strikes.drain(..) {
            let node = match feedback {
                Feedback::Strike(site) => self.strikes[&site],
                Feedback::Chooser(node) => node,
            };
            self.run.progress[node].inbox[1].push((key, copies));
            first = Some(node.min(first.unwrap_or(node)));
        }
        for progress in self.run.progress.iter_mut().skip(first?).filter(|it| !it.is_past) {
            progress.is_settled = false;
        }
        self.run.is_revised = true;
        first
    }
}

#[cold]
fn suspend(
    (id, node): (StepId, usize),
    operator: AnyOperator,
    inputs: Inputs,
    cx: Context<'_>,
) -> Suspension {
    let Context { moment, evaluator: Evaluator { env, .. }, row_limit, carried, .. } = cx;
    let evaluator = Evaluator::new(env.zone.clone(), env.arrivals);
    let context = Detached { moment, evaluator, row_limit, has_overflowed: false, carried };
    Suspension { run: moment.run, node, task: Task::new(id, operator, inputs, context) }
}
