//! Compares two plans: which old operator each new one continues, and how rows pass between them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::discriminant;

use transom_sdk::{Text, Type, Value, Zone};

use super::Circuit;
use super::lineage::{Column, Lineage, lineage, positions, reads_clock};
use crate::catalog::fold_case;
use crate::engine::batch::{Batch, Row, pick};
use crate::engine::operator::Operator;
use crate::engine::operator::summary::Grouping;
use crate::engine::saved::{Item, ItemKind, Node, Op, Place, Program, Start};
use crate::expr::{Env, Expr};
use crate::plan::Extent;

/// What an edit does to a query's state.
#[derive(Debug, Clone, Default)]
pub struct Carryover {
    /// The rows, keys and timers that are carried over.
    pub kept: usize,
    /// The windows that are filled anew, from what was held or is retained.
    pub refilled: usize,
    /// The windows, timers and totals that start empty.
    pub restarted: usize,
    /// The result's columns that have the same name and another meaning, in lower case.
    pub redefined: Vec<Text>,
}

/// A program, with the meaning of its nodes.
pub struct Plan<'a> {
    pub program: &'a Program,
    pub nodes: &'a [Node],
    pub lineage: Vec<Lineage>,
}

impl<'a> Plan<'a> {
    /// `is_resent` says whether other nodes send the rows of their tables again.
    pub fn of(program: &'a Program, is_resent: bool) -> Self {
        Self { program, nodes: &program.nodes, lineage: lineage(program, is_resent) }
    }

    pub fn input(&self, node: usize, port: usize) -> &Lineage {
        &self.lineage[self.nodes[node].inputs[port]]
    }

    /// The result's columns: each name in lower case, with its meaning.
    fn result(&self) -> impl Iterator<Item = (Text, u64)> {
        let (names, root) = (self.program.columns.iter(), &self.lineage[self.nodes.len() - 1]);
        names.enumerate().map(|(place, name)| (fold_case(name), root.column(place).id))
    }

    /// The inputs whose rows a node remembers, and which cannot be had again from beneath it.
    pub fn transient_ports(&self, node: usize) -> impl Iterator<Item = usize> {
        let ports: &[usize] = match &self.nodes[node].op {
            _ if self.nodes[node].is_per_instant => &[],
            Op::Join { .. } | Op::Combine(_) | Op::Pad { .. } => &[0, 1],
            Op::Lookup { .. } => &[1],
            Op::Aggregate { .. } | Op::Top { .. } | Op::Snapshots | Op::Held { .. } => &[0],
            Op::Invoke(_) | Op::Strike { .. } | Op::Timed(_) => &[0],
            _ => &[],
        };
        ports.iter().copied().filter(move |port| self.input(node, *port).is_transient)
    }

    /// Whether a node holds what its inputs' present rows do not tell.
    fn has_memory(&self, node: usize) -> bool {
        let op = &self.nodes[node].op;
        matches!(op, Op::Window(_) | Op::Over { .. } | Op::Throttle { .. } | Op::Held { .. })
            || matches!(op, Op::Frame { .. } | Op::Match { .. })
            || self.transient_ports(node).next().is_some()
    }

    /// The inputs of a node that gather a stream's rows, each with the node where those start.
    pub fn gathering_ports(&self, node: usize) -> Vec<(usize, usize)> {
        let ports = match self.nodes[node].op {
            Op::Window(_) => vec![0],
            Op::Invoke(_) | Op::Strike { .. } | Op::Pad { .. } | Op::Held { .. } => Vec::new(),
            _ => self.transient_ports(node).collect(),
        };
        ports.into_iter().map(|port| (port, self.chain(self.nodes[node].inputs[port])[0])).collect()
    }

    /// The filters and projections that end at `node`, from the bottom, after the node beneath them.
    pub fn chain(&self, node: usize) -> Vec<usize> {
        let is_link = |node: &usize| matches!(self.nodes[*node].op, Op::Filter(_) | Op::Project(_));
        let below = |node: &usize| is_link(node).then(|| self.nodes[*node].inputs[0]);
        let mut chain: Vec<_> = std::iter::successors(Some(node), below).collect();
        chain.reverse();
        chain
    }
}

