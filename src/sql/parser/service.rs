//! The definitions of interfaces, virtual tables, services and discoveries.

use transom_sdk::Interval;

use super::{Parsed, Parser};
use crate::sql::Diagnostic;
use crate::sql::ast::*;

const CALLABLES: &[(&str, bool)] = &[("FUNCTION", false), ("ACTION", true)];

impl Parser<'_> {
    pub(super) fn service(&mut self, name: &Name) -> Parsed<Definition> {
        self.expect("IMPLEMENTS").map_err(|error| error.suggesting(&name.text, ["INTERFACE"]))?;
        let interface = self.name()?;
        let mut attributes = self.clause("ATTRIBUTES", Self::attributes)?;
        self.expect("USING")?;
        let (adapter, mut options) = (self.name()?, None);
        while self.clause_once("WITH", &mut options, Self::options)?
            || self.clause_once("ATTRIBUTES", &mut attributes, Self::attributes)?
        {}
        let (options, attributes) = (options.unwrap_or_default(), attributes.unwrap_or_default());
        Ok(Definition::Service { interface, adapter, options, attributes })
    }

    pub(super) fn discovery(&mut self) -> Parsed<Definition> {
        self.expect("IMPLEMENTS")?;
        let interface = self.name()?;
        let (adapter, options) = self.connection()?;
        Ok(Definition::Discovery { interface, adapter, options })
    }

    /// `{ member … }`, with or without `,` or `;` after each.
    fn members(&mut self, mut member: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        self.expect("{")?;
        while !self.eat("}") {
            member(self)?;
            self.eat_either(",", ";");
        }
        Ok(())
    }

    pub(super) fn interface(&mut self) -> Parsed<InterfaceDef> {
        let (mut functions, mut events) = (Vec::new(), Vec::new());
        self.members(|parser| {
            if let Some(is_action) = parser.eat_one_of(CALLABLES) {
                functions.push(parser.function_def(is_action)?);
            } else if parser.eat("EVENT") {
                events.push(parser.event_def()?);
            } else {
                return Err(parser.expected("`FUNCTION`, `ACTION`, `EVENT` or `}`"));
            }
            Ok(())
        })?;
        Ok(InterfaceDef { functions, events })
    }

    fn event_def(&mut self) -> Parsed<EventDef> {
        let name = self.any_name()?;
        let has_fields = self.eat(":") || self.at("(");
        let fields = if has_fields { self.tuple_or_unit(Self::field)? } else { Vec::new() };
        Ok(EventDef { name, fields })
    }

    /// `name(inputs) : (outputs)`
    fn signature<T>(&mut self, part: fn(&mut Self) -> Parsed<T>) -> Parsed<(Name, Vec<T>, Vec<T>)> {
        let (name, inputs) = (self.any_name()?, self.tuple_or_unit(part)?);
        if !self.eat(":") || self.at("( )") {
            let message = format!("`{}` needs at least one output", name.text);
            return Err(Diagnostic::error(self.since(name.span), message).with_help(
                "outputs follow in `: (…)`; a query makes the call by naming one of them",
            ));
        }
        Ok((name, inputs, self.tuple(part)?))
    }

    fn function_def(&mut self, is_action: bool) -> Parsed<FunctionDef> {
        let start = self.previous();
        let (name, inputs, outputs) = self.signature(Self::field)?;
        let (mut cache, mut timeout, mut retry, mut expire) = (None, None, None, None);
        let mut at_least_once = None;
        while self.clause_once("CACHE", &mut cache, |parser| parser.cache(is_action))?
            || self.clause_once("TIMEOUT", &mut timeout, Self::duration)?
            || self.clause_once("RETRY", &mut retry, Self::retry)?
            || self.clause_once("EXPIRE", &mut expire, Self::duration)?
            || self.clause_once("AT", &mut at_least_once, Self::is_at_least_once)?
        {}
        Ok(FunctionDef {
            name,
            is_action,
            inputs,
            outputs,
            cache,
            timeout,
            retry,
            expire,
            at_least_once: at_least_once.unwrap_or(false),
            span: self.since(start),
        })
    }

    fn cache(&mut self, is_action: bool) -> Parsed<Interval> {
        if is_action {
            return Err(Diagnostic::error(self.previous(), "an ACTION is never cached")
                .with_help("if it only reads, make it a FUNCTION"));
        }
        self.duration()
    }

    fn retry(&mut self) -> Parsed<u32> {
        let count = self.count()?;
        count.try_into().map_err(|_| Diagnostic::error(self.previous(), "this is too many retries"))
    }

    fn is_at_least_once(&mut self) -> Parsed<bool> {
        let at_least = self.eat_one_of(&[("LEAST", true), ("MOST", false)]);
        let at_least = at_least.ok_or_else(|| self.expected("`LEAST` or `MOST`"))?;
        self.expect("ONCE").map(|()| at_least)
    }

    pub(super) fn virtual_table(&mut self, name: &Name) -> Parsed<VirtualTableDef> {
        let columns = self.tuple(|parser| {
            let Field { name, ty } = parser.field()?;
            Ok(VirtualColumn { name, ty, is_virtual: parser.eat("VIRTUAL") })
        })?;
        self.eat(";");
        self.expect("BINDING PATTERNS")?;
        if let Some(other) = self.clause("FOR", Self::name)?.filter(|other| other != name) {
            let message = format!("expected this table's name, `{name}`, found `{other}`");
            return Err(Diagnostic::error(other.span, message));
        }
        self.expect("USING")?;
        let (interface, mut bindings) = (self.name()?, Vec::new());
        self.members(|parser| parser.binding().map(|binding| bindings.push(binding)))?;
        Ok(VirtualTableDef { columns, interface, bindings, home: self.clause("AT", Self::home)? })
    }

    fn binding(&mut self) -> Parsed<Binding> {
        let start = self.here();
        let is_action = self.eat_one_of(CALLABLES);
        let is_action = is_action.ok_or_else(|| self.expected("`FUNCTION`, `ACTION` or `}`"))?;
        let (function, inputs, outputs) = self.signature(Self::name)?;
        Ok(Binding { is_action, function, inputs, outputs, span: self.since(start) })
    }
}
