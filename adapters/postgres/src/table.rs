//! The table that a sink fills: how it is made, and how changes reach it.
//!
//! Rows travel as one JSON array, which the server reads into the types of the table's own columns.

use indexmap::IndexMap;
use serde_json::{Map, Value as Json};
use tokio_postgres::types::Type as SqlType;
use tokio_postgres::{Error, Transaction};
use transom_sdk::{Change, OptionError, Options, Schema, Type, Value};

use crate::names::{Name, TableName};

/// The comment on a mirror that a sink has made. No other table is ever emptied.
const OWN_MIRROR: &str = "A mirror that Transom keeps";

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
    pub async fn prepare(&self, transaction: &Transaction<'_>) -> Result<Self, Error> {
        let inspect =
            "SELECT attname::text, obj_description(attrelid, 'pg_class') FROM pg_attribute
                       WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let name = self.name.to_string();
        let rows = transaction.query_typed(inspect, &[(&name, SqlType::TEXT)]).await?;
        let Some(first) = rows.first() else {
            transaction.batch_execute(&self.creation()).await?;
            return Ok(Self { is_own_mirror: self.is_mirror, ..self.clone() });
        };
        let is_own_mirror =
            self.is_mirror && first.try_get::<_, Option<&str>>(1)? == Some(OWN_MIRROR);
        let existing = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<_>, _>>()?;
        let mut columns = Vec::new();
        for mut column in self.columns.iter().cloned() {
            let is_there = column.name.adopt(&existing);
            if !is_there && column.is_optional {
                continue;
            }
            // Without its key no row can be found. The rows then wait for someone to see to that.
            if !is_there && !column.is_key {
                let add = format!("ALTER TABLE {name} ADD COLUMN {}", column.definition());
                transaction.batch_execute(&add).await?;
            }
            columns.push(column);
        }
        Ok(Self { columns, is_own_mirror, ..self.clone() })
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
        let statements = match is_keyed {
            true => [self.deletion_by_key(), self.upsert()],
            false => [self.deletion_of_copies(), self.insertion()],
        };
        for (statement, changes) in statements.iter().zip([left, entered]) {
            if !changes.is_empty() {
                let rows = Json::from_iter(changes.into_iter().map(|it| self.json(it))).to_string();
                transaction.execute_typed(statement, &[(&rows, SqlType::TEXT)]).await?;
            }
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
    /// NULL and which the server can hash, so the table is read once for the whole batch.
    fn deletion_of_copies(&self) -> String {
        let text = |of| {
            format!("ROW({})::text", list(&self.columns, ", ", |it| format!("{of}.{}", it.name)))
        };
        let (name, given, given_text, kept_text) =
            (&self.name, self.given(), text("given"), text("kept"));
        format!(
            "DELETE FROM {name} WHERE (tableoid, ctid) IN (
               SELECT part, place FROM (
                 SELECT kept.tableoid AS part, kept.ctid AS place, gone.copies,
                   row_number() OVER (PARTITION BY gone.content) AS nth
                 FROM {name} AS kept
                 JOIN (SELECT {given_text} AS content, count(*) AS copies FROM {given} GROUP BY 1) AS gone
                   ON gone.content = {kept_text}) AS alike
               WHERE nth <= copies)"
        )
    }
}

impl Column {
    fn definition(&self) -> String {
        let ty = match self.ty {
            Type::Boolean => "boolean",
            Type::Integer => "bigint",
            Type::Float => "double precision",
            Type::Text => "text",
            Type::Timestamp => "timestamptz",
            Type::Interval => "interval",
            Type::Blob => "bytea",
            Type::Json => "jsonb",
            Type::Date => "date",
            Type::Time => "time",
        };
        format!("{} {ty}", self.name)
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
