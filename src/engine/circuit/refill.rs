//! Fills a new plan's windows and totals, from what the old plan held and what streams retain.
//!
//! A window that an edit narrows keeps a record for as long as the old one would have kept a row:
//! the rows that it had, and those that come. An edit in that time fills it from the record.

use std::collections::BTreeMap;
use std::time::Duration;

use transom_sdk::{Timestamp, Value, Zone};

use super::carried::{end_of, start_of};
use super::handover::{Handover, rows_of};
use super::lineage::positions;
use super::pairing::{Conversion, Plan, WindowConversion};
use crate::engine::batch::{Bag, Batch, Row, copies, pick};
use crate::engine::operator::summary::Grouping;
use crate::engine::operator::{AnyOperator, Inputs, Operator};
use crate::engine::saved::{Gathered, Item, ItemKind, Op, Program, Refill, Remnant, Window};
use crate::expr::Env;

/// How long a record lasts, if the old window's length was not a time.
const RECORD_FOR: Duration = Duration::from_secs(3600);
const DAWN: Timestamp = Timestamp::from_nanos(i64::MIN);

/// A row as it arrived in a window.
#[derive(Clone)]
struct Arrival {
    time: Option<Timestamp>,
    row: Row,
}

/// How far back a plan needs a stream's retained rows.
#[derive(Debug, Default)]
pub struct Reach {
    /// The time before which no row matters to its totals, or to its windows with a range in time.
    pub since: Option<Timestamp>,
    /// Whether it has a window that goes by something else, such as a number of rows.
    pub has_untimed: bool,
}

/// The reach of each scan whose retained rows `program` could start from at `now`.
pub fn reaches(program: &Program, now: Timestamp, zone: &Zone) -> BTreeMap<usize, Reach> {
    let (plan, mut reaches) = (Plan::of(program, false), BTreeMap::<_, Reach>::new());
    for (index, node) in plan.nodes.iter().enumerate() {
        for (_, scan) in plan.gathering_ports(index) {
            let (reach, since) = (reaches.entry(scan).or_default(), earliest(&node.op, now, zone));
            if since == DAWN && matches!(node.op, Op::Window(_)) {
                reach.has_untimed = true;
            } else {
                reach.since = Some(reach.since.map_or(since, |it| it.min(since)));
            }
        }
    }
    reaches
}

/// Retained `rows` as rows of the node `target`, with their times, less those that would not get there.
fn arriving<'a>(
    (plan, target): (&Plan<'_>, usize),
    rows: impl IntoIterator<Item = &'a Row>,
    env: &mut Env,
) -> Vec<(Timestamp, Row)> {
    let conversion = Conversion::new(&plan.lineage[plan.chain(target)[0]].columns, plan, target);
    let convert = |row: &Row| {
        env.now = retained_at(row)?;
        Some((env.now, conversion.apply(row, true, env)?))
    };
    rows.into_iter().filter_map(convert).collect()
}

/// What the retained `rows` of `scan` add to the windows and totals of `program`, and when.
pub fn gathered(
    (program, scan): (&Program, usize),
    rows: &[Row],
    env: &mut Env,
) -> Vec<(Timestamp, Gathered)> {
    let (plan, mut gathered) = (Plan::of(program, false), Vec::new());
    for (node, spec) in plan.nodes.iter().enumerate() {
        for (port, _) in plan.gathering_ports(node).into_iter().filter(|it| it.1 == scan) {
            let rows = arriving((&plan, spec.inputs[port]), rows, env).into_iter();
            gathered.extend(rows.map(|(time, row)| (time, Gathered { node, port, row })));
        }
    }
    gathered
}

impl Handover<'_, '_> {
    /// The retained rows from `since` on, as rows of the new node `target`.
    fn retained(&mut self, target: usize, since: Timestamp) -> Vec<Arrival> {
        let rows = self.histories.get(&self.new.chain(target)[0]).into_iter().flatten();
        let during = since..=self.stamp.time;
        let rows = rows.filter(|row| retained_at(row).is_some_and(|it| during.contains(&it)));
        let rows = arriving((&self.new, target), rows, &mut self.exec.evaluator.env);
        rows.into_iter().map(|(time, row)| Arrival { time: Some(time), row }).collect()
    }

