//! A plan while it is being made: its columns, its shared parts, and how large it may grow.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::{Text, Timestamp};

use super::conditional::refuse_conditional_actions;
use super::optimise::prune_columns;
use super::{
    CallSite, ClockFunction, Columns, Expr, Join, JoinKind, Node, Op, Output, Plan, Reading,
    RelationKind, Window, faults, state,
};
use crate::catalog::Key;
use crate::expr::ColumnId;
use crate::expr::calendar::Hours;
use crate::sql::ast::StreamKind;
use crate::sql::{Diagnostic, Span};

/// The most inputs, subqueries and calls.
const MAX_PARTS: usize = 500;
/// The most columns, counting those of every input, select list and key.
const MAX_COLUMNS: usize = 20_000;
/// The most aggregates.
const MAX_AGGREGATES: usize = 1000;
/// The most terms that named functions, aliases, `IN`, `BETWEEN` and `CASE` may repeat.
const MAX_REPEATED_TERMS: usize = 2_000_000;

pub type Bound<T> = Result<T, Diagnostic>;

#[derive(Debug, Clone)]
pub enum Mode {
    Continuous {
        schedule: Option<Hours>,
        is_kept: bool,
    },
    /// Answered once, from the present rows of tables and the retained rows of streams.
    Once {
        now: Timestamp,
    },
}

pub struct Draft {
    pub mode: Mode,
    pub warnings: Vec<Diagnostic>,
    pub has_deferred_calls: bool,
    /// The shared parts that set off the `RSTREAM` at hand, if there may be one.
    pub triggers: Option<BTreeSet<usize>>,
    /// The columns that the text names, and where it first does.
    pub mentions: BTreeMap<ColumnId, Span>,
    /// The columns of scans that have the time of their row.
    pub scanned_times: Columns,
    pub copied_time: Option<Span>,
    labels: Vec<Text>,
    shared: Vec<SharedPart>,
    /// The columns that say whether the schedule is open.
    schedule_clocks: Columns,
    parts: usize,
    /// The terms of expression that the text stands for without spelling them out.
    repeated_terms: usize,
    aggregate_count: usize,
}

struct SharedPart {
    node: Node,
    /// The columns of enclosing queries that it reads.
    free: Columns,
    is_empty_after_stop: bool,
    times: Columns,
}

impl Draft {
    pub fn new(mode: Mode) -> Self {
        let (warnings, triggers, mentions, labels, shared, schedule_clocks) = Default::default();
        let (parts, repeated_terms, aggregate_count) = (0, 0, 0);
        Self {
            mode,
            has_deferred_calls: false,
            warnings,
            triggers,
            mentions,
            scanned_times: Columns::new(),
            copied_time: None,
            labels,
            shared,
            schedule_clocks,
            parts,
            repeated_terms,
            aggregate_count,
        }
    }

    pub fn finish(mut self, mut node: Node, outputs: Vec<Output>, uses: Vec<Key>) -> Bound<Plan> {
        self.follow_schedule(&mut node);
        let is_scheduled = self.schedule().is_some();
        let times = self.times(&node);
        let times = (0..outputs.len()).filter(|it| times.contains(&outputs[*it].column)).collect();
        let shared = self.shared.into_iter().map(|part| part.node).collect();
        let mut plan = Plan {
            root: node,
            shared,
            outputs,
            labels: self.labels,
            uses,
            warnings: self.warnings,
            has_deferred_calls: self.has_deferred_calls,
            times,
            copied_time: self.copied_time,
            is_scheduled,
        };
        if plan.calls().next().is_some() {
            // Readers get a row when its calls have ended, which is after any time that it has copied.
            plan.times.clear();
            refuse_conditional_actions(&plan, &self.mentions)?;
            faults::flag_inputs(&mut plan);
            prune_columns(&mut plan);
        }
        if !is_scheduled {
            plan.warnings.extend(state::warnings(&plan));
        }
        Ok(plan)
    }

    pub fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    pub fn is_kept(&self) -> bool {
        matches!(self.mode, Mode::Continuous { is_kept: true, .. })
    }

    pub fn schedule(&self) -> Option<&Hours> {
        if let Mode::Continuous { schedule, .. } = &self.mode { schedule.as_ref() } else { None }
    }

    pub fn is_named(&self, column: ColumnId) -> bool {
        self.mentions.contains_key(&column)
    }

    /// The number that the next new column will have.
    pub fn next_column(&self) -> ColumnId {
        ColumnId(self.labels.len() as u32)
    }

