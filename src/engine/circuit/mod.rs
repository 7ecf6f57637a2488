//! A query's operators, wired together, and the instants that are on their way through them.
//!
//! Each instant is a [`Run`]. A run goes as far as it can and then waits, for a call to end or for
//! an earlier run to be done with an operator, while other runs go on around it. So each operator
//! has its own progress: it is complete up to the oldest run that is not yet past it.

mod age;
mod build;
mod carried;
mod handover;
mod lineage;
mod pairing;
mod pause;
mod refill;
mod reservation;
mod run;
mod sequences;
mod task;
mod unknown;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use build::Annotations;
pub use build::{DEFAULT_MAX_STATE, PhysicalPlan, Settings, build};
pub use handover::{Handover, Histories};
pub use pairing::Carryover;
use pause::Pause;
pub use refill::{Reach, gathered, reaches};
use reservation::Reservations;
use run::{Advance, Pass};
pub use run::{Run, Schedule};
use task::Suspension;
pub use task::{Offload, StepId, Task};
use transom_sdk::{Text, Timestamp};

use super::batch::{Bag, Map, state_size};
use super::dispatch::Dispatcher;
use super::operator::{AnyOperator, Evaluator, Operator};
use super::saved::{
    self, CallId, CallResult, Caller, Carried, Finished, Gathered, InstantInput, LateStart, Op,
    Owner, Program, Unserved, ancestors,
};
use super::services::Services;
use super::time::{Phase, RunKey, Stamp, WallClock};
use super::trace::Decisions;
use crate::expr::{Env, Expr};
use crate::plan::CallSite;

/// Roughly the memory that a narrow row takes on its way between operators.
const ROW_MEMORY: usize = 128;

/// How many rows a query with this `max_state` may make.
pub fn row_limit(max_state: usize) -> usize {
    (max_state / ROW_MEMORY).max(10_000)
}

#[derive(Debug, Clone)]
pub struct Circuit {
    caller: Caller,
    program: Arc<Program>,
    annotations: Arc<Annotations>,
    /// One for each of the program's.
    nodes: Vec<Node>,
    /// The node that removes the candidates whose call at this site failed.
    strikes: Map<CallSite, usize>,
    reservations: Reservations,
    runs: BTreeMap<RunKey, Box<Run>>,
    suspension: Option<Suspension>,
    has_calls: bool,
    latest: Option<Stamp>,
    finished: VecDeque<Finished>,
    /// By node, what the plans that this one replaced knew of rows.
    carried: BTreeMap<usize, Carried>,
    pause: Pause,
    pub meter: Meter,
}

#[derive(Debug, Clone)]
struct Node {
    operator: AnyOperator,
    /// Each node that reads this one, with which of its inputs.
    consumers: Vec<(usize, usize)>,
    pace: Pace,
    /// The last binding operator whose failures can send changes through here again.
    revised_until: Option<usize>,
    rows_out: u64,
    /// Whether its input depends on a source that is catching up.
    is_behind: bool,
    /// As in the circuit's [`Pause`].
    not_before: Option<Stamp>,
    /// Oldest first.
    late_starts: VecDeque<LateStart>,
}

/// When a node may take the changes of a run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pace {
    /// As they come.
    RowByRow,
    /// As they come, once the table that they are looked up in has reached the run's instant.
    Lookup,
    /// When it has them all.
    Whole,
    /// When it has them all, and every earlier run is done with it.
    InOrder,
}

/// How much has passed through, which says when the state is worth measuring again.
#[derive(Debug, Clone, Default)]
pub struct Meter {
    pub rows: usize,
    /// The most rows that one step may make.
    pub row_limit: usize,
    pub has_overflowed: bool,
    /// Whether an operator whose state outlasts an instant has stepped.
    pub has_changed: bool,
    /// The most rows that an edit has made one `ISTREAM`, `DSTREAM` or action fire for.
    pub fired: usize,
}

/// What one line of `EXPLAIN` has done, and holds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct StepFigures {
    pub rows: u64,
    pub state_bytes: usize,
}

/// The rest of the engine, as a circuit sees it.
pub struct ExecutionContext<'a> {
    pub now: Timestamp,
    pub clock: WallClock,
    /// How far back the instants can be that an absent node has yet to send.
    pub late_from: Option<Timestamp>,
    pub last_serial: &'a mut u64,
    pub evaluator: &'a mut Evaluator,
    pub dispatcher: &'a mut Dispatcher,
    pub decisions: &'a mut Decisions,
    pub services: &'a Services,
    pub offload: &'a mut Offload,
    /// Whether the steps at hand can be tasks at all.
    pub may_offload: bool,
    /// A run that is done, whose memory the next can use.
    pub spare_run: &'a mut Option<Box<Run>>,
}

