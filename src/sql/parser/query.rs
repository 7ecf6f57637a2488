//! Whole queries: `WITH`, set operations, and the clauses that come after them.

use super::operand::check_width;
use super::{Parsed, Parser};
use crate::sql::ast::{NamedQuery, OrderKey, Period, Query, QueryBody, SetOp, StreamKind};
use crate::sql::limits::{MAX_NESTING, QUERY_DEPTH};
use crate::sql::{Diagnostic, Span};

/// The clauses that follow a query's body, in the order in which they apply.
struct Tail {
    order_by: Vec<OrderKey>,
    offset: Option<u64>,
    limit: Option<u64>,
    throttle: Option<Period>,
}

impl Tail {
    /// Whether one of these would apply before, or in place of, a clause that `query` has.
    fn clashes_with(&self, query: &Query) -> bool {
        let from_order = !self.order_by.is_empty();
        let from_limit = from_order || self.offset.or(self.limit).is_some();
        let from_throttle = from_limit || self.throttle.is_some();
        from_order && !query.order_by.is_empty()
            || from_limit && (query.offset.or(query.limit).is_some() || query.stream.is_some())
            || from_throttle && query.throttle.is_some()
    }

    fn add_to(self, query: &mut Query) {
        query.order_by.extend(self.order_by);
        query.offset = query.offset.or(self.offset);
        query.limit = query.limit.or(self.limit);
        query.throttle = query.throttle.take().or(self.throttle);
    }
}

