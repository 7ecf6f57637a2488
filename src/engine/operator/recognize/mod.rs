//! `MATCH_RECOGNIZE`.
//!
//! Only the rows of the matches under way are saved. Going through them again gives the attempts
//! back, and after an edit it gives those of the new pattern.

mod attempt;
mod automaton;
mod partition;
mod register;

use std::sync::Arc;
use std::time::Duration;

use attempt::Matcher;
use partition::{Event, Found, Partition};
use transom_sdk::{Timestamp, Value};

use super::{Context, Evaluator, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::engine::saved::{Item, ItemKind};
use crate::engine::time::{Stamp, Timers};
use crate::expr::Env;
use crate::plan::sequence::Recognizer;

/// Gives a row for each match: its key, its measures, and whether it timed out.
#[derive(Debug, Clone)]
pub struct Recognize {
    matcher: Arc<Matcher>,
    key: Vec<usize>,
    /// The columns that are kept of each row.
    columns: Vec<usize>,
    /// Each with its timer.
    partitions: Map<Row, (Partition, Option<Timestamp>)>,
    deadlines: Timers<Row>,
    is_behind: bool,
    /// What the shorter `WITHIN` of an edit has ended among the rows that it was handed.
    overdue: Batch,
}

impl Recognize {
    pub fn new(spec: Arc<Recognizer>, key: Vec<usize>, columns: Vec<usize>) -> Self {
        let (partitions, deadlines) = Default::default();
        Self {
            matcher: Matcher::new(spec).into(),
            key,
            columns,
            partitions,
            deadlines,
            is_behind: false,
            overdue: Batch::new(),
        }
    }

    /// Tells it whether a source may be missing rows. No match that is under way then is said to have
    /// timed out, since its end may have been among them.
    pub fn set_behind(&mut self, is_behind: bool) {
        if is_behind && !self.is_behind {
            self.partitions.values_mut().for_each(|(partition, _)| partition.note_outage());
        }
        self.is_behind = is_behind;
    }

    /// Has `work` change the partition of `key`, and gives the rows for what it finds.
    fn update(
        &mut self,
        key: &Row,
        evaluator: &mut Evaluator,
        work: impl FnOnce(&mut Partition, &Matcher, &mut Evaluator, &mut Found),
    ) -> Batch {
        let ((partition, timer), mut found) =
            (self.partitions.entry(key.clone()).or_default(), Found::new());
        work(partition, &self.matcher, evaluator, &mut found);
        self.deadlines.reset(timer, partition.deadline(&self.matcher, &evaluator.env), key);
        if partition.is_empty() {
            self.partitions.swap_remove(key);
        }
        found.iter().map(|measures| (extend(key, measures), 1)).collect()
    }
}

impl Operator for Recognize {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = std::mem::take(&mut self.overdue);
        if !cx.moment.is_open {
            (self.partitions, self.deadlines) = Default::default();
            return Batch::new();
        }
        let (time, elapsed) = (cx.now(), cx.elapsed());
        while let Some(key) = self.deadlines.pop_due(elapsed) {
            output.extend(self.update(
                &key,
                cx.evaluator,
                |partition, matcher, evaluator, found| {
                    partition.expire(matcher, elapsed, evaluator, found)
                },
            ));
        }
        for row in copies(arrivals) {
            let event = Event {
                row: pick(&row, &self.columns),
                time,
                precedes_outage: self.is_behind,
                is_reported: false,
            };
            output.extend(self.update(
                &pick(&row, &self.key),
                cx.evaluator,
                |partition, matcher, evaluator, found| {
                    partition.push(matcher, event, evaluator, found)
                },
            ));
        }
        output
    }

    fn deadline(&self) -> Option<Stamp> {
        self.deadlines.next().map(Stamp::from)
    }

    /// Each key, then its rows with their times. Those that only `PREV` reads are muted, and each
    /// notes the flags of its [`Event`] if either is set.
    fn save(&self, save: Save<'_>) {
        for (key, (partition, _)) in &self.partitions {
            save(Item::new(ItemKind::Key, key, 1));
            for (Event { row, time, precedes_outage, is_reported }, is_past) in partition.events() {
                let kind = if is_past { ItemKind::Muted } else { ItemKind::Row };
                let flags = [*precedes_outage, *is_reported];
                let notes = flags.contains(&true).then(|| flags.map(Value::from));
                save(Item::new(kind, row, 1).at(*time).noting(notes.into_iter().flatten()));
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        let (mut key, mut evaluator) = (Row::default(), Evaluator::new(env.zone.clone(), 0));
        for Item { kind, row, time, notes, .. } in items {
            let Some(time) = time else {
                key = row;
                continue;
            };
            let [precedes_outage, is_reported] =
                [0, 1].map(|it| notes.get(it) == Some(&true.into()));
            let event = Event {
                row,
                time,
                precedes_outage: precedes_outage || self.is_behind,
                is_reported,
            };
            let overdue =
                self.update(&key, &mut evaluator, |partition, matcher, evaluator, found| {
                    if kind == ItemKind::Muted {
                        return partition.remember(matcher, event);
                    }
                    let before = time.saturating_sub(Duration::from_nanos(1));
                    partition.expire(matcher, before, evaluator, found);
                    // What a row completes has come out already, or is from before an edit.
                    partition.push(matcher, event, evaluator, &mut Found::new());
                });
            self.overdue.extend(overdue);
        }
    }
}
