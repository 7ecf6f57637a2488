use std::sync::Arc;

use transom_sdk::Value;

use super::{Context, Feedback, Inputs, Operator, Save, StopReason};
use crate::engine::batch::{Bag, Batch, Map, Row, consolidate, extend, nulls, pick};
use crate::engine::saved::{CallId, CallResult, CallShape, Item, OnFailure, Target};
use crate::expr::Env;

/// The binding operator: holds each row until its call ends, then gives it once per row of the answer.
#[derive(Debug, Clone)]
pub struct Bind {
    call: Arc<CallShape>,
    on_failure: OnFailure,
    /// The rows that stand, by their call. The answer is remembered so that it can be retracted.
    bound: Map<CallId, Bound>,
    unanswered: usize,
    candidates: Candidates,
}

/// How the rows of each candidate have fared. One can have several, as when a function gave it two
/// costs, and striking it takes them all. So it is struck only when none of them can serve.
#[derive(Debug, Clone, Default)]
struct Candidates {
    /// The rows that wait or have an answer, and those that have none.
    counts: Map<Row, [i64; 2]>,
    /// The candidates whose counts have changed in this step.
    changed: Vec<Row>,
    /// The rows that have failed in this step, one for each copy.
    lost: Vec<Row>,
}

impl Candidates {
    fn add(&mut self, on: &OnFailure, row: &[Value], weight: i64, ending: Option<&CallResult>) {
        let Some(key) = on.strike.as_ref().map(|key| pick(row, key)) else { return };
        let counts = self.counts.entry(key.clone()).or_default();
        let is_lost = ending.is_some_and(|ending| on.loses_row(ending));
        counts[usize::from(is_lost)] += weight;
        self.lost.extend((0..weight).filter(|_| is_lost).map(|_| row.into()));
        match *counts {
            [0, 0] => _ = self.counts.swap_remove(&key),
            [0, _] => self.changed.push(key),
            _ => {}
        }
    }

    /// Those whose last row has just failed, each with its number of rows.
    fn take_failed(&mut self) -> Map<Row, i64> {
        let failed = self.changed.drain(..).filter_map(|key| match self.counts.get(&key) {
            Some(&[0, rows]) => Some((key, rows)),
            _ => None,
        });
        failed.collect()
    }
}

impl OnFailure {
    fn loses_row(&self, ending: &CallResult) -> bool {
        ending.rows().is_empty() && (ending.is_ok() || !self.ranks_last)
    }
}

#[derive(Debug, Clone, Default)]
struct Bound {
    rows: Bag,
    ending: Option<CallResult>,
}

impl Bind {
    pub fn new(call: Arc<CallShape>, on_failure: OnFailure) -> Self {
        Self {
            call,
            on_failure,
            bound: Map::default(),
            unanswered: 0,
            candidates: Candidates::default(),
        }
    }

    /// How many of its calls have not ended.
    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// The calls of its rows that have ended `ok`, if they are kept.
    pub fn kept_calls(&self) -> impl Iterator<Item = (CallId, &CallShape, Target)> {
        let kept = self.call.terms.keep.into_iter().flat_map(|_| &self.bound);
        let done = kept.filter(|(_, bound)| bound.ending.as_ref().is_some_and(CallResult::is_ok));
        done.filter_map(|(call, bound)| {
            let (row, _) = bound.rows.iter().next()?;
            Some((*call, &*self.call, self.call.target(row)?))
        })
    }

    /// Has another row chosen in the place of one that failed, though its candidate stays.
    fn ask_for_replacement(&self, failed: &Row, cx: &mut Context<'_>) {
        let is_lost = |ending: &CallResult| self.on_failure.loses_row(ending);
        for (node, columns) in &self.on_failure.choosers {
            let standing =
                self.bound.values().filter(|it| !it.ending.as_ref().is_some_and(is_lost));
            let alike = standing
                .flat_map(|bound| bound.rows.iter())
                .filter(|(row, _)| columns.iter().flatten().all(|it| row[*it] == failed[*it]));
            let known =
                columns.iter().map(|it| it.map(|it| failed[it].clone()).unwrap_or_default());
            let copies = alike.map(|(_, copies)| copies).sum();
            cx.calls.strikes.push((Feedback::Chooser(*node), known.collect(), copies));
        }
    }

    fn with_nulls(&self, row: &[Value]) -> Row {
        extend(row, &nulls(self.call.method.function.outputs.len()))
    }

