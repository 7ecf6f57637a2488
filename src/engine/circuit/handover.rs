//! Carries a query's state from an old plan to a new one.
//!
//! Each new operator is paired with the old one that is closest to it in meaning. What cannot be
//! worked out again is carried over: the rows of windows, what `OVER` and `THROTTLE` remember, and
//! whatever was built on rows that only passed through. All else is rebuilt by the new plan's first
//! instant, in which tables and windows give their rows again. In that instant `HELD FOR`, `ISTREAM`
//! and calls recognise the rows that they knew, so no wait starts again and nothing fires twice.

use std::collections::BTreeMap;
use std::mem::discriminant;

use transom_sdk::{Interval, Text, Timestamp, Value, Zone};

use super::lineage::{Column, Lineage, lineage, positions, reads_clock};
use super::{Circuit, ExecutionContext, Schedule};
use crate::engine::batch::{Bag, Batch, Row, consolidate, copies, extend, negate, nulls, pick};
use crate::engine::operator::summary::Grouping;
use crate::engine::operator::{AnyOperator, CallLog, Context, Inputs, Moment, Operator};
use crate::engine::saved::{
    CallShape, Carried, Choice, InstantInput, Item, ItemKind, Node, Op, Owner, Predecessor,
    Program, Start, Window, run_of,
};
use crate::engine::time::{RunKey, Stamp};
use crate::expr::calendar;
use crate::expr::{Env, Expr};
use crate::plan::AnalyticFunction;

/// By scan, a stream's retained rows, oldest first, each followed by its time and its number.
pub type Histories<'a> = BTreeMap<usize, Vec<&'a Row>>;

/// What an edit does to a query's state.
#[derive(Debug, Clone, Default)]
pub struct Carryover {
    /// The rows, keys and timers that are carried over.
    pub kept: usize,
    /// The windows that are filled anew, from what was held or is retained.
    pub refilled: usize,
    /// The windows, timers and totals that start empty.
    pub restarted: usize,
    /// The result's columns that have the same name and another meaning.
    pub redefined: Vec<Text>,
}

/// A program, with the meaning of its nodes.
struct Plan<'a> {
    nodes: &'a [Node],
    lineage: Vec<Lineage>,
}

impl<'a> Plan<'a> {
    fn of(program: &'a Program) -> Self {
        Self { nodes: &program.nodes, lineage: lineage(program) }
    }

    fn input(&self, node: usize, port: usize) -> &Lineage {
        &self.lineage[self.nodes[node].inputs[port]]
    }

    /// The inputs whose rows a node remembers, and which cannot be had again from beneath it.
    fn transient_ports(&self, node: usize) -> impl Iterator<Item = usize> {
        let ports: &[usize] = match &self.nodes[node].op {
            _ if self.nodes[node].is_per_instant => &[],
            Op::Join { .. } | Op::Combine(_) | Op::Pad { .. } => &[0, 1],
            Op::Lookup { .. } => &[1],
            Op::Aggregate { .. } | Op::Top { .. } | Op::Snapshots | Op::Held { .. } => &[0],
            Op::Invoke(_) | Op::Strike { .. } => &[0],
            _ => &[],
        };
        ports.iter().copied().filter(move |port| self.input(node, *port).is_transient)
    }

    /// Whether a node holds what its inputs' present rows do not tell.
    fn has_memory(&self, node: usize) -> bool {
        let op = &self.nodes[node].op;
        matches!(op, Op::Window(_) | Op::Over { .. } | Op::Throttle { .. } | Op::Held { .. })
            || self.transient_ports(node).next().is_some()
    }

    /// The filters and projections that end at `node`, from the bottom, after the node beneath them.
    fn chain(&self, node: usize) -> Vec<usize> {
        let is_link = |node: &usize| matches!(self.nodes[*node].op, Op::Filter(_) | Op::Project(_));
        let below = |node: &usize| is_link(node).then(|| self.nodes[*node].inputs[0]);
        let mut chain: Vec<_> = std::iter::successors(Some(node), below).collect();
        chain.reverse();
        chain
    }
}

