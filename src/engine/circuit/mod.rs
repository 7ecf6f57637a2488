//! A query's operators, wired together, and the instants that are on their way through them.
//!
//! Each instant is a [`Run`]. A run goes as far as it can and then waits, for a call to end or for
//! an earlier run to be done with an operator, while other runs go on around it. So each operator
//! has its own progress: it is complete up to the oldest run that is not yet past it.

mod build;
mod figures;
mod run;

use std::collections::{BTreeMap, VecDeque};

pub use build::{Settings, Source, build};
use figures::Stage;
pub use figures::StepFigures;
pub use run::Opening;
use run::trace::Trace;
pub use run::trace::Unserved;
use run::{Progress, Run, Sweep};
use serde::{Deserialize, Serialize};
use transom_sdk::Timestamp;

use super::batch::{Batch, Map};
use super::decision::Decisions;
use super::dispatch::{CallId, Caller, DecisionId, Dispatcher, Ending, Owner};
use super::inheritance::Inheritance;
use super::operator::{AnyOperator, Evaluator, Operator};
use super::services::Services;
use super::time::{Phase, RunKey, Stamp, WallClock};
use crate::expr::Expr;
use crate::plan::CallSite;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Circuit {
    caller: Caller,
    /// Inputs before their consumers. The last is the result.
    nodes: Vec<Node>,
    #[serde(default)]
    stages: Vec<Stage>,
    /// The node that removes the candidates whose call at this site failed.
    strikes: Map<CallSite, usize>,
    runs: BTreeMap<RunKey, Run>,
    latest: Option<Stamp>,
    finished: VecDeque<Finished>,
    pub inheritance: Inheritance,
    /// Whether results wait for those of earlier instants.
    is_ordered: bool,
    pub meter: Meter,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Node {
    work: Work,
    inputs: Vec<usize>,
    /// Each node that reads this one, with which of its inputs.
    consumers: Vec<(usize, usize)>,
    pace: Pace,
    /// Whether its state is about one instant only, so that each run has a copy of its own.
    is_per_run: bool,
    /// The last binding operator whose failures can send changes through here again.
    revised_until: Option<usize>,
    trace: Option<Box<Trace>>,
    #[serde(skip)]
    rows_out: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly every node is an operator")]
enum Work {
    Operator(AnyOperator),
    /// Drops rows whose key a later throttle node has closed, before calls are made for them.
    Gate {
        throttle: usize,
        key: Vec<usize>,
    },
}

/// When a node may take the changes of a run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Meter {
    pub rows: usize,
    /// The most rows that one step may make.
    pub row_limit: usize,
    pub has_overflowed: bool,
    /// Whether an operator whose state outlasts an instant has stepped.
    pub has_changed: bool,
}

/// The rest of the engine, as a circuit sees it.
pub struct World<'a> {
    pub now: Timestamp,
    pub clock: WallClock,
    pub last_serial: &'a mut u64,
    pub evaluator: &'a mut Evaluator,
    pub dispatcher: &'a mut Dispatcher,
    pub decisions: &'a mut Decisions,
    pub services: &'a Services,
}

/// An instant whose result is complete.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finished {
    pub stamp: Stamp,
    pub changes: Batch,
    /// Its own decision record.
    pub decision: Option<DecisionId>,
    /// The decisions that its input came from.
    pub causes: Vec<DecisionId>,
    pub unserved: Vec<Unserved>,
}

impl Node {
    fn operator(&self) -> Option<&AnyOperator> {
        if let Work::Operator(operator) = &self.work { Some(operator) } else { None }
    }

    /// When a run must be opened for it.
    fn wake_time(&self, clock: WallClock) -> Option<Stamp> {
        let operator = self.operator()?;
        operator
            .deadline()
            .map(|deadline| if operator.recurs() { clock.skip_missed(deadline) } else { deadline })
    }
}

impl Circuit {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The condition without which a row of `node` goes no further, and leaves no trace.
    pub fn condition_after(&self, node: usize) -> Option<&Expr<usize>> {
        let [(consumer, _)] = self.nodes[node].consumers[..] else { return None };
        match &self.nodes[consumer] {
            Node { work: Work::Operator(AnyOperator::Filter(filter)), trace: None, .. } => {
                Some(&filter.0)
            }
            _ => None,
        }
    }