/// For each node of `new`, the node of `old` that it continues.
pub fn pair(old: &Plan<'_>, new: &Plan<'_>) -> BTreeMap<usize, usize> {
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
                (Op::Frame { .. }, Op::Frame { .. }) => {
                    new.input(n, 0).framed(&node.op) == old.input(o, 0).framed(&other.op)
                }
                (a, b) => {
                    discriminant(a) == discriminant(b)
                        && (shared > 0 || meaning.origin == was.origin)
                }
            };
            let score =
                (meaning.rows == was.rows, meaning.origin == was.origin, meaning.own == was.own);
            let rank = || (Reverse((score, shared)), distance(&node.op, &other.op));
            candidates.extend(is_alike.then(|| (rank(), n, o)));
        }
    }
    candidates.sort_unstable();
    let (mut pairs, mut is_taken) = (BTreeMap::new(), vec![false; old.nodes.len()]);
    let is_frame = |node: usize| matches!(new.nodes[node].op, Op::Frame { .. });
    for &(_, n, o) in candidates.iter().filter(|it| !is_frame(it.1)) {
        if !pairs.contains_key(&n) && !std::mem::replace(&mut is_taken[o], true) {
            pairs.insert(n, o);
        }
    }
    // Several windows or frames can be filled from one over the same stream.
    let holds_rows = |node: usize| is_frame(node) || matches!(new.nodes[node].op, Op::Window(_));
    for &(_, n, o) in candidates.iter().filter(|it| holds_rows(it.1)) {
        pairs.entry(n).or_insert(o);
    }
    pairs.retain(|n, o| {
        let is_window = matches!(new.nodes[*n].op, Op::Window(_));
        !is_window || new.lineage[*n].origin == old.lineage[*o].origin
    });
    pairs
}

/// How badly a frame or a pattern would carry on from an old one, to choose among several.
fn distance(new: &Op, old: &Op) -> impl Ord + Copy + use<> {
    let (mut differences, mut length) = ([false; 2], (None, None));
    match (new, old) {
        (Op::Frame { frame: a, .. }, Op::Frame { frame: b, .. }) => {
            let [a, b] = [a.extent, b.extent];
            differences = [a.is_running() != b.is_running(), discriminant(&a) != discriminant(&b)];
            match b {
                Extent::Rows { start, .. } => length.0 = start,
                Extent::Range { start, .. } => length.1 = start,
            }
        }
        (Op::Match { recognizer: a, .. }, Op::Match { recognizer: b, .. }) => {
            differences = [a.variables != b.variables, a.pattern != b.pattern];
        }
        _ => {}
    }
    (differences, Reverse(length))
}

impl Carryover {
    pub fn of(old: &Circuit, program: &Program, start: &Start) -> Self {
        let (was, new) = (Plan::of(&old.program, false), Plan::of(program, false));
        let (pairs, mut carryover) = (pair(&was, &new), Self::default());
        let donors = start.donors.iter().map(|it| Plan::of(&it.circuit.program, false));
        let donated: BTreeMap<_, _> = donors.flat_map(|donor| pair(&donor, &new)).collect();
        let is_retained = |scan| start.retained.iter().any(|(node, _)| *node == scan);
        for node in (0..new.nodes.len()).filter(|node| new.has_memory(*node)) {
            let (is_window, other) =
                (matches!(new.nodes[node].op, Op::Window(_)), pairs.get(&node));
            let is_same = other.is_some_and(|o| was.lineage[*o].rows == new.lineage[node].rows);
            let is_filled = match other {
                Some(_) => is_window,
                None if donated.contains_key(&node) => true,
                None => new.gathering_ports(node).into_iter().any(|(_, scan)| is_retained(scan)),
            };
            carryover.refilled += usize::from(is_filled && !is_same);
            carryover.restarted += usize::from(!is_filled && other.is_none());
            other.into_iter().for_each(|other| {
                old.nodes[*other].operator.save(&mut |item| {
                    let is_part = matches!(item.kind, ItemKind::Timer | ItemKind::Accumulator);
                    carryover.kept += usize::from(!is_part);
                })
            });
        }
        let before = BTreeMap::from_iter(was.result());
        let redefined =
            new.result().filter(|(name, id)| before.get(name).is_some_and(|it| it != id));
        carryover.redefined = redefined.map(|(name, _)| name).collect();
        carryover
    }
}