    pub fn column(&mut self, label: impl Into<Text>) -> ColumnId {
        self.labels.push(label.into());
        ColumnId(self.labels.len() as u32 - 1)
    }

    pub fn label(&self, column: ColumnId) -> &Text {
        &self.labels[column.0 as usize]
    }

    /// A new column with the label of another.
    pub fn column_like(&mut self, other: ColumnId) -> ColumnId {
        self.column(self.label(other).clone())
    }

    pub fn columns_like(&mut self, others: &[ColumnId]) -> Vec<ColumnId> {
        others.iter().map(|other| self.column_like(*other)).collect()
    }

    pub fn column_for(&mut self, expr: &Expr) -> ColumnId {
        const LONGEST_LABEL: usize = 60;
        let label = expr.map_columns(&mut |column| self.label(*column)).to_string();
        match label.char_indices().nth(LONGEST_LABEL) {
            Some((end, _)) => self.column(format!("{}…", &label[..end])),
            None => self.column(label),
        }
    }

    pub fn call_site(&mut self, span: Span) -> Bound<CallSite> {
        self.grow(span)?;
        Ok(CallSite(self.parts as u32))
    }

    /// Makes `node` a shared part, leaves a reader of all its columns in its place, and says which.
    pub fn share(&mut self, node: &mut Node) -> usize {
        let (index, columns) = (self.shared.len(), node.columns());
        let free = self.free_columns(node);
        let is_empty_after_stop = self.is_empty_after_stop(node);
        let times = self.times(node);
        self.shared.push(SharedPart { node: node.take(), free, is_empty_after_stop, times });
        *node =
            self.read_shared(index, columns.into_iter().map(|column| (column, column)).collect());
        index
    }

    pub fn shared(&self, index: usize) -> &Node {
        &self.shared[index].node
    }

    fn read_shared(&self, index: usize, columns: Vec<(ColumnId, ColumnId)>) -> Node {
        Op::Shared { index, columns, relation_kind: self.shared(index).relation_kind() }.leaf()
    }

    /// Reads `columns` of a shared part as new columns, which are given too.
    pub fn read_anew(&mut self, index: usize, columns: &[ColumnId]) -> (Node, Vec<ColumnId>) {
        let renamed = self.columns_like(columns);
        (
            self.read_shared(index, renamed.iter().copied().zip(columns.iter().copied()).collect()),
            renamed,
        )
    }

    /// The columns of enclosing queries that `node` reads.
    pub fn free_columns(&self, node: &Node) -> Columns {
        let mut free = Columns::new();
        for node in node.nodes() {
            if let Op::Shared { index, .. } = node.op {
                free.extend(&self.shared[index].free);
            }
            let given: Columns = node.inputs.iter().flat_map(Node::columns).collect();
            free.extend(node.op.reads().difference(&given));
        }
        free
    }

    /// The columns of `node` whose value is the very instant at which their row comes out of it.
    pub fn times(&self, node: &Node) -> Columns {
        let input = |index: usize| self.times(&node.inputs[index]);
        match &node.op {
            Op::Scan { .. } => &node.column_set() & &self.scanned_times,
            Op::Shared { index, columns, .. } => {
                let times =
                    columns.iter().filter(|(_, there)| self.shared[*index].times.contains(there));
                times.map(|(here, _)| *here).collect()
            }
            Op::Project(columns) => {
                let below = input(0);
                let is_time = |expr: &Expr| match expr {
                    Expr::Column(column) => below.contains(column),
                    other => *other == Expr::Now,
                };
                columns.iter().filter(|(_, expr)| is_time(expr)).map(|(it, _)| *it).collect()
            }
            Op::Join(Join { kind: JoinKind::Inner, .. }) => &input(0) | &input(1),
            Op::Combine(None, _) => &input(0) & &input(1),
            Op::Join(Join { kind: JoinKind::Left, .. })
            | Op::Window(Window::Now)
            | Op::Emit(StreamKind::Istream)
            | Op::Filter(_)
            | Op::Unnest { .. }
            | Op::Sort(_)
            | Op::Over { .. }
            | Op::Frame { .. }
            | Op::Throttle { .. }
            | Op::Gate(_)
            | Op::PresentFirst(_)
            | Op::Invoke(_)
            | Op::Bind { .. }
            | Op::Strike(_)
            | Op::Top(_) => input(0),
            _ => Columns::new(),
        }
    }

