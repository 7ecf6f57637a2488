use transom_sdk::{Interval, Time, Value};

use super::{Expr, Match, Name};
use crate::sql::Span;

/// A whole query. Its clauses apply in the order of these fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub with: Vec<NamedQuery>,
    pub body: QueryBody,
    pub order_by: Vec<OrderKey>,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
    /// From `ISTREAM(query)`, or from `SELECT ISTREAM …` if that is the whole body.
    pub stream: Option<(StreamKind, Span)>,
    pub throttle: Option<Period>,
    pub span: Span,
}

impl Query {
    /// A query that is only this body.
    pub fn of(body: QueryBody, span: Span) -> Self {
        let (with, order_by) = (Vec::new(), Vec::new());
        Self { with, body, order_by, offset: None, limit: None, stream: None, throttle: None, span }
    }

    /// `SELECT items FROM from WHERE filter`
    pub fn select(
        items: Vec<SelectItem>,
        from: Vec<TableRef>,
        filter: Option<Expr>,
        span: Span,
    ) -> Self {
        let (distinct, distinct_on, group_by, collapse, having, held_for) = Default::default();
        let select = Select {
            distinct,
            distinct_on,
            items,
            from,
            filter,
            group_by,
            collapse,
            having,
            held_for,
            span,
        };
        Self::of(QueryBody::Select(select.into()), span)
    }

    /// Whether it is only its body.
    pub fn is_plain(&self) -> bool {
        self.with.is_empty()
            && self.order_by.is_empty()
            && self.offset.or(self.limit).is_none()
            && self.stream.is_none()
            && self.throttle.is_none()
    }

    /// Whether it is only a set operation of this kind, which another can follow as it stands.
    pub fn is_chain_of(&self, kind: SetOp) -> bool {
        self.is_plain() && matches!(self.body, QueryBody::SetOperation { op, .. } if op == kind)
    }
}

/// `name [(columns)] AS (query)` in a `WITH`.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedQuery {
    pub name: Name,
    pub columns: Vec<Name>,
    pub query: Query,
}

/// Where a query's rows come from.
#[derive(Debug, Clone, PartialEq)]
pub enum QueryBody {
    Select(Box<Select>),
    /// Rows of equal length, at least one.
    Values(Vec<Vec<Expr>>),
    /// `left UNION [ALL] right` and the like. The span is the operator's.
    SetOperation {
        op: SetOp,
        all: bool,
        left: Box<Query>,
        right: Box<Query>,
        span: Span,
    },
    /// A query in parentheses whose clauses apply before those of the query around it.
    Nested(Box<Query>),
}

/// How two queries' rows are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOp {
    Union,
    Except,
    Intersect,
}

impl SetOp {
    /// How it is written.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Union => "UNION",
            Self::Except => "EXCEPT",
            Self::Intersect => "INTERSECT",
        }
    }
}

/// How a table is made into a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Istream,
    Dstream,
    Rstream,
}

impl StreamKind {
    /// How it is written.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Istream => "ISTREAM",
            Self::Dstream => "DSTREAM",
            Self::Rstream => "RSTREAM",
        }
    }
}

/// One `SELECT`, up to its `HELD FOR`.
#[derive(Debug, Clone, PartialEq)]
pub struct Select {
    pub distinct: bool,
    /// The keys of `DISTINCT ON`, which is not also `distinct`.
    pub distinct_on: Vec<Expr>,
    pub items: Vec<SelectItem>,
    /// What the commas of `FROM` separate.
    pub from: Vec<TableRef>,
    /// `WHERE`.
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub collapse: Option<Collapse>,
    pub having: Option<Expr>,
    pub held_for: Option<Period>,
    pub span: Span,
}

/// An entry of the `SELECT` list.
#[derive(Debug, Clone, PartialEq)]
pub enum SelectItem {
    /// `*` or `table.*`.
    Wildcard { table: Option<Name>, span: Span },
    /// `expr [AS alias]`.
    Expr { expr: Expr, alias: Option<Name> },
}

