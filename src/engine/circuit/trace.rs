//! Writes decision records by watching rows go in and out of operators, which know nothing of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Value};

use super::run::Run;
use super::{Node, World};
use crate::engine::batch::{Bag, Batch, Row, consolidate};
use crate::engine::decision::{Change, Fields, Note};
use crate::engine::dispatch::DecisionId;
use crate::expr::Expr;
use crate::plan::CallSite;

/// What a node means for the services whose rows go through it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Trace {
    /// It joins events with the services of a virtual table.
    Offer(Offer),
    /// It lets some of their rows through.
    Sieve(Sieve),
    /// It calls them.
    Call,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    pub table: Text,
    pub interface: Text,
    pub service: usize,
    /// Whether its first input is events, each of which wants serving, rather than standing rows.
    pub has_events: bool,
    /// Whether the query picks among candidates, so that none being left is a failure to serve.
    pub picks: bool,
    /// The call that serving comes down to.
    pub last_call: Option<(CallSite, Text)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sieve {
    pub role: Role,
    pub service: usize,
    pub reason: Text,
    /// The values that decided it.
    pub evidence: Vec<(Text, Expr<usize>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Condition,
    Choice,
    /// It holds rows back on purpose, so an event that it stops is not unserved.
    Brake,
}

/// What a run gathers for its decision record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Account {
    event: Vec<Change>,
    pub causes: Vec<DecisionId>,
    /// For each virtual table that an event met, whether it had any service to offer.
    offers: Vec<(Text, bool)>,
    was_braked: bool,
}

impl Account {
    pub fn new(event: Vec<Change>, causes: Vec<DecisionId>) -> Self {
        Self { event, causes, offers: Vec::new(), was_braked: false }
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
    pub(super) fn trace_input(
        &mut self,
        trace: &Trace,
        input: &Batch,
        world: &mut World<'_>,
    ) -> Vec<Row> {
        let rows = entering(input);
        if matches!(trace, Trace::Call) && !rows.is_empty() {
            self.decision(world);
        }
        rows
    }

    pub(super) fn trace_output(
        &mut self,
        trace: &Trace,
        input: &[Row],
        output: &Batch,
        world: &mut World<'_>,
    ) {
        match trace {
            Trace::Offer(offer) if offer.has_events && !input.is_empty() => {
                self.trace_offer(offer, output, world)
            }
            // A standing row that is only a candidate has not reached a call.
            Trace::Sieve(sieve) if self.owner.decision.is_some() => {
                self.trace_sieve(sieve, input, output, world)
            }
            _ => {}
        }
    }

    fn trace_offer(&mut self, offer: &Offer, output: &Batch, world: &mut World<'_>) {
        let offered: BTreeSet<_> =
            output.iter().filter_map(|(row, _)| row[offer.service].as_text()).collect();
        self.account.offers.push((offer.table.clone(), !offered.is_empty()));
        let services = offered.iter().map(|&service| service.clone()).collect();
        self.note(Note::Candidates { table: offer.table.clone(), services }, world);
        for (service, state) in world.services.states_of(&offer.interface) {
            if !offered.contains(service) {
                let reason = state.unwrap_or("its attributes do not meet the conditions").into();
                self.note(
                    Note::Rejected { service: service.clone(), reason, values: Fields::new() },
                    world,
                );
            }
        }
    }

    fn trace_sieve(&mut self, sieve: &Sieve, input: &[Row], output: &Batch, world: &mut World<'_>) {
        let passed = entering(output);
        let mut was_passed = Bag::default();
        was_passed.extend(passed.iter().map(|row| (row.clone(), 1)));
        let chosen = passed.iter().filter(|_| sieve.role == Role::Choice).map(|row| (row, true));
        let rejected =
            input.iter().filter(|row| was_passed.count(row) == 0).map(|row| (row, false));
        for (row, is_chosen) in chosen.chain(rejected) {
            self.account.was_braked |= sieve.role == Role::Brake;
            let Value::Text(service) = row[sieve.service].clone() else { continue };
            let evidence = sieve.evidence.iter();
            let values = evidence
                .map(|(name, expr)| (name.clone(), expr.eval(row, world.evaluator.muted())))
                .collect();
            let note = match is_chosen {
                true => Note::Chosen { service, values },
                false => Note::Rejected { service, reason: sieve.reason.clone(), values },
            };
            self.note(note, world);
        }
    }

    /// The calls that this instant wanted and that no service was there to take, each with the reason.
    pub(super) fn unserved(&mut self, nodes: &[Node], world: &mut World<'_>) -> Vec<(Text, Text)> {
        let mut unserved = Vec::new();
        if self.account.offers.is_empty() || self.account.was_braked {
            return unserved;
        }
        for node in nodes {
            let Some(Trace::Offer(Offer {
                table, picks, last_call: Some((site, function)), ..
            })) = &node.trace
            else {
                continue;
            };
            let Some((_, had_services)) = self.account.offers.iter().find(|(met, _)| met == table)
            else {
                continue;
            };
            let reason: Text = match (had_services, picks) {
                _ if self.ledger.reached.contains(site) => continue,
                (false, _) => {
                    format!("no service in `{table}` is present and fits the event").into()
                }
                (true, true) => format!("no service in `{table}` could serve the event").into(),
                (true, false) => continue,
            };
            self.note(Note::Unserved { reason: reason.clone() }, world);
            unserved.push((function.clone(), reason));
        }
        unserved
    }
}