    /// Has standing rows leave at `STOP` and enter again at `START`.
    pub fn follow_schedule(&mut self, node: &mut Node) {
        let Some(hours) = self.schedule().filter(|_| !self.is_empty_after_stop(node)) else {
            return;
        };
        let (function, is_open) = (ClockFunction::During(hours.clone()), self.column("schedule"));
        self.schedule_clocks.insert(is_open);
        let open = Op::Clock(function, is_open).leaf().filter(vec![Expr::Column(is_open)]);
        *node = node.take().join(JoinKind::Inner, open, Vec::new());
    }

    /// Whether `node` has no rows outside the schedule. Events are stopped at their source.
    fn is_empty_after_stop(&self, node: &Node) -> bool {
        let mut inputs = node.inputs.iter().map(|input| self.is_empty_after_stop(input));
        match &node.op {
            Op::Window(_) | Op::Emit(_) | Op::Ticks(..) => true,
            Op::Scan { reading, .. } => *reading == Reading::Stream,
            Op::Clock(_, column) => self.schedule_clocks.contains(column),
            Op::Shared { index, .. } => self.shared[*index].is_empty_after_stop,
            Op::Values { .. } | Op::Aggregate { is_total: true, .. } => false,
            Op::Join(Join { kind: JoinKind::Inner, .. }) => inputs.any(|is_empty| is_empty),
            Op::Join(Join { kind: JoinKind::Full, .. }) | Op::Combine(..) => {
                inputs.all(|is_empty| is_empty)
            }
            _ => inputs.next().unwrap_or_default(),
        }
    }

    pub fn now_window(&mut self, mut stream: Node) -> Node {
        self.trigger_by(&mut stream);
        Op::Window(Window::Now).over(stream)
    }

    /// Lets the rows that enter `node` set off the `RSTREAM` at hand.
    pub fn trigger_by(&mut self, node: &mut Node) {
        if let Some(mut triggers) = self.triggers.take() {
            triggers.insert(self.share(node));
            self.triggers = Some(triggers);
        }
    }

    /// `ISTREAM`, `DSTREAM` or `RSTREAM` of `node`.
    pub fn make_stream(&mut self, node: Node, kind: StreamKind, span: Span) -> Bound<Node> {
        if kind == StreamKind::Dstream && node.relation_kind() == RelationKind::Stream {
            self.warnings.push(
                Diagnostic::warning(
                    span,
                    "no row ever leaves a stream with no window, so DSTREAM gives none",
                )
                .with_help("give it a window, such as [RANGE 5 MINUTES]"),
            );
        }
        let mut node = node.into_table(span);
        let has_standing_rows = node.relation_kind() == RelationKind::Table
            && self.schedule().is_some()
            && !self.is_empty_after_stop(&node);
        if kind == StreamKind::Istream && has_standing_rows {
            let columns = node.columns();
            self.follow_schedule(&mut node);
            node = node.keep(columns);
        }
        if kind != StreamKind::Rstream {
            return Ok(Op::Emit(kind).over(node));
        }
        let triggers = self.triggers.take().unwrap_or_default().into_iter();
        let triggers = triggers.map(|index| self.read_shared(index, Vec::new()));
        match triggers.reduce(|a, b| Op::Combine(None, Vec::<ColumnId>::new()).between(a, b)) {
            _ if node.relation_kind() == RelationKind::Instant => Ok(Op::Emit(kind).over(node)),
            Some(trigger) => Ok(Op::Emit(kind).between(node, trigger)),
            None => Err(Diagnostic::error(
                span,
                "RSTREAM needs a window with a SLIDE, or a [NOW], to say when to give the result",
            )
            .with_help("add one, or join with every(1 MINUTE) [NOW]")),
        }
    }

    /// Counts one more part of the plan.
    pub fn grow(&mut self, span: Span) -> Bound<()> {
        self.parts += 1;
        check(self.parts, MAX_PARTS, "inputs, subqueries and calls", span)?;
        self.check_columns(span)
    }

    pub fn check_columns(&self, span: Span) -> Bound<()> {
        check(self.labels.len(), MAX_COLUMNS, "columns in all its parts", span)
    }

    pub fn count_aggregate(&mut self, span: Span) -> Bound<()> {
        self.aggregate_count += 1;
        check(self.aggregate_count, MAX_AGGREGATES, "aggregates", span)
    }

    pub fn count_repeated(&mut self, terms: usize, span: Span) -> Bound<()> {
        self.repeated_terms += terms;
        check(self.repeated_terms, MAX_REPEATED_TERMS, "terms once it is written out", span)
    }
}

/// A short text can stand for a vast plan, which is refused before it is made.
fn check(count: usize, limit: usize, what: &str, span: Span) -> Bound<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Diagnostic::error(span, format!("this query comes to more than {limit} {what}"))
        .with_help("make some of it a query of its own, which others can read"))
}
