//! Expressions are respelt as SQL and read by its parser, and then get their own places back.

use super::phrase::Phrase;
use crate::aql::Checked;
use crate::aql::lexer::{Kind, Token};
use crate::aql::syntax::Port;
use crate::sql::ast::{Expr, ExprKind};
use crate::sql::{self, Diagnostic, Span};

const RESPELT: [(&str, &str); 6] =
    [("&&", " AND "), ("||", " OR "), ("!", " NOT "), ("==", "="), ("=>", ">="), ("=<", "<=")];

/// An expression that may be all in quotes.
pub fn quotable(phrase: &Phrase) -> Checked<Expr> {
    expr(&phrase.unquoted()?)
}

pub fn expr(phrase: &Phrase) -> Checked<Expr> {
    if phrase.tokens.is_empty() {
        return Err(phrase.error("expected an expression"));
    }
    let respelt = Respelt::of(&phrase.tokens);
    let mut expr = sql::parse_expr(&respelt.text).map_err(|error| Diagnostic {
        span: respelt.place(error.span),
        message: error.message.replace("the end of the text", "nothing"),
        ..error
    })?;
    respelt.restore(&mut expr).map(|()| expr)
}

/// The name of an element, with or without that of its stream.
pub fn reference(phrase: &Phrase) -> Checked<Expr> {
    let found = expr(phrase)?;
    match found.kind {
        ExprKind::Column { .. } => Ok(found),
        _ => Err(phrase.error("expected the name of an element").with_help("compute it in a Map")),
    }
}

/// `a`, `(a, b)` or `'a, b'`
pub fn references(phrase: &Phrase) -> Checked<Vec<Expr>> {
    let list = phrase.unquoted()?;
    let items = list.inside().unwrap_or(list).items();
    items.iter().map(|item| reference(&item.unquoted()?)).collect()
}

struct Respelt {
    text: String,
    /// Where each token starts in `text`, and where it was written.
    places: Vec<(usize, Span)>,
}

impl Respelt {
    fn of(tokens: &[Token]) -> Self {
        let (mut text, mut places) = (String::new(), Vec::<(usize, Span)>::new());
        for token in tokens {
            if places.last().is_some_and(|(_, last)| last.end < token.span.start) {
                text.push(' ');
            }
            places.push((text.len(), token.span));
            let sign = RESPELT.iter().find(|(ours, _)| token.is(ours));
            text += &match token.kind {
                Kind::Port(Port::Input(number)) => format!(" \"${number}\""),
                Kind::Quoted('`') => format!("`{}`", token.text),
                Kind::Quoted(_) => format!("'{}'", token.value().replace('\'', "''")),
                _ => sign.map_or(token.text, |(_, sql)| sql).to_owned(),
            };
        }
        Self { text, places }
    }

    /// Where a part of `text` was written.
    fn place(&self, span: Span) -> Span {
        let at = |offset: usize| {
            let after = self.places.partition_point(|(start, _)| *start <= offset);
            self.places[after.saturating_sub(1)].1
        };
        at(span.start).to(at(span.end.saturating_sub(1).max(span.start)))
    }

    fn restore(&self, expr: &mut Expr) -> Checked<()> {
        expr.span = self.place(expr.span);
        match &mut expr.kind {
            ExprKind::Column { table, name } => {
                table.iter_mut().chain([name]).for_each(|it| it.span = self.place(it.span));
            }
            ExprKind::Call(call) => call.name.span = self.place(call.name.span),
            ExprKind::Any { .. } | ExprKind::Exists(_) | ExprKind::Subquery(_) => {
                return Err(Diagnostic::error(
                    expr.span,
                    "an expression of AQL cannot hold a SELECT",
                )
                .with_help("read the table in a SQL query, and use that query's stream here"));
            }
            _ => {}
        }
        expr.children_mut().into_iter().try_for_each(|child| self.restore(child))
    }
}
