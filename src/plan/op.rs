//! What each operator of a plan does, and which columns it reads.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use transom_sdk::{Interval, Text, Timestamp, Value};

use super::sequence::{Frame, Recognizer};
use super::{Columns, Expr};
use crate::catalog::Method;
use crate::expr::aggregate::Aggregate;
use crate::expr::calendar::{Grid, Hours};
use crate::expr::{ColumnId, SortKey};
use crate::sql::Span;
pub use crate::sql::ast::StreamKind;

/// How a node's rows behave in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelationKind {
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
    Clock(ClockFunction, ColumnId),
    /// `every(…)`.
    Ticks(Grid, Interval),
    /// A part of the plan that is computed once for several readers. Each column is given with its
    /// name there.
    Shared {
        index: usize,
        columns: Vec<(ColumnId, ColumnId)>,
        relation_kind: RelationKind,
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
    /// Its input is an aggregation.
    GapFill(GapFill<ColumnId>),
    Top(Top),
    /// Both inputs have these columns. With no combination it is `UNION ALL`.
    Combine(Option<Combination>, Vec<ColumnId>),
    Over {
        function: AnalyticFunction,
        arguments: Vec<Expr>,
        key: Vec<ColumnId>,
        output: ColumnId,
    },
    /// Adds a condition on the present time, which can change only at the times that its columns hold.
    Timed {
        condition: Expr,
        output: ColumnId,
    },
    Held {
        period: Length<ColumnId>,
        key: Option<Vec<ColumnId>>,
    },
    Throttle {
        period: Length<ColumnId>,
        key: Vec<ColumnId>,
    },
    /// An aggregate with `OVER`, which reads these `columns` by position.
    Frame {
        frame: Arc<Frame>,
        key: Vec<ColumnId>,
        columns: Vec<ColumnId>,
        output: ColumnId,
    },
    /// `MATCH_RECOGNIZE`, which reads these `columns` by position. Its `outputs` are the key, the
    /// measures, and whether the match timed out. `text` is its pattern.
    Match {
        recognizer: Arc<Recognizer>,
        text: Text,
        key: Vec<ColumnId>,
        columns: Vec<ColumnId>,
        outputs: Vec<ColumnId>,
    },
    /// Drops rows that the next throttle above is sure to drop, before calls are made for them.
    Gate(Vec<ColumnId>),
    /// Puts the rows of present services before those of absent ones, for a throttle to choose.
    PresentFirst(ColumnId),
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

/// How long `HELD FOR` or `THROTTLE` lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Length<C> {
    Fixed(Interval),
    /// Each row has its own.
    Column(C),
}

impl<C> Length<C> {
    /// How long a throttle remembers a row, in case a later one comes with a greater length.
    pub const MEMORY: Interval = Interval { months: 0, days: 30, nanos: 0 };

    pub fn column(self) -> Option<C> {
        if let Self::Column(column) = self { Some(column) } else { None }
    }

    pub fn map_column<D>(self, rename: impl FnOnce(C) -> D) -> Length<D> {
        match self {
            Self::Fixed(length) => Length::Fixed(length),
            Self::Column(column) => Length::Column(rename(column)),
        }
    }

    /// The length, or as much as is remembered of rows that each have their own.
    pub fn horizon(self) -> Interval {
        if let Self::Fixed(length) = self { length } else { Self::MEMORY }
    }
}

impl<C: fmt::Display> fmt::Display for Length<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Column(column) => column.fmt(f),
        }
    }
}

/// What a scan gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Table,
    /// A virtual table, with the services that are away too.
    KnownServices,
    Stream,
    /// A stream's retained rows, each followed by its timestamp and its number.
    History,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ClockFunction {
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
        key: Vec<ColumnId>,
        column: ColumnId,
        range: Value,
    },
    Session {
        key: Vec<ColumnId>,
        gap: Interval,
    },
    /// With no column to go by, it counts rows. It adds the column `number`.
    Batch {
        key: Vec<ColumnId>,
        on: Option<ColumnId>,
        size: Value,
        slide: Value,
        number: ColumnId,
    },
}

