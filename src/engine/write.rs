//! Writing rows to tables and streams: all of them, or none.

use transom_sdk::{Column, Reading, Timestamp, Type, Value};

use super::table::Table;
use super::{Engine, Refusal, Row};
use crate::catalog::{Kind, Relation, fold_case};
use crate::expr::Env;

/// The changes of one message or statement to one table.
pub struct Writer<'a> {
    relation: &'a Relation,
    table: &'a mut Table,
    env: &'a mut Env,
    /// The time by the wall clock, which is the one that devices go by.
    wall: Timestamp,
    /// Why rows were left out of a `TIME BY` stream.
    problems: Vec<String>,
}

impl Engine {
    pub(super) fn write(&mut self, name: &str, readings: Vec<Reading>) -> Result<(), Refusal> {
        self.transact(name, |writer| {
            writer.table.staged.reserve(readings.len());
            readings.into_iter().try_for_each(|reading| match reading {
                Reading::Row(values) => writer.merge(values),
                Reading::Deletion(values) => writer.delete(&writer.conform(values)?),
                _ => Err("this kind of reading is not known".to_owned()),
            })
        })
    }

    /// Lets `write` change a table, and takes it all back if that fails.
    pub(super) fn transact<T>(
        &mut self,
        name: &str,
        write: impl FnOnce(&mut Writer<'_>) -> Result<T, String>,
    ) -> Result<T, Refusal> {
        let key = fold_case(name);
        if let Some(relation) = self.catalog.relation(&key).filter(|it| !it.home.is_also_here())
            && let Err(elsewhere) = self.check_at_hand(relation, Default::default())
        {
            return Err(Refusal(elsewhere.message));
        }
        self.table_to_change(&key);
        let (Some(relation), Some(table)) = (
            self.catalog.relation(&key).filter(|relation| relation.is_writable()),
            self.tables.get_mut(&key),
        ) else {
            return Err(Refusal(format!("`{name}` is not a table or a stream that takes rows")));
        };
        self.evaluator.env.now = self.now.time;
        let wall = self.clock.to_wall(self.now.time);
        let kept = table.staged.len();
        let mut writer =
            Writer { relation, table, env: self.evaluator.muted(), wall, problems: Vec::new() };
        let written = write(&mut writer).inspect_err(|_| writer.table.roll_back(kept));
        let (source, problems) = (relation.schema.name.clone(), writer.problems);
        let written = written.map_err(|why| Refusal(format!("`{source}`: {why}")))?;
        problems.into_iter().for_each(|problem| self.report(source.clone(), problem, false));
        Ok(written)
    }
}

impl Writer<'_> {
    fn columns(&self) -> &[Column] {
        &self.relation.schema.columns
    }

    /// Values as a row of the columns' types, whatever an adapter made of them.
    fn conform(&self, mut values: Vec<Option<Value>>) -> Result<Row, String> {
        if values.len() != self.columns().len() {
            return Err(format!(
                "a row has {} values for {} columns",
                values.len(),
                self.columns().len()
            ));
        }
        for (value, column) in values.iter_mut().zip(self.columns()) {
            match value {
                Some(Value::Float(x)) if column.ty == Type::Float => {
                    *value = Some(Value::float(*x))
                }
                Some(other) if other.type_of().is_some_and(|ty| ty != column.ty) => {
                    *other = std::mem::take(other)
                        .convert(column.ty, &self.env.zone)
                        .map_err(|error| format!("column `{}`: {error}", column.name))?;
                }
                _ => {}
            }
        }
        Ok(values.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// A row in which each column that was not given has its default.
    pub fn complete(&mut self, mut values: Vec<Option<Value>>) -> Result<Row, String> {
        let Kind::Stored { defaults, .. } = &self.relation.kind else {
            return Err("it takes no rows".to_owned());
        };
        for (value, default) in values.iter_mut().zip(defaults).filter(|(value, _)| value.is_none())
        {
            *value = default.as_ref().map(|default| default.eval(&[], self.env));
        }
        self.conform(values)
    }

    /// Puts in a row. Where it has the key of another, that one gives the columns that it lacks.
    fn merge(&mut self, values: Vec<Option<Value>>) -> Result<(), String> {
        let may_inherit = !self.relation.schema.is_stream && values.contains(&None);
        let is_given = may_inherit.then(|| values.iter().map(Option::is_some).collect::<Vec<_>>());
        let mut row = self.complete(values)?;
        if let Some(is_given) = is_given
            && let Some(earlier) = self.table.conflict(&row)
        {
            let merged = row.iter().zip(earlier.iter()).zip(is_given);
            row = merged
                .map(|((new, old), is_given)| if is_given { new } else { old })
                .cloned()
                .collect();
        }
        self.upsert(row)
    }

    fn upsert(&mut self, row: Row) -> Result<(), String> {
        let required = self
            .columns()
            .iter()
            .zip(row.iter())
            .find(|(column, value)| (column.is_key || column.not_null) && value.is_null());
        if let Some((column, _)) = required {
            return Err(format!(
                "column `{}` {}, and has no value",
                column.name,
                if column.is_key { "is the key" } else { "is NOT NULL" }
            ));
        }
        match self.lateness_problem(&row, self.wall) {
            Some(problem) => self.problems.push(problem),
            None => self.table.upsert(row),
        }
        Ok(())
    }

    fn lateness_problem(&self, row: &[Value], now: Timestamp) -> Option<String> {
        let (position, lateness) = self.relation.time_by()?;
        let column = &self.columns()[position].name;
        let Some(time) = row[position].as_timestamp(&self.env.zone) else {
            return Some(format!("a row was left out: its time `{column}` is NULL"));
        };
        let (gap, side) =
            if time < now { (now.since(time), "late") } else { (time.since(now), "early") };
        let hint = if gap.as_secs() > 365 * 86_400 { "; is the device clock not set?" } else { "" };
        let [gap_text, lateness_text] = [gap, lateness].map(transom_sdk::Interval::from);
        (gap > lateness).then(|| format!("a row was left out: its `{column}` of {time} is {gap_text} {side}, beyond the lateness of {lateness_text}{hint}"))
    }

    /// Inserts a row whose key must be new. If it is not and `skips_conflicts`, says that it did not.
    pub fn insert(&mut self, row: Row, skips_conflicts: bool) -> Result<bool, String> {
        match self.table.conflict(&row) {
            None => self.upsert(row).map(|()| true),
            Some(_) if skips_conflicts => Ok(false),
            Some(_) => {
                let key = self.columns().iter().zip(row.iter()).filter(|(column, _)| column.is_key);
                let key: Vec<_> =
                    key.map(|(column, value)| format!("{} = {value}", column.name)).collect();
                Err(format!("there is already a row with the key {}", key.join(", ")))
            }
        }
    }

    pub fn delete(&mut self, row: &[Value]) -> Result<(), String> {
        if self.relation.schema.is_stream {
            return Err("rows cannot leave a stream".to_owned());
        }
        self.table.delete(row);
        Ok(())
    }
}
