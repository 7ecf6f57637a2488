//! The definitions of tables and streams.

use transom_sdk::Interval;

use super::{Parsed, Parser};
use crate::sql::ast::{ColumnDef, Field, Name, RelationDef};
use crate::sql::{Diagnostic, Span};

impl Parser<'_> {
    pub(super) fn relation(&mut self, is_stream: bool) -> Parsed<RelationDef> {
        if self.at("AS") {
            let help = "a SELECT is named with `CREATE QUERY name AS`";
            return Err(self.expected("a list of columns").with_help(help));
        }
        let (start, mut primary_key) = (self.here(), Vec::new());
        let entries = self.tuple(|parser| parser.column_or_key(&mut primary_key))?;
        let columns: Vec<_> = entries.into_iter().flatten().collect();
        if columns.is_empty() {
            return Err(Diagnostic::error(self.since(start), "there must be at least one column"));
        }
        let (mut time_by, mut from_event, mut adapter, mut options) = (None, None, None, None);
        let mut home = None;
        while self.clause_once("TIME BY", &mut time_by, Self::time_by)?
            || self.clause_once("FROM EVENT", &mut from_event, Self::event_name)?
            || self.clause_once("USING", &mut adapter, Self::name)?
            || self.clause_once("AT", &mut home, Self::home)?
            || self.clause_once("WITH", &mut options, Self::options)?
        {}
        let options = options.unwrap_or_default();
        check(RelationDef {
            is_stream,
            columns,
            primary_key,
            time_by,
            from_event,
            adapter,
            home,
            options,
        })
    }

    fn column_or_key(&mut self, key: &mut Vec<Name>) -> Parsed<Option<ColumnDef>> {
        if self.at("CONSTRAINT") && self.has(self.position + 2, "PRIMARY KEY (") {
            self.position += 2;
        }
        let start = self.here();
        if !self.eat("PRIMARY KEY") {
            return self.column(key).map(Some);
        }
        set_key(key, self.tuple(Self::name)?, self.since(start)).map(|()| None)
    }

    fn column(&mut self, key: &mut Vec<Name>) -> Parsed<ColumnDef> {
        let Field { name, ty } = self.field()?;
        let (mut not_null, mut default, mut path) = (None, None, None);
        loop {
            let start = self.here();
            if self.begins("PRIMARY KEY")? {
                set_key(key, vec![name.clone()], self.since(start))?;
            } else if not_null.is_none() && self.begins("NOT NULL")? {
                not_null = Some(true);
            } else if not_null.is_none() && self.eat("NULL") {
                not_null = Some(false);
            } else if !self.clause_once("DEFAULT", &mut default, Self::expr)?
                && !self.clause_once("PATH", &mut path, |it| Ok((it.string()?, it.previous())))?
            {
                return Ok(ColumnDef { name, ty, not_null: not_null == Some(true), default, path });
            }
        }
    }

    fn time_by(&mut self) -> Parsed<(Name, Interval)> {
        Ok((self.name()?, self.clause("LATENESS", Self::duration_or_zero)?.unwrap_or_default()))
    }

    fn event_name(&mut self) -> Parsed<(Name, Name)> {
        let interface = self.name()?;
        self.expect(".")?;
        Ok((interface, self.any_name()?))
    }
}

fn set_key(key: &mut Vec<Name>, columns: Vec<Name>, span: Span) -> Parsed<()> {
    if !key.is_empty() {
        return Err(Diagnostic::error(span, "there can be only one primary key")
            .with_help("for a key of several columns, write `PRIMARY KEY (a, b)` after them"));
    }
    *key = columns;
    Ok(())
}

/// Refuses clauses that do not go together.
fn check(relation: RelationDef) -> Parsed<RelationDef> {
    let (name, message) = match &relation {
        RelationDef { is_stream: false, time_by: Some((column, _)), .. } => {
            (column, "only a STREAM can have TIME BY")
        }
        RelationDef { is_stream: false, from_event: Some((interface, _)), .. } => {
            (interface, "only a STREAM can come FROM EVENT")
        }
        RelationDef { from_event: Some(_), adapter: Some(adapter), .. } => {
            (adapter, "a stream comes either FROM EVENT or from an adapter, not from both")
        }
        RelationDef { home: Some(home), adapter: Some(adapter), .. }
            if !home.nodes.iter().any(|node| node.is("manager")) =>
        {
            (adapter, "what lives AT other nodes has its source in their rules, and not here")
        }
        _ => return Ok(relation),
    };
    Err(Diagnostic::error(name.span, message))
}
