//! Holds a table to its `CHECK`s and `UNIQUE`s.

use transom_sdk::{Value, excerpt};

use super::Table;
use crate::catalog::Rule;
use crate::engine::batch::{Map, Row, pick};
use crate::engine::saved::TableDef;
use crate::expr::Env;

/// For each `UNIQUE`, its columns and the rows by their values there. NULLs are not indexed.
#[derive(Debug, Clone)]
pub struct UniqueIndexes(Vec<(Vec<usize>, Map<Row, Row>)>);

impl UniqueIndexes {
    pub fn new(definition: &TableDef) -> Self {
        let indexes = definition.constraints.iter().filter_map(|it| match &it.rule {
            Rule::Unique(columns) => Some((columns.clone(), Map::default())),
            Rule::Check(_) => None,
        });
        Self(indexes.collect())
    }

    pub fn apply(&mut self, row: &Row, weight: i64) {
        for (columns, rows) in &mut self.0 {
            let values = pick(row, columns);
            if weight < 0 {
                rows.swap_remove(&values);
            } else if !values.iter().any(Value::is_null) {
                rows.insert(values, row.clone());
            }
        }
    }

    /// The rows that have values of `row` which must be unique, each with those columns.
    pub(super) fn conflicts(&self, row: &[Value]) -> impl Iterator<Item = (&[usize], &Row)> {
        let indexes = self.0.iter();
        indexes.filter_map(|(columns, rows)| Some((&columns[..], rows.get(&pick(row, columns))?)))
    }
}

impl TableDef {
    /// The rules that its present rows meet. A stream's are only for rows as they arrive.
    pub(super) fn standing_rules(&self) -> Vec<Rule> {
        let constraints = self.constraints.iter().filter(|_| !self.schema.is_stream);
        constraints.map(|it| it.rule.clone()).collect()
    }
}

impl Table {
    /// Says why `row` cannot be put in, in the place of any with its key.
    pub fn check(&self, row: &[Value], env: &mut Env) -> Result<(), String> {
        self.check_filled(row)?;
        if self.definition.constraints.is_empty() {
            return Ok(());
        }
        for constraint in &self.definition.constraints {
            let Rule::Check(condition) = &constraint.rule else { continue };
            let verdict = without_faults(env, |env| condition.eval(row, env));
            if verdict.as_ref().is_ok_and(|it| *it != Value::Boolean(false)) {
                continue;
            }
            let fault = verdict.err().map(|why| format!(": {why}")).unwrap_or_default();
            let mut columns = self.key_columns();
            columns.extend(condition.columns());
            let values = self.describe(row, columns);
            return Err(format!("a row with {values} breaks {}{fault}", constraint.text));
        }
        let displaced = self.conflict(row);
        match self.unique.conflicts(row).find(|(_, other)| Some(*other) != displaced.as_ref()) {
            None => Ok(()),
            Some((columns, _)) => {
                let values = self.describe(row, columns.to_vec());
                Err(format!("there is already a row with {values}, which must be UNIQUE"))
            }
        }
    }

    pub(super) fn key_columns(&self) -> Vec<usize> {
        let columns = &self.schema().columns;
        (0..columns.len()).filter(|place| columns[*place].is_key).collect()
    }

    /// Such as `room = lab, n = 2`.
    pub(super) fn describe(&self, row: &[Value], mut columns: Vec<usize>) -> String {
        columns.sort_unstable();
        columns.dedup();
        let pair = |&place: &usize| {
            format!("{} = {}", self.schema().columns[place].name, excerpt(row[place].to_string()))
        };
        columns.iter().map(pair).collect::<Vec<_>>().join(", ")
    }

    /// Says why its rows would not all meet `definition`, which has the same columns.
    pub fn check_against(&self, definition: TableDef, env: &mut Env) -> Result<(), String> {
        let mut trial = Self::new(definition);
        self.held().iter().try_for_each(|(row, copies)| {
            // A second copy is all that it takes to break a UNIQUE.
            (0..*copies.min(&2))
                .try_for_each(|_| trial.check(row, env).map(|()| trial.apply(row, 1)))
        })
    }
}

/// What `work` gives, unless an expression has a fault in it.
pub fn without_faults<T>(env: &mut Env, work: impl FnOnce(&mut Env) -> T) -> Result<T, String> {
    let earlier = env.faults.len();
    let result = work(env);
    env.faults.drain(earlier..).next().map_or(Ok(result), Err)
}
