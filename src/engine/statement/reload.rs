//! Makes the engine match a set of rules files, changing only what has changed.

use std::collections::BTreeSet;

use super::Checked;
use super::deeds::{Deeds, fingerprint, written_table};
use super::define::{Creation, Work};
use crate::catalog::{Entry, Key, Object, noun};
use crate::engine::batch::negate;
use crate::engine::{Engine, Origin};
use crate::sql::ast::{ObjectKind, Statement, StatementKind};
use crate::sql::{self, Diagnostic};

/// A copy of the engine that has been made to match the rules.
#[derive(Debug)]
pub struct Reload {
    pub(super) engine: Engine,
    /// What has been created or replaced.
    pub(super) redefined: BTreeSet<Key>,
    changes: Vec<String>,
    /// What is new or has another shape, so that whatever uses it must be made again.
    remade: BTreeSet<Key>,
    /// The tables that have been emptied to be filled again.
    emptied: BTreeSet<Key>,
}

#[derive(Debug)]
pub struct ReloadError {
    /// The statement at fault, unless it is something that a request made.
    pub statement: Option<usize>,
    pub diagnostic: Diagnostic,
}

impl Engine {
    /// Works out what it takes to match the rules files that hold `statements`, and changes nothing.
    pub fn plan_reload(&self, statements: &[Statement]) -> Result<Reload, ReloadError> {
        let at =
            |index: usize| move |diagnostic| ReloadError { statement: Some(index), diagnostic };
        let mut defined = Self::new(self.zone().clone(), self.now.time, "");
        for (index, statement) in statements.iter().enumerate() {
            if matches!(statement.kind, StatementKind::Create(_) | StatementKind::Drop { .. }) {
                defined.carry_out(statement).map_err(at(index))?;
            }
        }
        let deeds = Deeds::of(statements, &defined);
        let mut reload = Reload {
            engine: self.clone(),
            redefined: BTreeSet::new(),
            changes: Vec::new(),
            remade: BTreeSet::new(),
            emptied: BTreeSet::new(),
        };
        reload.renew_system_tables(&defined);
        reload.undo_deeds(&self.deeds, &deeds, statements);
        for (index, statement) in statements.iter().enumerate() {
            reload.follow(index, statement, &defined, [&self.deeds, &deeds]).map_err(at(index))?;
        }
        reload
            .remake_requested()
            .and_then(|()| reload.drop_undefined(&defined))
            .map_err(|diagnostic| ReloadError { statement: None, diagnostic })?;
        if reload.changes.is_empty() && deeds != self.deeds {
            reload.changes.push("the rules' statements have changed".to_owned());
        }
        reload.engine.deeds = deeds;
        Ok(reload)
    }

    /// Takes the place of the engine that it was planned for, in the same open instant.
    pub fn apply_reload(&mut self, reload: Reload) {
        *self = reload.engine;
    }

    fn carry_out(&mut self, statement: &Statement) -> Checked<()> {
        self.execute(self.prepare(statement, Origin::RulesFile)?).map(drop)
    }

    fn count_rows(&self, key: &Key) -> i64 {
        let rows = self.tables.get(key.name()).map(|table| table.rows(self.now.time, self.zone()));
        rows.unwrap_or_default().iter().map(|(_, copies)| copies).sum()
    }
}

pub(super) fn definition_of(entry: &Entry) -> Checked<Statement> {
    sql::parse(&entry.definition)?.pop().ok_or_else(|| {
        Diagnostic::error(sql::Span::default(), format!("`{}` has no definition", entry.name))
    })
}

fn count(rows: i64) -> String {
    if rows == 1 { "one row".to_owned() } else { format!("{rows} rows") }
}

fn title(entry: &Entry) -> String {
    format!("the {} `{}`", noun(entry.kind), entry.name)
}

impl Reload {
    /// What it does, with any state that it discards.
    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    /// Brings in the system tables that this version has added or changed.
    fn renew_system_tables(&mut self, defined: &Engine) {
        for entry in defined.catalog.entries().filter(|entry| entry.definition.is_empty()) {
            let key = Key::new(entry.kind, &entry.name);
            if !self.engine.catalog.get(&key).is_some_and(|old| old.can_become(entry)) {
                self.engine.create(Creation { entry: entry.clone(), work: Work::Nothing });
                self.changes.push(format!("renewed {}, as this version defines it", title(entry)));
                self.remade.insert(key);
            }
        }
        if !self.remade.is_empty() {
            self.engine.show_all_services();
            self.engine.take_census();
        }
    }

