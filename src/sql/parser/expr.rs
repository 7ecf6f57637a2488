//! Operators, by precedence climbing.

use super::call::call;
use super::literal::literal;
use super::{Parsed, Parser};
use crate::sql::ast::BinaryOp::{self, *};
use crate::sql::ast::{Expr, ExprKind, Precedence};
use crate::sql::lexer::Kind;
use crate::sql::{Diagnostic, Span};

/// The operators that are written as a sign.
const SIGNS: [BinaryOp; 27] = [
    Eq,
    NotEq,
    Less,
    LessOrEq,
    Greater,
    GreaterOrEq,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Concat,
    JsonGet,
    JsonGetText,
    JsonPath,
    JsonPathText,
    Contains,
    ContainedIn,
    HasKey,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Matches,
    MatchesIgnoringCase,
];

/// What can follow an operand.
#[derive(Clone, Copy, PartialEq)]
enum Infix {
    Or,
    And,
    Is,
    Membership,
    Binary(BinaryOp),
    Negated(BinaryOp),
    TimeZone,
    Cast,
    Subscript,
}

impl Infix {
    fn precedence(self) -> Precedence {
        match self {
            Self::Or => Precedence::Or,
            Self::And => Precedence::And,
            Self::Is => Precedence::Is,
            Self::Membership => Precedence::Membership,
            Self::Binary(op) | Self::Negated(op) => op.precedence(),
            Self::TimeZone => Precedence::TimeZone,
            Self::Cast | Self::Subscript => Precedence::Highest,
        }
    }
}

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Parsed<Expr> {
        self.expr_above(Precedence::Lowest)
    }

    /// An expression whose operators all hold more tightly than `floor`.
    pub(super) fn expr_above(&mut self, floor: Precedence) -> Parsed<Expr> {
        self.nested(1, |parser| {
            let start = parser.here();
            let mut left = Expr { kind: parser.operand()?, span: parser.since(start) };
            while let Some(infix) = parser.peek_infix().filter(|it| it.precedence() > floor) {
                left = Expr { kind: parser.infix(left, infix)?, span: parser.since(start) };
            }
            Ok(left)
        })
    }

    pub(super) fn boxed_above(&mut self, floor: Precedence) -> Parsed<Box<Expr>> {
        self.expr_above(floor).map(Box::new)
    }

    fn peek_infix(&mut self) -> Option<Infix> {
        let token = self.peek();
        if token.kind == Kind::Word {
            return self.peek_infix_word();
        }
        Some(match self.text(token) {
            "," | ")" => return None,
            "::" => Infix::Cast,
            "[" => Infix::Subscript,
            "!=" => Infix::Binary(NotEq),
            "!~" => Infix::Negated(Matches),
            "!~*" => Infix::Negated(MatchesIgnoringCase),
            sign => Infix::Binary(SIGNS.into_iter().find(|op| op.symbol() == sign)?),
        })
    }

    fn peek_infix_word(&mut self) -> Option<Infix> {
        let after_not = self.position + usize::from(self.at("NOT"));
        if self.at("OR") {
            Some(Infix::Or)
        } else if self.at("AND") {
            Some(Infix::And)
        } else if self.has_any(self.position, "IS ISNULL NOTNULL") {
            Some(Infix::Is)
        } else if self.has_any(after_not, "BETWEEN IN LIKE ILIKE") {
            Some(Infix::Membership)
        } else if self.at("AT TIME ZONE") {
            Some(Infix::TimeZone)
        } else {
            self.tried.extend(["AND", "OR", "BETWEEN", "LIKE"]);
            None
        }
    }

    fn infix(&mut self, left: Expr, infix: Infix) -> Parsed<ExprKind> {
        let extends_list = matches!(
            (&left.kind, infix),
            (ExprKind::And(_), Infix::And) | (ExprKind::Or(_), Infix::Or)
        );
        self.deepen(usize::from(!extends_list))?;
        match infix {
            Infix::Or | Infix::And => self.connective(left, infix),
            Infix::Is => self.is_test(left),
            Infix::Membership => self.membership(left),
            Infix::Binary(op) if op.precedence() == Precedence::Comparison => {
                self.comparison(left, op)
            }
            Infix::Binary(op) => self.binary(left, op, false),
            Infix::Negated(op) => self.binary(left, op, true),
            Infix::TimeZone => self.time_zone(left),
            Infix::Cast => self.expect("::").and_then(|()| self.cast_of(left)),
            Infix::Subscript => self.subscript(left),
        }
    }

    fn connective(&mut self, left: Expr, infix: Infix) -> Parsed<ExprKind> {
        let operands_of = |expr: Expr| match (expr.kind, infix) {
            (ExprKind::And(operands), Infix::And) | (ExprKind::Or(operands), Infix::Or) => operands,
            (kind, _) => vec![Expr { kind, span: expr.span }],
        };
        self.advance();
        let mut operands = operands_of(left);
        operands.extend(operands_of(self.expr_above(infix.precedence())?));
        Ok(if infix == Infix::And { ExprKind::And(operands) } else { ExprKind::Or(operands) })
    }

    fn binary(&mut self, left: Expr, op: BinaryOp, negated: bool) -> Parsed<ExprKind> {
        let start = left.span;
        self.advance();
        let right = self.boxed_above(op.precedence())?;
        Ok(self.negate_if(negated, start, ExprKind::Binary { op, left: left.into(), right }))
    }

    fn comparison(&mut self, left: Expr, op: BinaryOp) -> Parsed<ExprKind> {
        let next = self.position + 1;
        if self.has_any(next, "ANY SOME ALL") && self.has(next + 1, "(") {
            self.advance();
            return self.quantified(left, op);
        }
        let comparison = self.binary(left, op, false)?;
        if self.peek_infix().is_some_and(|next| next.precedence() == Precedence::Comparison) {
            return Err(Diagnostic::error(self.here(), "comparisons cannot be chained")
                .with_help("write `a < b AND b < c`, or use BETWEEN"));
        }
        Ok(comparison)
    }

    /// `ANY (query)`, `SOME (query)` or `ALL (query)`
    fn quantified(&mut self, left: Expr, op: BinaryOp) -> Parsed<ExprKind> {
        let (start, is_all) = (left.span, self.at("ALL"));
        self.advance();
        let is_membership = op == if is_all { NotEq } else { Eq };
        if is_membership && self.eat("( ARRAY [") {
            let list = self.nested(1, |parser| parser.list(Self::expr))?;
            self.expect("] )")?;
            let test = ExprKind::InList { operand: left.into(), list };
            return Ok(self.negate_if(is_all, start, test));
        }
        if !self.at_subquery() {
            self.advance();
            let help = "for a list write `x IN (a, b)`, and for an array use UNNEST in a subquery";
            return Err(self.expected("a query").with_help(help));
        }
        let op = if is_all { opposite(op) } else { op };
        let any = ExprKind::Any { operands: vec![left], op, query: self.subquery()? };
        Ok(self.negate_if(is_all, start, any))
    }

    fn is_test(&mut self, operand: Expr) -> Parsed<ExprKind> {
        let (start, left) = (operand.span, Box::new(operand));
        if let Some(negated) = self.eat_one_of(&[("ISNULL", false), ("NOTNULL", true)]) {
            return Ok(self.negate_if(negated, start, ExprKind::IsNull(left)));
        }
        self.advance();
        let mut negated = self.eat("NOT");
        let test = if self.eat("NULL") || self.eat("UNKNOWN") {
            ExprKind::IsNull(left)
        } else if let Some(truth) = self.eat_one_of(&[("TRUE", true), ("FALSE", false)]) {
            ExprKind::Binary { op: Same, left, right: literal(truth, self.previous()).into() }
        } else if self.begins("DISTINCT FROM")? {
            negated = !negated;
            ExprKind::Binary { op: Same, left, right: self.boxed_above(Precedence::Is)? }
        } else {
            return Err(self.expected("`NULL`, `TRUE`, `FALSE` or `DISTINCT FROM`"));
        };
        Ok(self.negate_if(negated, start, test))
    }

    fn membership(&mut self, operand: Expr) -> Parsed<ExprKind> {
        let start = operand.span;
        let negated = self.eat("NOT");
        let test = if self.eat("IN") {
            self.in_test(operand)
        } else if self.eat("BETWEEN") {
            self.between(operand.into())
        } else {
            self.like(operand.into())
        }?;
        Ok(self.negate_if(negated, start, test))
    }

    fn in_test(&mut self, operand: Expr) -> Parsed<ExprKind> {
        Ok(if self.at_subquery() {
            ExprKind::Any { operands: vec![operand], op: Eq, query: self.subquery()? }
        } else {
            ExprKind::InList { operand: operand.into(), list: self.tuple(Self::expr)? }
        })
    }

    fn between(&mut self, operand: Box<Expr>) -> Parsed<ExprKind> {
        let low = self.boxed_above(Precedence::Membership)?;
        self.expect("AND")?;
        Ok(ExprKind::Between { operand, low, high: self.boxed_above(Precedence::Membership)? })
    }

    fn like(&mut self, operand: Box<Expr>) -> Parsed<ExprKind> {
        let ignore_case = self.at("ILIKE");
        self.advance();
        let pattern = self.boxed_above(Precedence::Membership)?;
        let escape = self.clause("ESCAPE", |parser| parser.boxed_above(Precedence::Membership))?;
        Ok(ExprKind::Like { operand, pattern, escape, ignore_case })
    }

    fn time_zone(&mut self, time: Expr) -> Parsed<ExprKind> {
        let start = self.here();
        self.expect("AT TIME ZONE")?;
        Ok(call("timezone", self.since(start), vec![self.expr_above(Precedence::TimeZone)?, time]))
    }

    fn subscript(&mut self, array: Expr) -> Parsed<ExprKind> {
        let start = self.advance().span;
        let index = self.expr()?;
        self.expect("]")?;
        Ok(call("subscript", self.since(start), vec![array, index]))
    }

    /// `kind`, which was read from `start` on, or its negation.
    pub(super) fn negate_if(&self, negated: bool, start: Span, kind: ExprKind) -> ExprKind {
        if negated { ExprKind::Not(Box::new(Expr { kind, span: self.since(start) })) } else { kind }
    }
}

/// The comparison that is true where `comparison` is false.
fn opposite(comparison: BinaryOp) -> BinaryOp {
    match comparison {
        Eq => NotEq,
        Less => GreaterOrEq,
        LessOrEq => Greater,
        Greater => LessOrEq,
        GreaterOrEq => Less,
        _ => Eq,
    }
}
