//! Calls, and the special syntax that looks like one.

use super::literal::literal;
use super::{Parsed, Parser};
use crate::sql::ast::{Call, Expr, ExprKind, Name, Precedence};
use crate::sql::lexer::Kind;
use crate::sql::{Diagnostic, Span};

impl Parser<'_> {
    /// A name and what follows in parentheses.
    pub(super) fn call(&mut self) -> Parsed<ExprKind> {
        let name = self.name()?;
        // A name in quotes is never special.
        let word = self.text(self.token(self.position - 1)).to_ascii_uppercase();
        if word == "EXISTS" {
            return self.subquery().map(ExprKind::Exists);
        }
        self.expect("(")?;
        match word.as_str() {
            "CAST" => self.cast(),
            "EXTRACT" => self.extract(name.span),
            "CURRENT_TIMESTAMP" => self.expect(")").map(|()| call("now", name.span, Vec::new())),
            "POSITION" if self.has_own_word("IN") => self.position_in(name.span),
            "SUBSTRING" if self.has_own_word("FROM FOR") => self.substring(name.span),
            "TRIM" if self.has_own_word("FROM") => self.trim(name.span),
            _ => self.ordinary_call(name),
        }
    }

    /// Whether one of `words` stands directly in the parentheses that were just opened, before any
    /// comma.
    fn has_own_word(&self, words: &str) -> bool {
        let mut position = self.position;
        while self.token(position).kind != Kind::End && !self.has_any(position, ") ,") {
            if self.has_any(position, words) && !self.has_any(position - 1, "DISTINCT .") {
                return true;
            }
            position = self.closers.get(&position).unwrap_or(&position) + 1;
        }
        false
    }

    fn cast(&mut self) -> Parsed<ExprKind> {
        let operand = self.expr()?;
        self.expect("AS")?;
        let cast = self.cast_of(operand)?;
        self.expect(")").map(|()| cast)
    }

    fn extract(&mut self, span: Span) -> Parsed<ExprKind> {
        let field = self.foreign_name()?;
        self.expect("FROM")?;
        let args = vec![literal(field.key(), field.span), self.expr()?];
        self.expect(")").map(|()| call("date_part", span, args))
    }

    fn position_in(&mut self, span: Span) -> Parsed<ExprKind> {
        let needle = self.expr_above(Precedence::Membership)?;
        self.expect("IN")?;
        let args = vec![self.expr()?, needle];
        self.expect(")").map(|()| call("strpos", span, args))
    }

    fn substring(&mut self, span: Span) -> Parsed<ExprKind> {
        let mut args = vec![self.expr()?];
        args.push(self.clause("FROM", Self::expr)?.unwrap_or_else(|| literal(1, span)));
        args.extend(self.clause("FOR", Self::expr)?);
        self.expect(")").map(|()| call("substring", span, args))
    }

    fn trim(&mut self, span: Span) -> Parsed<ExprKind> {
        let sides = [("BOTH", "trim"), ("LEADING", "ltrim"), ("TRAILING", "rtrim")];
        let function = self.eat_one_of(&sides).unwrap_or("trim");
        let characters = (!self.at("FROM")).then(|| self.expr()).transpose()?;
        self.expect("FROM")?;
        let mut args = vec![self.expr()?];
        args.extend(characters);
        self.expect(")").map(|()| call(function, span, args))
    }

    fn ordinary_call(&mut self, name: Name) -> Parsed<ExprKind> {
        let mut call = plain_call(name, Vec::new());
        call.star = self.eat("*");
        if self.is_in_match && call.name.is("count") && self.has(self.position + 1, ". * )") {
            // Every row of a pattern's variable has `at`, and this of it is never NULL.
            let (table, span) = (Some(self.name()?), self.previous());
            let at = Expr { kind: ExprKind::Column { table, name: Name::new("at", span) }, span };
            call.args.push(Expr { kind: ExprKind::IsNull(at.into()), span });
            self.expect(". *")?;
        } else if !call.star && !self.at(")") {
            call.distinct = !self.eat("ALL") && self.eat("DISTINCT");
            call.args = self.list(Self::expr)?;
            call.order_by = self.list_clause("ORDER BY", Self::order_key)?;
        }
        self.expect(")")?;
        self.call_suffixes(&mut call).map(|()| ExprKind::Call(call))
    }

    fn call_suffixes(&mut self, call: &mut Call) -> Parsed<()> {
        if !call.star && self.eat("WITHIN GROUP") {
            call.args.insert(0, self.within_group()?);
        }
        if self.eat("FILTER (") {
            self.expect("WHERE")?;
            call.filter = Some(self.expr()?);
            self.expect(")")?;
        }
        if self.eat("OVER (") {
            call.over = Some(self.list_clause("PARTITION BY", Self::expr)?);
            call.frame = self.frame()?;
            self.expect(")")?;
        }
        Ok(())
    }

    fn within_group(&mut self) -> Parsed<Expr> {
        self.expect("( ORDER BY")?;
        let key = self.order_key()?;
        if key.descending {
            return Err(Diagnostic::error(self.previous(), "WITHIN GROUP cannot sort downwards")
                .with_help("leave out DESC, and ask for 1 minus the fraction"));
        }
        self.expect(")").map(|()| key.expr)
    }
}

fn plain_call(name: Name, args: Vec<Expr>) -> Box<Call> {
    Call::bare(name, args).into()
}

/// A call of `function`, for special syntax at `span` that means one.
pub(super) fn call(function: &str, span: Span, args: Vec<Expr>) -> ExprKind {
    ExprKind::Call(plain_call(Name::new(function, span), args))
}
