//! Takes a relation's rows across a change of its definition, by the names of their columns.
//!
//! What has no place in the new definition is set aside: a whole row that does not fit, or the
//! values of a column that is gone. Each later change tries those again, so undoing an edit brings
//! them back.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Schema, Text, Type, Value, Zone};

use super::{Contents, Table, Tables};
use crate::catalog::fold_case;
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::engine::saved::{Coverage, Refill, RowSource, SetAside, TableDef};
use crate::expr::Env;

pub const SET_ASIDE_FOR: Duration = Duration::from_secs(30 * 86_400);

/// What a relation and some of its columns were called, in lower case.
#[derive(Debug, Clone, Default)]
pub struct Renames {
    pub relation: Option<Text>,
    /// Each old name with the new one.
    pub columns: Vec<(Text, Text)>,
}

impl Renames {
    pub fn is_empty(&self) -> bool {
        self.relation.is_none() && self.columns.is_empty()
    }

    /// Gives `schema` the new names, if it is that of the relation which is now called `key`.
    pub fn apply(&self, key: &Text, schema: &mut Arc<Schema>) {
        if fold_case(&schema.name) == *self.relation.as_ref().unwrap_or(key) {
            let schema = Arc::make_mut(schema);
            schema.name = key.clone();
            schema.columns.iter_mut().for_each(|it| it.name = self.column(&it.name));
        }
    }

    /// What the column that was called `old` is called now, in lower case.
    pub fn column(&self, old: &str) -> Text {
        let old = fold_case(old);
        match self.columns.iter().find(|(from, _)| *from == old) {
            Some((_, to)) => to.clone(),
            // Its name has gone to another column.
            None if self.columns.iter().any(|(_, to)| *to == old) => {
                format!("{old} (replaced)").into()
            }
            None => old,
        }
    }
}

/// What became of a relation's rows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Migration {
    pub kept: usize,
    /// The rows that were set aside whole.
    pub set_aside: usize,
    /// The rows that were kept, and of which some values were set aside.
    pub narrowed: usize,
    /// The rows that had been set aside, and are back.
    pub returned: usize,
    /// The rows in files that may or may not fit a column's new type. Only reading them would tell.
    pub unchecked: usize,
}

/// `changes` of the columns `from` as changes of `to`. What is missing or does not fit is NULL.
pub fn by_name<'a>(
    changes: Batch,
    from: impl IntoIterator<Item = &'a Text>,
    to: &Schema,
    zone: &Zone,
) -> Batch {
    convert(changes, from, to, |value, ty| value.convert(ty, zone).unwrap_or_default())
}

/// The same for rows that others have been shown. A value that does not fit stays as it is, so that
/// they know the row when it leaves.
pub fn as_shown<'a>(
    changes: Batch,
    from: impl IntoIterator<Item = &'a Text>,
    to: &Schema,
    zone: &Zone,
) -> Batch {
    convert(changes, from, to, |value, ty| {
        value.convert(ty, zone).unwrap_or_else(|_| value.clone())
    })
}

fn convert<'a>(
    changes: Batch,
    from: impl IntoIterator<Item = &'a Text>,
    to: &Schema,
    fit: impl Fn(&Value, Type) -> Value,
) -> Batch {
    let places = places(&from.into_iter().map(|name| fold_case(name)).collect::<Vec<_>>(), to);
    let convert = |row: &Row| -> Row {
        let values = places.iter().zip(&to.columns);
        values
            .map(|(place, it)| place.map_or(Value::Null, |place| fit(&row[place], it.ty)))
            .collect()
    };
    changes.iter().map(|(row, weight)| (convert(row), *weight)).collect()
}

/// Where each column of `schema` is among `columns`.
fn places(columns: &[Text], schema: &Schema) -> Vec<Option<usize>> {
    let names = schema.columns.iter().map(|column| fold_case(&column.name));
    names.map(|name| columns.iter().position(|other| *other == name)).collect()
}

impl Table {
    /// What tells one of its rows from the others.
    fn identity(&self, row: &Row) -> Row {
        match &self.contents {
            Contents::Table(rows) => rows.key().map_or_else(|| row.clone(), |key| pick(row, key)),
            Contents::Stream(_) => row[row.len() - 1..].into(),
        }
    }

    /// Takes in a row of other columns, and gives it as it now is, unless it does not fit.
    fn admit(&mut self, row: &Row, places: &[Option<usize>], env: &mut Env) -> Option<Row> {
        let values = places.iter().map(|place| place.map(|place| row[place].clone())).collect();
        let new = self.complete(values, env).ok()?;
        if self.definition.is_fixed
            || self.unfilled(&new).is_some()
            || self.conflict(&new).is_some()
            || (!self.schema().is_stream && self.check(&new, env).is_err())
        {
            return None;
        }
        let Contents::Stream(history) = &mut self.contents else {
            self.apply(&new, 1);
            return Some(new);
        };
        let new = extend(&new, &row[row.len() - 2..]);
        self.definition
            .retains(&new, env.now, &env.zone)
            .then(|| history.rows.push_back(new.clone()))?;
        Some(new)
    }
}