/// For each node of `new`, the node of `old` that it continues.
fn pair(old: &Plan<'_>, new: &Plan<'_>) -> BTreeMap<usize, usize> {
    let mut candidates = Vec::new();
    for (n, (node, meaning)) in new.nodes.iter().zip(&new.lineage).enumerate() {
        for (o, (other, was)) in old.nodes.iter().zip(&old.lineage).enumerate() {
            let shared = meaning.origin.intersection(&was.origin).count();
            let is_alike = match (&node.op, &other.op) {
                _ if node.is_per_instant || other.is_per_instant => false,
                (Op::Scan(_) | Op::Filter(_) | Op::Project(_) | Op::Union, _) => false,
                (Op::Invoke(a), Op::Invoke(b)) => a.method.function.name == b.method.function.name,
                (Op::Insertions, Op::Insertions) => true,
                (Op::Over { function: a, .. }, Op::Over { function: b, .. }) if a != b => false,
                (a, b) => {
                    discriminant(a) == discriminant(b)
                        && (shared > 0 || meaning.origin == was.origin)
                }
            };
            let score =
                (meaning.rows == was.rows, meaning.origin == was.origin, meaning.own == was.own);
            candidates.extend(is_alike.then_some((std::cmp::Reverse((score, shared)), n, o)));
        }
    }
    candidates.sort_unstable();
    let (mut pairs, mut is_taken) = (BTreeMap::new(), vec![false; old.nodes.len()]);
    for &(_, n, o) in &candidates {
        if !pairs.contains_key(&n) && !std::mem::replace(&mut is_taken[o], true) {
            pairs.insert(n, o);
        }
    }
    // A window that is added can be filled from another over the same stream.
    for &(_, n, o) in candidates.iter().filter(|it| matches!(new.nodes[it.1].op, Op::Window(_))) {
        pairs.entry(n).or_insert(o);
    }
    pairs.retain(|n, o| {
        let is_window = matches!(new.nodes[*n].op, Op::Window(_));
        !is_window || new.lineage[*n].origin == old.lineage[*o].origin
    });
    pairs
}

impl Carryover {
    /// `is_retained` says of a scan whether there is history to fill windows from.
    pub fn of(old: &Circuit, program: &Program, is_retained: impl Fn(usize) -> bool) -> Self {
        let (was, new) = (Plan::of(&old.program), Plan::of(program));
        let (pairs, mut carryover) = (pair(&was, &new), Self::default());
        for node in (0..new.nodes.len()).filter(|node| new.has_memory(*node)) {
            let (is_window, other) =
                (matches!(new.nodes[node].op, Op::Window(_)), pairs.get(&node));
            let is_same = other.is_some_and(|o| was.lineage[*o].rows == new.lineage[node].rows);
            let is_filled = is_window
                && (other.is_some() || is_retained(new.chain(new.nodes[node].inputs[0])[0]));
            carryover.refilled += usize::from(is_filled && !is_same);
            carryover.restarted += usize::from(!is_filled && other.is_none());
            other.into_iter().for_each(|other| {
                old.nodes[*other].operator.save(&mut |item| {
                    let is_part = matches!(item.kind, ItemKind::Timer | ItemKind::Accumulator);
                    carryover.kept += usize::from(!is_part);
                })
            });
        }
        let results =
            [(&was, &old.program.columns), (&new, &program.columns)].map(|(plan, names)| {
                let root = &plan.lineage[plan.nodes.len() - 1];
                names.iter().enumerate().map(|(place, name)| (name, root.column(place).id))
            });
        let [before, after]: [BTreeMap<_, _>; 2] = results.map(Iterator::collect);
        let redefined =
            after.iter().filter(|(name, id)| before.get(*name).is_some_and(|it| it != *id));
        carryover.redefined = redefined.map(|(name, _)| Text::clone(name)).collect();
        carryover
    }
}

/// Turns rows with some columns into the rows of a new node, as far as that can be done. Values that
/// cannot be had are NULL, and conditions that cannot be checked hold.
struct Conversion<'a> {
    steps: Vec<Step<'a>>,
    is_identity: bool,
}

