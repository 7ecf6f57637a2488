//! Carries a query's state from an old plan to a new one.
//!
//! Each new operator is paired with the old one that is closest to it in meaning. What cannot be
//! worked out again is carried over: the rows of windows, what `OVER` and `THROTTLE` remember, and
//! whatever was built on rows that only passed through. All else is rebuilt by the new plan's first
//! instant, in which tables and windows give their rows again. In that instant `HELD FOR`, `ISTREAM`
//! and calls recognise the rows that they knew, so no wait starts again and nothing fires twice.
//! The rows that do not come are set aside, for a later edit that lets them in again.
//!
//! An operator that the edit has moved in from another query carries on from that one, its donor.

use std::collections::BTreeMap;

use transom_sdk::{Timestamp, Value, Zone};

use super::carried::{end_of, start_of};
use super::lineage::positions;
use super::pairing::{Conversion, Plan, fit, pair, places, rearrange, same_key};
use super::unknown::{UNKNOWN_FOR, UnknownColumns};
use super::{Circuit, ExecutionContext, Schedule, sequences};
use crate::engine::batch::{Batch, Row, consolidate, extend, negate, nulls};
use crate::engine::operator::{AnyOperator, CallLog, Context, Inputs, Moment, Operator};
use crate::engine::saved::{
    self, Carried, Choice, ColumnSet, InstantInput, Item, ItemKind, Op, Owner, Predecessor, Refill,
    Remnant, Start, Window, run_of,
};
use crate::engine::table::SET_ASIDE_FOR;
use crate::engine::time::{RunKey, Stamp};
use crate::plan::{AnalyticFunction, Length};

/// How many remnants of earlier edits a query keeps. The oldest go first.
const MAX_REMNANTS: usize = 100;

/// By scan, a stream's retained rows, oldest first, each followed by its time and its number.
pub type Histories = BTreeMap<usize, Vec<Row>>;

pub(super) fn rows_of(items: &[Item], kinds: &[ItemKind]) -> Batch {
    let items = items.iter().filter(|item| kinds.contains(&item.kind));
    items.map(|item| (item.row.clone(), item.copies)).collect()
}

/// The rows that an operator shows, if its items say.
fn shown(op: &Op, items: &[Item]) -> Option<Batch> {
    let of_kind = |kind| items.iter().filter(move |item| item.kind == kind);
    Some(match op {
        Op::Values { rows, .. } => rows.iter().map(|row| (row.clone(), 1)).collect(),
        Op::Window(Window::Session { .. } | Window::Batches { .. }) => Batch::new(),
        Op::Window(_) | Op::Now | Op::Clock(_) | Op::Strike { .. } => {
            rows_of(items, &[ItemKind::Row])
        }
        Op::Top { .. } => rows_of(items, &[ItemKind::Chosen]),
        Op::Held { .. } => {
            let shown = of_kind(ItemKind::Row).filter(|item| item.time.is_none());
            shown.map(|item| (item.row.clone(), item.copies)).collect()
        }
        Op::Timed(_) => items.iter().map(|it| (extend(&it.row, &it.notes), it.copies)).collect(),
        Op::Aggregate { .. } => {
            of_kind(ItemKind::Key).map(|item| (extend(&item.row, &item.notes), 1)).collect()
        }
        _ => return None,
    })
}

/// The start of a query that has a predecessor or a donor, or history to start from.
pub struct Handover<'a, 'w> {
    pub(super) circuit: &'a mut Circuit,
    pub(super) exec: &'a mut ExecutionContext<'w>,
    pub(super) new: Plan<'a>,
    /// The predecessor, or the donor of the operator at hand.
    pub(super) old: Option<(&'a Predecessor<Circuit>, Plan<'a>)>,
    pub(super) histories: &'a Histories,
    pub(super) stamp: Stamp,
    /// By node of the old plan, the rows that it shows, once they have been asked for.
    contents: BTreeMap<usize, Batch>,
    /// What goes into the first instant: outputs of nodes, and inputs by node and port.
    pub(super) outputs: Vec<(usize, Batch)>,
    pub(super) inputs: Vec<(usize, usize, Batch)>,
    /// By node, what has become of the windows beneath it.
    pub(super) refills: Vec<Refill>,
    pub(super) has_history: bool,
    unknown: UnknownColumns,
}

