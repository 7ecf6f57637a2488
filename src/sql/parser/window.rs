//! What stands in square brackets after a stream.

use super::expr::literal;
use super::{Parsed, Parser};
use crate::sql::Diagnostic;
use crate::sql::ast::{Expr, Window, WindowKind};
use crate::sql::lexer::Kind;

impl Parser<'_> {
    /// What follows `[`.
    pub(super) fn window(&mut self) -> Parsed<Window> {
        let start = self.previous();
        let kind = self.nested(1, Self::window_kind)?;
        self.expect("]").map(|()| Window { kind, span: self.since(start) })
    }

    fn window_kind(&mut self) -> Parsed<WindowKind> {
        if self.eat("NOW") {
            Ok(WindowKind::Now)
        } else if self.eat("UNBOUNDED") || self.eat_either("RANGE UNBOUNDED", "ROWS UNBOUNDED") {
            Ok(WindowKind::Unbounded)
        } else if self.eat("RANGE") {
            let is_number = self.peek().kind == Kind::Number && self.has(self.position + 1, "ON");
            if is_number { self.range_on_number() } else { self.range() }
        } else if self.eat("SESSION") {
            let gap = self.duration()?;
            Ok(WindowKind::Session { gap, by: self.list_clause("BY", Self::expr)? })
        } else if self.begins("PARTITION BY")? {
            self.list(Self::expr).and_then(|keys| self.rows(keys))
        } else if self.at("ROWS") {
            self.rows(Vec::new())
        } else {
            Err(self.expected("`NOW`, `RANGE`, `ROWS`, `PARTITION BY`, `SESSION` or `UNBOUNDED`"))
        }
    }

    fn range(&mut self) -> Parsed<WindowKind> {
        let start = self.here();
        let range = self.duration()?;
        if self.at("ON") {
            return self.range_on(literal(range, self.since(start)));
        }
        Ok(WindowKind::Range { range, slide: self.clause("SLIDE", Self::recurrence)? })
    }

    fn range_on_number(&mut self) -> Parsed<WindowKind> {
        let span = self.here();
        match self.literal()?.filter(|width| width.as_f64().is_some_and(|width| width > 0.0)) {
            Some(width) => self.range_on(literal(width, span)),
            None => Err(Diagnostic::error(span, "this must be a number above zero")),
        }
    }

    fn range_on(&mut self, width: Expr) -> Parsed<WindowKind> {
        self.expect("ON")?;
        self.expr().map(|column| WindowKind::RangeOn { width, column })
    }

    fn rows(&mut self, partition_by: Vec<Expr>) -> Parsed<WindowKind> {
        let mut range = self.clause("RANGE", Self::duration)?;
        self.expect("ROWS")?;
        let rows = self.positive_count()?;
        let slide = self.clause("SLIDE", Self::positive_count)?;
        self.clause_once("RANGE", &mut range, Self::duration)?;
        Ok(WindowKind::Rows { partition_by, rows, slide, range })
    }
}
