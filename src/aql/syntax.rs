//! The syntax tree. Expressions are SQL's, with `$1` and `$2` as names of tables.

use std::collections::BTreeSet;

use transom_sdk::{Interval, Text, Value};

use crate::sql::Span;
use crate::sql::ast::{Expr, Name};

/// The most streams that run side by side in a fragment.
pub const MAX_STREAMS: usize = crate::plan::AnalyticFunction::MAX_SEEN as usize;

#[derive(Default)]
pub struct Script {
    /// `OPERATOR name = fragment`
    pub operators: Vec<(Name, Vec<Step>)>,
    pub queries: Vec<Query>,
    /// Every word of the text in lower case, which a name that is made up must avoid.
    pub words: BTreeSet<Text>,
}

/// `sources : fragment : sinks`
pub struct Query {
    pub sources: Vec<Source>,
    pub steps: Vec<Step>,
    pub sinks: Vec<Name>,
}

impl Query {
    /// Its sinks, and those of its subqueries.
    pub fn all_sinks(&self) -> Vec<&Name> {
        let inner = self.sources.iter().flat_map(|source| match &source.kind {
            SourceKind::Subquery(query) => query.all_sinks(),
            SourceKind::Stream(_) => Vec::new(),
        });
        inner.chain(&self.sinks).collect()
    }
}

/// `source [window] [AS alias]`
pub struct Source {
    pub kind: SourceKind,
    pub window: Option<Window>,
    pub alias: Option<Name>,
    pub span: Span,
}

pub enum SourceKind {
    Stream(Name),
    Subquery(Query),
}

/// `[$n. | #n.] operator(…) [AS alias]`
pub struct Step {
    pub port: Option<(Port, Span)>,
    pub operator: Operator,
    pub name: Name,
    pub alias: Option<Name>,
}

/// One of several streams, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Port {
    /// `$n`
    Input(usize),
    /// `#n`
    Output(usize),
}

/// A window that is `None` is the one that reaches the operator from upstream.
pub enum Operator {
    Filter {
        predicate: Expr,
        partition: Vec<Expr>,
    },
    Map {
        /// Whether it says `*`.
        keeps_all: bool,
        elements: Vec<Element>,
        partition: Vec<Expr>,
    },
    Aggregate {
        elements: Vec<Element>,
        group: Vec<Expr>,
        window: Option<Window>,
    },
    Join {
        predicate: Option<Expr>,
        windows: Box<[Option<Window>; 2]>,
    },
    Union,
    Merge {
        partition: Vec<Expr>,
    },
    /// The predicates of some outputs, by their numbers.
    Split(Vec<(usize, Expr)>),
    Window(Window),
    Call(Box<Call>),
    /// One that the text defines.
    Abstract,
}

/// What an operator puts in its items.
pub struct Element {
    pub expr: Expr,
    pub name: Option<Name>,
}

/// `Call(table.function(args), predicate = …, best = …)`
pub struct Call {
    pub table: Name,
    pub function: Name,
    pub args: Vec<Expr>,
    pub predicate: Option<Expr>,
    pub best: Option<Expr>,
}

#[derive(Clone, PartialEq)]
pub struct Window {
    pub extent: Extent,
    pub partition: Vec<Expr>,
    pub span: Span,
}

/// All sizes and slides are above zero.
#[derive(Clone, PartialEq)]
pub enum Extent {
    Time { size: Interval, slide: Option<Interval> },
    Count { size: u64, slide: Option<u64> },
    Value { size: Value, slide: Option<Value>, on: Expr },
}
