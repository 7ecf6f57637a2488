//! The logical plan: a tree of operators over named columns.
//!
//! A column keeps one [`ColumnId`] wherever it goes, so a pass can move an operator without
//! renumbering anything.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Text, Value};

use super::predicate::all_of;
use crate::calendar::{Grid, Hours};
use crate::catalog::Method;
use crate::expr::aggregate::Aggregate;
use crate::expr::{ColumnId, SortKey};
use crate::sql::Span;
use crate::sql::ast::StreamKind;

pub type Expr = crate::expr::Expr<ColumnId>;
pub type Columns = BTreeSet<ColumnId>;

#[derive(Debug, Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
}

/// How a node's rows behave in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nature {
    /// They only arrive.
    Stream,
    /// They are a table that is empty between instants, as under `[NOW]`. So each instant can be
    /// computed by itself, from its insertions alone.
    Instant,
    /// They stay until they are deleted.
    Table,
}

#[derive(Debug, Clone)]
pub enum Op {
    Scan {
        relation: Text,
        columns: Vec<ColumnId>,
        reading: Reading,
    },
    Values {
        columns: Vec<ColumnId>,
        rows: Vec<Vec<Value>>,
    },
    /// One row, which the clock keeps up to date.
    Clock(Dial, ColumnId),
    /// `every(…)`.
    Ticks(Grid, Interval),
    /// A part of the plan that is computed once for several readers. Each column is given with its
    /// name there.
    Shared {
        index: usize,
        columns: Vec<(ColumnId, ColumnId)>,
        nature: Nature,
    },
    Filter(Expr),
    Project(Vec<(ColumnId, Expr)>),
    Unnest {
        array: Expr,
        element: ColumnId,
        place: ColumnId,
        keeps_empty: bool,
    },
    Window(Window),
    Join(Join),
    /// `is_total`: there is one group, which has a row even while it is empty.
    Aggregate {
        key: Vec<ColumnId>,
        aggregates: Vec<(ColumnId, Aggregate<ColumnId>)>,
        is_total: bool,
    },
    Top(Top),
    /// Both inputs have these columns. With no combination it is `UNION ALL`.
    Combine(Option<Combination>, Vec<ColumnId>),
    Over {
        function: Recall,
        arguments: Vec<Expr>,
        key: Vec<ColumnId>,
        output: ColumnId,
    },
    Held {
        period: Interval,
        key: Option<Vec<ColumnId>>,
    },
    Throttle {
        period: Interval,
        key: Vec<ColumnId>,
    },
    /// Drops rows that the next throttle above is sure to drop, before calls are made for them.
    Gate(Vec<ColumnId>),
    /// Orders the rows of each instant.
    Sort(Vec<SortKey<ColumnId>>),
    /// A second input triggers `RSTREAM`.
    Emit(StreamKind),
    Invoke(Box<Call>),
    /// Its input is its call's invocation.
    Bind {
        outputs: Vec<ColumnId>,
        on_failure: OnFailure,
    },
    /// Where a candidate is removed when its call at this site fails.
    Strike(CallSite),
    /// Ends a `LEFT JOIN` on a virtual table, given the left rows and the served ones. The columns
    /// are those of the left side that decide how a row is served.
    Pad(Vec<ColumnId>),
}

/// What a scan gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    Table,
    Stream,
    /// A stream's retained rows, each followed by its timestamp and its number.
    History,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Dial {
    During(Hours),
    Today(Grid),
    WindowStart(Grid, Interval),
    WindowEnd(Grid),
}

#[derive(Debug, Clone)]
pub enum Window {
    Now,
    /// With the place of the stream, if nobody asked for it.
    Unbounded(Option<Span>),
    Range(Interval),
    Sliding {
        range: Interval,
        slide: Interval,
        grid: Grid,
    },
    Rows {
        key: Vec<ColumnId>,
        rows: u64,
        slide: u64,
        idle: Option<Interval>,
    },
    ByValue {
        column: ColumnId,
        range: Value,
    },
    Session {
        key: Vec<ColumnId>,
        gap: Interval,
    },
}

#[derive(Debug, Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// Set if the right side is a virtual table whose services are called.
    pub offer: Option<Offer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
}

#[derive(Debug, Clone)]
pub struct Offer {
    pub table: Text,
    pub interface: Text,
    pub service: ColumnId,
    /// Whether `COLLAPSE` or `LEFT JOIN` expects some service to serve each event.
    pub picks: bool,
}

#[derive(Debug, Clone)]
pub struct Top {
    pub key: Vec<ColumnId>,
    /// What the query said, then what breaks ties.
    pub order: Vec<SortKey<ColumnId>>,
    pub written_keys: usize,
    pub offset: u64,
    pub limit: Option<u64>,
    pub is_collapse: bool,
    /// The service whose load `BALANCED` adds to the first key.
    pub balances: Option<ColumnId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combination {
    Except,
    ExceptAll,
    Intersect,
    IntersectAll,
}

/// The functions that remember a stream's earlier rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recall {
    Lag,
    Changed,
    Increase,
    Latch,
}

/// Tells the calls of one plan apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallSite(pub u32);

