//! One instant on its way through a circuit.

mod sweep;
pub mod trace;

use serde::{Deserialize, Serialize};
pub use sweep::Sweep;
use trace::Account;

use super::{Finished, Node, World};
use crate::engine::batch::Batch;
use crate::engine::decision::Change;
use crate::engine::dispatch::{CallId, DecisionId, Ending, Owner};
use crate::engine::operator::{AnyOperator, CallLedger, Inputs};
use crate::engine::time::{RunKey, Stamp};

/// What an instant starts with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Opening {
    /// The changes for each source node that has any.
    pub inputs: Vec<(usize, Batch)>,
    /// Kept actions that have succeeded at last.
    pub late_answers: Vec<(CallId, Ending)>,
    /// The first rows of the inputs, for a decision record.
    pub event: Vec<Change>,
    pub causes: Vec<DecisionId>,
    /// Whether the query is outside its schedule.
    pub is_closed: bool,
    /// Whether it was until this instant.
    pub was_closed: bool,
    /// Whether every operator steps, input or not: at the start, or when the clock was stepped.
    pub wakes_all: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub owner: Owner,
    slots: Vec<Slot>,
    pub ledger: CallLedger,
    pub account: Account,
    is_closed: bool,
    was_closed: bool,
    /// Whether a failed call has sent changes through the circuit again.
    is_revised: bool,
    /// The result so far, until it is let out.
    output: Option<Batch>,
}

/// A run's standing with one node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Slot {
    inbox: Inputs,
    own_operator: Option<Box<AnyOperator>>,
    must_step: bool,
    has_stepped: bool,
    seen_answers: usize,
    /// The node has given all its output, unless a failure revises its input.
    is_settled: bool,
    /// This run and every earlier one are done with the node for good.
    is_past: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    Done,
    /// It got past more nodes, which later runs may have waited for.
    Further,
    Stuck,
    /// A node that lags behind a call has a timer before this instant, which needs a run of its own.
    MissedTimer(Stamp),
}

impl Run {
    pub fn new(owner: Owner, nodes: usize, opening: Opening) -> Self {
        let Opening { inputs, late_answers, event, causes, is_closed, was_closed, wakes_all } =
            opening;
        let must_step = wakes_all || is_closed != was_closed;
        let mut slots: Vec<_> = (0..nodes).map(|_| Slot { must_step, ..Slot::default() }).collect();
        for (node, changes) in inputs {
            append(&mut slots[node].inbox[0], changes);
        }
        let mut ledger = CallLedger::default();
        late_answers.into_iter().for_each(|(call, ending)| ledger.record(call, ending));
        let account = Account::new(event, causes);
        Self {
            owner,
            slots,
            ledger,
            account,
            is_closed,
            was_closed,
            is_revised: false,
            output: Some(Batch::new()),
        }
    }

    pub fn key(&self) -> RunKey {
        self.owner.run
    }

    pub fn is_settled(&self) -> bool {
        self.slots.last().is_some_and(|root| root.is_settled)
    }

    /// Whether its result has been let out.
    pub fn is_finished(&self) -> bool {
        self.output.is_none()
    }

    /// The opening of an instant with no input, between the one before and this one.
    pub fn opening_before(&self) -> Opening {
        Opening { is_closed: self.was_closed, was_closed: self.was_closed, ..Opening::default() }
    }

    /// The result, the first time that it is asked for.
    pub fn finish(&mut self, nodes: &[Node], world: &mut World<'_>) -> Option<Finished> {
        let changes = self.output.take()?;
        let unserved = self.unserved(nodes, world);
        let causes = std::mem::take(&mut self.account.causes);
        Some(Finished {
            stamp: self.key().stamp,
            changes,
            decision: self.owner.decision,
            causes,
            unserved,
        })
    }
}

fn append(batch: &mut Batch, more: Batch) {
    if batch.is_empty() { *batch = more } else { batch.extend(more) }
}