/// A node on the way, with its columns and where they are in the given rows.
type Step<'a> = (&'a Op, &'a [Column], Vec<Option<usize>>);

impl<'a> Conversion<'a> {
    fn new(from: &[Column], plan: &'a Plan<'_>, node: usize) -> Self {
        let step = |node: usize| {
            let columns = &plan.lineage[node].columns[..];
            (&plan.nodes[node].op, columns, positions(columns, from))
        };
        let steps = plan.chain(node).into_iter().map(step).collect();
        Self { steps, is_identity: from == plan.lineage[node].columns }
    }

    /// Whether the given rows have all the columns.
    fn is_complete(&self) -> bool {
        self.steps.last().is_some_and(|(.., places)| places.iter().all(Option::is_some))
    }

    /// Nothing, if `filters` and a condition rejects it.
    fn apply(&self, row: &Row, filters: bool, env: &mut Env) -> Option<Row> {
        if self.is_identity && !filters {
            return Some(row.clone());
        }
        let mut values = Vec::<Option<Value>>::new();
        for (level, (op, columns, places)) in self.steps.iter().enumerate() {
            let given: Vec<_> = (places.iter().zip(*columns))
                .map(|(place, column)| fit(row.get((*place)?)?, column, &env.zone))
                .collect();
            let below: Vec<_> = values.iter().cloned().map(Option::unwrap_or_default).collect();
            let is_known =
                |expr: &Expr<usize>| expr.columns().iter().all(|it| values[*it].is_some());
            match op {
                Op::Filter(condition) if level > 0 => {
                    let parts = if let Expr::And(all) = condition {
                        all
                    } else {
                        std::slice::from_ref(condition)
                    };
                    if filters && parts.iter().any(|it| is_known(it) && !it.holds(&below, env)) {
                        return None;
                    }
                }
                Op::Project(exprs) if level > 0 => {
                    let value = |(expr, given): (&Expr<usize>, Option<Value>)| match given {
                        Some(_) if reads_clock(expr) || !is_known(expr) => given,
                        _ => is_known(expr).then(|| expr.eval(&below, env)),
                    };
                    values = exprs.iter().zip(given).map(value).collect();
                }
                _ => values = given,
            }
        }
        Some(values.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn apply_all(&self, rows: Batch, env: &mut Env) -> Batch {
        let convert = |(row, copies): (Row, i64)| Some((self.apply(&row, true, env)?, copies));
        rows.into_iter().filter_map(convert).collect()
    }
}

/// Turns the summaries of an old window into those of a new one. They can be judged by their keys
/// only, and add nothing to an aggregate that the old plan did not have.
struct SummaryConversion<'a> {
    old: Grouping,
    key: Conversion<'a>,
    /// For each new aggregate, its number in the old plan.
    numbers: Vec<Option<usize>>,
}

impl<'a> SummaryConversion<'a> {
    /// Nothing, if a group of the old window is not within one of the new.
    fn new(
        (old, was): (Grouping, &Lineage),
        new: Grouping,
        plan: &'a Plan<'_>,
        input: usize,
    ) -> Option<Self> {
        let (old_key, lineage) = (was.pick(&old.key), &plan.lineage[input]);
        let ids: Vec<_> = old.aggregates.iter().map(|it| was.of_aggregate(it)).collect();
        let number = |it| ids.iter().position(|id| *id == lineage.of_aggregate(it));
        let (numbers, key) = (new.aggregates.iter().map(number).collect(), lineage.pick(&new.key));
        let fits = positions(&key, &old_key).iter().all(Option::is_some);
        fits.then(|| Self { key: Conversion::new(&old_key, plan, input), old, numbers })
    }

