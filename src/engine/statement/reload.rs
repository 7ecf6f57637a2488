//! Makes the engine match a set of rules files, changing only what has changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use transom_sdk::Text;

use super::Checked;
use crate::catalog::{Connection, Entry, Key, Object, fold_case, noun};
use crate::engine::batch::negate;
use crate::engine::{Engine, Origin};
use crate::sql::ast::{ObjectKind, Statement, StatementKind};
use crate::sql::{self, Diagnostic};

/// What the rules files did beyond defining things, so that it is not done again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Deeds {
    /// The statements that are carried out once, such as a seeding `INSERT`.
    done: BTreeSet<Fingerprint>,
    /// For each table that holds exactly what the files say, the statements that say it.
    fills: BTreeMap<Key, Vec<Fingerprint>>,
    /// The services that the files admit or revoke, in lower case.
    judged: BTreeSet<Text>,
}

type Fingerprint = [u8; 32];

fn fingerprint(statement: &Statement) -> Fingerprint {
    Sha256::digest(statement.to_string()).into()
}

/// The table that a statement writes to.
fn written_table(statement: &Statement) -> Option<Key> {
    match &statement.kind {
        StatementKind::Insert(insert) => Some(Key::relation(&insert.table.text)),
        StatementKind::Update { table, .. } | StatementKind::Delete { table, .. } => {
            Some(Key::relation(&table.text))
        }
        _ => None,
    }
}

impl Deeds {
    fn of(statements: &[Statement], defined: &Engine) -> Self {
        let mut deeds = Self::default();
        let mut fixed = BTreeSet::new();
        for statement in statements {
            match &statement.kind {
                StatementKind::Create(_) | StatementKind::Drop { .. } => continue,
                StatementKind::Admit { service, .. } | StatementKind::Revoke { service } => {
                    _ = deeds.judged.insert(service.key())
                }
                StatementKind::Insert(insert) if insert.skip_conflicts.is_none() => {
                    fixed.extend(written_table(statement))
                }
                _ => {}
            }
            let fingerprint = fingerprint(statement);
            deeds.done.insert(fingerprint);
            if let Some(table) = written_table(statement) {
                deeds.fills.entry(table).or_default().push(fingerprint);
            }
        }
        let is_table = |key: &Key| {
            defined.catalog.get(key).is_some_and(|entry| entry.kind == ObjectKind::Table)
        };
        deeds.fills.retain(|table, _| fixed.contains(table) && is_table(table));
        deeds
    }
}

/// A copy of the engine that has been made to match the rules.
#[derive(Debug)]
pub struct Reload {
    engine: Engine,
    connections: Vec<(Option<usize>, Connection)>,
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
            connections: Vec::new(),
            changes: Vec::new(),
            remade: BTreeSet::new(),
            emptied: BTreeSet::new(),
        };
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

    /// What adapters must connect for all that is in the catalog.
    pub fn connections(&self) -> Vec<(Origin, Connection)> {
        let connection = |entry: &Entry| {
            let origin = if entry.is_from_file { Origin::RulesFile } else { Origin::Request };
            Some((
                origin,
                self.prepare_definition(&definition_of(entry).ok()?, origin).ok()?.connection?,
            ))
        };
        self.catalog
            .entries()
            .filter(|entry| entry.role().is_some())
            .filter_map(connection)
            .collect()
    }

    fn carry_out(&mut self, statement: &Statement) -> Checked<()> {
        self.execute(self.prepare(statement, Origin::RulesFile)?).map(drop)
    }

    fn count_rows(&self, key: &Key) -> i64 {
        let rows = self.tables.get(key.name()).map(|table| table.rows(self.now.time, self.zone()));
        rows.unwrap_or_default().iter().map(|(_, copies)| copies).sum()
    }
}

fn definition_of(entry: &Entry) -> Checked<Statement> {
    sql::parse(&entry.definition)?.pop().ok_or_else(|| {
        Diagnostic::error(sql::Span::default(), format!("`{}` has no definition", entry.name))
    })
}

fn title(entry: &Entry) -> String {
    format!("the {} `{}`", noun(entry.kind), entry.name)
}

impl Reload {
    /// What must be started, each with its statement, unless a request made it.
    pub fn connections(&self) -> &[(Option<usize>, Connection)] {
        &self.connections
    }

    /// What it does, with any state that it discards.
    pub fn changes(&self) -> &[String] {
        &self.changes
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
                let key = Key::new(create.definition.kind(), &create.name.text);
                let is_current = |entry: &Entry| {
                    entry.is_from_file
                        && !self.is_stale(entry)
                        && defined
                            .catalog
                            .get(&key)
                            .is_some_and(|wanted| wanted.definition == entry.definition)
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
        entry.uses.iter().any(|used| self.remade.contains(used))
    }

    /// Creates an object, whatever is in its place and whatever uses that.
    fn define(&mut self, index: Option<usize>, key: Key, statement: &Statement) -> Checked<()> {
        let prepared = self.engine.prepare_definition(
            statement,
            if index.is_some() { Origin::RulesFile } else { Origin::Request },
        )?;
        self.connections.extend(prepared.connection.clone().map(|connection| (index, connection)));
        let (old, rows) = (self.engine.catalog.get(&key).cloned(), self.engine.count_rows(&key));
        self.engine.execute(prepared)?;
        let Some(new) = self.engine.catalog.get(&key) else { return Ok(()) };
        let keeps_shape = old.as_ref().is_some_and(|old| old.can_become(new));
        self.changes.push(match old {
            None => format!("created {}", title(new)),
            Some(old) if old.kind == ObjectKind::Query => {
                format!("replaced {}, discarding its windows and timers", title(&old))
            }
            Some(old) if !keeps_shape && rows > 0 && old.kind != ObjectKind::VirtualTable => {
                format!("replaced {}, discarding its {rows} rows", title(&old))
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
                let remade = definition_of(&entry).and_then(|statement| {
                    self.define(None, Key::new(entry.kind, &entry.name), &statement)
                });
                remade.map_err(|error| in_the_way(&entry, &error.message))?;
            }
        }
        Ok(())
    }

    fn drop_undefined(&mut self, defined: &Engine) -> Checked<()> {
        let key = |entry: &Entry| Key::new(entry.kind, &entry.name);
        for entry in self
            .in_order(|entry| entry.is_from_file && defined.catalog.get(&key(entry)).is_none())
            .iter()
            .rev()
        {
            if let Some(user) = self.engine.catalog.users(&key(entry)).next() {
                return Err(in_the_way(user, &format!("it uses {}", title(entry))));
            }
            self.changes.push(match (&entry.object, self.engine.count_rows(&key(entry))) {
                _ if entry.kind == ObjectKind::Query => {
                    format!("dropped {}, discarding its windows and timers", title(entry))
                }
                (Object::Relation(_), rows @ 1..) => {
                    format!("dropped {}, discarding its {rows} rows", title(entry))
                }
                _ => format!("dropped {}", title(entry)),
            });
            self.engine.drop_object(&key(entry));
            self.connections.retain(|(_, connection)| {
                Some(connection.role()) != entry.role()
                    || fold_case(&connection.name) != fold_case(&entry.name)
            });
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
