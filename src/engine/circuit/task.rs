//! Steps that are too long to take in an instant, where they would hold up every other query.
//!
//! The operator leaves its circuit for a [`Task`], which the driver may run on any thread. The run
//! goes on when the driver says so. Its outcome is the same whoever runs the task, and when.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Circuit, ExecutionContext};
use crate::engine::batch::Batch;
use crate::engine::operator::{AnyOperator, Detached, Inputs};
use crate::engine::time::{RunKey, Stamp};

/// One step of one operator. It is empty once its circuit has taken the outcome.
#[derive(Debug, Clone)]
pub struct Task(Arc<Mutex<Option<Step>>>);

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
    pub fn new(operator: AnyOperator, inputs: Inputs, context: Detached) -> Self {
        let step = Step { operator, inputs: Some(inputs), output: Batch::new(), context };
        Self(Arc::new(Some(step).into()))
    }

    /// Does the work, unless that has been done.
    pub fn run(&self) {
        self.0.lock().iter_mut().for_each(Step::take);
    }

    /// Whether its circuit still waits for it.
    pub fn is_awaited(&self) -> bool {
        self.0.lock().is_some()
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
        let (Some(mut step), Some(mut run)) = (task.0.lock().take(), self.runs.remove(&run)) else {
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