impl Pace {
    fn of(node: &saved::Node) -> Self {
        match node.op {
            Op::Scan(_) | Op::Union | Op::Filter(_) | Op::Project(_) => Self::RowByRow,
            Op::Unnest { .. } | Op::Gate { .. } => Self::RowByRow,
            Op::Invoke(_) | Op::Bind(_) if node.is_per_instant => Self::RowByRow,
            Op::Lookup { .. } => Self::Lookup,
            Op::Sort { .. } | Op::PresentFirst(_) | Op::Throttle { .. } => Self::Whole,
            _ if node.is_per_instant => Self::Whole,
            _ => Self::InOrder,
        }
    }
}

impl Node {
    /// Whether it remembers the events that go through it.
    fn is_lasting(&self) -> bool {
        self.pace == Pace::InOrder || matches!(self.operator, AnyOperator::Throttle(_))
    }

    /// When a run must be opened for it.
    fn wake_time(&self, clock: WallClock) -> Option<Stamp> {
        let deadline = self.deadline()?;
        Some(if self.operator.recurs() { clock.skip_missed(deadline) } else { deadline })
    }
}

impl Circuit {
    pub fn new(PhysicalPlan { program, annotations }: PhysicalPlan, caller: Caller) -> Self {
        let node = |index| Node {
            operator: AnyOperator::new(&program, index),
            consumers: Vec::new(),
            pace: Pace::of(&program.nodes[index]),
            revised_until: None,
            rows_out: 0,
            is_behind: false,
            not_before: None,
            late_starts: VecDeque::new(),
        };
        let row_limit = row_limit(program.max_state);
        let mut circuit = Self {
            caller,
            nodes: (0..program.nodes.len()).map(node).collect(),
            program: program.clone(),
            annotations,
            strikes: Map::default(),
            reservations: Reservations::of(&program),
            runs: BTreeMap::new(),
            suspension: None,
            has_calls: program.calls().next().is_some(),
            latest: None,
            finished: VecDeque::new(),
            carried: BTreeMap::new(),
            pause: Pause::default(),
            meter: Meter { row_limit, ..Meter::default() },
        };
        for (index, node) in program.nodes.iter().enumerate() {
            for (port, input) in node.inputs.iter().enumerate() {
                circuit.nodes[*input].consumers.push((index, port));
            }
            match node.op {
                Op::Strike { site, .. } => _ = circuit.strikes.insert(site, index),
                Op::Bind(_) => circuit.close_loop(index),
                _ => {}
            }
        }
        circuit
    }

    /// Marks the nodes through which a failure at `binding` sends changes again.
    fn close_loop(&mut self, binding: usize) {
        let nodes = &self.program.nodes;
        let call = self.program.invocation(nodes[binding].inputs[0]);
        let Some(&strike) = call.and_then(|call| self.strikes.get(&call.site)) else { return };
        let upstream = ancestors(nodes, binding);
        let mut is_downstream = vec![false; binding + 1];
        for index in strike..=binding {
            is_downstream[index] =
                index == strike || nodes[index].inputs.iter().any(|input| is_downstream[*input]);
        }
        let is_in_loop = |index: usize| is_downstream[index] && upstream[index];
        for (index, node) in self.nodes[..=binding].iter_mut().enumerate() {
            // An earlier call that this loop can make anew can also fail anew.
            if is_in_loop(index) || node.revised_until.is_some_and(is_in_loop) {
                node.revised_until = Some(binding);
            }
        }
    }

    pub fn save(&self) -> saved::Circuit {
        debug_assert!(self.suspension.is_none(), "an operator is away");
        saved::Circuit {
            program: self.program.clone(),
            states: self.nodes.iter().map(|node| node.operator.items()).collect(),
            latest: self.latest,
            instants: self.runs.values().map(|run| run.save()).collect(),
            finished: self.finished.iter().cloned().collect(),
            carried: self.carried.clone(),
            not_before: self.pause.not_before,
            late_starts: (self.nodes.iter().map(|node| node.late_starts.clone()).enumerate())
                .filter(|(_, starts)| !starts.is_empty())
                .collect(),
        }
    }

