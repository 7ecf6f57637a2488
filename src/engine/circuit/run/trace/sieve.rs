//! Which candidates an operator turned away, and which it chose.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::entering;
use crate::engine::batch::{Batch, Map, Row, pick};
use crate::engine::circuit::World;
use crate::engine::circuit::run::Run;
use crate::engine::decision::{Fields, Note};
use crate::engine::dispatch::device_time;
use crate::expr::Expr;

/// A node whose output rows each begin with one of its input rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sieve {
    pub role: Role,
    /// After its last call, a row may no longer say which service it came from.
    pub service: Option<usize>,
    pub reason: Text,
    /// The values that decided it.
    pub evidence: Vec<(Text, Expr<usize>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Role {
    Condition,
    /// It picks the best of each group, which it knows by these columns.
    Choice {
        group: Vec<usize>,
        labels: Vec<Text>,
        is_balanced: bool,
    },
    /// It holds rows back on purpose, so an event that it stops is not unserved.
    Brake,
}

impl Sieve {
    pub fn is_choice(&self) -> bool {
        matches!(self.role, Role::Choice { .. })
    }

    fn service_of<'a>(&self, row: &'a Row) -> Option<&'a Text> {
        row[self.service?].as_text()
    }

    fn evidence(&self, row: &Row, world: &mut World<'_>) -> Fields {
        let evidence = self.evidence.iter();
        evidence
            .map(|(name, expr)| (name.clone(), expr.eval(row, world.evaluator.muted())))
            .collect()
    }

    fn verdict(&self, service: &Text, is_chosen: bool, values: Fields) -> Note {
        let service = service.clone();
        match is_chosen {
            true => Note::Chosen { service, values },
            false => Note::Rejected { service, reason: self.reason.clone(), values },
        }
    }
}

impl Run {
    pub(super) fn trace_sieve(
        &mut self,
        sieve: &Sieve,
        input: &[Row],
        output: &Batch,
        world: &mut World<'_>,
    ) {
        let passed = entering(output);
        let width = input.first().map_or(0, |row| row.len());
        let survivors: BTreeSet<_> = passed.iter().map(|row| &row[..width]).collect();
        let rejected = input.iter().filter(|row| !survivors.contains(&row[..]));
        if sieve.is_choice() && sieve.service.is_some() {
            let verdicts =
                rejected.map(|row| (row, false)).chain(passed.iter().map(|row| (row, true)));
            return self.trace_choice(sieve, verdicts, world);
        }
        for row in rejected {
            self.account.was_braked |= matches!(sieve.role, Role::Brake);
            let values = sieve.evidence(row, world);
            let note = match sieve.service_of(row) {
                Some(service) => sieve.verdict(service, false, values),
                None => Note::Dropped { reason: sieve.reason.clone(), values },
            };
            self.note(note, world);
        }
    }

    /// Goes through the groups in key order as `BALANCED` does, so as to show the loads that it saw.
    fn trace_choice<'a>(
        &mut self,
        sieve: &Sieve,
        verdicts: impl Iterator<Item = (&'a Row, bool)>,
        world: &mut World<'_>,
    ) {
        let Role::Choice { group, labels, is_balanced } = &sieve.role else { return };
        let mut groups = BTreeMap::<Row, Vec<_>>::new();
        verdicts
            .for_each(|verdict| groups.entry(pick(verdict.0, group)).or_default().push(verdict));
        groups.retain(|key, _| !self.account.closed.contains(key));
        self.account.has_many_groups |= groups.len() > 1;
        let mut promised = Map::<Text, Duration>::default();
        for (key, verdicts) in groups {
            for (row, is_chosen) in verdicts {
                let Some(service) = sieve.service_of(row) else { continue };
                let mut values = sieve.evidence(row, world);
                if *is_balanced {
                    let promised = promised.entry(service.clone()).or_default();
                    let load = world.dispatcher.load(service).saturating_add(*promised);
                    let cost = values.first().and_then(|(_, cost)| device_time(cost));
                    *promised += cost.filter(|_| is_chosen).unwrap_or_default();
                    values.push(("seconds queued".into(), load.as_secs_f64().into()));
                }
                if self.account.has_many_groups {
                    values.splice(..0, labels.iter().cloned().zip(key.iter().cloned()));
                }
                self.note(sieve.verdict(service, is_chosen, values), world);
            }
        }
    }
}