    fn apply(&self, summary: &Row, filters: bool, env: &mut Env) -> Option<Row> {
        let row = self.key.apply(&pick(summary, &self.old.key), filters, env)?;
        Some(self.old.renumber(summary, &row, &self.numbers))
    }
}

/// A value in the type that its column has now.
fn fit(value: &Value, column: &Column, zone: &Zone) -> Option<Value> {
    column.ty.map_or(Some(value.clone()), |ty| value.convert(ty, zone).ok())
}

/// The values of `row` at `places`, as `columns`.
fn rearrange(row: &[Value], places: &[Option<usize>], columns: &[Column], zone: &Zone) -> Row {
    let value = |(place, column): (&Option<usize>, _)| fit(row.get((*place)?)?, column, zone);
    places.iter().zip(columns).map(|it| value(it).unwrap_or_default()).collect()
}

/// Where each of the `new` key's columns is in the `old` key, if the two have the same columns.
fn same_key(new: &[Column], old: &[Column]) -> Option<Vec<Option<usize>>> {
    let places = positions(new, old);
    (new.len() == old.len() && places.iter().all(Option::is_some)).then_some(places)
}

/// The start of the `period` that ends at `end`.
fn start_of(end: Timestamp, period: Interval, zone: &Zone) -> Timestamp {
    let back = Interval { months: -period.months, days: -period.days, nanos: -period.nanos };
    calendar::add(end, back, zone).unwrap_or(end)
}

fn end_of(start: Timestamp, period: Interval, zone: &Zone) -> Timestamp {
    calendar::add(start, period, zone).unwrap_or(Timestamp::from_nanos(i64::MAX))
}

fn rows_of(items: &[Item], kinds: &[ItemKind]) -> Batch {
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
        Op::Aggregate { .. } => {
            of_kind(ItemKind::Key).map(|item| (extend(&item.row, &item.notes), 1)).collect()
        }
        _ => return None,
    })
}

/// The start of a query that has a predecessor, or history to start from.
pub struct Handover<'a, 'w> {
    circuit: &'a mut Circuit,
    exec: &'a mut ExecutionContext<'w>,
    new: Plan<'a>,
    old: Option<(&'a Predecessor<Circuit>, Plan<'a>)>,
    stamp: Stamp,
    /// By node of the old plan, the rows that it shows, once they have been asked for.
    contents: BTreeMap<usize, Batch>,
    /// What goes into the first instant: outputs of nodes, and inputs by node and port.
    outputs: Vec<(usize, Batch)>,
    inputs: Vec<(usize, usize, Batch)>,
    /// By node, whether history is among its rows.
    is_backfilled: Vec<bool>,
    has_history: bool,
}

/// A row as it arrived in a window.
struct Arrival {
    time: Option<Timestamp>,
    row: Row,
}

