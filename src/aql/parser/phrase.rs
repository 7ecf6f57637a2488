//! Runs of tokens, and the ways to take them apart.

use crate::aql::Checked;
use crate::aql::lexer::{Kind, Token};
use crate::aql::syntax::Port;
use crate::sql::ast::Name;
use crate::sql::{Diagnostic, Span};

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
