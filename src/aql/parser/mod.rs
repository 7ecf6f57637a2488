//! Reads the shape of the graph. The other files read what stands between an operator's brackets.

mod operator;
mod phrase;

pub use operator::{BUILT_IN, check_recurrence};
use phrase::Phrase;

use super::Checked;
use super::lexer::{Kind, Token, tokenize};
use super::syntax::{Query, Script, Source, SourceKind, Step};
use crate::catalog::fold_case;
use crate::sql::ast::{Aql, Name};
use crate::sql::{self, Diagnostic, Span};

const MAX_BYTES: usize = 256 << 10;

pub fn parse(written: &Aql) -> Checked<Script> {
    let Aql { text, span, .. } = written;
    if text.len() > MAX_BYTES {
        let message = format!("this AQL is too long: the limit is {} KiB", MAX_BYTES >> 10);
        let quote = Span { start: span.start - written.quote.len(), end: span.start };
        return Err(Diagnostic::error(quote, message).with_help("make several queries of it"));
    }
    let tokens = tokenize(text, span.start)?;
    let end = Span { start: span.end, end: span.end + written.quote.len() };
    let mut parser = Parser { rest: &tokens, previous: end, end };
    let words = tokens.iter().filter_map(Token::name).map(|name| fold_case(&name.text)).collect();
    let mut script = Script { words, ..Script::default() };
    loop {
        while parser.eat(";") {}
        match parser.rest {
            [] if !script.queries.is_empty() => return Ok(script),
            [first, second, ..] if first.is("OPERATOR") && second.name().is_some() => {
                script.operators.push(parser.definition()?);
            }
            _ => script.queries.push(parser.whole_query()?),
        }
        if !parser.rest.is_empty() && !parser.at(";") {
            return Err(parser.expected("`,`, `;` or the end"));
        }
    }
}

struct Parser<'t, 'a> {
    rest: &'t [Token<'a>],
    previous: Span,
    end: Span,
}

impl<'a> Parser<'_, 'a> {
    fn here(&self) -> Span {
        self.rest.first().map_or(self.end, |token| token.span)
    }

    fn at(&self, text: &str) -> bool {
        self.rest.first().is_some_and(|token| token.is(text))
    }

    fn skip(&mut self, count: usize) {
        self.previous = self.rest[count - 1].span;
        self.rest = &self.rest[count..];
    }

    fn eat(&mut self, text: &str) -> bool {
        self.at(text).then(|| self.skip(1)).is_some()
    }

    fn expect(&mut self, text: &str, what: &str) -> Checked<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(what)) }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        phrase::expected(what, self.rest.first(), self.end)
    }

    fn name(&mut self, what: &str) -> Checked<Name> {
        let name = self.rest.first().and_then(Token::name).ok_or_else(|| self.expected(what))?;
        self.skip(1);
        Ok(name)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn alias(&mut self) -> Checked<Option<Name>> {
        self.eat("AS").then(|| self.name("a name")).transpose()
    }

    /// What stands between the bracket that comes next and its partner.
    fn bracketed(&mut self) -> Checked<Phrase<'a>> {
        let unclosed = || Diagnostic::error(self.here(), "this bracket is never closed");
        let close = phrase::partner(self.rest).ok_or_else(unclosed)?;
        let inside = Phrase::new(&self.rest[1..close], self.here().to(self.rest[close].span));
        self.skip(close + 1);
        Ok(inside)
    }

    /// `OPERATOR name = fragment`
    fn definition(&mut self) -> Checked<(Name, Vec<Step>)> {
        self.skip(1);
        let name = self.name("a name")?;
        if operator::is_built_in(&name) {
            let message = format!("`{}` is a built-in operator", name.text);
            return Err(Diagnostic::error(name.span, message).with_help("choose another name"));
        }
        self.expect("=", "`=`")?;
        Ok((name, self.fragment()?))
    }

    fn whole_query(&mut self) -> Checked<Query> {
        let (sources, steps) = self.body(0)?;
        self.expect(":", "`,`, or `:` and the sinks")?;
        Ok(Query { sources, steps, sinks: self.list(|parser| parser.name("a sink"))? })
    }

    fn subquery(&mut self, depth: usize) -> Checked<Query> {
        if depth * sql::QUERY_DEPTH > sql::MAX_DEPTH {
            return Err(sql::too_deep(self.previous).with_help("a subquery is three levels"));
        }
        let (sources, steps) = self.body(depth)?;
        let has_sinks = self.eat(":") && !self.at(")");
        let sinks = if has_sinks { self.list(|parser| parser.name("a sink"))? } else { Vec::new() };
        self.expect(")", "`,` or `)`")?;
        Ok(Query { sources, steps, sinks })
    }

    fn body(&mut self, depth: usize) -> Checked<(Vec<Source>, Vec<Step>)> {
        let sources = self.list(|parser| parser.source(depth))?;
        self.expect(":", "`,`, or `:` and the operators")?;
        Ok((sources, self.fragment()?))
    }

    fn source(&mut self, depth: usize) -> Checked<Source> {
        let start = self.here();
        let kind = match self.eat("(") {
            true => SourceKind::Subquery(self.subquery(depth + 1)?),
            false => SourceKind::Stream(self.stream_name()?),
        };
        let span = start.to(self.previous);
        let window = self.at("[").then(|| operator::window(&self.bracketed()?)).transpose()?;
        Ok(Source { kind, window, alias: self.alias()?, span })
    }

    /// `name` or `sys.name`
    fn stream_name(&mut self) -> Checked<Name> {
        let first = self.name("a stream or a subquery")?;
        if !self.eat(".") {
            return Ok(first);
        }
        let second = self.name("a name")?;
        Ok(Name::new(format!("{}.{}", first.text, second.text), first.span.to(second.span)))
    }

    /// The report's grammar has a comma before the first operator and after the last.
    fn fragment(&mut self) -> Checked<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            while self.eat(",") {}
            if self.rest.is_empty() || [":", ")", ";"].iter().any(|end| self.at(end)) {
                return Ok(steps);
            }
            steps.push(self.step()?);
            if !self.at(",") {
                return Ok(steps);
            }
        }
    }

    fn step(&mut self) -> Checked<Step> {
        let mut port = None;
        if let [Token { kind: Kind::Port(number), span, .. }, ..] = *self.rest {
            port = Some((number, span));
            self.skip(1);
            self.expect(".", "`.` and an operator")?;
        }
        let name = self.name("an operator")?;
        if !self.at("(") {
            let help = "a query is `sources : Operator(…), … : sinks`";
            return Err(self.expected("`(`").with_help(help));
        }
        let operator = operator::operator(&name, &self.bracketed()?)?;
        Ok(Step { port, operator, name, alias: self.alias()? })
    }
}