    /// Takes back what the files did and no longer say.
    fn undo_deeds(&mut self, old: &Deeds, new: &Deeds, statements: &[Statement]) {
        for service in old.judged.difference(&new.judged) {
            self.engine.services.verdicts.remove(service);
            self.engine.update_service(service, |_| ());
            self.changes.push(format!("the rules no longer admit or revoke `{service}`"));
        }
        let written: BTreeSet<_> = statements.iter().filter_map(written_table).collect();
        for table in old.fills.keys().filter(|table| !new.fills.contains_key(table)) {
            self.engine.catalog.set_fixed(table.name(), false);
            if !written.contains(table) {
                self.empty(table);
            }
        }
    }

    fn empty(&mut self, key: &Key) {
        let (now, zone) = (self.engine.now.time, self.engine.zone().clone());
        let Some(table) =
            self.engine.table_to_change(key.name()).filter(|_| self.emptied.insert(key.clone()))
        else {
            return;
        };
        let rows = table.rows(now, &zone);
        negate(&rows).for_each(|(row, weight)| table.stage(row, weight));
        if !rows.is_empty() {
            self.changes
                .push(format!("`{}` now holds the rows that the rules give it", table.schema.name));
        }
    }

    fn follow(
        &mut self,
        index: usize,
        statement: &Statement,
        defined: &Engine,
        [old, new]: [&Deeds; 2],
    ) -> Checked<()> {
        let table = written_table(statement);
        let is_remade = table.as_ref().is_some_and(|table| self.remade.contains(table));
        let is_due = match (&statement.kind, table.filter(|table| new.fills.contains_key(table))) {
            (StatementKind::Create(create), _) => {
                for (_, sink) in self.engine.sinks_of(create)? {
                    self.follow(index, &sink, defined, [old, new])?;
                }
                let key = Key::new(create.definition.kind(), &create.name.text);
                let wanted = defined.catalog.get(&key).map(|wanted| &wanted.definition);
                let is_current = |entry: &Entry| {
                    // An earlier version may have printed the same statement in other words.
                    let reprinted = definition_of(entry).ok().map(|saved| saved.to_string());
                    entry.is_from_file && !self.is_stale(entry) && reprinted.as_ref() == wanted
                };
                return if self.engine.catalog.get(&key).is_some_and(is_current) {
                    Ok(())
                } else {
                    self.define(Some(index), key, statement)
                };
            }
            (
                StatementKind::Drop { .. }
                | StatementKind::Select(_)
                | StatementKind::Show(_)
                | StatementKind::Describe(_)
                | StatementKind::Explain(_),
                _,
            ) => false,
            (_, Some(table)) => {
                let is_due = is_remade || old.fills.get(&table) != new.fills.get(&table);
                if is_due {
                    self.empty(&table);
                }
                self.engine.catalog.set_fixed(table.name(), true);
                is_due
            }
            (_, None) => is_remade || !old.done.contains(&fingerprint(statement)),
        };
        if is_due { self.engine.carry_out(statement) } else { Ok(()) }
    }

    fn is_stale(&self, entry: &Entry) -> bool {
        (self.engine.has_failed(entry) && entry.is_from_file)
            || entry.uses.iter().any(|used| self.remade.contains(used))
    }

