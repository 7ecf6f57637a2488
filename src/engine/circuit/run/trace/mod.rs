//! Writes decision records by watching rows go in and out of operators, which know nothing of it.

mod offer;
mod sieve;

use std::collections::{BTreeMap, BTreeSet};

pub use offer::{Offer, Unserved, Wish};
use serde::{Deserialize, Serialize};
pub use sieve::{Role, Sieve};

use super::Run;
use crate::engine::batch::{Batch, Row, consolidate, pick};
use crate::engine::circuit::World;
use crate::engine::decision::{Change, Note};
use crate::engine::dispatch::DecisionId;
use crate::engine::operator::Closure;
use crate::plan::CallSite;

/// What a node means for the services whose rows go through it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Trace {
    /// It joins events with the services of a virtual table.
    Offer(Offer),
    /// It lets some of their rows through.
    Sieve(Sieve),
    /// It calls them. If that serves an event, `event` is the columns that tell which.
    Call { site: CallSite, service: usize, event: Option<Vec<usize>> },
}

/// What a run gathers for its decision record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Account {
    event: Vec<Change>,
    pub causes: Vec<DecisionId>,
    /// How far each event has come towards each call that would serve it.
    prospects: BTreeMap<CallSite, BTreeMap<Row, Prospect>>,
    /// The groups for which no further candidate is tried.
    closed: BTreeSet<Row>,
    has_many_groups: bool,
    was_braked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Prospect {
    NoCandidate,
    Candidates,
    Called,
}

impl Account {
    pub fn new(event: Vec<Change>, causes: Vec<DecisionId>) -> Self {
        Self { event, causes, ..Self::default() }
    }

    fn advance(&mut self, site: CallSite, event: Row, prospect: Prospect) {
        let best = self.prospects.entry(site).or_default().entry(event).or_insert(prospect);
        *best = prospect.max(*best);
    }
}

fn entering(changes: &Batch) -> Vec<Row> {
    consolidate(changes.clone())
        .into_iter()
        .filter(|(_, weight)| *weight > 0)
        .map(|(row, _)| row)
        .collect()
}

impl Run {
    fn decision(&mut self, world: &mut World<'_>) -> DecisionId {
        let (owner, account) = (&mut self.owner, &mut self.account);
        *owner.decision.get_or_insert_with(|| {
            let event = std::mem::take(&mut account.event);
            world.decisions.open(
                owner.caller.name.clone(),
                owner.run.stamp.time,
                event,
                account.causes.clone(),
            )
        })
    }

    fn note(&mut self, note: Note, world: &mut World<'_>) {
        let decision = self.decision(world);
        world.decisions.note(decision, world.now, note);
    }

    /// The rows that enter a traced node.
    pub fn trace_input(&mut self, trace: &Trace, input: &Batch, world: &mut World<'_>) -> Vec<Row> {
        let rows = entering(input);
        if let Trace::Call { site, service, event } = trace {
            for row in &rows {
                self.decision(world);
                if let Some(event) = event.as_ref().filter(|_| !row[*service].is_null()) {
                    self.account.advance(*site, pick(row, event), Prospect::Called);
                }
            }
        }
        rows
    }

    pub fn trace_output(
        &mut self,
        trace: &Trace,
        input: &[Row],
        output: &Batch,
        world: &mut World<'_>,
    ) {
        match trace {
            Trace::Offer(offer) if !input.is_empty() => {
                self.trace_offer(offer, input, output, world)
            }
            // A standing row that is only a candidate is not on its way to a call until it is chosen.
            Trace::Sieve(sieve)
                if self.owner.decision.is_some()
                    || (sieve.is_choice() && output.iter().any(|(_, weight)| *weight > 0)) =>
            {
                self.trace_sieve(sieve, input, output, world)
            }
            _ => {}
        }
    }

    /// Says why failover has stopped, for the groups where it just has.
    pub fn trace_closures(&mut self, world: &mut World<'_>) {
        if self.ledger.closures.is_empty() {
            return;
        }
        for (group, closure) in std::mem::take(&mut self.ledger.closures) {
            self.account.closed.insert(group);
            let why = match closure {
                Closure::Done => "the action was done, though its answer has no row",
                Closure::InDoubt => "the action may have been done, and it is AT MOST ONCE",
                Closure::OutOfTime => "the time of WITHIN has run out",
            };
            let reason = format!("no other candidate is tried: {why}").into();
            self.note(Note::Halted { reason }, world);
        }
    }
}