/// Whether `new` can be turned into `old` again.
fn is_lossless(new: &Value, old: &Value, zone: &Zone) -> bool {
    old.type_of().is_none_or(|ty| new.convert(ty, zone).is_ok_and(|back| back == *old))
}

impl Tables {
    pub fn has_set_aside(&self, key: &str) -> bool {
        self.set_aside.iter().any(|rows| rows.table.as_str() == key)
            || (self.archives.has(key) && !self.has_files(key))
    }

    pub fn discard_set_aside(&mut self) -> Option<(Text, usize)> {
        let (oldest, _) = self.set_aside.iter().enumerate().min_by_key(|(_, rows)| rows.until)?;
        let SetAside { table, rows, .. } = self.set_aside.remove(oldest);
        Some((table, rows.len()))
    }

    /// Gives a relation a definition, and the rows that fit of those that it had or had set aside.
    /// If that changes its shape, also gives the table as it was, which no one reads any longer.
    pub fn define(
        &mut self,
        definition: TableDef,
        renames: &Renames,
        env: &mut Env,
    ) -> (Migration, Option<Table>) {
        let key = fold_case(&definition.schema.name);
        let old_key = renames.relation.as_ref().unwrap_or(&key);
        let mut old = self.remove(old_key);
        let is_same = old.as_ref().is_some_and(|old| {
            old.definition.has_shape_of(&definition) && renames.columns.is_empty()
        });
        self.has_changed = true;
        if let Some(old) =
            old.take_if(|it| is_same && it.definition.retention == definition.retention)
        {
            let kept = copies(old.rows(env.now, &env.zone)).count();
            let kept = kept + self.archived_rows(&definition, env);
            self.insert(Table { definition, ..old });
            return (Migration { kept, ..Migration::default() }, None);
        }

        let mut table = Table { jumps: self.archives.jumps.clone(), ..Table::new(definition) };
        let mut migration = self.migrate(old.as_ref(), &mut table, (old_key, renames), env);
        let was = old.as_ref().map(|old| &old.definition);
        let covered = old.as_ref().map(|old| (&old.definition, &old.coverage));
        table.coverage = Coverage::after_edit(covered, env.now, &env.zone);
        self.migrate_archive(was, (&key, Some(&mut table)), renames, env, &mut migration);
        if let Some(old) = old.take_if(|_| is_same) {
            (table.readers, table.watchers) = (old.readers, old.watchers);
        }
        let has_history = migration.returned > 0;
        table.refill = Some((env.now, Refill { has_history, ..Refill::default() }));
        self.insert(table);
        (migration, old)
    }

    /// Removes a relation, and says how many rows it had. Unless `sets_aside`, they are deleted,
    /// together with any that were set aside before.
    pub fn drop(
        &mut self,
        key: &Text,
        sets_aside: bool,
        env: &mut Env,
    ) -> (Migration, Option<Table>) {
        let (old, mut migration) = (self.remove(key), Migration::default());
        self.has_changed = true;
        let was = old.as_ref().map(|old| &old.definition);
        match &old {
            _ if !sets_aside => {
                self.set_aside.retain(|rows| rows.table != *key);
                self.delete_archive(key, was);
            }
            Some(old) => {
                let mut nowhere = Table::new(TableDef { is_fixed: true, ..old.definition.clone() });
                migration = self.migrate(Some(old), &mut nowhere, (key, &Renames::default()), env);
                self.migrate_archive(was, (key, None), &Renames::default(), env, &mut migration);
            }
            None => {}
        }
        (migration, old)
    }