    pub fn restore(saved: saved::Circuit, caller: &Caller, env: &mut Env) -> Self {
        let saved::Circuit {
            program,
            states,
            latest,
            instants,
            finished,
            carried,
            not_before,
            mut late_starts,
        } = saved;
        let mut circuit =
            Self::new(PhysicalPlan { program, annotations: Arc::default() }, caller.clone());
        for instant in instants {
            let run = Run::restore(instant, &circuit.nodes, env);
            circuit.runs.insert(run.key(), run.into());
        }
        for (index, (node, items)) in circuit.nodes.iter_mut().zip(states).enumerate() {
            node.operator.restore(items, env);
            node.late_starts = late_starts.remove(&index).unwrap_or_default();
        }
        circuit.delay_timers(not_before);
        Self { latest, finished: finished.into(), carried, ..circuit }
    }

    /// Ties a restored circuit to its plan again, as far as that still describes its program.
    pub fn annotate(&mut self, physical: &PhysicalPlan) {
        if self.program.has_layout_of(&physical.program) {
            self.annotations = physical.annotations.clone();
        }
        if self.program == physical.program {
            self.program = physical.program.clone();
        }
    }

    pub fn plan(&self) -> PhysicalPlan {
        PhysicalPlan { program: self.program.clone(), annotations: self.annotations.clone() }
    }

