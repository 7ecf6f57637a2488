//! Steps that are too long to take in an instant, where they would hold up every other query.
//!
//! The operator leaves its circuit for a [`Task`], which the driver may run on any thread. The run
//! goes on when the driver says so. Its outcome is the same whoever runs the task, and when.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::{Circuit, ExecutionContext};
use crate::engine::batch::Batch;
use crate::engine::operator::{AnyOperator, Detached, Inputs, Operator};
use crate::engine::saved::Owner;
use crate::engine::time::{RunKey, Stamp};

/// Which steps are made tasks.
#[derive(Debug, Clone, Default)]
pub enum Offload {
    #[default]
    Never,
    /// Those with more [work](Operator::work) than this.
    Above(usize),
    /// Those that were when the journal was written. Their work may be estimated otherwise now.
    Recorded(BTreeSet<StepId>),
}

/// Names a step in a way that lasts through a restart. It is stored in the journal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId {
    query: Option<Text>,
    stamp: Stamp,
    node: usize,
    rows: usize,
}

impl Offload {
    /// The id of the step that `operator` is about to take at `node`, if it is to be a task.
    #[inline]
    pub(super) fn choose(
        &mut self,
        (owner, node): (&Owner, usize),
        operator: &AnyOperator,
        inputs: &Inputs,
    ) -> Option<StepId> {
        let stamp = owner.run.stamp;
        let id = || {
            let rows = inputs.iter().map(Vec::len).sum();
            StepId { query: owner.caller.name.clone(), stamp, node, rows }
        };
        match self {
            Self::Above(most) if operator.work(inputs, stamp.time) > *most => Some(id()),
            Self::Recorded(steps) if !steps.is_empty() => steps.take(&id()),
            _ => None,
        }
    }
}

/// One step of one operator.
#[derive(Debug, Clone)]
pub struct Task {
    pub id: StepId,
    /// Until its circuit has taken the outcome.
    step: Arc<Mutex<Option<Step>>>,
}

#[derive(Debug)]
struct Step {
    operator: AnyOperator,
    /// Until it has been taken.
    inputs: Option<Inputs>,
    output: Batch,
    context: Detached,
}

/// Where a circuit waits for a task.
#[derive(Debug, Clone)]
pub struct Suspension {
    pub run: RunKey,
    pub node: usize,
    pub task: Task,
}

impl Step {
    fn take(&mut self) {
        if let Some(inputs) = self.inputs.take() {
            self.output = self.context.step(&mut self.operator, inputs);
        }
    }
}

impl Task {
    pub fn new(id: StepId, operator: AnyOperator, inputs: Inputs, context: Detached) -> Self {
        let step = Step { operator, inputs: Some(inputs), output: Batch::new(), context };
        Self { id, step: Arc::new(Some(step).into()) }
    }

    /// Does the work, unless that has been done.
    pub fn run(&self) {
        self.step.lock().iter_mut().for_each(Step::take);
    }
}

impl PartialEq for Task {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.step, &other.step)
    }
}

impl Circuit {
    /// The task that it waits for.
    pub fn task(&self) -> Option<&Task> {
        self.suspension.as_ref().map(|it| &it.task)
    }

    /// The first instant whose result is held up by a task, or has not been taken.
    pub fn first_unreleased(&self) -> Option<Stamp> {
        let finished = self.finished.front().map(|it| it.stamp);
        finished.or(self.suspension.as_ref().map(|it| it.run.stamp))
    }

    /// Goes on from its task, and first does or awaits whatever is left of that.
    pub fn resume(&mut self, exec: &mut ExecutionContext<'_>) {
        let Some(Suspension { run, node, task }) = self.suspension.take() else { return };
        let (Some(mut step), Some(mut run)) = (task.step.lock().take(), self.runs.remove(&run))
        else {
            return;
        };
        step.take();
        let Step { operator, output, mut context, .. } = step;
        let (env, own) = (&mut exec.evaluator.env, &mut context.evaluator.env);
        env.faults.append(&mut own.faults);
        env.arrivals = env.arrivals.max(own.arrivals);
        self.meter.has_overflowed |= context.has_overflowed;
        *run.operator(&self.program, &mut self.nodes, node) = operator;
        run.end_step(&mut self.nodes[node], output, &mut self.meter);
        self.advance(run, exec);
    }
}