    fn emit(
        &self,
        row: &[Value],
        weight: i64,
        ending: &CallResult,
        cx: &mut Context<'_>,
        output: &mut Batch,
    ) {
        output.extend(ending.rows().iter().map(|answer| (extend(row, answer), weight)));
        let OnFailure { ranks_last, fails_over, .. } = &self.on_failure;
        if *ranks_last && !ending.is_ok() {
            output.push((self.with_nulls(row), weight));
        } else if *fails_over && ending.rows().is_empty() && weight > 0 {
            // An action that was done, or may have been, is not done again elsewhere.
            let was_done = ending.is_ok() && self.call.method.function.is_action;
            if was_done || *ending == CallResult::InDoubt {
                self.close_group(row, was_done, cx);
            }
        }
    }

    /// Lets no further candidate be tried for the group of `row`.
    fn close_group(&self, row: &[Value], was_done: bool, cx: &mut Context<'_>) {
        let group = pick(row, &self.call.group);
        if cx.calls.closed.insert((self.call.site, group.clone())) {
            let is_late = |within| cx.owner.caused.saturating_add(within) <= cx.dispatcher.now();
            let reason = match self.call.terms.within.is_some_and(is_late) {
                _ if was_done => StopReason::Done,
                true => StopReason::OutOfTime,
                false => StopReason::InDoubt,
            };
            cx.calls.stops.push((group, reason));
        }
    }

    fn change(
        &mut self,
        call: CallId,
        (row, weight): (&[Value], i64),
        cx: &mut Context<'_>,
        output: &mut Batch,
    ) {
        let bound = self.bound.entry(call).or_insert_with(|| {
            let ending = cx.calls.ending(call).cloned();
            self.unanswered += usize::from(ending.is_none());
            Bound { rows: Bag::default(), ending }
        });
        bound.rows.add(row.into(), weight);
        let (ending, is_last) = (bound.ending.clone(), bound.rows.is_empty());
        self.candidates.add(&self.on_failure, row, weight, ending.as_ref());
        if let Some(ending) = &ending {
            self.emit(row, weight, ending, cx, output);
        }
        if is_last {
            self.bound.swap_remove(&call);
            match ending {
                // Failover may yet bring the row back in this instant.
                Some(ending) => cx.calls.record(call, ending),
                None => self.unanswered -= 1,
            }
        }
    }

    /// A call ends once, except that a kept one that failed ends again when at last it is `ok`.
    fn answer(
        &mut self,
        call: CallId,
        ending: &CallResult,
        cx: &mut Context<'_>,
        output: &mut Batch,
    ) {
        let Some(bound) = self.bound.get_mut(&call) else { return };
        match &bound.ending {
            None => self.unanswered -= 1,
            Some(earlier) if earlier.is_ok() || !ending.is_ok() => return,
            Some(_) => {}
        }
        let failure = bound.ending.replace(ending.clone());
        for (row, weight) in self.bound[&call].rows.iter() {
            self.candidates.add(&self.on_failure, row, -weight, failure.as_ref());
            self.candidates.add(&self.on_failure, row, weight, Some(ending));
            if let Some(failure) = &failure {
                self.emit(row, -weight, failure, cx, output);
            }
            self.emit(row, weight, ending, cx, output);
        }
    }
}

impl Operator for Bind {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        let unseen = cx.calls.answers[cx.unseen_answers..].to_vec();
        for (row, weight) in consolidate(changes) {
            let Some((call, row)) = row.split_last() else { continue };
            match CallId::from_value(call) {
                Some(call) => self.change(call, (row, weight), cx, &mut output),
                None => output.push((self.with_nulls(row), weight)),
            }
        }
        for (call, ending) in &unseen {
            self.answer(*call, ending, cx, &mut output);
        }
        let failed = self.candidates.take_failed();
        for row in std::mem::take(&mut self.candidates.lost) {
            if self.on_failure.strike.iter().all(|key| !failed.contains_key(&pick(&row, key))) {
                self.ask_for_replacement(&row, cx);
            }
        }
        for (key, rows) in failed {
            let copies = if self.on_failure.fails_over { i64::MAX } else { rows };
            cx.calls.strikes.push((Feedback::Strike(self.call.site), key, copies));
        }
        output
    }

    fn is_waiting(&self) -> bool {
        self.unanswered > 0
    }

    /// Each row with its call, and how that ended.
    fn save(&self, save: Save<'_>) {
        for (call, Bound { rows, ending }) in &self.bound {
            for (row, copies) in rows.iter() {
                save(Item {
                    ending: ending.clone(),
                    ..Item::row(row, copies).noting([call.0.into()])
                });
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for item in items {
            let Some(call) = item.number(0).map(CallId) else { continue };
            self.candidates.add(&self.on_failure, &item.row, item.copies, item.ending.as_ref());
            let bound = self.bound.entry(call).or_default();
            bound.rows.add(item.row, item.copies);
            bound.ending = item.ending;
        }
        self.candidates.changed.clear();
        self.candidates.lost.clear();
        self.unanswered = self.bound.values().filter(|bound| bound.ending.is_none()).count();
    }
}