    /// Gives a node that gathers a whole stream the retained rows, or those that came `after` a time.
    pub(super) fn gather(&mut self, index: usize, after: Option<Timestamp>) {
        let since = after.map_or(DAWN, |it| it.saturating_add(Duration::from_nanos(1)));
        for (port, _) in self.new.gathering_ports(index) {
            let rows = self.retained(self.new.nodes[index].inputs[port], since);
            self.has_history |= !rows.is_empty();
            self.refills[index].has_history |= !rows.is_empty();
            self.inputs.push((index, port, rows.into_iter().map(|it| (it.row, 1)).collect()));
        }
    }

    /// The `added` aggregates of the groups in `items`, over those of their rows that are retained.
    pub(super) fn fill_aggregates(
        &mut self,
        index: usize,
        (key, added): (&[usize], &[i64]),
        items: &[Item],
    ) -> Vec<Item> {
        if added.is_empty() {
            return Vec::new();
        }
        let (mut counted, mut rows) = (Bag::default(), Batch::new());
        counted.extend(rows_of(items, &[ItemKind::Key]));
        let end = self.removed_at().unwrap_or(self.stamp.time);
        let retained = self.retained(self.new.nodes[index].inputs[0], DAWN);
        for Arrival { row, .. } in retained.into_iter().rev().filter(|it| it.time <= Some(end)) {
            rows.extend(counted.take(&pick(&row, key)).then_some((row, 1)));
        }
        rows.reverse();
        self.refills[index].has_history |= !rows.is_empty();
        let mut aggregation = AnyOperator::new(&self.circuit.program, index);
        self.step(&mut aggregation, [rows, Batch::new()], self.stamp);
        let items = aggregation.items().into_iter().filter_map(|item| match item.kind {
            ItemKind::Key => Some(Item { copies: 0, ..item }),
            _ => added.contains(&item.number(0)?).then_some(item),
        });
        items.collect()
    }