    fn migrate(
        &mut self,
        old: Option<&Table>,
        new: &mut Table,
        (old_key, renames): (&Text, &Renames),
        env: &mut Env,
    ) -> Migration {
        let (schema, key) = (new.schema().clone(), fold_case(&new.schema().name));
        let old = old.filter(|old| old.schema().is_stream == schema.is_stream);
        let names = old.into_iter().flat_map(|old| &old.schema().columns);
        let columns: Vec<_> = names.map(|column| renames.column(&column.name)).collect();
        let mut rows = old.map(|old| old.rows(env.now, &env.zone)).unwrap_or_default();
        if let Some(old) = old.filter(|_| schema.is_stream) {
            new.staged = by_name(old.staged.clone(), &columns, &schema, &env.zone);
        }
        // What the rules, the services or a query gave, they give again.
        match (&new.definition.source, schema.is_stream) {
            (RowSource::Services(_), _) => return Migration::default(),
            (RowSource::Query | RowSource::System, false) => {
                let rows = as_shown(rows, &columns, &schema, &env.zone);
                rows.iter().for_each(|(row, copies)| new.apply(row, *copies));
                return Migration::default();
            }
            _ if old.is_some_and(|old| old.definition.is_fixed) && new.definition.is_fixed => {
                rows.clear()
            }
            _ => {}
        }

        let is_own = |it: &mut SetAside| {
            (it.table == *old_key || it.table == key) && it.is_stream == schema.is_stream
        };
        let mut earlier: Vec<_> = self.set_aside.extract_if(.., is_own).collect();
        earlier.retain(|rows| rows.until > env.now);
        earlier.iter_mut().flat_map(|it| &mut it.columns).for_each(|it| *it = renames.column(it));
        let until = env.now.saturating_add(SET_ASIDE_FOR);
        let present =
            SetAside { table: key, is_stream: schema.is_stream, columns, rows: Vec::new(), until };
        let (mut groups, returning) = merge(present, old, copies(rows), earlier, &env.zone);

        let (mut migration, mut count) = (Migration::default(), old.map_or(0, Table::count));
        let first_returning = groups.len();
        groups.extend(returning);
        for (index, mut group) in groups.into_iter().enumerate() {
            let (places, is_returning) =
                (places(&group.columns, &schema), index >= first_returning);
            group.rows.retain_mut(|(row, identity)| {
                if let [.., Value::Timestamp(_), Value::Integer(number)] = row[..] {
                    count = count.max(number);
                }
                let Some(admitted) = new.admit(row, &places, env) else {
                    migration.set_aside += usize::from(!is_returning);
                    *identity = None;
                    return true;
                };
                *if is_returning { &mut migration.returned } else { &mut migration.kept } += 1;
                let pairs = (0..group.columns.len()).map(|column| {
                    let place = places.iter().position(|place| *place == Some(column));
                    (place.map_or(&Value::Null, |it| &admitted[it]), &row[column])
                });
                let is_whole = pairs.clone().all(|(new, old)| is_lossless(new, old, &env.zone));
                migration.narrowed += usize::from(!is_whole);
                *identity = Some(new.identity(&admitted));
                // Several conversions, each of which can be undone, may not be undone by one.
                !is_whole
                    || pairs
                        .into_iter()
                        .any(|(new, old)| old.type_of().is_some_and(|ty| new.type_of() != Some(ty)))
            });
            group.table = fold_case(&schema.name);
            self.set_aside.extend((!group.rows.is_empty()).then_some(group));
        }
        if let Contents::Stream(history) = &mut new.contents {
            history.rows.make_contiguous().sort_by(|a, b| a.last().cmp(&b.last()));
            history.count = count;
        }
        migration
    }
}

/// Gives the `rows` of the table `old` their values that were set aside `earlier`, and groups them
/// by their columns, the first group being like `plain`. Also gives the rows that were set aside whole.
fn merge(
    plain: SetAside,
    old: Option<&Table>,
    rows: impl Iterator<Item = Row>,
    mut earlier: Vec<SetAside>,
    zone: &Zone,
) -> (Vec<SetAside>, Vec<SetAside>) {
    let width = plain.columns.len();
    let (mut groups, mut rests) = (vec![plain.clone()], Map::<Row, Vec<(usize, Row)>>::default());
    let mut sources = Vec::new();
    for (index, group) in earlier.iter_mut().enumerate() {
        let more = group.columns.iter().filter(|name| !plain.columns.contains(name));
        let columns: Vec<_> = plain.columns.iter().chain(more).cloned().collect();
        let place = |name| group.columns.iter().position(|other| other == name);
        sources.push(columns.iter().map(place).collect::<Vec<_>>());
        groups.push(SetAside { columns, ..plain.clone() });
        for (row, identity) in group.rows.extract_if(.., |(_, identity)| identity.is_some()) {
            rests.entry(identity.unwrap_or_default()).or_default().push((index, row));
        }
    }
    for row in rows {
        let rest = old.and_then(|old| rests.get_mut(&old.identity(&row))?.pop());
        let Some((index, rest)) = rest else {
            groups[0].rows.push((row, None));
            continue;
        };
        let values = sources[index].iter().enumerate().map(|(column, place)| {
            match (row[..width].get(column), place.map(|place| &rest[place])) {
                // A value that was only converted goes back to what it was.
                (Some(now), Some(was)) if is_lossless(was, now, zone) && !now.is_null() => {
                    was.clone()
                }
                (now, was) => now.or(was).cloned().unwrap_or_default(),
            }
        });
        groups[index + 1].rows.push((values.chain(row[width..].iter().cloned()).collect(), None));
    }
    (groups, earlier)
}