    pub fn has_calls(&self) -> bool {
        self.has_calls
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// The calls of a kept action that have been done, and whose rows stand.
    pub fn done_calls(
        &self,
        action: &saved::KeptAction,
    ) -> impl Iterator<Item = (CallId, &saved::CallShape, saved::Target)> {
        let binds = self.nodes.iter().filter_map(|node| match &node.operator {
            AnyOperator::Bind(bind) => Some(bind),
            _ => None,
        });
        binds.flat_map(|bind| bind.kept_calls()).filter(move |(.., target)| {
            target.service == action.service && target.function == action.function
        })
    }

    /// Each function that it calls, with the services for which that is a kept action with rows.
    pub fn kept(&self) -> impl Iterator<Item = (&Text, &Map<Text, Bag>)> {
        self.nodes.iter().filter_map(|node| match &node.operator {
            AnyOperator::Invoke(invoke) => Some(invoke.kept()),
            _ => None,
        })
    }

    /// For giving its scans and those of earlier plans other names, which changes nothing that runs.
    pub fn scans_mut(&mut self) -> impl Iterator<Item = &mut saved::Scan> {
        let remnants = self.carried.values_mut().flat_map(|it| &mut it.remnants);
        let programs = remnants.map(|it| &mut it.program).chain([&mut self.program]);
        programs.flat_map(|it| Arc::make_mut(it).scans_mut())
    }

    /// Gives the columns of its result other names.
    pub fn rename_result(&mut self, rename: impl Fn(&str) -> Text) {
        Arc::make_mut(&mut self.program).columns.iter_mut().for_each(|it| *it = rename(it));
    }

    /// The condition without which a row of `node` goes no further, and leaves no trace.
    pub fn condition_after(&self, node: usize) -> Option<&Expr<usize>> {
        let is_probed = |(reader, _): &(usize, usize)| self.annotations.probes.contains_key(reader);
        self.program
            .condition_after(node)
            .filter(|_| !self.nodes[node].consumers.iter().any(is_probed))
    }

    /// Starts an instant, no earlier than the last, and takes it as far as it can go.
    pub fn open(
        &mut self,
        stamp: Stamp,
        opening: InstantInput,
        schedule: Schedule,
        exec: &mut ExecutionContext<'_>,
    ) {
        let run = self.begin(stamp, opening, schedule, exec);
        self.advance(run, exec);
    }

    /// Starts an instant in which windows and totals take rows of history, for which nothing fires.
    pub fn open_history(
        &mut self,
        stamp: Stamp,
        history: Vec<Gathered>,
        exec: &mut ExecutionContext<'_>,
    ) {
        for (index, node) in self.program.nodes.iter().enumerate() {
            if node.fires() {
                self.carried.entry(index).or_default().mutes = true;
            }
        }
        let opening = InstantInput { history, is_edit: true, ..InstantInput::default() };
        self.open(stamp, opening, Schedule { is_closed: false, was_closed: false }, exec);
    }

    /// Starts an instant that is earlier than the last. Its rows must be [`Program::is_row_wise`].
    pub fn open_late(
        &mut self,
        stamp: Stamp,
        opening: InstantInput,
        schedule: Schedule,
        exec: &mut ExecutionContext<'_>,
    ) {
        let owner = self.owner(stamp, exec);
        let run = Run::new(owner, self.nodes.len(), opening, (schedule, false), exec.spare_run);
        self.advance(run, exec);
    }

    fn begin(
        &mut self,
        stamp: Stamp,
        opening: InstantInput,
        schedule: Schedule,
        exec: &mut ExecutionContext<'_>,
    ) -> Box<Run> {
        let mut stamp = self.latest.map_or(stamp, |latest| latest.max(stamp));
        // Two instants can share a timestamp, but not a `[NOW]`: the first one's rows must leave first.
        if self.latest == Some(stamp)
            && let Some(leaving) =
                self.next_deadline(exec.clock).filter(|next| next.phase == Phase::Leaving)
        {
            stamp = leaving.time.into();
        }
        let is_first = self.latest.replace(stamp).is_none();
        let owner = self.owner(stamp, exec);
        Run::new(owner, self.nodes.len(), opening, (schedule, is_first), exec.spare_run)
    }

    fn owner(&self, stamp: Stamp, exec: &mut ExecutionContext<'_>) -> Owner {
        *exec.last_serial += 1;
        // A timer that fell due while no time could be kept causes its calls now, or they would expire.
        let caused = exec.clock.skip_missed(stamp).time;
        let caused =
            exec.dispatcher.own_time(self.pause.resumed_at.map_or(caused, |it| it.max(caused)));
        let origin = self.overdue_since(stamp).map_or(stamp.time, |due| due.min(stamp.time));
        let origin = Some(exec.dispatcher.own_time(origin));
        let run = RunKey { stamp, serial: *exec.last_serial };
        Owner { caller: self.caller.clone(), run, caused, origin, decision: None }
    }

    /// Hands a call's ending to the instant `key`, and says whether that was waiting for it.
    pub fn answer(
        &mut self,
        key: RunKey,
        call: CallId,
        ending: &CallResult,
        exec: &mut ExecutionContext<'_>,
    ) -> bool {
        let Some(mut run) = self.runs.remove(&key) else { return false };
        let is_awaited = run.calls.ending(call).is_none();
        if is_awaited {
            run.calls.record(call, ending.clone());
        }
        self.advance(run, exec);
        is_awaited
    }

    /// A kept call has succeeded at last. It shows at the latest timestamp, so that results stay
    /// in order.
    pub fn answer_late(
        &mut self,
        call: CallId,
        ending: CallResult,
        is_closed: bool,
        exec: &mut ExecutionContext<'_>,
    ) {
        self.carried.values_mut().for_each(|carried| carried.note_ending(call, &ending));
        let Some(latest) = self.latest else { return };
        let schedule = Schedule { is_closed, was_closed: is_closed };
        let mut run = self.begin(latest, InstantInput::default(), schedule, exec);
        run.calls.record(call, ending);
        self.advance(run, exec);
    }

    /// The query is going, so its open instants will have no result. Gives their events.
    pub fn abort(&mut self, exec: &mut ExecutionContext<'_>) -> Vec<Unserved> {
        let open = self.runs.values_mut().filter(|run| !run.is_finished());
        open.flat_map(|run| run.tracer(exec).abort(&self.annotations.probes)).collect()
    }

    pub fn take_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Whether no instant is on its way, or none can go on.
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty() || self.meter.has_overflowed
    }

    /// Whether the instants on their way can no longer change what it holds.
    pub fn is_steady(&self) -> bool {
        let is_past = |run: &Run| {
            self.nodes
                .iter()
                .enumerate()
                .all(|(index, node)| !node.is_lasting() || run.is_past(index))
        };
        self.is_idle() || (self.program.is_stream && self.runs.values().all(|run| is_past(run)))
    }

    pub fn latest(&self) -> Option<Stamp> {
        self.latest
    }

    /// The time of the oldest instant that is not finished.
    pub fn oldest_open(&self) -> Option<Timestamp> {
        self.runs.first_key_value().map(|(key, _)| key.stamp.time)
    }

    /// The time of the oldest instant whose result has not been taken.
    pub fn oldest_unreleased(&self) -> Option<Timestamp> {
        self.finished.front().map(|it| it.stamp.time).into_iter().chain(self.oldest_open()).min()
    }

