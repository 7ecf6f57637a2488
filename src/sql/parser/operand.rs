//! What an expression starts with.

use super::call::call;
use super::literal::literal;
use super::name::qualified;
use super::{Parsed, Parser};
use crate::sql::ast::{BinaryOp, Expr, ExprKind, Precedence};
use crate::sql::lexer::Kind;
use crate::sql::limits::{MAX_TOKENS, too_large};
use crate::sql::{Diagnostic, Span};

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Parsed<ExprKind> {
        if let Some(value) = self.literal()? {
            Ok(ExprKind::Literal(value))
        } else if self.at_subquery() {
            self.subquery().map(ExprKind::Subquery)
        } else if self.at("(") {
            self.group_or_row()
        } else if self.has_any(self.position, "NOT - + ~") {
            self.prefixed()
        } else if self.eat("CASE") {
            self.nested(1, Self::case)
        } else if self.eat("ARRAY [") {
            self.nested(1, Self::array)
        } else if !self.at_name() || self.at("GROUP BY") || self.at("ORDER BY") {
            Err(self.missing_operand())
        } else if self.has(self.position + 1, "(") {
            self.nested(1, Self::call)
        } else {
            self.named_value()
        }
    }

    /// The second half of another language's operator looks like a missing operand.
    fn missing_operand(&self) -> Diagnostic {
        let error = self.expected("an expression");
        let before = self.token(self.position.saturating_sub(1));
        let ours = match (self.text(before), self.text(self.peek())) {
            ("=", "=") => "=",
            ("=", ">") => ">=",
            ("=", "<") => "<=",
            ("&", "&") => "AND",
            _ => return error,
        };
        error.with_help(format!("in SQL this operator is written `{ours}`"))
    }

    fn prefixed(&mut self) -> Parsed<ExprKind> {
        let token = self.advance();
        match self.text(token) {
            "+" => self.expr_above(Precedence::Sign).map(|operand| operand.kind),
            "-" => self.boxed_above(Precedence::Sign).map(ExprKind::Negate),
            "~" => self.boxed_above(Precedence::Other).map(|left| {
                let all_ones = literal(-1, token.span);
                ExprKind::Binary { op: BinaryOp::BitXor, left, right: all_ones.into() }
            }),
            _ => self.boxed_above(Precedence::Not).map(ExprKind::Not),
        }
    }

    fn named_value(&mut self) -> Parsed<ExprKind> {
        let clocks = [("CURRENT_DATE", "current_date"), ("CURRENT_TIMESTAMP", "now")];
        if let Some(function) = self.eat_one_of(&clocks) {
            return Ok(call(function, self.previous(), Vec::new()));
        }
        if self.peek().kind == Kind::Word
            && let Some(cast) = self.typed_text()?
        {
            return Ok(cast);
        }
        let (mut table, mut name) = (None, self.name()?);
        if self.eat(".") {
            (table, name) = (Some(name), self.any_name()?);
        }
        if let Some(schema) = &table
            && self.eat(".")
        {
            (table, name) = (Some(qualified(schema, &name)), self.any_name()?);
        }
        Ok(ExprKind::Column { table, name })
    }

    fn case(&mut self) -> Parsed<ExprKind> {
        let operand =
            (!self.at("WHEN")).then(|| self.boxed_above(Precedence::Lowest)).transpose()?;
        self.expect("WHEN")?;
        let mut branches = vec![self.branch()?];
        while self.eat("WHEN") {
            branches.push(self.branch()?);
        }
        let otherwise = self.clause("ELSE", |parser| parser.boxed_above(Precedence::Lowest))?;
        self.expect("END").map(|()| ExprKind::Case { operand, branches, otherwise })
    }

    fn branch(&mut self) -> Parsed<(Expr, Expr)> {
        let when = self.expr()?;
        self.expect("THEN")?;
        self.expr().map(|then| (when, then))
    }

    fn array(&mut self) -> Parsed<ExprKind> {
        let start = self.token(self.position - 2).span;
        let elements = if self.at("]") { Vec::new() } else { self.list(Self::expr)? };
        self.expect("]").map(|()| call("json_build_array", start, elements))
    }

    /// `(x)`, or `(a, b)` and what it is compared with.
    fn group_or_row(&mut self) -> Parsed<ExprKind> {
        let (start, size_before) = (self.here(), self.position + self.copied);
        match <[Expr; 1]>::try_from(self.tuple(Self::expr)?) {
            Ok([only]) => Ok(only.kind),
            Err(row) => self.row_test(row, start, self.position + self.copied - size_before),
        }
    }

    /// The `[NOT] IN …`, `= (…)` or `<> (…)` after a row of `size` tokens.
    fn row_test(&mut self, row: Vec<Expr>, start: Span, size: usize) -> Parsed<ExprKind> {
        self.deepen(2)?;
        if let Some(negated) = self.eat_one_of(&[("=", false), ("<>", true), ("!=", true)]) {
            let equal = self.equal_row(&row)?;
            return Ok(self.negate_if(negated, start, equal.kind));
        }
        let negated = self.eat("NOT");
        if !self.eat("IN") {
            return Err(self.expected("`IN`, `=` or `<>` after a row of values"));
        }
        let test = if self.at_subquery() {
            ExprKind::Any { operands: row, op: BinaryOp::Eq, query: self.subquery()? }
        } else {
            let choices = self.tuple(|parser| {
                parser.copied += size;
                if parser.copied > MAX_TOKENS {
                    return Err(too_large(start));
                }
                parser.equal_row(&row)
            })?;
            <[Expr; 1]>::try_from(choices).map_or_else(ExprKind::Or, |[only]| only.kind)
        };
        Ok(self.negate_if(negated, start, test))
    }

    /// Reads a row, and gives the condition that `row` equals it.
    fn equal_row(&mut self, row: &[Expr]) -> Parsed<Expr> {
        let start = self.here();
        let other = self.nested(2, |parser| parser.tuple(Self::expr))?;
        let span = self.since(start);
        check_width(row.len(), other.len(), span)?;
        let pairs = row.iter().zip(other).map(|(left, right)| Expr {
            span: right.span,
            kind: ExprKind::Binary {
                op: BinaryOp::Eq,
                left: left.clone().into(),
                right: right.into(),
            },
        });
        Ok(Expr { kind: ExprKind::And(pairs.collect()), span })
    }
}

/// Refuses a row that is not as wide as the first.
pub(super) fn check_width(first: usize, found: usize, span: Span) -> Parsed<()> {
    if first == found {
        return Ok(());
    }
    let values = if first == 1 { "value" } else { "values" };
    Err(Diagnostic::error(span, format!("expected {first} {values} in this row, found {found}")))
}