impl Program {
    /// The columns of its result that `successor` gives under other names, each with its new name.
    pub fn renamed_columns(&self, successor: &Self) -> Vec<(Text, Text)> {
        let [old, new] = [self, successor].map(|it| Vec::from_iter(Plan::of(it, false).result()));
        let lacks = |all: &[(Text, u64)], name: &Text| all.iter().all(|(other, _)| other != name);
        let mut added: Vec<_> = new.iter().filter(|(name, _)| lacks(&old, name)).collect();
        let renamed = old.iter().filter(|(name, _)| lacks(&new, name)).filter_map(|(name, id)| {
            let (new_name, _) = added.remove(added.iter().position(|(_, other)| other == id)?);
            Some((name.clone(), new_name.clone()))
        });
        renamed.collect()
    }
}

/// Turns rows with some columns into the rows of a new node, as far as that can be done. Values that
/// cannot be had are NULL, and conditions that cannot be checked hold.
pub struct Conversion<'a> {
    steps: Vec<Step<'a>>,
    is_identity: bool,
}

/// A node on the way, with its columns and where they are in the given rows.
type Step<'a> = (&'a Op, &'a [Column], Vec<Option<usize>>);

impl<'a> Conversion<'a> {
    pub fn new(from: &[Column], plan: &'a Plan<'_>, node: usize) -> Self {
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
    pub fn apply(&self, row: &Row, filters: bool, env: &mut Env) -> Option<Row> {
        if self.is_identity && !filters {
            return Some(row.clone());
        }
        let mut values = Vec::<Option<Value>>::new();
        for (level, (op, columns, places)) in self.steps.iter().enumerate() {
            let given: Vec<_> = (places.iter().zip(*columns))
                .map(|(place, column)| fit(row.get((*place)?)?, column.ty, &env.zone))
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

    pub fn apply_all(&self, rows: Batch, env: &mut Env) -> Batch {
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

/// Turns what an old window holds, rows and summaries, into what a new one is given.
pub struct WindowConversion<'a> {
    rows: Conversion<'a>,
    grouping: Option<Grouping>,
    summaries: Option<SummaryConversion<'a>>,
}

impl<'a> WindowConversion<'a> {
    /// Each plan comes with its window.
    pub fn new((old, other): (&Plan<'_>, usize), (new, index): (&'a Plan<'_>, usize)) -> Self {
        let (was, input) = (old.input(other, 0), new.nodes[index].inputs[0]);
        let grouping = Grouping::above(old.program, other);
        let groupings = grouping.clone().zip(Grouping::above(new.program, index));
        let summaries =
            groupings.and_then(|(from, to)| SummaryConversion::new((from, was), to, new, input));
        Self { rows: Conversion::new(&was.columns, new, input), grouping, summaries }
    }

    fn is_summary(&self, row: &Row) -> bool {
        self.grouping.as_ref().is_some_and(|it| it.is_summary(row))
    }

    /// Whether `items` have all that the new window needs.
    pub fn is_complete(&self, items: &[Item]) -> bool {
        let has_all = self.summaries.as_ref().is_some_and(|it| !it.numbers.contains(&None));
        self.rows.is_complete() && (has_all || !items.iter().any(|it| self.is_summary(&it.row)))
    }

    pub fn apply(&self, row: &Row, filters: bool, env: &mut Env) -> Option<Row> {
        match self.is_summary(row) {
            true => self.summaries.as_ref()?.apply(row, filters, env),
            false => self.rows.apply(row, filters, env),
        }
    }
}

/// A value in the type that its column has now.
pub fn fit(value: &Value, ty: Option<Type>, zone: &Zone) -> Option<Value> {
    ty.map_or(Some(value.clone()), |ty| value.convert(ty, zone).ok())
}

/// How `columns` are had from the values at `positions`.
pub fn places(positions: &[Option<usize>], columns: &[Column]) -> Vec<Option<Place>> {
    let place = |(position, column): (&Option<usize>, &Column)| Some(((*position)?, column.ty));
    positions.iter().zip(columns).map(place).collect()
}

/// The values of `row` at `places`. One that is missing or does not fit is NULL.
pub fn rearrange(row: &[Value], places: &[Option<Place>], zone: &Zone) -> Row {
    let value = |(position, ty): Place| fit(row.get(position)?, ty, zone);
    places.iter().map(|place| place.and_then(value).unwrap_or_default()).collect()
}

/// Where each of the `new` key's columns is in the `old` key, if the two have the same columns.
pub fn same_key(new: &[Column], old: &[Column]) -> Option<Vec<Option<Place>>> {
    let places = places(&positions(new, old), new);
    (new.len() == old.len() && places.iter().all(Option::is_some)).then_some(places)
}
