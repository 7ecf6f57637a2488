//! The table that a sink fills: how it is made, and how changes reach it.
//!
//! Rows travel as one JSON array, which the server reads into the types of the table's own columns.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde_json::{Map, Value as Json};
use tokio_postgres::types::Type as SqlType;
use tokio_postgres::{Error, Transaction};
use transom_sdk::{Change, OptionError, Options, Schema, Type, Value};

use crate::existing::Existing;
use crate::names::{Name, TableName};
use crate::server::describe;

/// The comment on a mirror that a sink has made. No other table is ever emptied.
const OWN_MIRROR: &str = "A mirror that Transom keeps";

/// Why a table cannot be made ready.
pub struct Unfit(pub String);

impl From<Error> for Unfit {
    fn from(error: Error) -> Self {
        Self(describe(&error))
    }
}

#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    /// A stream's last column may be one that its rows lack, which gets each row's time.
    columns: Vec<Column>,
    is_mirror: bool,
    is_own_mirror: bool,
}

#[derive(Clone)]
struct Column {
    name: Name,
    ty: Type,
    is_key: bool,
    /// Whether it is left out of a table that is already there and lacks it.
    is_optional: bool,
}

impl Table {
    /// Reads the options `table`, `schema` and `time_column`.
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let is_mirror = !schema.is_stream;
        let column = |it: &transom_sdk::Column| {
            let name = Name::new(&it.name)
                .map_err(|why| OptionError::new(format!("column `{}`: {why}", it.name)))?;
            Ok(Column { name, ty: it.ty, is_key: it.is_key && is_mirror, is_optional: false })
        };
        let mut columns = schema.columns.iter().map(column).collect::<Result<Vec<_>, _>>()?;
        let is_taken = |name: &str| {
            schema.columns.iter().any(|it| it.name.to_lowercase() == name.to_lowercase())
        };
        let given = options.parsed_with("time_column", |name| match name {
            _ if is_mirror => Err("only a stream's rows have times".to_owned()),
            _ if is_taken(name) => Err(format!("the stream has a column `{name}` of its own")),
            _ => Name::new(name),
        })?;
        let is_optional = given.is_none();
        let time = given.or(Name::new("at").ok().filter(|_| !is_mirror && !is_taken("at")));
        columns.extend(time.map(|name| Column {
            name,
            ty: Type::Timestamp,
            is_key: false,
            is_optional,
        }));
        let name = TableName::new(&schema.name, options)?;
        Ok(Self { name, columns, is_mirror, is_own_mirror: false })
    }

    pub fn is_own_mirror(&self) -> bool {
        self.is_own_mirror
    }

    /// Makes the table, or adds the columns that it lacks, and gives it as the server now has it.
    pub async fn prepare(&self, transaction: &Transaction<'_>) -> Result<Self, Unfit> {
        let mut found = Existing::find(&self.name, transaction).await?;
        if found.is_none() {
            transaction.batch_execute(&self.creation()).await?;
            found = Existing::find(&self.name, transaction).await?;
        }
        let found = found.ok_or_else(|| Unfit(format!("{} has gone", self.name)))?;
        // A bare name could also be that of one of the server's types, such as `point`.
        let name = self.name.within(Name::new(&found.schema).map_err(Unfit)?);
        let is_own_mirror = self.is_mirror && found.comment.as_deref() == Some(OWN_MIRROR);
        let (mut columns, mut changes) = (Vec::new(), Vec::new());
        for mut column in self.columns.iter().cloned() {
            let (place, ty) = (column.name.adopt(&found.names), sql_type(column.ty));
            match place.map(|it| found.types[it].as_str()) {
                None if column.is_optional => continue,
                None if column.is_key && !is_own_mirror => {
                    return Err(Unfit(format!("{name} lacks the key's column {}", column.name)));
                }
                None => changes.push(format!("ADD COLUMN {}", column.definition())),
                Some(old) if is_own_mirror && old != ty => {
                    changes.push(format!("ALTER {0} TYPE {ty} USING {0}::text::{ty}", column.name));
                }
                Some(_) => {}
            }
            columns.push(column);
        }
        let table = Self { name, columns, is_own_mirror, is_mirror: self.is_mirror };
        let key = BTreeSet::from_iter(table.key().map(|it| it.name.as_str()));
        if is_own_mirror && key != found.key.iter().map(String::as_str).collect() {
            return Err(Unfit(format!(
                "the primary key of {} is no longer that of the rules; drop that table in \
                 PostgreSQL, and then DROP the sink and create it again",
                table.name
            )));
        }
        if !changes.is_empty() {
            let alter = format!("ALTER TABLE {} {}", table.name, changes.join(", "));
            transaction.batch_execute(&alter).await?;
        }
        Ok(table)
    }

    fn creation(&self) -> String {
        let (name, mut parts) = (&self.name, list(&self.columns, ", ", Column::definition));
        if self.key().next().is_some() {
            parts +=
                &format!(", PRIMARY KEY ({})", list(self.key(), ", ", |it| it.name.to_string()));
        }
        let create = format!("CREATE TABLE {name} ({parts})");
        match self.is_mirror {
            true => format!("{create}; COMMENT ON TABLE {name} IS '{OWN_MIRROR}'"),
            false => create,
        }
    }

    fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_key)
    }

    pub async fn empty(&self, transaction: &Transaction<'_>) -> Result<(), Error> {
        transaction.batch_execute(&format!("DELETE FROM {}", self.name)).await
    }

    pub async fn apply(
        &self,
        transaction: &Transaction<'_>,
        changes: Vec<&Change>,
    ) -> Result<(), Error> {
        let is_keyed = self.key().next().is_some();
        let changes = match (self.is_mirror, is_keyed) {
            (false, _) => changes,
            (true, true) => self.latest_by_key(changes),
            (true, false) => net(changes),
        };
        let (left, entered): (Vec<_>, Vec<_>) = changes.into_iter().partition(|it| it.is_deletion);
        if is_keyed {
            self.execute(transaction, &self.deletion_by_key(), &left).await?;
        } else {
            self.delete_copies(transaction, left).await?;
        }
        let insertion = if is_keyed { self.upsert() } else { self.insertion() };
        self.execute(transaction, &insertion, &entered).await.map(drop)
    }

    /// Says how many rows the statement has changed.
    async fn execute(
        &self,
        transaction: &Transaction<'_>,
        statement: &str,
        changes: &[&Change],
    ) -> Result<u64, Error> {
        if changes.is_empty() {
            return Ok(0);
        }
        let rows = Json::from_iter(changes.iter().map(|it| self.json(it))).to_string();
        transaction.execute_typed(statement, &[(&rows, SqlType::TEXT)]).await
    }

    /// A column that has left the rules and come back still has values here, where the gateway takes
    /// it to have NULL. So if some row has no equal, NULL stands for any value.
    async fn delete_copies(
        &self,
        transaction: &Transaction<'_>,
        left: Vec<&Change>,
    ) -> Result<(), Error> {
        let exact = self.deletion_of_copies(&vec![false; self.columns.len()]);
        if left.iter().all(|it| !it.row.iter().any(Value::is_null)) {
            return self.execute(transaction, &exact, &left).await.map(drop);
        }
        transaction.batch_execute("SAVEPOINT exact").await?;
        if self.execute(transaction, &exact, &left).await? == left.len() as u64 {
            return Ok(());
        }
        transaction.batch_execute("ROLLBACK TO exact").await?;
        // In this order, a row comes before any that has NULL in the same columns and more.
        let mut by_nulls = BTreeMap::<Vec<bool>, Vec<_>>::new();
        for change in left {
            by_nulls
                .entry(change.row.iter().map(Value::is_null).collect())
                .or_default()
                .push(change);
        }
        for (nulls, changes) in by_nulls {
            self.execute(transaction, &self.deletion_of_copies(&nulls), &changes).await?;
        }
        Ok(())
    }

    /// An update is a row that leaves and one that enters. The database sees it as an update.
    fn latest_by_key<'a>(&self, changes: Vec<&'a Change>) -> Vec<&'a Change> {
        let key = |change: &'a Change| -> Vec<&'a Value> {
            let values = change.row.iter().zip(&self.columns);
            values.filter_map(|(value, column)| column.is_key.then_some(value)).collect()
        };
        let latest: IndexMap<_, _> = changes.into_iter().map(|it| (key(it), it)).collect();
        latest.into_values().collect()
    }

    pub fn json(&self, change: &Change) -> Map<String, Json> {
        let at = Value::from(change.at);
        let values = change.row.iter().chain([&at]).map(|value| match value {
            Value::Blob(blob) => blob.content().map(|it| format!("\\x{}", hex::encode(it))).into(),
            // A whole FLOAT then fits a column of integers too.
            Value::Float(_) => value.to_string().into(),
            _ => value.to_json(),
        });
        self.columns.iter().map(|column| column.name.as_str().to_owned()).zip(values).collect()
    }

    /// The rows that the parameter holds, as `given`.
    fn given(&self) -> String {
        format!("json_populate_recordset(NULL::{}, $1::json) AS given", self.name)
    }

    fn insertion(&self) -> String {
        let columns = list(&self.columns, ", ", |it| it.name.to_string());
        format!("INSERT INTO {} ({columns}) SELECT {columns} FROM {}", self.name, self.given())
    }

    fn same_key(&self) -> String {
        list(self.key(), " AND ", |it| format!("kept.{0} = given.{0}", it.name))
    }

    /// `ON CONFLICT` would need a unique index on just the key, which a table may lack.
    fn upsert(&self) -> String {
        let (name, same_key) = (&self.name, self.same_key());
        let insertion = self.insertion();
        let insertion =
            format!("{insertion} WHERE NOT EXISTS (SELECT FROM {name} AS kept WHERE {same_key})");
        let others = self.columns.iter().filter(|column| !column.is_key);
        match list(others, ", ", |it| format!("{0} = given.{0}", it.name)).as_str() {
            "" => insertion,
            values => format!(
                "WITH updated AS (UPDATE {name} AS kept SET {values} FROM {} WHERE {same_key}) {insertion}",
                self.given()
            ),
        }
    }

    fn deletion_by_key(&self) -> String {
        format!(
            "DELETE FROM {} AS kept USING {} WHERE {}",
            self.name,
            self.given(),
            self.same_key()
        )
    }

    /// Deletes one copy for each row that is given. Rows are compared as text, in which NULL equals
    /// NULL and which the server can hash, so the table is read once for the whole batch. The
    /// columns that are `ignored` only make a copy with NULL there go first.
    fn deletion_of_copies(&self, ignored: &[bool]) -> String {
        let fields = |of: &str, is_ignored: bool| {
            let columns = self.columns.iter().zip(ignored).filter(|(_, it)| **it == is_ignored);
            list(columns.map(|(column, _)| column), ", ", |it| format!("{of}.{}", it.name))
        };
        let [given_text, kept_text] =
            ["given", "kept"].map(|of| format!("ROW({})::text", fields(of, false)));
        let (name, given, others) = (&self.name, self.given(), fields("kept", true));
        format!(
            "DELETE FROM {name} WHERE (tableoid, ctid) IN (
               SELECT part, place FROM (
                 SELECT kept.tableoid AS part, kept.ctid AS place, gone.copies,
                   row_number() OVER (
                     PARTITION BY gone.content ORDER BY length(ROW({others})::text)) AS nth
                 FROM {name} AS kept
                 JOIN (SELECT {given_text} AS content, count(*) AS copies FROM {given} GROUP BY 1) AS gone
                   ON gone.content = {kept_text}) AS alike
               WHERE nth <= copies)"
        )
    }
}

impl Column {
    fn definition(&self) -> String {
        format!("{} {}", self.name, sql_type(self.ty))
    }
}

/// As the server spells it.
fn sql_type(ty: Type) -> &'static str {
    match ty {
        Type::Boolean => "boolean",
        Type::Integer => "bigint",
        Type::Float => "double precision",
        Type::Text => "text",
        Type::Timestamp => "timestamp with time zone",
        Type::Interval => "interval",
        Type::Blob => "bytea",
        Type::Json => "jsonb",
        Type::Date => "date",
        Type::Time => "time without time zone",
    }
}

fn list<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    separator: &str,
    write: impl Fn(&Column) -> String,
) -> String {
    columns.into_iter().map(write).collect::<Vec<_>>().join(separator)
}

/// `changes` without the pairs in which one row both enters and leaves.
fn net(changes: Vec<&Change>) -> Vec<&Change> {
    let mut by_row = IndexMap::<&[Value], Vec<&Change>>::new();
    for change in changes {
        let copies = by_row.entry(&change.row).or_default();
        if copies.pop_if(|last| last.is_deletion != change.is_deletion).is_none() {
            copies.push(change);
        }
    }
    by_row.into_values().flatten().collect()
}
