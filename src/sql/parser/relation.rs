//! The definitions of tables and streams, and `ALTER`.

use transom_sdk::Interval;

use super::{Parsed, Parser};
use crate::sql::ast::{
    Alter, Alteration, ColumnDef, Constraint, ConstraintKind, Field, Name, ObjectKind, RelationDef,
};
use crate::sql::lexer::Kind;
use crate::sql::{Diagnostic, Span};

impl Parser<'_> {
    pub(super) fn relation(&mut self, is_stream: bool) -> Parsed<RelationDef> {
        if self.at("AS") {
            let help = "a SELECT is named with `CREATE QUERY name AS`";
            return Err(self.expected("a list of columns").with_help(help));
        }
        let (start, mut primary_key, mut constraints) = (self.here(), Vec::new(), Vec::new());
        let entries = self.tuple(|parser| parser.element(&mut primary_key, &mut constraints))?;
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
            constraints,
            time_by,
            from_event,
            adapter,
            home,
            options,
        })
    }

    /// A column, the primary key or a constraint.
    fn element(
        &mut self,
        key: &mut Vec<Name>,
        constraints: &mut Vec<Constraint>,
    ) -> Parsed<Option<ColumnDef>> {
        if let Some(constraint) = self.constraint(None)? {
            constraints.push(constraint);
            return Ok(None);
        }
        if self.at("CONSTRAINT") && self.has(self.position + 2, "PRIMARY KEY (") {
            self.position += 2;
        }
        let start = self.here();
        if !self.eat("PRIMARY KEY") {
            return self.column(key, constraints).map(Some);
        }
        set_key(key, self.tuple(Self::name)?, self.since(start)).map(|()| None)
    }

    /// A `CHECK` or a `UNIQUE`, if one starts here. It may stand after a `column`.
    fn constraint(&mut self, column: Option<&Name>) -> Parsed<Option<Constraint>> {
        let unique = if column.is_some() { "UNIQUE" } else { "UNIQUE (" };
        let start = self.position + if self.at("CONSTRAINT") { 2 } else { 0 };
        if !self.has(start, "CHECK (") && !self.has(start, unique) {
            return Ok(None);
        }
        let name = self.clause("CONSTRAINT", Self::any_name)?;
        let kind = match self.clause("CHECK", |parser| parser.parenthesized(Self::expr))? {
            Some(condition) => ConstraintKind::Check(condition),
            None => {
                self.expect("UNIQUE")?;
                let own = column.map(|column| Ok(vec![column.clone()]));
                ConstraintKind::Unique(own.unwrap_or_else(|| self.tuple(Self::name))?)
            }
        };
        Ok(Some(Constraint { name, kind }))
    }

    fn column(
        &mut self,
        key: &mut Vec<Name>,
        constraints: &mut Vec<Constraint>,
    ) -> Parsed<ColumnDef> {
        let Field { name, ty } = self.field()?;
        let (mut not_null, mut default, mut path, mut renamed_from) = (None, None, None, None);
        loop {
            let start = self.here();
            if let Some(constraint) = self.constraint(Some(&name))? {
                constraints.push(constraint);
            } else if self.begins("PRIMARY KEY")? {
                set_key(key, vec![name.clone()], self.since(start))?;
            } else if not_null.is_none() && self.begins("NOT NULL")? {
                not_null = Some(true);
            } else if not_null.is_none() && self.eat("NULL") {
                not_null = Some(false);
            } else if renamed_from.is_none() && self.at("RENAMED FROM") {
                renamed_from = self.clause("RENAMED FROM", Self::name)?;
            } else if !self.clause_once("DEFAULT", &mut default, Self::expr)?
                && !self.clause_once("PATH", &mut path, |it| Ok((it.string()?, it.previous())))?
            {
                return Ok(ColumnDef {
                    name,
                    ty,
                    not_null: not_null == Some(true),
                    default,
                    path,
                    renamed_from,
                });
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

    /// What follows `ALTER`.
    pub(super) fn alter(&mut self) -> Parsed<Box<Alter>> {
        let kinds = [("TABLE", ObjectKind::Table), ("STREAM", ObjectKind::Stream)];
        let kind = self.eat_one_of(&kinds).ok_or_else(|| {
            self.expected("TABLE or STREAM")
                .with_help("anything else is changed by CREATE OR REPLACE")
        })?;
        let name = self.table_name()?;
        let alterations = self.list(|parser| match parser.eat("ADD") {
            true => parser.additions(),
            false => parser.alteration().map(|it| vec![it]),
        })?;
        Ok(Box::new(Alter { kind, name, alterations: alterations.concat() }))
    }

    /// What follows `ADD`: a constraint, or a column with those that are written on it.
    fn additions(&mut self) -> Parsed<Vec<Alteration>> {
        self.eat("COLUMN");
        let (start, mut key, mut constraints) = (self.here(), Vec::new(), Vec::new());
        let column = self.element(&mut key, &mut constraints)?.map(Alteration::AddColumn);
        if !key.is_empty() {
            return Err(Diagnostic::error(
                self.since(start),
                "ALTER cannot change the primary key",
            )
            .with_help("write CREATE OR REPLACE TABLE, which keeps the rows"));
        }
        Ok(column
            .into_iter()
            .chain(constraints.into_iter().map(Alteration::AddConstraint))
            .collect())
    }

    fn alteration(&mut self) -> Parsed<Alteration> {
        let column = |parser: &mut Self| {
            parser.eat("COLUMN");
            parser.name()
        };
        if self.eat("RENAME TO") {
            self.name().map(Alteration::Rename)
        } else if self.eat("RENAME") {
            let from = column(self)?;
            self.expect("TO")?;
            Ok(Alteration::RenameColumn(from, self.name()?))
        } else if matches!(self.ahead(2).kind, Kind::Word | Kind::QuotedName)
            && self.eat("DROP CONSTRAINT")
        {
            self.any_name().map(Alteration::DropConstraint)
        } else if self.eat("DROP") {
            column(self).map(Alteration::DropColumn)
        } else if self.eat("SET") {
            self.options().map(Alteration::SetOptions)
        } else if self.eat("ALTER") {
            let name = column(self)?;
            if self.eat_either("TYPE", "SET DATA TYPE") {
                Ok(Alteration::SetType(name, self.ty()?))
            } else if self.eat("SET DEFAULT") {
                Ok(Alteration::SetDefault(name, Some(self.expr()?)))
            } else if self.eat("DROP DEFAULT") {
                Ok(Alteration::SetDefault(name, None))
            } else {
                let not_null = self.eat_one_of(&[("SET NOT NULL", true), ("DROP NOT NULL", false)]);
                let not_null = not_null
                    .ok_or_else(|| self.expected("TYPE, or SET or DROP of DEFAULT or NOT NULL"))?;
                Ok(Alteration::SetNotNull(name, not_null))
            }
        } else {
            Err(self.expected("ADD, DROP, RENAME, ALTER or SET"))
        }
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