    pub(super) fn fill_window(&mut self, index: usize, other: Option<usize>) {
        let (window, input) = (&self.new.nodes[index].op, self.new.nodes[index].inputs[0]);
        let since = earliest(window, self.stamp.time, self.zone());
        let Some(((predecessor, old), other)) = self.old.as_ref().zip(other) else {
            let retained = self.retained(input, since);
            let (items, _) = self.replay(index, retained.clone());
            self.has_history |= !retained.is_empty();
            self.refills[index].has_history |= count(&items) > 0;
            return self.restore(index, items);
        };
        let (now, zone) = (self.stamp.time, self.zone().clone());
        let (old_window, program) = (&old.nodes[other].op, predecessor.circuit.program.clone());
        let is_same = old.lineage[other].rows == self.new.lineage[index].rows;
        let is_resized = old.lineage[other].own != self.new.lineage[index].own;
        let was_removed = predecessor.removed_at.is_some();
        let scan = self.new.chain(input)[0];
        let history = self.histories.get(&scan);
        let retained_since = history.and_then(|rows| retained_at(rows.first()?));
        let has_history = retained_since.is_some();
        let has_missed = predecessor.has_missed && has_history;
        let rewritten_from = retained_since.filter(|_| predecessor.rewritten.contains(&scan));
        let mut items = self.old_items(other);
        let mut record = self.old_carried(other).map(|it| it.remnants.clone()).unwrap_or_default();
        record.retain(|remnant| remnant.until > now);

        let conversion = WindowConversion::new((old, other), (&self.new, index));
        if is_same
            && !was_removed
            && !has_missed
            && (conversion.is_complete(&items) || !has_history)
        {
            let env = &mut self.exec.evaluator.env;
            items.retain_mut(|item| {
                env.now = arrival(old_window, item, &zone).unwrap_or(now);
                !is_row(item)
                    || conversion.apply(&item.row, false, env).map(|it| item.row = it).is_some()
            });
            self.keep_record(index, record, None);
            return self.restore(index, items);
        }

        items.retain(is_row);
        items.iter_mut().for_each(|item| item.time = arrival(old_window, item, &zone));
        let (old_count, present) = (count(&items), Remnant::new(program, other, items, now));
        let columns = &self.new.lineage[input].columns;
        let mut known: Vec<_> = (0..columns.len()).filter(|it| columns[*it].ty.is_some()).collect();
        let shown = self.recall(&present, index, !is_same, &mut known);
        let mut held = if record.is_empty() { shown.clone() } else { Vec::new() };
        record.iter().for_each(|it| held.extend(self.recall(it, index, true, &mut known)));
        let mut retained = self.retained(input, since);
        // Retained rows cannot be matched with summaries, so one or the other is left out.
        let grouping = Grouping::above(&self.circuit.program, index);
        let is_summary = |row: &Row| grouping.as_ref().is_some_and(|it| it.is_summary(row));
        match held.iter().find(|it| is_summary(&it.row)).map(|it| it.time) {
            Some(oldest) if retained_since.is_none() || retained_since > oldest => retained.clear(),
            _ => held.retain(|it| !is_summary(&it.row)),
        }
        if let Some(from) = rewritten_from.filter(|_| !retained.is_empty()) {
            held.retain(|it| it.time.is_some_and(|time| time < from));
        }
        let has_more = !retained.is_empty() || !record.is_empty();
        let arrivals = merge(held, retained, &known);

        let leaves = |window, it: &Arrival| departure(window, it.time?, &zone);
        let has_left = |window, it: &Arrival| leaves(window, it).is_some_and(|time| time <= now);
        let regained = arrivals.iter().filter(|it| has_left(old_window, it));
        let regained_until =
            regained.filter_map(|it| leaves(window, it)).max().filter(|it| *it > now);
        let (items, mut given) = self.replay(index, arrivals);
        let stayed = shown.iter().filter(|it| !has_left(window, it)).count();
        let [old_end, end] = [old_window, window].map(|it| departure(it, now, &zone));
        let has_lapses = stayed < shown.len() || (end.is_none() && count(&items) < stayed);
        // A query that was set aside has not heard whether others took the place of its rows.
        let has_lapses = has_lapses && (!was_removed || has_history);
        let has_grown = count(&items) > stayed || items.iter().any(|it| is_summary(&it.row));
        let has_history = has_more && has_grown;
        let refill = Refill { has_history, has_lapses, regained_until, ..Refill::default() };
        self.refills[index] = self.refills[index].and(refill);

        if let Op::Window(Window::Session { .. }) = window {
            // The bursts that have ended by the new gap, and that the old plan had yet to give.
            let mut open = Bag::default();
            open.extend(shown.iter().map(|it| (pick(&it.row, &known), 1)));
            given.reverse();
            given.retain(|(row, _)| open.take(&pick(row, &known)));
            self.outputs.push((index, given.into_iter().rev().collect()));
        }
        let is_shorter = is_resized && (end.is_none() || old_end.is_none() || end < old_end);
        let is_narrower = is_shorter || (!is_same && stayed < old_count);
        if is_narrower && record.is_empty() {
            record.push(present);
        }
        let until = old_end.unwrap_or(now.saturating_add(RECORD_FOR));
        self.keep_record(index, record, is_narrower.then_some(until));
        self.restore(index, items);
    }

    /// The rows of an earlier window as rows of the new window `index`, less any that its conditions
    /// reject if `filters`. The columns that they lack are taken out of `known`.
    fn recall(
        &mut self,
        remnant: &Remnant,
        index: usize,
        filters: bool,
        known: &mut Vec<usize>,
    ) -> Vec<Arrival> {
        let plan = Plan::of(&remnant.program, false);
        let places =
            positions(&self.new.input(index, 0).columns, &plan.input(remnant.node, 0).columns);
        known.retain(|column| places[*column].is_some());
        let conversion = WindowConversion::new((&plan, remnant.node), (&self.new, index));
        let (env, mut arrivals) = (&mut self.exec.evaluator.env, Vec::new());
        for Item { row, copies: count, time, .. } in &remnant.items {
            env.now = time.unwrap_or(self.stamp.time);
            let rows = Vec::from_iter(conversion.apply(row, filters, env).map(|row| (row, *count)));
            arrivals.extend(copies(rows).map(|row| Arrival { time: *time, row }));
        }
        arrivals
    }