    /// The next timer. One that an open run has yet to reach is left to that run.
    pub fn next_deadline(&self, clock: WallClock) -> Option<Stamp> {
        let covered = self.runs.last_key_value().map(|(key, _)| key.stamp);
        let timed = self.nodes.iter().filter(|node| node.pace != Pace::RowByRow);
        let timers = timed.filter_map(|node| node.wake_time(clock));
        timers.filter(|time| Some(*time) > covered).min()
    }

    /// The size of what the operators and the open instants hold. It takes time in proportion.
    pub fn state_size(&self) -> usize {
        let waiting = self.finished.iter().map(|it| state_size(&it.changes));
        let open = self.runs.values().map(|run| run.state_size());
        self.nodes.iter().map(|node| node.operator.state_size()).chain(open).chain(waiting).sum()
    }

    /// In the order of `EXPLAIN`'s lines. `withheld` gives the rows that a node was spared, because
    /// the next would have dropped them.
    pub fn figures(&self, withheld: impl Fn(usize) -> u64) -> Vec<StepFigures> {
        let figures = self.annotations.stages.iter().map(|(nodes, output)| StepFigures {
            rows: self.nodes[*output].rows_out + withheld(*output),
            state_bytes: self.nodes[nodes.clone()].iter().map(|it| it.operator.state_size()).sum(),
        });
        figures.collect()
    }

    /// Has the actions of later instants wait, on the devices on which `run` may still act.
    fn reserve(&self, run: &Run, exec: &mut ExecutionContext<'_>) {
        if self.meter.has_overflowed {
            exec.dispatcher.cancel_reservations_of(self.caller.id);
        } else if !self.reservations.is_empty()
            && let Some(services) = self.reservations.needed_by(run, &self.nodes)
        {
            exec.dispatcher.reserve((self.caller.id, run.key()), services);
        }
    }

    /// A late instant's result goes before later ones, so that the first is always the oldest.
    fn add_finished(&mut self, finished: Option<Finished>) {
        let Some(finished) = finished else { return };
        let is_before = |it: &Finished| !self.program.is_ordered || it.stamp <= finished.stamp;
        let place = self.finished.partition_point(is_before);
        self.finished.insert(place, finished);
    }

    /// Sweeps `run`, and then each later one for as long as that lets another go further.
    fn advance(&mut self, mut run: Box<Run>, exec: &mut ExecutionContext<'_>) {
        loop {
            let key = run.key();
            let late = exec.late_from.map(|at| RunKey { stamp: Stamp::first_of(at), serial: 0 });
            let oldest_run =
                self.runs.keys().next().copied().into_iter().chain(late).fold(key, Ord::min);
            let earlier = (oldest_run < key).then(|| self.runs.range(..key).next_back()).flatten();
            let advance = Pass {
                program: &self.program,
                probes: &self.annotations.probes,
                nodes: &mut self.nodes,
                strikes: &self.strikes,
                earlier: earlier.map(|(_, earlier)| &**earlier),
                oldest_run,
                run: &mut run,
                carried: &mut self.carried,
                meter: &mut self.meter,
                suspension: &mut self.suspension,
                exec,
            }
            .run();
            self.reserve(&run, exec);
            if !self.meter.has_overflowed
                && run.is_settled()
                && (advance == Advance::Done || !self.program.is_ordered)
            {
                self.add_finished(run.finish(&self.annotations.probes, exec));
            }
            let timer_run = match advance {
                Advance::MissedTimer(stamp) => Some(run.before(self.owner(stamp, exec))),
                _ => None,
            };
            match advance {
                // Calls leave more behind in a run than is worth clearing.
                Advance::Done if self.has_calls => {}
                Advance::Done => *exec.spare_run = Some(run.emptied()),
                _ => _ = self.runs.insert(key, run),
            }
            if advance == Advance::Done && !self.carried.is_empty() {
                self.carried.retain(|_, it| it.outlasts(key.stamp.time));
            }
            if advance == Advance::Suspended || self.runs.is_empty() {
                return;
            }
            let later =
                || self.runs.range(key..).map(|(later, _)| *later).find(|later| *later != key);
            let later = (advance != Advance::Stuck && timer_run.is_none()).then(later).flatten();
            match timer_run.or_else(|| self.runs.remove(&later?)) {
                Some(next) => run = next,
                None => return,
            }
        }
    }
}