impl<'a> Handover<'a, '_> {
    /// Starts `circuit` with the instant that `first` opens, and says what has become of the windows
    /// beneath its result. Nothing is done if there is nothing to start from.
    pub fn start(
        circuit: &mut Circuit,
        predecessor: Option<&Predecessor<Circuit>>,
        (start, histories): (&Start, &Histories),
        first: impl FnOnce(Stamp, &ExecutionContext<'_>) -> (InstantInput, Schedule),
        exec: &mut ExecutionContext<'_>,
    ) -> Option<Refill> {
        let has_history = start.refills.values().any(|it| it.has_history);
        let has_unknown = start.refills.values().any(|it| it.unknown != ColumnSet::default());
        let is_fresh = predecessor.is_none() && start.donors.is_empty() && !has_unknown;
        if is_fresh && histories.is_empty() && !has_history {
            return None;
        }
        let program = circuit.program.clone();
        let mut restore = |it: &saved::Circuit| {
            Circuit::restore(it.clone(), &circuit.caller, exec.evaluator.muted())
        };
        let donors: Vec<_> = start.donors.iter().map(|it| it.map(&mut restore)).collect();
        let stamp = predecessor.map_or(start.stamp, |it| it.stamp);
        let is_resent = predecessor.is_some_and(|it| it.has_other_bridges);
        let faults = exec.evaluator.env.faults.len();
        let mut handover = Handover {
            circuit,
            exec,
            new: Plan::of(&program, is_resent),
            old: predecessor.map(|it| (it, Plan::of(&it.circuit.program, is_resent))),
            histories,
            stamp,
            contents: BTreeMap::new(),
            outputs: Vec::new(),
            inputs: Vec::new(),
            refills: Vec::new(),
            has_history,
            unknown: UnknownColumns::default(),
        };
        handover.carry_all(start, &donors);
        let unknown = handover.withhold_unknown();
        let Handover { outputs, inputs, mut refills, has_history, .. } = handover;
        // These rows' faults were reported when they came.
        exec.evaluator.env.faults.truncate(faults);
        if is_fresh && !has_history {
            return None;
        }

        let (opening, schedule) = first(stamp, exec);
        let mut run = circuit.begin(stamp, opening, schedule, exec);
        outputs.into_iter().for_each(|(node, rows)| run.pass_on(&circuit.nodes[node], rows));
        inputs.into_iter().for_each(|(node, port, rows)| run.give(node, port, rows));
        circuit.advance(run, exec);
        refills.pop().map(|refill| Refill { unknown, ..refill })
    }

    fn carry_all(&mut self, start: &Start, donors: &'a [Predecessor<Circuit>]) {
        let pairs = self.old.as_ref().map(|(_, old)| pair(old, &self.new)).unwrap_or_default();
        self.carry_remnants(&pairs, Some(0));
        let mut donated = BTreeMap::new();
        for donor in donors {
            let mut own = pair(&Plan::of(&donor.circuit.program, false), &self.new);
            own.retain(|index, _| !pairs.contains_key(index) && !donated.contains_key(index));
            self.with_donor(donor, |handover| handover.carry_remnants(&own, None));
            donated.extend(own.into_iter().map(|(index, other)| (index, (donor, other))));
        }
        for (index, node) in self.new.nodes.iter().enumerate() {
            let own = start.refills.get(&index).copied().unwrap_or_default();
            let refill =
                node.inputs.iter().map(|input| self.refills[*input]).fold(own, Refill::and);
            self.refills.push(refill);
            self.unknown.note_input((&self.new, index), own.unknown);
            match donated.get(&index) {
                Some(&(donor, other)) => self.with_donor(donor, |it| it.fill(index, Some(other))),
                None => self.fill(index, pairs.get(&index).copied()),
            }
            if node.fires() && refill.has_history {
                self.carried(index).mutes = true;
            }
            // What is given again goes no further than a stream.
            if self.new.lineage[index].is_transient {
                self.refills[index] = Refill::default();
            }
        }
        self.carry_result();
    }

    /// Has `work` see `donor` as the old plan.
    fn with_donor(&mut self, donor: &'a Predecessor<Circuit>, work: impl FnOnce(&mut Self)) {
        let own = self.old.replace((donor, Plan::of(&donor.circuit.program, false)));
        let contents = std::mem::take(&mut self.contents);
        work(self);
        (self.old, self.contents) = (own, contents);
    }

    /// Gives the new node `index` its state, from the old node `other` if it continues one.
    fn fill(&mut self, index: usize, other: Option<usize>) {
        let (outputs, inputs) = (self.outputs.len(), self.inputs.len());
        match (&self.new.nodes[index].op, other) {
            (Op::Window(_), other) => self.fill_window(index, other),
            (Op::Deletions, Some(other)) => self.carry_deletions(index, other),
            (_, Some(other)) => self.carry(index, other),
            (_, None) => self.gather(index, None),
        }
        let Some(((predecessor, old), other)) = self.old.as_ref().zip(other) else { return };
        self.circuit.inherit_ages(index, &predecessor.circuit, other);
        for (_, rows) in &self.outputs[outputs..] {
            self.unknown.note_rows((&self.new, index), rows, &old.lineage[other].columns);
        }
        for (_, port, rows) in &self.inputs[inputs..] {
            let source = self.new.nodes[index].inputs[*port];
            self.unknown.note_rows((&self.new, source), rows, &old.input(other, *port).columns);
        }
    }

    /// Tells the actions which of their inputs may be unknown, and gives such columns of the result.
    fn withhold_unknown(&mut self) -> ColumnSet {
        let unknown = self.unknown.spread(&self.new);
        let until = self.stamp.time.saturating_add(UNKNOWN_FOR);
        for (index, node) in self.new.nodes.iter().enumerate() {
            let Op::Invoke(call) = &node.op else { continue };
            for (number, column) in call.inputs.iter().enumerate() {
                if call.method.function.is_action && unknown[index].contains(column) {
                    self.carried(index).unknown_inputs.insert(number, until);
                }
            }
        }
        ColumnSet::of(&unknown[unknown.len() - 1])
    }

    pub(super) fn carried(&mut self, index: usize) -> &mut Carried {
        self.circuit.carried.entry(index).or_default()
    }

    pub(super) fn old_carried(&self, node: usize) -> Option<&Carried> {
        self.old.as_ref()?.0.circuit.carried.get(&node)
    }

    /// When the old plan stopped reading, if it was set aside.
    pub(super) fn removed_at(&self) -> Option<Timestamp> {
        self.old.as_ref()?.0.removed_at
    }

    pub(super) fn zone(&self) -> &Zone {
        &self.exec.evaluator.env.zone
    }

    pub(super) fn old_items(&self, node: usize) -> Vec<Item> {
        self.old.iter().flat_map(|(old, _)| old.circuit.nodes[node].operator.items()).collect()
    }

    /// Steps an operator outside any instant.
    pub(super) fn step(
        &mut self,
        operator: &mut AnyOperator,
        inputs: Inputs,
        stamp: Stamp,
    ) -> Batch {
        let (run, caller) = (RunKey { stamp, serial: 0 }, self.circuit.caller.clone());
        self.exec.evaluator.env.now = stamp.time;
        let mut cx = Context {
            moment: Moment::alone(run, self.exec.clock),
            evaluator: self.exec.evaluator,
            row_limit: self.circuit.meter.row_limit,
            has_overflowed: false,
            calls: &mut CallLog::default(),
            unseen_answers: 0,
            dispatcher: self.exec.dispatcher,
            carried: Default::default(),
            owner: &Owner { caller, run, caused: stamp.time, origin: None, decision: None },
        };
        operator.step(inputs, &mut cx)
    }

    /// The rows that an old node shows, less any that only passed through it.
    fn contents(&mut self, index: usize) -> Batch {
        let Some((old, plan)) = &self.old else { return Batch::new() };
        if let Some(known) = self.contents.get(&index) {
            return known.clone();
        }
        let (old, node, items) = (*old, &plan.nodes[index], self.old_items(index));
        let program = &old.circuit.program;
        let rows = match &node.op {
            Op::Scan(_) if plan.lineage[index].is_transient => Batch::new(),
            Op::Scan(_) => {
                old.tables.iter().filter(|it| it.0 == index).flat_map(|it| it.1.clone()).collect()
            }
            Op::Ticks(_) | Op::Lookup { .. } | Op::Over { .. } | Op::Throttle { .. } => {
                Batch::new()
            }
            Op::Frame { .. } | Op::Match { .. } => Batch::new(),
            Op::Insertions | Op::Deletions | Op::Snapshots => Batch::new(),
            _ if node.is_per_instant => Batch::new(),
            Op::Bind(on_failure) => {
                let call = program.invocation(node.inputs[0]);
                let unanswered = [nulls(call.map_or(0, |call| call.method.function.outputs.len()))];
                let answered = items.iter().flat_map(|item| {
                    let answers = match &item.ending {
                        Some(ending) if ending.is_ok() || !on_failure.ranks_last => ending.rows(),
                        _ => &unanswered,
                    };
                    answers.iter().map(|answer| (extend(&item.row, answer), item.copies))
                });
                let mut rows: Batch = answered.collect();
                // A row that names no service passes without a call.
                let (input, service) =
                    (program.nodes[node.inputs[0]].inputs[0], call.map(|it| it.service));
                let unserved = self.contents(input).into_iter();
                let unserved =
                    unserved.filter(|(row, _)| service.is_some_and(|it| row[it].is_null()));
                rows.extend(unserved.map(|(row, copies)| (extend(&row, &unanswered[0]), copies)));
                rows
            }
            op => shown(op, &items).unwrap_or_else(|| {
                let mut inputs = Inputs::default();
                for (port, rows) in inputs.iter_mut().enumerate().take(node.inputs.len()) {
                    *rows = self.old_input(index, port);
                }
                consolidate(self.step(&mut AnyOperator::new(program, index), inputs, self.stamp))
            }),
        };
        self.contents.insert(index, rows.clone());
        rows
    }

    /// The rows that have entered an input of an old node and not left it, as far as they are known.
    fn old_input(&mut self, node: usize, port: usize) -> Batch {
        let Some((_, old)) = &self.old else { return Batch::new() };
        let source = old.nodes[node].inputs[port];
        let is_transient = old.transient_ports(node).any(|it| it == port);
        match (is_transient, port) {
            (true, 0) => rows_of(&self.old_items(node), &[ItemKind::Row, ItemKind::Struck]),
            (true, _) => rows_of(&self.old_items(node), &[ItemKind::Right]),
            (false, _) => self.contents(source),
        }
    }

    /// Those of `rows` that do not come again by themselves, as rows of the new node `target`.
    fn convert_transient(&mut self, mut rows: Batch, source: usize, target: usize) -> Batch {
        if self.old.as_ref().is_some_and(|(_, old)| old.lineage[source].is_transient) {
            rows.extend(negate(&self.contents(source)));
        }
        let Some((_, old)) = &self.old else { return Batch::new() };
        let conversion = Conversion::new(&old.lineage[source].columns, &self.new, target);
        self.exec.evaluator.env.now = self.stamp.time;
        consolidate(conversion.apply_all(consolidate(rows), &mut self.exec.evaluator.env))
    }

    /// A result with no window before it is the only place where its rows are held.
    fn carry_result(&mut self) {
        let Some((predecessor, old)) = &self.old else { return };
        let (was_table, root) = (!predecessor.circuit.program.is_stream, self.new.nodes.len() - 1);
        if was_table && !self.circuit.program.is_stream && self.new.lineage[root].is_transient {
            let unreleased = predecessor.circuit.finished.iter().flat_map(|it| it.changes.clone());
            let rows = predecessor.result.iter().cloned().chain(unreleased).collect();
            let old_root = old.nodes.len() - 1;
            let was = old.lineage[old_root].columns.clone();
            let rows = self.convert_transient(rows, old_root, root);
            self.unknown.note_rows((&self.new, root), &rows, &was);
            self.outputs.push((root, rows));
        }
    }

    /// Gives the new node `index` these items, and has it show its rows in the first instant.
    pub(super) fn restore(&mut self, index: usize, items: Vec<Item>) {
        let operator = &mut self.circuit.nodes[index].operator;
        operator.restore(items, self.exec.evaluator.muted());
        self.outputs
            .extend(shown(&self.new.nodes[index].op, &operator.items()).map(|it| (index, it)));
    }

    fn carry(&mut self, index: usize, other: usize) {
        let Some((_, old)) = &self.old else { return };
        let (old_nodes, removed_at) = (old.nodes, self.removed_at());
        let (mut items, zone) = (self.old_items(other), self.zone().clone());
        let (op, inputs) = (&self.new.nodes[index].op, &self.new.nodes[index].inputs);
        let is_same = self.new.lineage[index].own == old.lineage[other].own;
        if matches!(op, Op::Ticks(_)) && is_same && removed_at.is_none() {
            return self.restore(index, items);
        } else if inputs.is_empty() {
            return;
        }
        let (input, was) = (self.new.input(index, 0).clone(), old.input(other, 0).clone());
        let rekey = |items: &mut [Item], key: &[usize], old_key: &[usize]| {
            let places = same_key(&input.pick(key), &was.pick(old_key))?;
            let keys = items.iter_mut().filter(|item| item.kind == ItemKind::Key);
            keys.for_each(|item| item.row = rearrange(&item.row, &places, &zone));
            Some(())
        };
        match (op, &old_nodes[other].op) {
            (Op::Now, _) if removed_at.is_none() => {
                let places = places(&positions(&input.columns, &was.columns), &input.columns);
                items.iter_mut().for_each(|it| it.row = rearrange(&it.row, &places, &zone));
                self.restore(index, items);
            }
            (
                Op::Over { function, arguments, key },
                Op::Over { arguments: old, key: old_key, .. },
            ) => {
                // A latch remembers no value of its arguments, so its thresholds may change.
                let [value, old_value] = [(&input, arguments), (&was, old)]
                    .map(|(lineage, all)| all.first().map(|it| lineage.of_expr(it)));
                let is_same = *function == AnalyticFunction::Latch
                    || value.map(|it| it.id) == old_value.map(|it| it.id);
                if is_same && rekey(&mut items, key, old_key).is_some() {
                    // What `increase` remembers suits either type of number.
                    let value = value.filter(|_| *function != AnalyticFunction::Increase);
                    if let Some(column) =
                        value.filter(|it| old_value.is_some_and(|old| old.ty != it.ty))
                    {
                        let values = items.iter_mut().flat_map(|item| &mut item.notes);
                        values.for_each(|it| *it = fit(it, column.ty, &zone).unwrap_or_default());
                    }
                    self.restore(index, items);
                }
            }
            (Op::Throttle { period, key }, Op::Throttle { key: old_key, .. }) => {
                if rekey(&mut items, key, old_key).is_none() {
                    return;
                }
                for item in &mut items {
                    let end = run_of(&item.notes)
                        .map(|it| end_of(it.stamp.time, period.horizon(), &zone));
                    item.time = end.max(period.column().and(item.time));
                }
                items.retain(|pass| pass.time > Some(self.stamp.time));
                self.restore(index, items);
            }
            (
                Op::Aggregate { key, aggregates, .. },
                Op::Aggregate { key: old_key, aggregates: old, .. },
            ) => {
                if !input.is_transient || rekey(&mut items, key, old_key).is_none() {
                    return self.gather(index, None);
                }
                let old: Vec<_> = old.iter().map(|it| was.of_aggregate(it)).collect();
                let new: Vec<_> = aggregates.iter().map(|it| input.of_aggregate(it)).collect();
                let renumber = |item: Item| -> Vec<Item> {
                    let number = item.number(0).filter(|_| item.kind == ItemKind::Accumulator);
                    let Some(id) = number.map(|number| old[number as usize]) else {
                        return vec![item];
                    };
                    let places = (0..).zip(&new).filter(|(_, other)| **other == id);
                    places.map(|(place, _)| item.clone().noting([Value::Integer(place)])).collect()
                };
                let mut items: Vec<_> = items.into_iter().flat_map(renumber).collect();
                let added = (0..).zip(&new).filter(|(_, id)| !old.contains(id));
                let added: Vec<_> = added.map(|(number, _)| number).collect();
                items.extend(self.fill_aggregates(index, (key, &added), &items));
                self.restore(index, items);
            }
            // A pattern that was out of the rules has missed rows, which its matches cannot leave out.
            (Op::Match { .. }, _) if removed_at.is_some() => {}
            (Op::Frame { .. } | Op::Match { .. }, old) => {
                let items = sequences::convert(items, (old, &was), (op, &input), &zone);
                let mut operator = self.circuit.nodes[index].operator.clone();
                operator.restore(items.unwrap_or_default(), self.exec.evaluator.muted());
                // What a shorter time makes overdue happens at the edit, and not before it.
                let overdue = self.step(&mut operator, Inputs::default(), self.stamp);
                self.circuit.nodes[index].operator = operator;
                self.outputs.push((index, overdue));
            }
            (Op::Held { .. }, _) => {
                let waits = self.old_carried(other).map(|it| it.waits.clone());
                self.carried(index).waits = waits.unwrap_or_default();
            }
            (Op::Invoke(_), _) => {
                if let Some(inputs) = self.old_carried(other).map(|it| it.unknown_inputs.clone()) {
                    self.carried(index).unknown_inputs = inputs;
                }
            }
            _ => {}
        }
        for port in self.new.transient_ports(index).collect::<Vec<_>>() {
            // An aggregation has no rows to give. Those that come again are in its totals already.
            let is_total = matches!(op, Op::Aggregate { .. });
            let rows = if is_total { Batch::new() } else { self.old_input(other, port) };
            let rows = self.convert_transient(rows, old_nodes[other].inputs[port], inputs[port]);
            self.inputs.push((index, port, rows));
        }
        if removed_at.is_some() {
            self.gather(index, removed_at);
        }
    }

    /// Has `DSTREAM` give the rows that a shorter window lets go, and not give again those that a
    /// longer one takes back.
    fn carry_deletions(&mut self, index: usize, other: usize) {
        let Refill { has_lapses, regained_until, .. } = self.refills[index];
        let earlier = self.old_carried(other).and_then(|it| it.muted_until).filter(|_| !has_lapses);
        let muted_until = regained_until.max(earlier).filter(|until| *until > self.stamp.time);
        if !has_lapses && muted_until.is_none() {
            return;
        }
        let items = self.entered(other);
        let mut remnant = self.remnant(other, items, self.stamp.time);
        if let (Some(remnant), Some((_, old))) = (&mut remnant, &self.old) {
            remnant.adapt(old, (&self.new, index));
        }
        let (remnants, mutes) = (Vec::from_iter(remnant), regained_until.is_some());
        *self.carried(index) =
            Carried { remnants, mutes, muted_until, has_lapses, ..Carried::default() };
    }

    /// The rows that stand before the old `ISTREAM` or `DSTREAM` at `node`, less the muted ones.
    fn entered(&mut self, node: usize) -> Vec<Item> {
        let mut rows = self.old_input(node, 0);
        rows.extend(negate(
            &self.old_carried(node).map(|it| it.muted.to_batch()).unwrap_or_default(),
        ));
        consolidate(rows).into_iter().map(|(row, copies)| Item::row(&row, copies)).collect()
    }

    /// These items of the old `node` and its muted rows, each copy by itself.
    fn remnant(&self, node: usize, mut items: Vec<Item>, until: Timestamp) -> Option<Remnant> {
        let muted = self.old_carried(node).into_iter().flat_map(|it| it.muted.iter());
        items.extend(muted.map(|(row, copies)| Item::new(ItemKind::Muted, row, copies)));
        let items = items.into_iter().flat_map(|item| {
            let copies = usize::try_from(item.copies).unwrap_or(0);
            std::iter::repeat_n(Item { copies: 1, ..item }, copies)
        });
        let program = self.old.as_ref()?.0.circuit.program.clone();
        Some(Remnant::new(program, node, items.collect(), until))
    }

    /// What the old `node` knows of the rows that have entered it, if it is one that recognises rows.
    fn remember(&mut self, node: usize, op: &Op) -> Option<Remnant> {
        let mut until = self.stamp.time.saturating_add(SET_ASIDE_FOR);
        let items = match op {
            Op::Insertions => self.entered(node),
            // Its items note their starts, which take the place of their timers.
            Op::Held { period: Length::Column(_), .. } => {
                let mut items = self.old_items(node);
                for item in &mut items {
                    let start = item.notes.first().and_then(|it| it.as_timestamp(self.zone()));
                    item.time = item.time.and(start);
                }
                items
            }
            Op::Held { period: Length::Fixed(period), .. } => {
                let mut items = self.old_items(node);
                let times = items.iter_mut().flat_map(|item| &mut item.time);
                times.for_each(|due| *due = start_of(*due, *period, self.zone()));
                items
            }
            Op::Invoke(call) => {
                // A device that is no longer kept may be set otherwise, so it must be told again.
                if call.terms.keep.is_some() {
                    until = self.removed_at().is_none().then_some(self.stamp.time)?;
                }
                self.old_items(node + 1)
            }
            Op::Strike { .. } | Op::Top { choice: Choice::Balanced { .. }, .. } => {
                let mut items = self.old_items(node);
                items.retain(|item| matches!(item.kind, ItemKind::Struck | ItemKind::Chosen));
                items
            }
            _ => return None,
        };
        self.remnant(node, items, until).filter(|it| !it.items.is_empty())
    }

    /// Has the new plan recognise the rows that the old one knew, or had set aside in its turn.
    /// Those that no node takes up wait, unused, at the `spare` one.
    fn carry_remnants(&mut self, pairs: &BTreeMap<usize, usize>, spare: Option<usize>) {
        let Some((predecessor, _)) = self.old else { return };
        let earlier = predecessor.circuit.carried.values().flat_map(|it| &it.remnants);
        let mut earlier: Vec<_> =
            earlier.filter(|it| it.until > self.stamp.time && !it.is_window()).cloned().collect();
        earlier.sort_by_key(|remnant| remnant.until);
        for mut remnant in earlier.split_off(earlier.len().saturating_sub(MAX_REMNANTS)) {
            let program = remnant.program.clone();
            let plan = Plan::of(&program, false);
            let heir = remnant.find_heir(&plan, &self.new, &pair(&plan, &self.new));
            if let Some(heir) = heir.or(spare) {
                self.carried(heir).remnants.push(remnant);
            }
        }
        for (index, node) in predecessor.circuit.program.nodes.iter().enumerate() {
            let remnant = self.remember(index, &node.op);
            if let (Some(mut remnant), Some((_, old))) = (remnant, &self.old)
                && let Some(heir) = remnant.find_heir(old, &self.new, pairs).or(spare)
            {
                self.carried(heir).remnants.push(remnant);
            }
        }
    }
}
