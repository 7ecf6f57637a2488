//! What can stand in the way of a `CREATE` or a `DROP`: a name that is taken, or an object in use.

use super::define::definition_text;
use super::{Checked, Command, Prepared};
use crate::catalog::{Entry, Key, Kind, Object, Relation, fold_case, noun};
use crate::engine::{Engine, Origin};
use crate::sql::Diagnostic;
use crate::sql::ast::{self, IfExists, Name, ObjectKind};

impl Engine {
    pub(super) fn prepare_create(
        &self,
        create: &ast::Create,
        statement: &ast::Statement,
        origin: Origin,
    ) -> Checked<Prepared> {
        let name = &create.name;
        if let Some(prepared) = self.prepare_around_aql(create, statement, origin)? {
            return Ok(prepared);
        }
        let Some(old) = self.catalog.get(&Key::new(create.definition.kind(), &name.text)) else {
            return self.prepare_definition(statement, origin);
        };
        match create.if_exists {
            IfExists::Skip => Ok(Command::Nothing.into()),
            IfExists::Fail => Err(taken(name, old)),
            IfExists::Replace
                if old.definition == definition_text(create) && !self.has_failed(old) =>
            {
                Ok(Command::Nothing.into())
            }
            IfExists::Replace => {
                let prepared = self.prepare_definition(statement, origin)?;
                if let Command::Create(creation) = &prepared.command {
                    self.check_replacement(old, &creation.entry, name)?;
                }
                Ok(prepared)
            }
        }
    }

    pub(super) fn has_failed(&self, entry: &Entry) -> bool {
        entry.kind == ObjectKind::Query
            && self.named_queries.get(&fold_case(&entry.name)).is_some_and(Result::is_err)
    }

    /// What others use can be replaced only by something that is the same to them.
    pub(super) fn check_replacement(&self, old: &Entry, new: &Entry, name: &Name) -> Checked<()> {
        if old.kind != new.kind {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` is a {}, not a {}", old.name, noun(old.kind), noun(new.kind)),
            )
            .with_help("DROP it first"));
        }
        let key = Key::new(old.kind, &old.name);
        if self.catalog.upstream(&new.uses).contains(&key) {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` would depend on itself", name.text),
            ));
        }
        if old.can_become(new) {
            Ok(())
        } else {
            self.refuse_if_used(&key, name, "replaced by something of another shape")
        }
    }

    pub(super) fn refuse_if_used(&self, key: &Key, name: &Name, fate: &str) -> Checked<()> {
        let users: Vec<_> = self
            .catalog
            .users(key)
            .map(|user| format!("the {} `{}`", noun(user.kind), user.name))
            .collect();
        match users.is_empty() {
            true => Ok(()),
            false => Err(Diagnostic::error(
                name.span,
                format!("`{}` cannot be {fate}: it is used by {}", name.text, users.join(", ")),
            )
            .with_help("drop what uses it first")),
        }
    }

    pub(super) fn prepare_drop(
        &self,
        kind: ObjectKind,
        if_exists: bool,
        name: &Name,
    ) -> Checked<Command> {
        if let Some(aql) = self.catalog.aql(&name.text).filter(|_| kind == ObjectKind::Query) {
            return self.prepare_drop_of_aql(aql, name);
        }
        let key = Key::new(kind, &name.text);
        if if_exists && self.catalog.get(&key).is_none() {
            return Ok(Command::Nothing);
        }
        let entry = self.catalog.find(kind, name)?;
        if matches!(entry.object, Object::Relation(Relation { kind: Kind::System, .. })) {
            return Err(Diagnostic::error(name.span, "a system table cannot be dropped"));
        }
        if entry.kind != kind && (entry.kind, kind) != (ObjectKind::VirtualTable, ObjectKind::Table)
        {
            return Err(Diagnostic::error(
                name.span,
                format!("`{}` is a {}, not a {}", entry.name, noun(entry.kind), noun(kind)),
            )
            .with_help(format!("write DROP {}", entry.kind.keywords())));
        }
        self.refuse_if_sink(&key, name)?;
        self.refuse_if_used(&key, name, "dropped")?;
        Ok(Command::Drop(key))
    }
}

pub(super) fn taken(name: &Name, old: &Entry) -> Diagnostic {
    let article = if old.kind == ObjectKind::Aql { "an" } else { "a" };
    let message = format!("there is already {article} {} called `{}`", noun(old.kind), old.name);
    Diagnostic::error(name.span, message)
        .with_help("choose another name, or write CREATE OR REPLACE")
}