impl Handover<'_, '_> {
    /// Starts `circuit` with the instant that `first` opens, and says whether history is in its
    /// result. Nothing is done if there is nothing to start from.
    pub fn start(
        circuit: &mut Circuit,
        predecessor: Option<&Predecessor<Circuit>>,
        (start, histories): (&Start, &Histories<'_>),
        first: impl FnOnce(Stamp, &ExecutionContext<'_>) -> (InstantInput, Schedule),
        exec: &mut ExecutionContext<'_>,
    ) -> Option<bool> {
        let program = circuit.program.clone();
        let stamp = predecessor.map_or(start.stamp, |it| it.stamp);
        let faults = exec.evaluator.env.faults.len();
        let mut handover = Handover {
            circuit,
            exec,
            new: Plan::of(&program),
            old: predecessor.map(|it| (it, Plan::of(&it.circuit.program))),
            stamp,
            contents: BTreeMap::new(),
            outputs: Vec::new(),
            inputs: Vec::new(),
            is_backfilled: Vec::new(),
            has_history: !start.backfilled.is_empty(),
        };
        handover.carry_all(start, histories);
        let Handover { outputs, inputs, mut is_backfilled, has_history, .. } = handover;
        // These rows' faults were reported when they came.
        exec.evaluator.env.faults.truncate(faults);
        if predecessor.is_none() && !has_history {
            return None;
        }

        let (opening, schedule) = first(stamp, exec);
        let mut run = circuit.begin(stamp, opening, schedule, exec);
        outputs.into_iter().for_each(|(node, rows)| run.pass_on(&circuit.nodes[node], rows));
        inputs.into_iter().for_each(|(node, port, rows)| run.give(node, port, rows));
        circuit.advance(run, exec);
        is_backfilled.pop()
    }

    fn carry_all(&mut self, start: &Start, histories: &Histories<'_>) {
        let pairs = self.old.as_ref().map(|(_, old)| pair(old, &self.new)).unwrap_or_default();
        let mut until = None;
        for (index, node) in self.new.nodes.iter().enumerate() {
            let (old, mut inputs) = (pairs.get(&index).copied(), node.inputs.iter());
            let is_backfilled = inputs.any(|input| self.is_backfilled[*input]);
            self.is_backfilled.push(is_backfilled || start.backfilled.contains(&index));
            match (&node.op, old) {
                (Op::Window(_), _) => self.fill_window(index, old, histories),
                (Op::Held { period, .. }, None) => {
                    until = Some(end_of(until.unwrap_or(self.stamp.time), *period, self.zone()));
                }
                (_, Some(old)) => self.carry(index, old),
                _ => {}
            }
            let fires = match &node.op {
                Op::Invoke(call) => call.method.function.is_action && call.terms.keep.is_none(),
                op => matches!(op, Op::Insertions),
            };
            if fires && !node.is_per_instant && self.is_backfilled[index] {
                self.circuit.carried.entry(index).or_default().mutes = true;
            }
            if let (Op::Invoke(_) | Op::Insertions, Some(carried)) =
                (&node.op, self.circuit.carried.get_mut(&index))
            {
                carried.until = until;
            }
            // What is given again goes no further than a stream.
            self.is_backfilled[index] &= !self.new.lineage[index].is_transient;
        }
        self.carry_result();
    }

    fn zone(&self) -> &Zone {
        &self.exec.evaluator.env.zone
    }

    fn old_items(&self, node: usize) -> Vec<Item> {
        self.old.iter().flat_map(|(old, _)| old.circuit.nodes[node].operator.items()).collect()
    }

    /// Steps an operator outside any instant.
    fn step(&mut self, operator: &mut AnyOperator, inputs: Inputs, stamp: Stamp) -> Batch {
        let (run, caller) = (RunKey { stamp, serial: 0 }, self.circuit.caller.clone());
        let clock = self.exec.clock;
        self.exec.evaluator.env.now = stamp.time;
        let (is_in_turn, is_open, is_revising) = (true, true, false);
        let mut cx = Context {
            moment: Moment {
                run,
                oldest_run: run,
                is_in_turn,
                clock,
                is_open,
                is_revising,
                is_paused: false,
            },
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
            Op::Scan(_) => {
                old.tables.iter().filter(|it| it.0 == index).flat_map(|it| it.1.clone()).collect()
            }
            Op::Ticks(_) | Op::Lookup { .. } | Op::Over { .. } | Op::Throttle { .. } => {
                Batch::new()
            }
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
            let rows = self.convert_transient(rows, old.nodes.len() - 1, root);
            self.outputs.push((root, rows));
        }
    }

    /// Gives the new node `index` these items, and has it show its rows in the first instant.
    fn restore(&mut self, index: usize, items: Vec<Item>) {
        let operator = &mut self.circuit.nodes[index].operator;
        operator.restore(items, self.exec.evaluator.muted());
        self.outputs
            .extend(shown(&self.new.nodes[index].op, &operator.items()).map(|it| (index, it)));
    }

    fn carry(&mut self, index: usize, other: usize) {
        let Some((predecessor, old)) = &self.old else { return };
        let (old_nodes, predecessor) = (old.nodes, *predecessor);
        let (mut items, zone) = (self.old_items(other), self.zone().clone());
        let op = &self.new.nodes[index].op;
        if matches!(op, Op::Ticks(_)) && self.new.lineage[index].own == old.lineage[other].own {
            return self.restore(index, items);
        } else if self.new.nodes[index].inputs.is_empty() {
            return;
        }
        let (input, was) = (self.new.input(index, 0).clone(), old.input(other, 0).clone());
        let rekey = |items: &mut [Item], key: &[usize], old_key: &[usize]| {
            let key = input.pick(key);
            let places = same_key(&key, &was.pick(old_key))?;
            let keys = items.iter_mut().filter(|item| item.kind == ItemKind::Key);
            keys.for_each(|item| item.row = rearrange(&item.row, &places, &key, &zone));
            Some(())
        };
        match (op, &old_nodes[other].op) {
            (Op::Now, _) => {
                let places = positions(&input.columns, &was.columns);
                let rows = items.iter_mut();
                rows.for_each(|it| it.row = rearrange(&it.row, &places, &input.columns, &zone));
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
                        values.for_each(|it| *it = fit(it, &column, &zone).unwrap_or_default());
                    }
                    self.restore(index, items);
                }
            }
            (Op::Throttle { period, key }, Op::Throttle { key: old_key, .. }) => {
                if rekey(&mut items, key, old_key).is_none() {
                    return;
                }
                for item in &mut items {
                    item.time = run_of(&item.notes).map(|it| end_of(it.stamp.time, *period, &zone));
                }
                items.retain(|pass| pass.time > Some(self.stamp.time));
                self.restore(index, items);
            }
            (
                Op::Aggregate { key, aggregates, .. },
                Op::Aggregate { key: old_key, aggregates: old, .. },
            ) => {
                if input.is_transient && rekey(&mut items, key, old_key).is_some() {
                    let old: Vec<_> = old.iter().map(|it| was.of_aggregate(it)).collect();
                    let new: Vec<_> = aggregates.iter().map(|it| input.of_aggregate(it)).collect();
                    let renumber = |item: Item| -> Vec<Item> {
                        let number = item.number(0).filter(|_| item.kind == ItemKind::Accumulator);
                        let Some(id) = number.map(|number| old[number as usize]) else {
                            return vec![item];
                        };
                        let places = (0..).zip(&new).filter(|(_, other)| **other == id);
                        places
                            .map(|(place, _)| item.clone().noting([Value::Integer(place)]))
                            .collect()
                    };
                    self.restore(index, items.into_iter().flat_map(renumber).collect());
                    let (source, target) =
                        (old_nodes[other].inputs[0], self.new.nodes[index].inputs[0]);
                    let rows = self.convert_transient(Batch::new(), source, target);
                    self.inputs.push((index, 0, rows));
                }
                return;
            }
            (Op::Held { period, .. }, Op::Held { period: old_period, .. }) => {
                for due in
                    items.iter_mut().flat_map(|it| &mut it.time).filter(|_| period != old_period)
                {
                    *due = end_of(start_of(*due, *old_period, &zone), *period, &zone);
                }
                self.expect(index, other, items, None);
            }
            (Op::Insertions, _) => {
                let mut rows = self.old_input(other, 0);
                let muted = predecessor.circuit.carried.get(&other).map(|it| it.muted.to_batch());
                rows.extend(negate(&muted.unwrap_or_default()));
                let items = consolidate(rows).into_iter().map(|(row, n)| Item::row(&row, n));
                self.expect(index, other, items.collect(), None);
            }
            (Op::Invoke(call), Op::Invoke(old_call)) => {
                let bound = self.old_items(other + 1).into_iter();
                self.expect(index, other, bound.collect(), Some([call, old_call]));
            }
            (Op::Strike { .. }, _) | (Op::Top { choice: Choice::Balanced { .. }, .. }, _) => {
                items.retain(|item| matches!(item.kind, ItemKind::Struck | ItemKind::Chosen));
                self.expect(index, other, items, None);
            }
            _ => {}
        }
        for port in self.new.transient_ports(index).collect::<Vec<_>>() {
            let (source, target) =
                (old_nodes[other].inputs[port], self.new.nodes[index].inputs[port]);
            let rows = self.old_input(other, port);
            let rows = self.convert_transient(rows, source, target);
            self.inputs.push((index, port, rows));
        }
    }