    /// Starts an instant, no earlier than the last, and takes it as far as it can go.
    pub fn open(&mut self, stamp: Stamp, opening: Opening, world: &mut World<'_>) {
        let mut stamp = self.latest.map_or(stamp, |latest| latest.max(stamp));
        // Two instants can share a timestamp, but not a `[NOW]`: the first one's rows must leave first.
        if self.latest == Some(stamp)
            && let Some(leaving) =
                self.next_deadline(world.clock).filter(|next| next.phase == Phase::Leaving)
        {
            stamp = leaving.time.into();
        }
        self.latest = Some(stamp);
        let run = self.new_run(stamp, opening, world);
        self.advance(run, world);
    }

    /// Hands a call's ending to the instant that waits for it. It is given back if none does.
    pub fn answer(
        &mut self,
        key: RunKey,
        call: CallId,
        ending: Ending,
        world: &mut World<'_>,
    ) -> Option<Ending> {
        let Some(mut run) = self.runs.remove(&key) else { return Some(ending) };
        let is_awaited = run.ledger.ending(call).is_none();
        if is_awaited {
            run.ledger.record(call, ending.clone());
        }
        self.advance(run, world);
        (!is_awaited).then_some(ending)
    }

    /// The query is going, so its open instants will have no result. Gives their events.
    pub fn cut_short(&mut self, world: &mut World<'_>) -> Vec<Unserved> {
        let open = self.runs.values_mut().filter(|run| !run.is_finished());
        open.flat_map(|run| run.cut_short(&self.nodes, world)).collect()
    }

    pub fn take_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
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
        self.nodes
            .iter()
            .filter_map(|node| node.wake_time(clock))
            .filter(|time| Some(*time) > covered)
            .min()
    }

    /// The actions of the rows that stand, for a query that replaces this one.
    pub fn bequeath(&self, inheritance: &mut Inheritance) {
        let operators: Vec<_> = self.nodes.iter().filter_map(Node::operator).collect();
        for operator in &operators {
            let AnyOperator::Invoke(invoke) = operator else { continue };
            for (target, call) in invoke.standing_actions() {
                inheritance.add(target, call);
                let bound = operators.iter().find_map(|operator| match operator {
                    AnyOperator::Bind(bind) => bind.ending(call),
                    _ => None,
                });
                let held_up = || self.runs.values().find_map(|run| run.ledger.ending(call));
                if let Some(ending) = bound.or_else(held_up) {
                    inheritance.record(call, ending.clone());
                }
            }
        }
    }

    /// How many bytes the operators and the open instants would take to save.
    pub fn saved_size(&self) -> usize {
        super::saved_size(&(&self.nodes, &self.runs))
    }

    fn new_run(&self, stamp: Stamp, opening: Opening, world: &mut World<'_>) -> Run {
        *world.last_serial += 1;
        // A timer that fell due while no time could be kept causes its calls now, or they would expire.
        let caused = world.dispatcher.own_time(world.clock.skip_missed(stamp).time);
        let run = RunKey { stamp, serial: *world.last_serial };
        Run::new(
            Owner { caller: self.caller.clone(), run, caused, decision: None },
            self.nodes.len(),
            opening,
        )
    }

    /// Sweeps `run`, and then each later one for as long as that lets another go further.
    fn advance(&mut self, mut run: Run, world: &mut World<'_>) {
        loop {
            let key = run.key();
            let oldest_run = self.runs.first_key_value().map_or(key, |(first, _)| key.min(*first));
            let progress = Sweep {
                nodes: &mut self.nodes,
                strikes: &self.strikes,
                earlier: self.runs.range(..key).next_back().map(|(_, earlier)| earlier),
                oldest_run,
                run: &mut run,
                inheritance: &mut self.inheritance,
                meter: &mut self.meter,
                world,
            }
            .go();
            if !self.meter.has_overflowed
                && run.is_settled()
                && (progress == Progress::Done || !self.is_ordered)
            {
                self.finished.extend(run.finish(&self.nodes, world));
            }
            let timer_run = match progress {
                Progress::MissedTimer(stamp) => {
                    Some(self.new_run(stamp, run.opening_before(), world))
                }
                _ => None,
            };
            if progress != Progress::Done {
                self.runs.insert(key, run);
            }
            let later =
                || self.runs.range(key..).map(|(later, _)| *later).find(|later| *later != key);
            let later = (progress != Progress::Stuck && timer_run.is_none()).then(later).flatten();
            match timer_run.or_else(|| self.runs.remove(&later?)) {
                Some(next) => run = next,
                None => return,
            }
        }
    }
}
