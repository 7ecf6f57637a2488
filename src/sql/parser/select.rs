//! One `SELECT`.

use super::{Parsed, Parser};
use crate::sql::ast::{Collapse, Query, QueryBody, Select, SelectItem};

impl Parser<'_> {
    /// What follows `SELECT`.
    pub(super) fn select(&mut self) -> Parsed<Box<Query>> {
        let start = self.previous();
        let stream = self.stream_keyword();
        let distinct_on = if self.at("DISTINCT ON (") && self.eat("DISTINCT ON") {
            self.tuple(Self::expr)?
        } else {
            Vec::new()
        };
        let distinct = distinct_on.is_empty() && !self.eat("ALL") && self.eat("DISTINCT");
        let stream = stream.or_else(|| self.stream_keyword());
        let mut select = Box::new(Select {
            distinct,
            distinct_on,
            items: self.select_items(stream.is_some())?,
            from: self.list_clause("FROM", Self::table_ref)?,
            filter: None,
            group_by: Vec::new(),
            collapse: None,
            having: None,
            held_for: None,
            span: start,
        });
        self.select_clauses(&mut select)?;
        select.span = self.since(start);
        Ok(Box::new(Query { stream, ..Query::of(QueryBody::Select(select), self.since(start)) }))
    }

    fn select_clauses(&mut self, select: &mut Select) -> Parsed<()> {
        select.filter = self.clause("WHERE", Self::expr)?;
        select.group_by = self.list_clause("GROUP BY", Self::expr)?;
        select.collapse = self.clause("COLLAPSE", Self::collapse)?;
        select.having = self.clause("HAVING", Self::expr)?;
        select.held_for = self.period("HELD FOR")?;
        Ok(())
    }

    fn select_items(&mut self, is_streamed: bool) -> Parsed<Vec<SelectItem>> {
        // CQL writes `SELECT ISTREAM(a, b) FROM`.
        let is_wrapped = is_streamed
            && !self.at_subquery()
            && self.closers.get(&self.position).is_some_and(|closer| self.has(closer + 1, "FROM"));
        if is_wrapped { self.tuple(Self::select_item) } else { self.list(Self::select_item) }
    }

    fn select_item(&mut self) -> Parsed<SelectItem> {
        if let Some(wildcard) = self.wildcard()? {
            return Ok(wildcard);
        }
        Ok(SelectItem::Expr { expr: self.expr()?, alias: self.alias()? })
    }

    fn wildcard(&mut self) -> Parsed<Option<SelectItem>> {
        let start = self.here();
        let table = if self.at("*") {
            None
        } else if self.has(self.position + 1, ". *") {
            Some(self.name()?)
        } else if self.has(self.position + 1, ".") && self.has(self.position + 3, ". *") {
            Some(self.table_name()?)
        } else {
            return Ok(None);
        };
        self.expect(if table.is_some() { ". *" } else { "*" })?;
        Ok(Some(SelectItem::Wildcard { table, span: self.since(start) }))
    }

    fn collapse(&mut self) -> Parsed<Collapse> {
        let start = self.previous();
        let top = self.clause("TOP", Self::positive_count)?.unwrap_or(1);
        let columns = self.tuple(|parser| Ok((parser.expr()?, parser.alias()?)))?;
        self.expect("INTO")?;
        let into = self.name()?;
        self.expect("USING")?;
        let using = self.list(Self::order_key)?;
        let (mut balanced, mut within) = (None, None);
        while self.clause_once("BALANCED", &mut balanced, |_| Ok(()))?
            || self.clause_once("WITHIN", &mut within, Self::duration)?
        {}
        let balanced = balanced.is_some();
        Ok(Collapse { top, columns, into, using, balanced, within, span: self.since(start) })
    }
}