    /// Has the new window `index` go on with `record`, if there is one, at least `until` a time.
    fn keep_record(&mut self, index: usize, mut record: Vec<Remnant>, until: Option<Timestamp>) {
        let Some(earlier) = record.last().map(|it| it.until) else { return };
        let (program, clock) = (self.circuit.program.clone(), self.exec.clock);
        let hours = program.schedule.as_ref();
        let stop = hours.and_then(|it| it.next_change(clock.to_wall(self.stamp.time), self.zone()));
        let until = until.map_or(earlier, |until| until.max(earlier));
        let until = stop.map_or(until, |stop| until.min(clock.to_engine(stop)));
        if !self.new.lineage[index].is_transient {
            record.retain(|remnant| !remnant.items.is_empty());
            record.push(Remnant::new(program, index, Vec::new(), until));
            record.iter_mut().for_each(|remnant| remnant.until = until);
            self.carried(index).remnants = record;
        }
    }

    /// What the new window `index` would hold, had it been given `arrivals` at their times. If its
    /// rows only pass through, also what it would have given.
    fn replay(&mut self, index: usize, arrivals: Vec<Arrival>) -> (Vec<Item>, Batch) {
        let (mut window, mut given) = (self.circuit.nodes[index].operator.clone(), Batch::new());
        let is_transient = self.new.lineage[index].is_transient;
        let oldest = arrivals.iter().find_map(|it| it.time).unwrap_or(self.stamp.time);
        let arrivals =
            arrivals.into_iter().map(|it| (it.time.unwrap_or(oldest).into(), vec![(it.row, 1)]));
        for (stamp, rows) in arrivals.chain([(self.stamp, Batch::new())]) {
            let (stamp, mut last) = (self.stamp.min(stamp), None);
            while let Some(due) = window.deadline().filter(|due| *due < stamp && Some(*due) > last)
            {
                given.extend(self.step(&mut window, Inputs::default(), *last.insert(due)));
            }
            given.extend(self.step(&mut window, [rows, Batch::new()], stamp));
            if !is_transient {
                given.clear();
            }
        }
        (window.items(), given)
    }
}

fn retained_at(row: &Row) -> Option<Timestamp> {
    if let [.., Value::Timestamp(time), _] = row[..] { Some(time) } else { None }
}

fn is_row(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Row | ItemKind::Waiting)
}

/// How many rows a window has in these items.
fn count(items: &[Item]) -> usize {
    let rows = items.iter().filter(|item| is_row(item));
    rows.map(|item| usize::try_from(item.copies).unwrap_or(0)).sum()
}

/// Both in order of time. Retained rows have every column, so they stand in for the held ones that
/// are equal in the `known` columns.
fn merge(mut held: Vec<Arrival>, retained: Vec<Arrival>, known: &[usize]) -> Vec<Arrival> {
    let mut replaced = Bag::default();
    replaced.extend(retained.iter().map(|it| (pick(&it.row, known), 1)));
    held.sort_by_key(|arrival| arrival.time);
    held.reverse();
    held.retain(|arrival| !replaced.take(&pick(&arrival.row, known)));
    let mut arrivals: Vec<_> = held.into_iter().rev().chain(retained).collect();
    arrivals.sort_by_key(|arrival| arrival.time);
    arrivals
}

/// When a row that arrives at `time` leaves a window, if time alone decides that.
fn departure(window: &Op, time: Timestamp, zone: &Zone) -> Option<Timestamp> {
    match window {
        Op::Window(Window::Range(period) | Window::Rows { idle: Some(period), .. }) => {
            Some(end_of(time, *period, zone))
        }
        Op::Window(Window::Sliding { range, slide }) => {
            Some(slide.next_after(end_of(time, *range, zone), zone))
        }
        _ => None,
    }
}

/// When the row of a window's item arrived, or else the last of its key did, if that is known.
fn arrival(window: &Op, item: &Item, zone: &Zone) -> Option<Timestamp> {
    match window {
        Op::Window(Window::Sliding { .. }) => item.time,
        Op::Window(
            Window::Range(period)
            | Window::Session { gap: period, .. }
            | Window::Rows { idle: Some(period), .. },
        ) => Some(start_of(item.time?, *period, zone)),
        _ => None,
    }
}

/// A time before which no row can matter to a window at `now`.
fn earliest(window: &Op, now: Timestamp, zone: &Zone) -> Timestamp {
    match window {
        // More than the range, since months and days differ in length.
        Op::Window(Window::Range(range)) => {
            now.saturating_sub(range.to_duration().saturating_mul(9) / 8)
        }
        Op::Window(Window::Sliding { range, slide }) => {
            slide.window_start(slide.floor(now, zone), *range, zone)
        }
        _ => DAWN,
    }
}