/// `expr [ASC | DESC] [NULLS FIRST | LAST]`.
#[derive(Debug, Clone, PartialEq)]
pub struct OrderKey {
    pub expr: Expr,
    pub descending: bool,
    /// `None` if it was not said: `ORDER BY` and `COLLAPSE` have different defaults.
    pub nulls_first: Option<bool>,
}

/// The `length [BY keys]` of `HELD FOR` and `THROTTLE`.
#[derive(Debug, Clone, PartialEq)]
pub struct Period {
    pub length: Expr,
    pub by: Vec<Expr>,
    pub span: Span,
}

/// `COLLAPSE [TOP k] (columns) INTO name USING keys [BALANCED] [WITHIN d]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Collapse {
    /// At least 1, which is the default.
    pub top: u64,
    /// Each with its `AS` name, if it has one.
    pub columns: Vec<(Expr, Option<Name>)>,
    pub into: Name,
    pub using: Vec<OrderKey>,
    pub balanced: bool,
    pub within: Option<Interval>,
    pub span: Span,
}

/// An entry of `FROM`.
#[derive(Debug, Clone, PartialEq)]
pub enum TableRef {
    Factor(Box<TableFactor>),
    Join(Box<Join>),
}

impl TableRef {
    /// Where it was written.
    pub fn span(&self) -> Span {
        match self {
            Self::Factor(factor) => factor.span,
            Self::Join(join) => join.span,
        }
    }
}

/// One input of a `SELECT`: `source [window] [AS alias [(columns)]]`.
#[derive(Debug, Clone, PartialEq)]
pub struct TableFactor {
    pub source: TableSource,
    pub window: Option<Window>,
    pub alias: Option<Name>,
    /// New names for the first columns.
    pub columns: Vec<Name>,
    pub span: Span,
}

/// What a [`TableFactor`] reads.
#[derive(Debug, Clone, PartialEq)]
pub enum TableSource {
    /// A table, a stream, a query or an entry of `WITH`.
    Named(Name),
    Subquery(Box<Query>),
    /// `every(d [AT time])`, where `d` is positive.
    Every(Interval, Option<Time>),
    /// `UNNEST(array) [WITH ORDINALITY]`, which may read the inputs before it.
    Unnest {
        array: Expr,
        ordinality: bool,
    },
    Match(Box<Match>),
}

/// `left JOIN right`.
#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub left: TableRef,
    pub right: TableRef,
    pub constraint: JoinConstraint,
    pub span: Span,
}

/// Which side's rows are kept when they have no partner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a partner.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Each left row with its nearest partner.
    Asof,
    AsofLeft,
}

/// Which rows of a [`Join`] are partners.
#[derive(Debug, Clone, PartialEq)]
pub enum JoinConstraint {
    On(Expr),
    Using(Vec<Name>),
    Natural,
    /// `CROSS JOIN`, whose kind is [`JoinKind::Inner`].
    Cross,
}

/// What stands in square brackets after a stream.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub kind: WindowKind,
    pub span: Span,
}

/// The forms of [`Window`]. All lengths and counts are positive.
#[derive(Debug, Clone, PartialEq)]
pub enum WindowKind {
    /// `[NOW]`
    Now,
    /// `[UNBOUNDED]`, `[RANGE UNBOUNDED]` and `[ROWS UNBOUNDED]`
    Unbounded,
    /// `[[PARTITION BY keys] RANGE range [SLIDE slide]]`, whose keys make no difference.
    Range { partition_by: Vec<Expr>, range: Interval, slide: Option<Interval> },
    /// `[[PARTITION BY keys] ROWS rows [SLIDE slide] [RANGE range]]`
    Rows { partition_by: Vec<Expr>, rows: u64, slide: Option<u64>, range: Option<Interval> },
    /// `[RANGE width ON column [BY keys]]`, where `width` is a literal number or interval.
    RangeOn { width: Expr, column: Expr, by: Vec<Expr> },
    /// `[SESSION gap [BY keys]]`
    Session { gap: Interval, by: Vec<Expr> },
    /// `[BATCH size {ROWS | ON column} [SLIDE slide] [BY keys]]`. The size and the slide are both
    /// numbers or both intervals, and with `ROWS` whole numbers.
    Batch { size: Value, on: Option<Expr>, slide: Option<Value>, by: Vec<Expr> },
}