impl Parser<'_> {
    fn has_query(&self, position: usize) -> bool {
        self.has_any(position, "SELECT WITH ISTREAM DSTREAM RSTREAM")
            || self.has(position, "VALUES (")
    }

    pub(super) fn at_query(&self) -> bool {
        self.has_query(self.position) || self.at("(")
    }

    /// Whether a `(` comes next that holds a query and nothing else, unlike `((SELECT 1) + 2)`.
    pub(super) fn at_subquery(&self) -> bool {
        let opening = (self.position..).take(MAX_NESTING).take_while(|&at| self.has(at, "("));
        let inside = self.position + opening.count();
        let continues_query = |opener| {
            self.closers.get(&opener).is_none_or(|closer| {
                self.has_any(
                    closer + 1,
                    ") UNION EXCEPT INTERSECT ORDER LIMIT OFFSET FETCH THROTTLE",
                )
            })
        };
        inside > self.position
            && self.has_query(inside)
            && (self.position + 1..inside).all(continues_query)
    }

    /// `(query)`
    pub(super) fn subquery(&mut self) -> Parsed<Box<Query>> {
        self.parenthesized(|parser| parser.nested(QUERY_DEPTH, Self::query))
    }

    pub(super) fn query(&mut self) -> Parsed<Box<Query>> {
        let start = self.here();
        let with = self.list_clause("WITH", Self::named_query)?;
        let is_bare = self.at("SELECT");
        let mut query = self.set_operations(false)?;
        let tail = self.tail()?;
        // The stream keyword of a bare SELECT is written first but applies after ORDER BY and LIMIT.
        let hides_with = !query.with.is_empty() || is_streamed(&query);
        if !is_bare && (tail.clashes_with(&query) || !with.is_empty() && hides_with) {
            query = nest(query);
        }
        query.with.extend(with);
        tail.add_to(&mut query);
        query.span = self.since(start);
        Ok(query)
    }

    fn named_query(&mut self) -> Parsed<NamedQuery> {
        let name = self.name()?;
        if name.is("RECURSIVE") && self.at_name() {
            return Err(Diagnostic::error(name.span, "WITH RECURSIVE is not supported"));
        }
        let columns = self.optional_names()?;
        self.expect("AS")?;
        self.eat_either("MATERIALIZED", "NOT MATERIALIZED");
        self.subquery().map(|query| NamedQuery { name, columns, query: *query })
    }

    /// A chain of set operations. `INTERSECT` holds more tightly than the others.
    fn set_operations(&mut self, only_intersect: bool) -> Parsed<Box<Query>> {
        self.nested(1, |parser| {
            let mut left = parser.query_term()?;
            while let Some(op) = [SetOp::Intersect, SetOp::Union, SetOp::Except]
                .into_iter()
                .find(|&op| (op == SetOp::Intersect || !only_intersect) && parser.eat(op.keyword()))
            {
                left = parser.set_operation(left, op)?;
            }
            Ok(left)
        })
    }

    fn set_operation(&mut self, left: Box<Query>, op: SetOp) -> Parsed<Box<Query>> {
        let span = self.previous();
        self.deepen(1)?;
        let all = !self.eat("DISTINCT") && self.eat("ALL");
        let right = match op {
            SetOp::Intersect => self.nested(1, Self::query_term),
            SetOp::Union | SetOp::Except => self.set_operations(true),
        }?;
        let whole = self.since(left.span);
        Ok(Query::of(QueryBody::SetOperation { op, all, left, right, span }, whole).into())
    }

    fn query_term(&mut self) -> Parsed<Box<Query>> {
        if self.eat("SELECT") {
            self.select()
        } else if self.eat("VALUES") {
            self.values()
        } else if self.at("(") {
            self.subquery()
        } else if let Some(stream) = self.stream_keyword() {
            self.streamed(stream)
        } else {
            Err(self.expected("a query"))
        }
    }

    pub(super) fn stream_keyword(&mut self) -> Option<(StreamKind, Span)> {
        [StreamKind::Istream, StreamKind::Dstream, StreamKind::Rstream]
            .into_iter()
            .find(|kind| self.eat(kind.keyword()))
            .map(|kind| (kind, self.previous()))
    }

    /// The `(query)` after a stream keyword.
    pub(super) fn streamed(&mut self, stream: (StreamKind, Span)) -> Parsed<Box<Query>> {
        let mut query = self.subquery()?;
        if is_streamed(&query) {
            query = nest(query);
        }
        query.stream = Some(stream);
        query.span = self.since(stream.1);
        Ok(query)
    }

    fn values(&mut self) -> Parsed<Box<Query>> {
        let start = self.previous();
        let mut width = None;
        let rows = self.list(|parser| {
            let start = parser.here();
            let mut row = parser.tuple(Self::expr)?;
            row.shrink_to_fit();
            check_width(*width.get_or_insert(row.len()), row.len(), parser.since(start))?;
            Ok(row)
        })?;
        Ok(Query::of(QueryBody::Values(rows), self.since(start)).into())
    }

    fn tail(&mut self) -> Parsed<Tail> {
        let order_by = self.list_clause("ORDER BY", Self::order_key)?;
        let (mut offset, mut limit) = (None, None);
        while self.clause_once("OFFSET", &mut offset, Self::offset)?
            || self.clause_once("LIMIT", &mut limit, Self::limit)?
            || limit.is_none() && self.clause_once("FETCH", &mut limit, Self::fetch)?
        {}
        let throttle = self.period("THROTTLE")?;
        Ok(Tail { order_by, offset, limit: limit.flatten(), throttle })
    }

    fn offset(&mut self) -> Parsed<u64> {
        let count = if self.eat("NULL") { 0 } else { self.count()? };
        self.eat_either("ROWS", "ROW");
        Ok(count)
    }

    fn limit(&mut self) -> Parsed<Option<u64>> {
        if self.eat_either("ALL", "NULL") { Ok(None) } else { self.count().map(Some) }
    }

    fn fetch(&mut self) -> Parsed<Option<u64>> {
        if !self.eat("NEXT") {
            self.expect("FIRST")?;
        }
        let count = if self.eat_either("ROWS", "ROW") { 1 } else { self.offset()? };
        self.expect("ONLY").map(|()| Some(count))
    }

    pub(super) fn order_key(&mut self) -> Parsed<OrderKey> {
        let expr = self.expr()?;
        let descending = !self.eat("ASC") && self.eat("DESC");
        let nulls_first = self.clause("NULLS", |parser| {
            let place = parser.eat_one_of(&[("FIRST", true), ("LAST", false)]);
            place.ok_or_else(|| parser.expected("`FIRST` or `LAST`"))
        })?;
        Ok(OrderKey { expr, descending, nulls_first })
    }

    /// `[keywords length [BY keys]]`
    pub(super) fn period(&mut self, keywords: &'static str) -> Parsed<Option<Period>> {
        let start = self.here();
        self.clause(keywords, |parser| {
            let (length, by) = (parser.length()?, parser.list_clause("BY", Self::expr)?);
            Ok(Period { length, by, span: parser.since(start) })
        })
    }
}

fn is_streamed(query: &Query) -> bool {
    query.stream.is_some() || query.throttle.is_some()
}

fn nest(query: Box<Query>) -> Box<Query> {
    let span = query.span;
    Box::new(Query::of(QueryBody::Nested(query), span))
}
