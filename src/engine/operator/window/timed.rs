//! Windows whose rows enter at once and leave at a time known in advance.

use std::collections::VecDeque;
use std::time::Duration;

use transom_sdk::{Interval, Timestamp};

use super::compactor::{Compactor, Entry, share_key};
use crate::engine::batch::{Bag, Batch, negate};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::Item;
use crate::engine::time::{Phase, Stamp};
use crate::expr::Env;
use crate::expr::calendar;

/// `[NOW]`: the rows of this instant. They leave a nanosecond later, in a step of their own.
///
/// Most queries need no such operator, because a table that is empty between instants can be
/// computed from its insertions alone. It stands where the leaving can be seen.
#[derive(Debug, Clone, Default)]
pub struct Now {
    rows: Batch,
    leaving: Option<Stamp>,
}

impl Operator for Now {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        if self.leaving.take_if(|leaving| *leaving <= cx.moment.run.stamp).is_some() {
            output.extend(negate(&std::mem::take(&mut self.rows)));
        }
        if !arrivals.is_empty() {
            let time = cx.now().saturating_add(Duration::from_nanos(1));
            self.leaving = Some(Stamp { time, phase: Phase::Leaving }).filter(|_| time > cx.now());
            self.rows.extend_from_slice(&arrivals);
        }
        output.extend(arrivals);
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.leaving
    }

    fn save(&self, save: Save<'_>) {
        let leaving = self.leaving.map(|leaving| leaving.time);
        self.rows.iter().for_each(|(row, copies)| save(Item::row(row, *copies).at(leaving)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.leaving = items.first().and_then(|item| item.time).map(Stamp::first_of);
        self.rows.extend(items.into_iter().map(|item| (item.row, item.copies)));
    }
}

/// `[RANGE r]`: at time t, the rows of (t − r, t].
#[derive(Debug, Clone)]
pub struct Range {
    range: Interval,
    /// Each row with the time that it leaves, soonest first.
    rows: VecDeque<Entry>,
    compactor: Option<Box<Compactor>>,
}

impl Range {
    pub fn new(range: Interval, compactor: Option<Compactor>) -> Self {
        Self { range, rows: VecDeque::new(), compactor: compactor.map(Box::new) }
    }
}

impl Operator for Range {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let has_left =
            |(leaves, ..): &mut (Timestamp, _, _)| *leaves <= cx.elapsed() || !cx.moment.is_open;
        let departures = std::iter::from_fn(|| self.rows.pop_front_if(has_left));
        // In a steady stream as many leave as arrive.
        let mut output = Batch::with_capacity(2 * arrivals.len());
        output.extend(departures.map(|(_, row, weight)| (row, -weight)));
        if !arrivals.is_empty() {
            let leaves = calendar::expiry(cx.now(), self.range, cx.zone());
            let leaves = leaves.unwrap_or(Timestamp::from_nanos(i64::MAX));
            for (row, weight) in &arrivals {
                // Across daylight saving a later row can be due a calendar day on before an earlier.
                let is_last = self.rows.back().is_none_or(|(last, ..)| *last <= leaves);
                let place = match is_last {
                    true => self.rows.len(),
                    false => self.rows.partition_point(|(other, ..)| *other <= leaves),
                };
                let row = share_key(&mut self.compactor, row.clone(), self.rows.len());
                self.rows.insert(place, (leaves, row, *weight));
            }
        }
        output.extend(arrivals);
        if let Some(compactor) = &mut self.compactor
            && compactor.should_thin(self.rows.len())
        {
            output.extend(compactor.thin(self.rows.make_contiguous(), cx.evaluator.muted()));
            self.rows.retain(|(.., copies)| *copies != 0);
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.rows.front().map(|(leaves, ..)| Stamp::from(*leaves))
    }

    /// Each row with the time when it leaves.
    fn save(&self, save: Save<'_>) {
        self.rows.iter().for_each(|(leaves, row, it)| save(Item::row(row, *it).at(*leaves)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { row, copies, time, .. } in items {
            let row = share_key(&mut self.compactor, row, self.rows.len());
            self.rows.extend(time.map(|leaves| (leaves, row, copies)));
        }
    }

    fn shared_size(&self) -> usize {
        self.compactor.as_ref().map_or(0, |compactor| compactor.shared_size(self.rows.iter()))
    }
}

/// `[UNBOUNDED]` in a query with a schedule: every row since `START`.
#[derive(Debug, Clone, Default)]
pub struct UntilStop(Bag);

impl Operator for UntilStop {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            return negate(&std::mem::take(&mut self.0).to_batch()).collect();
        }
        self.0.extend(arrivals.iter().cloned());
        arrivals
    }

    fn save(&self, save: Save<'_>) {
        self.0.iter().for_each(|(row, copies)| save(Item::row(row, copies)));
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.0.extend(items.into_iter().map(|item| (item.row, item.copies)));
    }
}
