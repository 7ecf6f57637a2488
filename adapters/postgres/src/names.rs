//! The names of tables and columns, which reach the server only in quotes.

use std::fmt;

use transom_sdk::{OptionError, Options};

/// The server would cut a longer name short, and could so make two names one.
const MAX_BYTES: usize = 63;

/// It is displayed as SQL.
#[derive(Clone, PartialEq)]
pub struct Name(String);

impl Name {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.len() > MAX_BYTES || text.contains('\0') {
            return Err(format!("a name in PostgreSQL has 1 to {MAX_BYTES} bytes, and no NUL"));
        }
        Ok(Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes the spelling of the one among `existing` that it means, and says which that is.
    pub fn adopt(&mut self, existing: &[String]) -> Option<usize> {
        let alike = || existing.iter().position(|it| it.to_lowercase() == self.0.to_lowercase());
        let found = existing.iter().position(|it| *it == self.0).or_else(alike);
        found.inspect(|found| self.0.clone_from(&existing[*found]))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// It is displayed as SQL. With no schema, the server's search path decides.
#[derive(Clone)]
pub struct TableName {
    schema: Option<Name>,
    pub table: Name,
}

impl TableName {
    /// Reads the options `table` and `schema`. `relation` is what the sink reads.
    pub fn new(relation: &str, options: &mut Options) -> Result<Self, OptionError> {
        let schema = options.parsed_with("schema", Name::new)?;
        let given = options.parsed_with("table", |text| match text.split_once('.') {
            Some((first, rest)) if schema.is_none() => {
                Ok::<_, String>(Self { schema: Some(Name::new(first)?), table: Name::new(rest)? })
            }
            _ => Ok(Self { schema: schema.clone(), table: Name::new(text)? }),
        })?;
        if let Some(given) = given {
            return Ok(given);
        }
        let table = Name::new(&relation.replace('.', "_"));
        Ok(Self {
            schema,
            table: table.map_err(|why| OptionError::new(format!("{why}; add `table`")))?,
        })
    }

    pub fn within(&self, schema: Name) -> Self {
        Self { schema: Some(schema), table: self.table.clone() }
    }

    /// Another table in the same schema.
    pub fn beside(&self, table: &'static str) -> Self {
        Self { schema: self.schema.clone(), table: Name(table.to_owned()) }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        self.table.fmt(f)
    }
}
