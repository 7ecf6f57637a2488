//! Cuts AQL into tokens. Signs that only SQL's expressions know pass a character at a time.

use super::Checked;
use super::syntax::Port;
use crate::sql::ast::Name;
use crate::sql::{Diagnostic, Span};

const PAIRS: [&str; 9] = ["&&", "||", "==", "=>", "=<", "<=", ">=", "!=", "!~"];

/// Any typographic quote closes any other of its family, since the report opens with `’`.
const TYPOGRAPHIC: [[char; 3]; 2] = [['‘', '’', '‚'], ['“', '”', '„']];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Word,
    /// With any unit that touches it.
    Number,
    Port(Port),
    /// It starts with this quote. Backticks make a name, and any other makes text.
    Quoted(char),
    Sign,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    /// Without its quotes.
    pub text: &'a str,
    /// Where `text` starts.
    offset: usize,
    pub span: Span,
}

impl<'a> Token<'a> {
    /// Whether it is this word or sign.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Sign) && self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Quoted(quote) if quote != '`')
    }

    /// What it says, with doubled quotes made single.
    pub fn value(&self) -> String {
        match self.kind {
            Kind::Quoted(quote) if quote.is_ascii() => {
                self.text.replace(&String::from_iter([quote; 2]), &quote.to_string())
            }
            _ => self.text.to_owned(),
        }
    }

    pub fn name(&self) -> Option<Name> {
        let is_name = matches!(self.kind, Kind::Word | Kind::Quoted('`')) && !self.text.is_empty();
        is_name.then(|| Name::new(self.value(), self.span))
    }

    /// The tokens between its quotes, if it is text, and otherwise itself.
    pub fn unquoted(&self) -> Checked<Vec<Token<'a>>> {
        match self.kind {
            Kind::Quoted(quote) if self.is_text() => {
                Lexer::new(self.text, self.offset, Some(quote)).tokens()
            }
            _ => Ok(vec![*self]),
        }
    }
}

/// The tokens of `text`, which starts `offset` bytes into its statement's source.
pub fn tokenize(text: &str, offset: usize) -> Checked<Vec<Token<'_>>> {
    Lexer::new(text, offset, None).tokens()
}

struct Lexer<'a> {
    rest: &'a str,
    /// Where the text ends.
    end: usize,
    /// The quote that the text stands in, and that is therefore doubled.
    within: Option<char>,
}

fn continues_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_quote(c: char) -> bool {
    matches!(c, '\'' | '"' | '`') || TYPOGRAPHIC.as_flattened().contains(&c)
}

impl<'a> Lexer<'a> {
    fn new(text: &'a str, offset: usize, within: Option<char>) -> Self {
        Self { rest: text, end: offset + text.len(), within }
    }

    fn tokens(mut self) -> Checked<Vec<Token<'a>>> {
        let mut tokens = Vec::new();
        loop {
            self.take_while(|c| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
            match self.rest.chars().next() {
                None => return Ok(tokens),
                Some(_) if self.rest.starts_with("--") => {
                    _ = self.take_while(|c| !"\r\n".contains(c))
                }
                Some(_) if self.rest.starts_with("/*") => {
                    let end =
                        self.rest[2..].find("*/").ok_or_else(|| self.unclosed("comment", 2))?;
                    self.take(end + 4);
                }
                Some(quote) if is_quote(quote) => tokens.push(self.quoted(quote)?),
                Some(first) => tokens.push(self.plain(first)),
            }
        }
    }

    fn offset(&self) -> usize {
        self.end - self.rest.len()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()))
    }

    fn unclosed(&self, what: &str, bytes: usize) -> Diagnostic {
        let span = Span { start: self.offset(), end: self.offset() + bytes };
        Diagnostic::error(span, format!("this {what} is never closed"))
    }

    fn digit_follows(&self) -> bool {
        self.rest.chars().nth(1).is_some_and(|c| c.is_ascii_digit())
    }

    fn plain(&mut self, first: char) -> Token<'a> {
        let (all, start) = (self.rest, self.offset());
        let kind = if first.is_ascii_digit() {
            self.take_while(continues_word);
            if self.rest.starts_with('.') && self.digit_follows() {
                self.take(1);
                self.take_while(continues_word);
            }
            Kind::Number
        } else if continues_word(first) {
            self.take_while(continues_word);
            Kind::Word
        } else if matches!(first, '$' | '#') && self.digit_follows() {
            self.take(1);
            let number = self.take_while(|c| c.is_ascii_digit()).parse().unwrap_or(usize::MAX);
            Kind::Port(if first == '$' { Port::Input(number) } else { Port::Output(number) })
        } else {
            let is_pair = PAIRS.iter().any(|pair| self.rest.starts_with(pair));
            self.take(if is_pair { 2 } else { first.len_utf8() });
            Kind::Sign
        };
        let span = Span { start, end: self.offset() };
        Token { kind, text: &all[..span.end - start], offset: start, span }
    }

    fn quoted(&mut self, quote: char) -> Checked<Token<'a>> {
        let doubled = String::from_iter([quote; 2]);
        let is_doubled = self.within == Some(quote) && self.rest.starts_with(&doubled);
        let width = if is_doubled { doubled.len() } else { quote.len_utf8() };
        let inside = &self.rest[width..];
        let length = match TYPOGRAPHIC.iter().find(|family| family.contains(&quote)) {
            _ if is_doubled => inside.find(&doubled),
            Some(family) => inside.find(*family),
            None => closing(inside, quote),
        };
        let (length, start) = (length.ok_or_else(|| self.unclosed("quote", width))?, self.offset());
        self.take(length + 2 * width);
        let span = Span { start, end: self.offset() };
        Ok(Token {
            kind: Kind::Quoted(quote),
            text: &inside[..length],
            offset: start + width,
            span,
        })
    }
}

/// Where the first `quote` is that is not doubled.
fn closing(text: &str, quote: char) -> Option<usize> {
    let mut from = 0;
    loop {
        let found = from + text[from..].find(quote)?;
        if !text[found + 1..].starts_with(quote) {
            return Some(found);
        }
        from = found + 2;
    }
}
