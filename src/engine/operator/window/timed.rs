//! Windows whose rows enter at once and leave at a time known in advance.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Timestamp};

use crate::engine::batch::{Bag, Batch, Row, negate};
use crate::engine::operator::{Context, Inputs, Operator};
use crate::engine::time::{Phase, Stamp};
use crate::expr::calendar;

/// `[NOW]`: the rows of this instant. They leave a nanosecond later, in a step of their own.
///
/// Most queries need no such operator, because a table that is empty between instants can be
/// computed from its insertions alone. It stands where the leaving can be seen.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
}

/// `[RANGE r]`: at time t, the rows of (t − r, t].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Range {
    range: Interval,
    /// Each row with the time that it leaves, soonest first.
    rows: VecDeque<(Timestamp, Row, i64)>,
}

impl Range {
    pub fn new(range: Interval) -> Self {
        Self { range, rows: VecDeque::new() }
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
                self.rows.insert(place, (leaves, row.clone(), *weight));
            }
        }
        output.extend(arrivals);
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.rows.front().map(|(leaves, ..)| Stamp::from(*leaves))
    }
}

/// `[UNBOUNDED]` in a query with a schedule: every row since `START`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UntilStop(Bag);

impl Operator for UntilStop {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            return negate(&std::mem::take(&mut self.0).to_batch()).collect();
        }
        self.0.extend(arrivals.iter().cloned());
        arrivals
    }
}