#[derive(Debug, Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// Set if the right side is a virtual table whose services are called.
    pub offer: Option<Candidates>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
}

#[derive(Debug, Clone)]
pub struct Candidates {
    pub table: Text,
    pub interface: Text,
    pub service: ColumnId,
    /// Whether `COLLAPSE` or `LEFT JOIN` expects some service to serve each event.
    pub picks: bool,
}

/// The rows to add to groups that are by a `bucket` of time, and perhaps by other columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GapFill<C> {
    pub bucket: C,
    pub grid: Grid,
    pub start: Option<Timestamp>,
    /// It is not included.
    pub end: Option<Timestamp>,
    /// Each aggregate.
    pub fills: Vec<(C, Fill)>,
}

/// An aggregate's value in a bucket that has no rows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fill {
    Null,
    Zero,
    Previous,
    Linear,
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
    /// Whether no row will ever be taken back, so that only the leading ones need be remembered.
    pub only_grows: bool,
}

impl Top {
    /// The first row of each key.
    pub fn first(key: Vec<ColumnId>, order: Vec<SortKey<ColumnId>>, written_keys: usize) -> Self {
        let (offset, limit, balances) = (0, Some(1), None);
        Self {
            key,
            order,
            written_keys,
            offset,
            limit,
            is_collapse: false,
            balances,
            only_grows: false,
        }
    }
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
pub enum AnalyticFunction {
    Lag,
    Changed,
    Increase,
    Latch,
    RowNumber,
    Newest,
    AllSeen,
    Ema,
}

impl AnalyticFunction {
    /// The most numbers that `all_seen` can wait for: each is a bit of an INTEGER.
    pub const MAX_SEEN: i64 = 60;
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
    /// If an input can fault, the column that names the one that has. Such a call is not made.
    pub faulted_input: Option<ColumnId>,
    /// The `COLLAPSE` group that the row won.
    pub group: Vec<ColumnId>,
    /// The cost that `BALANCED` counts.
    pub cost: Option<ColumnId>,
    pub within: Option<Duration>,
    pub leads_to_action: bool,
    pub when_away: WhenAway,
    /// The columns in which a row must differ to be a new row, and so a new call. They are fixed
    /// before any optimiser pass runs, so that none can change what is called.
    pub identity: Option<Columns>,
}

/// What becomes of a call while its service is away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenAway {
    /// Its attempt fails like any other.
    #[default]
    Retry,
    /// It waits until it expires, unless another service can take over.
    Wait,
    /// It fails at once, since its row leaves with the service and acts when that returns.
    Fail,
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
            Self::GapFill(gaps) => gaps.fills.iter().map(|it| it.0).chain([gaps.bucket]).collect(),
            Self::Sort(order) => of_keys(order),
            Self::Frame { key, columns, .. } | Self::Match { key, columns, .. } => {
                [&key[..], columns].concat()
            }
            Self::PresentFirst(service) => vec![*service],
            Self::Over { arguments, key, .. } => {
                [key.clone(), of(arguments.iter().collect())].concat()
            }
            Self::Window(Window::ByValue { key, column, .. }) => [key, &[*column][..]].concat(),
            Self::Window(Window::Batch { key, on, .. }) => [key, on.as_slice()].concat(),
            Self::Timed { condition, .. } => condition.columns(),
            Self::Held { period, key } => {
                key.iter().flatten().copied().chain(period.column()).collect()
            }
            Self::Throttle { period, key } => [key, period.column().as_slice()].concat(),
            Self::Window(Window::Rows { key, .. } | Window::Session { key, .. })
            | Self::Gate(key)
            | Self::Pad(key) => key.clone(),
            Self::Invoke(call) => call
                .inputs
                .iter()
                .chain(&call.faulted_input)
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