    /// Creates an object, whatever is in its place and whatever uses that.
    fn define(&mut self, index: Option<usize>, key: Key, statement: &Statement) -> Checked<()> {
        let prepared = self.engine.prepare_definition(
            statement,
            if index.is_some() { Origin::RulesFile } else { Origin::Request },
        )?;
        self.redefined.insert(key.clone());
        let (old, rows) = (self.engine.catalog.get(&key).cloned(), self.engine.count_rows(&key));
        let keepsake = self.engine.keepsake(&key);
        self.engine.execute(prepared)?;
        let Some(new) = &self.engine.catalog.get(&key).cloned() else { return Ok(()) };
        let keeps_shape = old.as_ref().is_some_and(|old| old.can_become(new));
        let is_carried =
            !keeps_shape && keepsake.is_some_and(|keepsake| self.engine.carry_over(&keepsake));
        self.changes.push(match old {
            None => format!("created {}", title(new)),
            Some(old) if old.kind == ObjectKind::Query => {
                format!("replaced {}, discarding its windows and timers", title(&old))
            }
            Some(old) if is_carried && rows > 0 => {
                format!("replaced {}, carrying over its {}", title(&old), count(rows))
            }
            Some(old) if !keeps_shape && rows > 0 && old.kind != ObjectKind::VirtualTable => {
                format!("replaced {}, discarding its {}", title(&old), count(rows))
            }
            Some(old) => format!("replaced {}", title(&old)),
        });
        if !keeps_shape {
            self.remade.insert(key);
        }
        Ok(())
    }

    /// The catalog's entries that `is_wanted` picks, each after those that it uses.
    fn in_order(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let catalog = &self.engine.catalog;
        let mut entries: Vec<_> = catalog
            .entries()
            .filter(|entry| !entry.definition.is_empty() && is_wanted(entry))
            .cloned()
            .collect();
        entries.sort_by_cached_key(|entry| catalog.upstream(&entry.uses).len());
        entries
    }

    /// Makes again what requests have built on something that has changed shape.
    fn remake_requested(&mut self) -> Checked<()> {
        for entry in self.in_order(|entry| !entry.is_from_file) {
            if self.is_stale(&entry) {
                if entry.is_part() {
                    self.give_way(&entry, "what it reads has changed")?;
                    continue;
                }
                let remade = self.remake(&entry);
                remade.or_else(|error| self.give_way(&entry, &error.message))?;
            }
        }
        Ok(())
    }

    fn remake(&mut self, entry: &Entry) -> Checked<()> {
        let key = Key::new(entry.kind, &entry.name);
        let mut statement = definition_of(entry)?;
        // A sink's SQL names the columns that its sources had, so it is compiled anew.
        if let Some(aql) = self.engine.catalog.maker(&key)
            && let StatementKind::Create(create) = definition_of(aql)?.kind
            && let Some((_, anew)) =
                self.engine.sinks_of(&create)?.into_iter().find(|it| it.0 == key)
        {
            statement = anew;
        }
        self.define(None, key, &statement)
    }

    /// What a request made refuses rules that it does not fit, unless it is only being watched, or
    /// is a manager's to make again.
    fn give_way(&mut self, entry: &Entry, why: &str) -> Checked<()> {
        let key = Key::new(entry.kind, &entry.name);
        if !(entry.is_live() || entry.is_part()) || self.engine.catalog.users(&key).next().is_some()
        {
            return Err(in_the_way(self.engine.catalog.maker(&key).unwrap_or(entry), why));
        }
        self.changes.push(format!("ended {}: {why}", title(entry)));
        self.engine.drop_object(&key);
        Ok(())
    }

    fn drop_undefined(&mut self, defined: &Engine) -> Checked<()> {
        let key = |entry: &Entry| Key::new(entry.kind, &entry.name);
        for entry in self
            .in_order(|entry| entry.is_from_file && defined.catalog.get(&key(entry)).is_none())
            .iter()
            .rev()
        {
            for user in self.engine.catalog.users(&key(entry)).cloned().collect::<Vec<_>>() {
                self.give_way(&user, &format!("it uses {}", title(entry)))?;
            }
            self.changes.push(match (&entry.object, self.engine.count_rows(&key(entry))) {
                _ if entry.kind == ObjectKind::Query => {
                    format!("dropped {}, discarding its windows and timers", title(entry))
                }
                (Object::Relation(_), rows @ 1..) => {
                    format!("dropped {}, discarding its {}", title(entry), count(rows))
                }
                _ => format!("dropped {}", title(entry)),
            });
            self.engine.drop_object(&key(entry));
        }
        Ok(())
    }
}

fn in_the_way(entry: &Entry, why: &str) -> Diagnostic {
    Diagnostic::error(
        sql::Span::default(),
        format!("{}, which a request made, does not fit the new rules: {why}", title(entry)),
    )
    .with_help(format!(
        "under the old rules, send DROP {} {}",
        entry.kind.keywords(),
        entry.name
    ))
}
