//! A script's lines and words, each with its place in the text.

use crate::sql::{Diagnostic, Span};

pub type Parsed<T> = Result<T, Diagnostic>;

/// A piece of the script: a line, what is left of one, or a word.
#[derive(Debug, Clone, Copy)]
pub struct Fragment<'a> {
    pub text: &'a str,
    pub start: usize,
}

/// `name=value`
#[derive(Debug, Clone, Copy)]
pub struct Pair<'a> {
    pub name: Fragment<'a>,
    pub value: Fragment<'a>,
}

/// A line that is neither blank nor a comment.
#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    /// Counted from 0.
    pub index: usize,
    pub indent: &'a str,
    pub rest: Fragment<'a>,
}

pub fn lines(source: &str) -> Vec<Line<'_>> {
    let (mut start, mut lines) = (0, Vec::new());
    for (index, text) in source.split_inclusive('\n').enumerate() {
        let (indent, rest) =
            Fragment { text, start }.split_at(text.len() - text.trim_start().len());
        let rest = Fragment { text: rest.text.trim_end(), ..rest };
        if !rest.is_exhausted() {
            lines.push(Line { index, indent: indent.text, rest });
        }
        start += text.len();
    }
    lines
}

impl Line<'_> {
    pub fn is_under(&self, other: &Self) -> bool {
        let depth = |line: &Self| line.indent.chars().map(|c| if c == '\t' { 8 } else { 1 }).sum();
        usize::gt(&depth(self), &depth(other))
    }
}

impl<'a> Fragment<'a> {
    pub fn span(self) -> Span {
        Span { start: self.start, end: self.start + self.text.len() }
    }

    pub fn error(self, message: impl ToString) -> Diagnostic {
        Diagnostic::error(self.span(), message.to_string())
    }

    pub fn is(self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn split_at(self, at: usize) -> (Self, Self) {
        let (before, after) = self.text.split_at(at);
        (Self { text: before, ..self }, Self { text: after, start: self.start + at })
    }

    /// Whether nothing is left but a comment.
    pub fn is_exhausted(self) -> bool {
        self.text.is_empty() || self.text.starts_with("--") || self.text.starts_with('#')
    }

    /// Takes the next word. Spaces within quotes or brackets do not end it, and a comma after it
    /// is dropped.
    pub fn word(&mut self) -> Parsed<Option<Self>> {
        if self.is_exhausted() {
            return Ok(None);
        }
        let (word, rest) = self.split_at(self.outside_quotes(char::is_whitespace)?);
        *self = rest.split_at(rest.text.len() - rest.text.trim_start().len()).1;
        Ok(Some(Self { text: word.text.strip_suffix(',').unwrap_or(word.text), ..word }))
    }

    pub fn peek(mut self) -> Option<Self> {
        self.word().ok().flatten()
    }

    /// Takes the next word if it is `keyword`.
    pub fn eat(&mut self, keyword: &str) -> bool {
        self.peek().is_some_and(|word| word.is(keyword)) && self.word().is_ok()
    }

    /// Takes the next word, which must be there.
    pub fn require(&mut self, what: &str) -> Parsed<Self> {
        self.word()?.ok_or_else(|| self.error(format!("expected {what}")))
    }

    /// Takes the words that are `wanted`, as one piece.
    pub fn take_while(&mut self, wanted: impl Fn(Self) -> bool) -> Option<Self> {
        let (all, mut end) = (*self, None);
        while let Some(word) = self.peek().filter(|word| wanted(*word)) {
            end = Some(word.span().end);
            _ = self.word();
        }
        end.map(|end| all.split_at(end - all.start).0)
    }

    /// Takes all the words that are left.
    pub fn words(&mut self) -> Parsed<Vec<Self>> {
        std::iter::from_fn(|| self.word().transpose()).collect()
    }

    /// Takes pairs, up to the end or to one of the words `until`.
    pub fn pairs(&mut self, until: &[&str]) -> Parsed<Vec<Pair<'a>>> {
        let mut pairs = Vec::new();
        while !self.peek().is_some_and(|word| until.iter().any(|end| word.is(end))) {
            let Some(word) = self.word()? else { break };
            let (name, value) = word.split_at(word.outside_quotes(|c| c == '=')?);
            if name.text.is_empty() || value.text.len() < 2 {
                let help = "put no space around `=`, and quotes around a value with a space in it";
                let error = word.error("expected name=value").with_help(help);
                return Err(error.suggesting(word.text, until));
            }
            pairs.push(Pair { name, value: value.split_at(1).1 });
        }
        Ok(pairs)
    }

    pub fn end(mut self) -> Parsed<()> {
        self.word()?.map_or(Ok(()), |word| Err(word.error("expected the end of the line")))
    }

    /// The text within its quotes, if it has any: JSON's double ones, or SQL's single ones.
    pub fn quoted(self) -> Parsed<Option<String>> {
        if self.text.starts_with('"') {
            let text = serde_json::from_str(self.text);
            return text.map(Some).map_err(|_| self.error("this is not a JSON string"));
        }
        if self.text.starts_with(['“', '‘', '„']) {
            return Err(self.error("these quotes are typographic; use straight ones"));
        }
        let inner = self.text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        Ok(inner.map(|inner| inner.replace("''", "'")))
    }

    /// The text, without any quotes.
    pub fn plain(self) -> Parsed<String> {
        Ok(self.quoted()?.unwrap_or_else(|| self.text.to_owned()))
    }

    /// Where the first `wanted` character outside quotes and brackets is, or else the length.
    fn outside_quotes(self, wanted: impl Fn(char) -> bool) -> Parsed<usize> {
        let (mut closers, mut previous) = (Vec::new(), '=');
        let mut chars = self.text.char_indices();
        while let Some((at, c)) = chars.next() {
            match (closers.last(), c) {
                (Some('"'), '\\') => _ = chars.next(),
                (Some(&closer), _) if closer == c => _ = closers.pop(),
                (Some('"' | '\''), _) => {}
                (None, _) if wanted(c) => return Ok(at),
                (_, '"') => closers.push('"'),
                // Elsewhere it is an apostrophe.
                (None, '\'') if matches!(previous, '=' | '\'') => closers.push('\''),
                (_, '[') => closers.push(']'),
                (_, '{') => closers.push('}'),
                _ => {}
            }
            previous = c;
        }
        match closers.last() {
            Some(closer) => Err(self.error(format!("a closing {closer} is missing"))),
            None => Ok(self.text.len()),
        }
    }
}
