//! The logical plan: a tree of operators over named columns.
//!
//! A column keeps one [`ColumnId`] wherever it goes, so a pass can move an operator without
//! renumbering anything.

use super::predicate::all_of;
use super::{Columns, Expr, Join, JoinKind, Op, Reading, RelationKind, Window};
use crate::expr::{ColumnId, SortKey};
use crate::sql::Span;

#[derive(Debug, Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
}

impl Op {
    pub fn leaf(self) -> Node {
        Node { op: self, inputs: Vec::new() }
    }

    pub fn over(self, input: Node) -> Node {
        Node { op: self, inputs: vec![input] }
    }

    pub fn sort_by(columns: impl IntoIterator<Item = ColumnId>) -> Self {
        Self::Sort(columns.into_iter().map(|it| SortKey::ascending(Expr::Column(it))).collect())
    }

    pub fn between(self, left: Node, right: Node) -> Node {
        Node { op: self, inputs: vec![left, right] }
    }
}

impl Node {
    /// One row with no columns.
    pub fn unit() -> Self {
        Op::Values { columns: Vec::new(), rows: vec![Vec::new()] }.leaf()
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        let of_inputs = |more: &[ColumnId]| {
            self.inputs.iter().flat_map(Self::columns).chain(more.iter().copied()).collect()
        };
        match &self.op {
            Op::Scan { columns, .. } | Op::Values { columns, .. } | Op::Combine(_, columns) => {
                columns.clone()
            }
            Op::Clock(_, column) => vec![*column],
            Op::Shared { columns, .. } => columns.iter().map(|(column, _)| *column).collect(),
            Op::Project(columns) => columns.iter().map(|(column, _)| *column).collect(),
            Op::Aggregate { key, aggregates, .. } => {
                key.iter().copied().chain(aggregates.iter().map(|(column, _)| *column)).collect()
            }
            Op::Unnest { element, place, .. } => of_inputs(&[*element, *place]),
            Op::Match { outputs, .. } => outputs.clone(),
            Op::Over { output, .. } | Op::Frame { output, .. } | Op::Timed { output, .. } => {
                of_inputs(&[*output])
            }
            Op::Window(Window::Batch { number, .. }) => of_inputs(&[*number]),
            Op::Bind { outputs, .. } => of_inputs(outputs),
            Op::Emit(_) => self.inputs[0].columns(),
            Op::Pad(_) => self.inputs[1].columns(),
            _ => of_inputs(&[]),
        }
    }

    pub fn column_set(&self) -> Columns {
        self.columns().into_iter().collect()
    }

    pub fn relation_kind(&self) -> RelationKind {
        use RelationKind::{Instant, Stream, Table};
        let input = |index: usize| self.inputs[index].relation_kind();
        let only_if = |is_instant: bool| if is_instant { Instant } else { Table };
        match &self.op {
            Op::Scan { reading: Reading::Stream, .. } | Op::Ticks(..) | Op::Emit(_) => Stream,
            Op::Window(Window::Now | Window::Session { .. } | Window::Batch { .. }) => Instant,
            Op::Scan { .. }
            | Op::Values { .. }
            | Op::Clock(..)
            | Op::Window(_)
            | Op::Held { .. } => Table,
            Op::Shared { relation_kind, .. } => *relation_kind,
            Op::Join(join) => join.kind.relation_kind(input(0), input(1)),
            Op::Aggregate { is_total, .. } => only_if(!is_total && input(0) == Instant),
            Op::Combine(..) => Some(input(0)).filter(|left| *left == input(1)).unwrap_or(Table),
            _ => input(0),
        }
    }

    /// This node and all below it, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            stack.pop().inspect(|node| stack.extend(node.inputs.iter().rev()))
        })
    }

    pub fn map_inputs(mut self, rewrite: impl FnMut(Self) -> Self) -> Self {
        self.inputs = self.inputs.into_iter().map(rewrite).collect();
        self
    }

    /// Takes the node, and leaves a placeholder.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::unit())
    }

    /// Puts `op` on top.
    pub fn push(&mut self, op: Op) {
        *self = op.over(self.take());
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        match all_of(conditions) {
            Some(predicate) => Op::Filter(predicate).over(self),
            None => self,
        }
    }

    /// Only these columns, in this order.
    pub fn keep(self, columns: impl IntoIterator<Item = ColumnId>) -> Self {
        Op::Project(columns.into_iter().map(|column| (column, Expr::Column(column))).collect())
            .over(self)
    }

    /// Its columns and `more`.
    pub fn extend(self, more: Vec<(ColumnId, Expr)>) -> Self {
        if more.is_empty() {
            return self;
        }
        let kept = self.columns().into_iter().map(|column| (column, Expr::Column(column)));
        Op::Project(kept.chain(more).collect()).over(self)
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: Vec<Expr>) -> Self {
        Op::Join(Join { kind, conditions, offer: None }).between(self, right)
    }

    /// Each different row once.
    pub fn distinct(self) -> Self {
        Op::Aggregate { key: self.columns(), aggregates: Vec::new(), is_total: false }.over(self)
    }

    /// A stream as the table of all its rows, where the SQL at `span` needs a table.
    pub fn into_table(self, span: Span) -> Self {
        if self.relation_kind() == RelationKind::Stream {
            Op::Window(Window::Unbounded(Some(span))).over(self)
        } else {
            self
        }
    }
}

impl JoinKind {
    fn relation_kind(self, left: RelationKind, right: RelationKind) -> RelationKind {
        match (self, left, right) {
            (Self::Left, _, _) => left,
            (Self::Full, RelationKind::Instant, RelationKind::Instant) => RelationKind::Instant,
            (Self::Full, _, _) => RelationKind::Table,
            (Self::Inner, RelationKind::Table, other)
            | (Self::Inner, other, RelationKind::Table) => other,
            (Self::Inner, RelationKind::Instant, RelationKind::Instant) => RelationKind::Instant,
            (Self::Inner, _, _) => RelationKind::Stream,
        }
    }
}