    /// Has the new node `index` recognise the rows of `items`, which entered the old node `other`.
    fn expect(
        &mut self,
        index: usize,
        other: usize,
        mut items: Vec<Item>,
        calls: Option<[&CallShape; 2]>,
    ) {
        let Some((predecessor, old)) = &self.old else { return };
        let (input, was) = (self.new.input(index, 0), old.input(other, 0));
        let muted =
            predecessor.circuit.carried.get(&other).into_iter().flat_map(|it| it.muted.iter());
        items.extend(muted.map(|(row, copies)| Item::new(ItemKind::Muted, row, copies)));

        let by_meaning = positions(&input.columns, &was.columns);
        let mut places = by_meaning.clone();
        let mut exact: Vec<_> = (0..places.len()).collect();
        match calls {
            Some([call, old_call]) => {
                let [new, old] =
                    [call, old_call].map(|it| [&[it.service], &it.inputs[..]].concat());
                new.iter().zip(&old).for_each(|(new, old)| places[*new] = Some(*old));
                exact = new;
            }
            None if places.len() == was.columns.len() => {
                places.iter_mut().enumerate().for_each(|(own, place)| *place = place.or(Some(own)));
            }
            None => exact.retain(|column| places[*column].is_some()),
        }
        let is_shared =
            |column: &usize| places[*column].is_some() && places[*column] == by_meaning[*column];
        let mut shared: Vec<_> = (0..places.len()).filter(is_shared).collect();
        shared.extend(calls.map(|[call, _]| call.service));
        // A row whose wording has changed is the same row, unless that is what a device is to be
        // kept at or asked about, or the query now reads something else.
        let is_repeatable = |[call, _]: [&CallShape; 2]| {
            call.terms.keep.is_some() || !call.method.function.is_action
        };
        let is_related =
            input.origin.is_subset(&was.origin) || input.origin.is_superset(&was.origin);
        let mut keys = vec![[&exact[..], &shared].concat()];
        keys.extend(calls.is_some().then(|| exact.clone()));
        keys.extend((is_related && !calls.is_some_and(is_repeatable)).then_some(shared));
        if exact.is_empty() && !is_related {
            return;
        }

        let zone = &self.exec.evaluator.env.zone;
        let items = items.into_iter().flat_map(|item| {
            let (row, copies) = (rearrange(&item.row, &places, &input.columns, zone), item.copies);
            std::iter::repeat_n(
                Item { row, copies: 1, ..item },
                usize::try_from(copies).unwrap_or(0),
            )
        });
        let carried = Carried { keys, items: items.collect(), ..Carried::default() };
        self.circuit.carried.insert(index, carried);
    }