#[derive(Debug, Clone)]
pub struct Call {
    pub site: CallSite,
    pub method: Method,
    pub service: ColumnId,
    pub inputs: Vec<ColumnId>,
    /// The `COLLAPSE` group that the row won.
    pub group: Vec<ColumnId>,
    /// The cost that `BALANCED` counts.
    pub cost: Option<ColumnId>,
    pub within: Option<Duration>,
    pub leads_to_action: bool,
    /// The columns in which a row must differ to be a new row, and so a new call. They are fixed
    /// before any optimiser pass runs, so that none can change what is called.
    pub identity: Option<Columns>,
}

/// What becomes of a row whose call does not end `ok`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Drop,
    RankLast,
    /// It is struck, and its event may then get a row of NULLs.
    Strike,
    /// It is struck, and the next candidate takes over.
    FailOver,
}

impl Op {
    pub fn leaf(self) -> Node {
        Node { op: self, inputs: Vec::new() }
    }

    pub fn over(self, input: Node) -> Node {
        Node { op: self, inputs: vec![input] }
    }

    pub fn between(self, left: Node, right: Node) -> Node {
        Node { op: self, inputs: vec![left, right] }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Filter(expr) | Self::Unnest { array: expr, .. } => vec![expr],
            Self::Project(columns) => columns.iter_mut().map(|(_, expr)| expr).collect(),
            Self::Join(Join { conditions: exprs, .. }) | Self::Over { arguments: exprs, .. } => {
                exprs.iter_mut().collect()
            }
            Self::Aggregate { aggregates, .. } => {
                aggregates.iter_mut().flat_map(|(_, aggregate)| aggregate.exprs_mut()).collect()
            }
            Self::Top(Top { order, .. }) | Self::Sort(order) => {
                order.iter_mut().map(|key| &mut key.expr).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The columns that it reads for its own purposes.
    pub fn reads(&self) -> Columns {
        let of = |exprs: Vec<&Expr>| exprs.into_iter().flat_map(Expr::columns).collect::<Vec<_>>();
        let of_keys = |order: &[SortKey<ColumnId>]| of(order.iter().map(|key| &key.expr).collect());
        let columns = match self {
            Self::Filter(expr) | Self::Unnest { array: expr, .. } => expr.columns(),
            Self::Project(columns) => of(columns.iter().map(|(_, expr)| expr).collect()),
            Self::Join(join) => [
                of(join.conditions.iter().collect()),
                join.offer.iter().map(|offer| offer.service).collect(),
            ]
            .concat(),
            Self::Aggregate { key, aggregates, .. } => [
                key.clone(),
                of(aggregates.iter().flat_map(|(_, aggregate)| aggregate.exprs()).collect()),
            ]
            .concat(),
            Self::Top(top) => {
                [top.key.clone(), of_keys(&top.order), top.balances.into_iter().collect()].concat()
            }
            Self::Sort(order) => of_keys(order),
            Self::Over { arguments, key, .. } => {
                [key.clone(), of(arguments.iter().collect())].concat()
            }
            Self::Window(Window::ByValue { column, .. }) => vec![*column],
            Self::Window(Window::Rows { key, .. } | Window::Session { key, .. })
            | Self::Held { key: Some(key), .. }
            | Self::Throttle { key, .. }
            | Self::Gate(key)
            | Self::Pad(key) => key.clone(),
            Self::Invoke(call) => call
                .inputs
                .iter()
                .chain(&call.group)
                .chain(&call.cost)
                .chain([&call.service])
                .copied()
                .collect(),
            _ => Vec::new(),
        };
        columns.into_iter().collect()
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
            Op::Over { output, .. } => of_inputs(&[*output]),
            Op::Bind { outputs, .. } => of_inputs(outputs),
            Op::Emit(_) => self.inputs[0].columns(),
            Op::Pad(_) => self.inputs[1].columns(),
            _ => of_inputs(&[]),
        }
    }

    pub fn column_set(&self) -> Columns {
        self.columns().into_iter().collect()
    }

    pub fn nature(&self) -> Nature {
        use Nature::{Instant, Stream, Table};
        let input = |index: usize| self.inputs[index].nature();
        let only_if = |is_instant: bool| if is_instant { Instant } else { Table };
        match &self.op {
            Op::Scan { reading: Reading::Stream, .. } | Op::Ticks(..) | Op::Emit(_) => Stream,
            Op::Window(Window::Now | Window::Session { .. }) => Instant,
            Op::Scan { .. }
            | Op::Values { .. }
            | Op::Clock(..)
            | Op::Window(_)
            | Op::Held { .. } => Table,
            Op::Shared { nature, .. } => *nature,
            Op::Join(join) => join.kind.nature(input(0), input(1)),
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
        if self.nature() == Nature::Stream {
            Op::Window(Window::Unbounded(Some(span))).over(self)
        } else {
            self
        }
    }
}

impl JoinKind {
    fn nature(self, left: Nature, right: Nature) -> Nature {
        match (self, left, right) {
            (Self::Left, _, _) => left,
            (Self::Full, Nature::Instant, Nature::Instant) => Nature::Instant,
            (Self::Full, _, _) => Nature::Table,
            (Self::Inner, Nature::Table, other) | (Self::Inner, other, Nature::Table) => other,
            (Self::Inner, Nature::Instant, Nature::Instant) => Nature::Instant,
            (Self::Inner, _, _) => Nature::Stream,
        }
    }
}
