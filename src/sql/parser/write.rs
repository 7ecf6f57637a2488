//! The statements that write rows, and transactions of them.

use super::{Parsed, Parser};
use crate::sql::Diagnostic;
use crate::sql::ast::{
    Assignment, ConflictUpdate, Insert, OnConflict, Rewrite, Statement, StatementKind,
};
use crate::sql::lexer::Kind;

impl Parser<'_> {
    /// An `INSERT`, `UPDATE` or `DELETE`, if one starts here.
    pub(super) fn write(&mut self) -> Parsed<Option<Statement>> {
        let start = self.here();
        let kind = if self.eat("INSERT") {
            self.insert()
        } else if self.eat("UPDATE") {
            self.update()
        } else if self.eat("DELETE") {
            self.delete()
        } else {
            return Ok(None);
        }?;
        Ok(Some(Statement { kind, span: self.since(start) }))
    }

    pub(super) fn insert(&mut self) -> Parsed<StatementKind> {
        self.expect("INTO")?;
        let table = self.table_name()?;
        let alias = self.clause("AS", Self::name)?;
        let columns = if self.at_subquery() { Vec::new() } else { self.optional_names()? };
        let source = *self.query()?;
        let on_conflict = self.clause("ON CONFLICT", Self::on_conflict)?;
        Ok(StatementKind::Insert(Box::new(Insert { table, alias, columns, source, on_conflict })))
    }

    fn on_conflict(&mut self) -> Parsed<OnConflict> {
        let columns = self.optional_names()?;
        self.expect("DO")?;
        if self.eat("NOTHING") {
            return Ok(OnConflict { columns, update: None });
        } else if !self.eat("UPDATE") {
            return Err(self.expected("`NOTHING` or `UPDATE`"));
        }
        let (assignments, filter) = (self.assignments()?, self.clause("WHERE", Self::expr)?);
        Ok(OnConflict { columns, update: Some(ConflictUpdate { assignments, filter }) })
    }

    fn assignments(&mut self) -> Parsed<Vec<Assignment>> {
        self.expect("SET")?;
        self.list(|parser| {
            let column = parser.name()?;
            parser.expect("=")?;
            Ok((column, parser.expr()?))
        })
    }

    pub(super) fn update(&mut self) -> Parsed<StatementKind> {
        let table = self.table_name()?;
        let alias = if self.at("SET") { None } else { self.alias()? };
        let assignments = self.assignments()?;
        let from = self.list_clause("FROM", Self::table_ref)?;
        let filter = self.clause("WHERE", Self::expr)?;
        Ok(StatementKind::Update(Box::new(Rewrite { table, alias, assignments, from, filter })))
    }

    pub(super) fn delete(&mut self) -> Parsed<StatementKind> {
        self.expect("FROM")?;
        let (table, alias, assignments) = (self.table_name()?, self.alias()?, Vec::new());
        let from = self.list_clause("USING", Self::table_ref)?;
        let filter = self.clause("WHERE", Self::expr)?;
        Ok(StatementKind::Delete(Box::new(Rewrite { table, alias, assignments, from, filter })))
    }

    /// What follows `BEGIN`, up to and with its `COMMIT` or `ROLLBACK`.
    pub(super) fn transaction(&mut self) -> Parsed<StatementKind> {
        self.eat_either("TRANSACTION", "WORK");
        self.expect(";")?;
        let mut statements = Vec::new();
        loop {
            while self.eat(";") {}
            let endings = [("COMMIT", true), ("END", true), ("ROLLBACK", false)];
            if let Some(commits) = self.eat_one_of(&endings) {
                self.eat_either("TRANSACTION", "WORK");
                return Ok(StatementKind::Transaction { statements, commits });
            }
            let Some(statement) = self.write()? else {
                let help = match self.peek().kind {
                    Kind::End => "a transaction is sent whole, from its BEGIN to its COMMIT",
                    _ => "a transaction only writes rows; put other statements before or after it",
                };
                let mut error = self.expected("INSERT, UPDATE, DELETE or COMMIT");
                error.help.get_or_insert_with(|| help.into());
                return Err(error);
            };
            statements.push(statement);
            if self.peek().kind != Kind::End {
                self.expect(";")?;
            }
        }
    }

    /// The refusal of a `COMMIT` or `ROLLBACK` that stands alone.
    pub(super) fn stray_ending(&mut self) -> Parsed<StatementKind> {
        Err(Diagnostic::error(self.previous(), "there is no BEGIN before this")
            .with_help("a transaction is sent whole, from its BEGIN to its COMMIT"))
    }
}