    fn fill_window(&mut self, index: usize, other: Option<usize>, histories: &Histories<'_>) {
        let input = self.new.nodes[index].inputs[0];
        let scan = self.new.chain(input)[0];
        let mut history = histories.get(&scan).map_or(&[][..], Vec::as_slice);
        let mut items = other.map(|other| self.old_items(other)).unwrap_or_default();
        let env = &mut self.exec.evaluator.env;
        let (mut held, mut known) = (Vec::new(), Vec::new());
        let grouping = Grouping::above(&self.circuit.program, index);
        if let Some(((predecessor, old), other)) = self.old.as_ref().zip(other) {
            let was = &old.input(other, 0).columns;
            let conversion = Conversion::new(was, &self.new, input);
            let is_same = old.lineage[other].rows == self.new.lineage[index].rows;
            let old_grouping = Grouping::above(&predecessor.circuit.program, other);
            let is_summary =
                |it: &Item| old_grouping.as_ref().is_some_and(|of| of.is_summary(&it.row));
            let oldest_summary = items.iter().find(|it| is_summary(it));
            let summaries = old_grouping.clone().zip(grouping.clone()).and_then(|(from, to)| {
                SummaryConversion::new((from, old.input(other, 0)), to, &self.new, input)
            });
            let is_complete = conversion.is_complete()
                && (oldest_summary.is_none()
                    || summaries.as_ref().is_some_and(|it| !it.numbers.contains(&None)));
            // Retained rows cannot be matched with summaries, so one or the other is left out.
            let since = oldest_summary.and_then(|it| arrival(&old.nodes[other].op, it, &env.zone));
            let is_covered = history.first().is_some_and(|row| retained_at(row) <= since);
            if since.is_some() && summaries.is_some() && !is_covered {
                history = &[];
            }
            let is_direct = is_same && (is_complete || history.is_empty());
            let summaries = summaries.filter(|_| is_direct || history.is_empty());
            items.retain(|item| summaries.is_some() || !is_summary(item));
            for item in
                items.iter_mut().filter(|it| matches!(it.kind, ItemKind::Row | ItemKind::Waiting))
            {
                let time = arrival(&old.nodes[other].op, item, &env.zone);
                env.now = time.unwrap_or(self.stamp.time);
                let row = match summaries.as_ref().filter(|_| is_summary(item)) {
                    Some(summaries) => summaries.apply(&item.row, !is_same, env),
                    None => conversion.apply(&item.row, !is_same, env),
                };
                let Some(row) = row else { continue };
                match is_direct {
                    true => item.row = row,
                    false => held
                        .extend(copies(vec![(row, item.copies)]).map(|row| Arrival { time, row })),
                }
            }
            if is_direct {
                return self.restore(index, items);
            }
            let columns = &self.new.lineage[input].columns;
            let places = positions(columns, was).into_iter().enumerate();
            known.extend(places.filter_map(|(it, place)| place.and(columns[it].ty).map(|_| it)));
        }

        // Retained rows have every column, so they stand in for those that were held.
        let (count, mut retained) = (held.len(), Vec::new());
        let conversion = Conversion::new(&self.new.lineage[scan].columns, &self.new, input);
        let since = earliest(&self.new.nodes[index].op, self.stamp.time, &env.zone);
        for row in history {
            let Some(time) = retained_at(row) else { continue };
            if (since..=self.stamp.time).contains(&time) {
                env.now = time;
                let row = conversion.apply(row, true, env);
                retained.extend(row.map(|row| Arrival { time: Some(time), row }));
            }
        }
        let mut replaced = Bag::default();
        replaced.extend(retained.iter().map(|it| (pick(&it.row, &known), 1)));
        held.sort_by_key(|arrival| arrival.time);
        held.reverse();
        held.retain(|arrival| {
            let key = pick(&arrival.row, &known);
            let is_replaced = replaced.count(&key) > 0;
            replaced.add(key, -i64::from(is_replaced));
            !is_replaced
        });
        let oldest = retained.iter().filter_map(|it| it.time).min().unwrap_or(self.stamp.time);
        let is_retained = !retained.is_empty();
        let arrivals = held.into_iter().rev().chain(retained);
        let mut arrivals: Vec<_> = arrivals.map(|it| (it.time.unwrap_or(oldest), it.row)).collect();
        arrivals.sort_by_key(|(time, _)| *time);

        let items = self.replay(index, arrivals);
        let rows = rows_of(&items, &[ItemKind::Row, ItemKind::Waiting]);
        self.has_history |= is_retained;
        let has_summaries = grouping.is_some_and(|of| rows.iter().any(|it| of.is_summary(&it.0)));
        self.is_backfilled[index] |= is_retained && (has_summaries || copies(rows).count() > count);
        self.restore(index, items);
    }

