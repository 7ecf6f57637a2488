//! A plan while it is being made: its columns, its shared parts, and how large it may grow.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::{Text, Timestamp};

use super::optimise::prune_columns;
use super::{CallSite, Columns, Expr, Nature, Node, Op, Output, Plan, Window, faults, state};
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

/// A query or a part of one.
pub struct Planned {
    pub node: Node,
    pub outputs: Vec<Output>,
}

pub struct Draft {
    pub mode: Mode,
    pub warnings: Vec<Diagnostic>,
    /// The shared parts that set off the `RSTREAM` at hand, if there may be one.
    pub triggers: Option<BTreeSet<usize>>,
    /// The columns that the text names, and where it first does.
    pub mentions: BTreeMap<ColumnId, Span>,
    labels: Vec<Text>,
    /// Each shared part, with the columns of enclosing queries that it reads.
    shared: Vec<(Node, Columns)>,
    parts: usize,
    /// The terms of expression that the text stands for without spelling them out.
    repeated_terms: usize,
    aggregate_count: usize,
}

impl Draft {
    pub fn new(mode: Mode) -> Self {
        let (warnings, triggers, mentions, labels, shared) = Default::default();
        let (parts, repeated_terms, aggregate_count) = (0, 0, 0);
        Self {
            mode,
            warnings,
            triggers,
            mentions,
            labels,
            shared,
            parts,
            repeated_terms,
            aggregate_count,
        }
    }

    pub fn finish(self, Planned { node, outputs }: Planned, uses: Vec<Key>) -> Plan {
        let is_scheduled = self.schedule().is_some();
        let shared = self.shared.into_iter().map(|(part, _)| part).collect();
        let mut plan = Plan {
            root: node,
            shared,
            outputs,
            labels: self.labels,
            uses,
            warnings: self.warnings,
            is_scheduled,
        };
        if plan.calls().next().is_some() {
            faults::flag_inputs(&mut plan);
            prune_columns(&mut plan);
        }
        if !is_scheduled {
            plan.warnings.extend(state::warnings(&plan));
        }
        plan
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
        self.shared.push((node.take(), free));
        *node =
            self.read_shared(index, columns.into_iter().map(|column| (column, column)).collect());
        index
    }

    pub fn shared(&self, index: usize) -> &Node {
        &self.shared[index].0
    }

    pub fn read_shared(&self, index: usize, columns: Vec<(ColumnId, ColumnId)>) -> Node {
        Op::Shared { index, columns, nature: self.shared[index].0.nature() }.leaf()
    }

    /// Reads `columns` of a shared part as new columns, which are given too.
    pub fn read_anew(&mut self, index: usize, columns: &[ColumnId]) -> (Node, Vec<ColumnId>) {
        let renamed: Vec<_> = columns.iter().map(|column| self.column_like(*column)).collect();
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
                free.extend(&self.shared[index].1);
            }
            let given: Columns = node.inputs.iter().flat_map(Node::columns).collect();
            free.extend(node.op.reads().difference(&given));
        }
        free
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
        if kind == StreamKind::Dstream && node.nature() == Nature::Stream {
            self.warnings.push(
                Diagnostic::warning(
                    span,
                    "no row ever leaves a stream with no window, so DSTREAM gives none",
                )
                .with_help("give it a window, such as [RANGE 5 MINUTES]"),
            );
        }
        let node = node.into_table(span);
        if kind != StreamKind::Rstream {
            return Ok(Op::Emit(kind).over(node));
        }
        let triggers = self.triggers.take().unwrap_or_default().into_iter();
        let triggers = triggers.map(|index| self.read_shared(index, Vec::new()));
        match triggers.reduce(|a, b| Op::Combine(None, Vec::<ColumnId>::new()).between(a, b)) {
            _ if node.nature() == Nature::Instant => Ok(Op::Emit(kind).over(node)),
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
