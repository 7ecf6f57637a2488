//! Windows whose rows enter at once and leave at a time known in advance.

use std::time::Duration;

use transom_sdk::{Interval, Timestamp};

use super::compactor::{self, Compactor, TimedRows};
use crate::engine::batch::{Bag, Batch, Row, append, negate};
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
    /// Each row with the time that it leaves, soonest first in each queue. There are several while
    /// a later row can be due before an earlier, as a calendar day on across daylight saving.
    queues: Vec<TimedRows>,
    compactor: Option<Box<Compactor>>,
}

impl Range {
    pub fn new(range: Interval, compactor: Option<Compactor>) -> Self {
        Self { range, queues: Vec::new(), compactor: compactor.map(Box::new) }
    }

    fn push(&mut self, leaves: Timestamp, row: &Row, copies: i64) {
        let fits = |queue: &TimedRows| queue.last_tag().is_none_or(|(last, _)| last <= leaves);
        let place = self.queues.iter().position(fits).unwrap_or_else(|| {
            self.queues.push(TimedRows::default());
            self.queues.len() - 1
        });
        compactor::push(
            &mut self.queues[place],
            (leaves, row, copies),
            self.compactor.as_deref_mut(),
        );
    }
}

impl Operator for Range {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let until = if cx.moment.is_open { cx.elapsed() } else { Timestamp::from_nanos(i64::MAX) };
        let mut departures = Batch::new();
        for queue in &mut self.queues {
            while let Some((row, (_, copies))) = queue.pop_front_if(|(leaves, _)| *leaves <= until)
            {
                // In a steady stream as many leave as arrive.
                departures.reserve(if departures.is_empty() { 2 * arrivals.len() } else { 0 });
                departures.push((row, -copies));
            }
        }
        if !arrivals.is_empty() {
            let leaves = calendar::expiry(cx.now(), self.range, cx.zone());
            let leaves = leaves.unwrap_or(Timestamp::from_nanos(i64::MAX));
            arrivals.iter().for_each(|(row, copies)| self.push(leaves, row, *copies));
        }
        let mut output = departures;
        append(&mut output, arrivals);
        if let Some(compactor) = &mut self.compactor
            && compactor.should_thin(self.queues.iter().map(TimedRows::len).sum())
        {
            for queue in &mut self.queues {
                let thin = |it: &Compactor, rows: &mut _| it.thin(rows, cx.evaluator.muted());
                output.extend(compactor::rewrite(queue, compactor, thin));
            }
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.queues.iter().filter_map(TimedRows::first_tag).map(|(leaves, _)| leaves.into()).min()
    }

    /// Each row with the time when it leaves, soonest first.
    fn save(&self, save: Save<'_>) {
        let mut rows: Vec<_> = self.queues.iter().flat_map(TimedRows::iter).collect();
        rows.sort_by_key(|(_, (leaves, _))| *leaves);
        for (row, (leaves, copies)) in rows {
            save(Item::row(&row.to_row(), copies).at(leaves));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for Item { row, copies, time, .. } in items {
            time.into_iter().for_each(|leaves| self.push(leaves, &row, copies));
        }
    }

    fn state_size(&self) -> usize {
        self.queues.iter().map(TimedRows::size).sum()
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