    /// What the new window `index` would hold, had it been given `arrivals` at their times.
    fn replay(&mut self, index: usize, arrivals: Vec<(Timestamp, Row)>) -> Vec<Item> {
        let mut window = self.circuit.nodes[index].operator.clone();
        let arrivals = arrivals.into_iter().map(|(time, row)| (time.into(), vec![(row, 1)]));
        for (stamp, rows) in arrivals.chain([(self.stamp, Batch::new())]) {
            let stamp = self.stamp.min(stamp);
            let mut last = None;
            while let Some(due) = window.deadline().filter(|due| *due < stamp && Some(*due) > last)
            {
                self.step(&mut window, Inputs::default(), *last.insert(due));
            }
            self.step(&mut window, [rows, Batch::new()], stamp);
        }
        window.items()
    }
}

fn retained_at(row: &Row) -> Option<Timestamp> {
    if let [.., Value::Timestamp(time), _] = row[..] { Some(time) } else { None }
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
        // Twice the range, since months and days differ in length.
        Op::Window(Window::Range(range)) => {
            now.saturating_sub(range.to_duration().saturating_mul(2))
        }
        Op::Window(Window::Sliding { range, slide }) => {
            slide.window_start(slide.floor(now, zone), *range, zone)
        }
        _ => Timestamp::from_nanos(i64::MIN),
    }
}
