//! Runs of tokens, and the ways to take them apart.
//!
//! An expression is respelt as SQL and read by its parser, and then gets its own places back.

use crate::aql::Checked;
use crate::aql::lexer::{Kind, Token};
use crate::aql::syntax::Port;
use crate::sql::ast::{Expr, ExprKind, Name};
use crate::sql::{self, Diagnostic, Span};

#[derive(Clone)]
pub struct Phrase<'a> {
    pub tokens: Vec<Token<'a>>,
    /// Where its tokens are, or if it has none, where they are missing.
    pub span: Span,
}

/// `key = value`, `key.n = value` or `key.#n = value`
pub struct Setting<'a> {
    pub key: Name,
    pub number: Option<usize>,
    pub value: Phrase<'a>,
}

/// "Expected this, found that". `end` is the place if nothing was found.
pub fn expected(what: &str, found: Option<&Token>, end: Span) -> Diagnostic {
    let shown = match found {
        None => "nothing".to_owned(),
        Some(token) if token.is_text() => "text in quotes".to_owned(),
        Some(token) => format!("`{:.40}`", token.text),
    };
    Diagnostic::error(found.map_or(end, |it| it.span), format!("expected {what}, found {shown}"))
}

/// How a token changes the number of open brackets.
fn nesting(token: &Token) -> isize {
    isize::from(token.is("(") || token.is("[")) - isize::from(token.is(")") || token.is("]"))
}

/// Where the bracket is that closes the one with which `tokens` start.
pub fn partner(tokens: &[Token]) -> Option<usize> {
    let (first, mut open) = (tokens.first().filter(|first| nesting(first) > 0)?, 0);
    let close = tokens.iter().position(|token| {
        open += nesting(token);
        open == 0
    });
    close.filter(|close| first.is("(") == tokens[*close].is(")"))
}

impl<'a> Phrase<'a> {
    pub fn new(tokens: &[Token<'a>], place: Span) -> Self {
        let span = tokens.first().zip(tokens.last()).map(|(first, last)| first.span.to(last.span));
        Self { tokens: tokens.to_vec(), span: span.unwrap_or(place) }
    }

    pub fn part(&self, tokens: &[Token<'a>]) -> Self {
        Self::new(tokens, self.span)
    }

    pub fn is(&self, word: &str) -> bool {
        matches!(&self.tokens[..], [only] if only.is(word))
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(self.span, message)
    }

    /// What its own commas separate.
    pub fn items(&self) -> Vec<Self> {
        let mut open = 0;
        let items = self.tokens.split(|token| {
            open += nesting(token);
            open == 0 && token.is(",")
        });
        items.filter(|item| !item.is_empty()).map(|item| self.part(item)).collect()
    }

    /// What is inside, if it is all in one pair of brackets.
    pub fn inside(&self) -> Option<Self> {
        let close = partner(&self.tokens).filter(|close| close + 1 == self.tokens.len())?;
        Some(self.part(&self.tokens[1..close]))
    }

    /// What is inside, if it is all in one pair of quotes, and otherwise itself.
    pub fn unquoted(&self) -> Checked<Self> {
        match &self.tokens[..] {
            [only] => Ok(self.part(&only.unquoted()?)),
            _ => Ok(self.clone()),
        }
    }

    pub fn setting(&self) -> Option<Setting<'a>> {
        let (key, number, value) = match &self.tokens[..] {
            [key, equals, value @ ..] if equals.is("=") => (key, None, value),
            [key, dot, number, equals, value @ ..] if dot.is(".") && equals.is("=") => {
                let number = match number.kind {
                    Kind::Port(Port::Output(number)) => number,
                    _ => number.text.parse().ok()?,
                };
                (key, Some(number), value)
            }
            _ => return None,
        };
        Some(Setting { key: key.name()?, number, value: self.part(value) })
    }
}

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
