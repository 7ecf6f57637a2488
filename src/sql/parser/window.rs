//! What stands in square brackets after a stream.

use transom_sdk::{Interval, Value};

use super::literal::literal;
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
            self.range(Vec::new())
        } else if self.eat("SESSION") {
            let gap = self.duration()?;
            Ok(WindowKind::Session { gap, by: self.list_clause("BY", Self::expr)? })
        } else if self.eat("BATCH") {
            self.batch()
        } else if self.begins("PARTITION BY")? {
            let keys = self.list(Self::expr)?;
            if self.eat("RANGE") { self.range(keys) } else { self.rows(keys, None) }
        } else if self.at("ROWS") {
            self.rows(Vec::new(), None)
        } else {
            Err(self.expected(
                "`NOW`, `RANGE`, `ROWS`, `PARTITION BY`, `SESSION`, `BATCH` or `UNBOUNDED`",
            ))
        }
    }

    /// What follows `RANGE`.
    fn range(&mut self, partition_by: Vec<Expr>) -> Parsed<WindowKind> {
        let start = self.here();
        if self.peek().kind == Kind::Number && self.has(self.position + 1, "ON") {
            let width = self.positive_number()?;
            return self.range_on(literal(width, start), partition_by);
        }
        let range = self.duration()?;
        if self.at("ON") {
            return self.range_on(literal(range, self.since(start)), partition_by);
        }
        if !partition_by.is_empty() && self.at("ROWS") {
            return self.rows(partition_by, Some(range));
        }
        Ok(WindowKind::Range {
            partition_by,
            range,
            slide: self.clause("SLIDE", Self::recurrence)?,
        })
    }

    fn positive_number(&mut self) -> Parsed<Value> {
        let span = self.here();
        let number = self.literal()?.filter(|it| it.as_f64().is_some_and(|it| it > 0.0));
        number.ok_or_else(|| Diagnostic::error(span, "this must be a number above zero"))
    }

    fn batch(&mut self) -> Parsed<WindowKind> {
        let amount: fn(&mut Self) -> Parsed<Value> = if self.has(self.position + 1, "ROWS") {
            |parser| parser.positive_count().map(|count| count.cast_signed().into())
        } else if self.peek().kind == Kind::Number && self.has(self.position + 1, "ON") {
            Self::positive_number
        } else {
            |parser| parser.duration().map(Value::from)
        };
        let size = amount(self)?;
        let on = match matches!(size, Value::Integer(_)) && self.eat("ROWS") {
            true => None,
            false => Some(self.expect("ON").and_then(|()| self.expr())?),
        };
        let slide = self.clause("SLIDE", amount)?;
        Ok(WindowKind::Batch { size, on, slide, by: self.list_clause("BY", Self::expr)? })
    }

    fn range_on(&mut self, width: Expr, mut by: Vec<Expr>) -> Parsed<WindowKind> {
        self.expect("ON")?;
        let column = self.expr()?;
        by.extend(self.list_clause("BY", Self::expr)?);
        Ok(WindowKind::RangeOn { width, column, by })
    }

    fn rows(&mut self, partition_by: Vec<Expr>, mut range: Option<Interval>) -> Parsed<WindowKind> {
        self.expect("ROWS")?;
        let rows = self.positive_count()?;
        let slide = self.clause("SLIDE", Self::positive_count)?;
        self.clause_once("RANGE", &mut range, Self::duration)?;
        Ok(WindowKind::Rows { partition_by, rows, slide, range })
    }
}
