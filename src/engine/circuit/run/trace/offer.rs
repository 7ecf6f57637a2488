//! Which services an event met, and which events none of them served.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::{Prospect, Trace};
use crate::engine::batch::{Batch, Row, pick};
use crate::engine::circuit::run::Run;
use crate::engine::circuit::{Node, World};
use crate::engine::decision::{Fields, Note};
use crate::engine::services::State;
use crate::plan::CallSite;

/// How many candidates a record names.
const MAX_CANDIDATES: usize = 100;
/// How many of the absent services it names, and how many of those that do not fit.
const MAX_BYSTANDERS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    pub table: Text,
    pub interface: Text,
    pub service: usize,
    /// Whether the query picks among candidates, so that none being left is a failure to serve.
    pub picks: bool,
    pub wish: Option<Wish>,
}

/// The call that serving an event comes down to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wish {
    pub site: CallSite,
    pub function: Text,
    /// The columns by which an event is known, both here and at the call.
    pub event: Vec<usize>,
    pub labels: Vec<Text>,
}

/// An event that wanted a call, which no service was there to take.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unserved {
    pub function: Text,
    pub event: Fields,
    pub reason: Text,
}

fn offers(nodes: &[Node]) -> impl Iterator<Item = (&Offer, &Wish)> {
    nodes.iter().filter_map(|node| match node.trace.as_deref() {
        Some(Trace::Offer(offer)) => Some((offer, offer.wish.as_ref()?)),
        _ => None,
    })
}

/// The first of the calls that serve. If an event reaches that, its failures speak for themselves.
fn first_wish(nodes: &[Node]) -> Option<(&Offer, &Wish)> {
    let first = nodes.iter().find_map(|node| match node.trace.as_deref() {
        Some(Trace::Call { site, event: Some(_), .. }) => Some(*site),
        _ => None,
    })?;
    offers(nodes).find(|(_, wish)| wish.site == first)
}

impl Run {
    pub(super) fn trace_offer(
        &mut self,
        offer: &Offer,
        events: &[Row],
        output: &Batch,
        world: &mut World<'_>,
    ) {
        if let Some(Wish { site, event, .. }) = &offer.wish {
            let met = output.iter().map(|(row, _)| (row, Prospect::Candidates));
            for (row, prospect) in events.iter().map(|row| (row, Prospect::NoCandidate)).chain(met)
            {
                self.account.advance(*site, pick(row, event), prospect);
            }
        }
        let offered: BTreeSet<_> =
            output.iter().filter_map(|(row, _)| row[offer.service].as_text()).collect();
        let (table, count) = (offer.table.clone(), offered.len());
        let services = offered.iter().take(MAX_CANDIDATES).map(|&name| name.clone()).collect();
        let known = world.services.count(&offer.interface);
        self.note(Note::Candidates { table, services, count, known }, world);

        let bystanders = [false, true].into_iter().flat_map(|is_present| {
            let services = world.services.of_interface(&offer.interface, is_present);
            services.filter(|service| !offered.contains(&service.name)).take(MAX_BYSTANDERS)
        });
        let rejections: Vec<_> = bystanders
            .map(|service| {
                let reason = match service.state {
                    State::Present { since } if since > self.key().stamp.time => {
                        "it came after the event"
                    }
                    state => {
                        state.describe().1.unwrap_or("its attributes do not meet the conditions")
                    }
                };
                let (service, reason) = (service.name.clone(), reason.into());
                Note::Rejected { service, reason, values: Fields::new() }
            })
            .collect();
        rejections.into_iter().for_each(|note| self.note(note, world));
    }

    /// The events of this instant, now complete, that no service was there to serve.
    pub fn unserved(&mut self, nodes: &[Node], world: &mut World<'_>) -> Vec<Unserved> {
        if self.account.prospects.is_empty() || self.account.was_braked {
            return Vec::new();
        }
        let (mut unserved, mut lacking) = (Vec::new(), Vec::new());
        for (Offer { table, .. }, wish) in offers(nodes) {
            let reason = format!("no service in `{table}` is present and fits the event");
            let events = self.give_up(wish, |it| it == Prospect::NoCandidate, &reason, world);
            lacking.extend((!events.is_empty()).then_some(wish.site));
            unserved.extend(events);
        }
        // A table whose candidates were dropped for want of another table's is not to blame.
        if let Some((Offer { table, picks: true, .. }, wish)) = first_wish(nodes)
            && lacking.iter().all(|site| *site == wish.site)
        {
            let reason = format!("no service in `{table}` could serve the event");
            unserved.extend(self.give_up(wish, |it| it == Prospect::Candidates, &reason, world));
        }
        unserved
    }

    /// The events of this instant, which will never be complete.
    pub fn cut_short(&mut self, nodes: &[Node], world: &mut World<'_>) -> Vec<Unserved> {
        const REASON: &str = "the query was replaced or stopped before it had a result";
        let Some(decision) = self.owner.decision else { return Vec::new() };
        let unserved =
            first_wish(nodes).map(|(_, wish)| self.give_up(wish, |_| true, REASON, world));
        let unserved = unserved.unwrap_or_default();
        if unserved.is_empty() {
            self.note(Note::Halted { reason: REASON.into() }, world);
        }
        world.decisions.note(decision, world.now, Note::Result(Vec::new()));
        unserved
    }

    fn give_up(
        &mut self,
        wish: &Wish,
        is_lost: impl Fn(Prospect) -> bool,
        reason: &str,
        world: &mut World<'_>,
    ) -> Vec<Unserved> {
        let prospects = self.account.prospects.get(&wish.site).into_iter().flatten();
        let unserved: Vec<_> = prospects
            .filter(|(_, prospect)| is_lost(**prospect))
            .map(|(event, _)| Unserved {
                function: wish.function.clone(),
                event: wish.labels.iter().cloned().zip(event.iter().cloned()).collect(),
                reason: reason.into(),
            })
            .collect();
        for Unserved { event, reason, .. } in &unserved {
            self.note(Note::Unserved { reason: reason.clone(), values: event.clone() }, world);
        }
        unserved
    }
}
