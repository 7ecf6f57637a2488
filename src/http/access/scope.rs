//! What a token may be allowed.

use std::fmt;
use std::str::FromStr;

use transom_sdk::Text;

use crate::catalog::fold_case;
use crate::sql::ast::{Statement, StatementKind};

#[derive(Debug, Clone, PartialEq)]
pub enum Scope {
    /// To see everything, and change nothing.
    Read,
    /// To change the rows of the table or stream with this name, in lower case.
    Write(Text),
    Admin,
}

impl Scope {
    pub fn write(table: &str) -> Self {
        Self::Write(fold_case(table))
    }

    /// What a statement needs beside [`Scope::Read`]. Only its plan tells whether a `SELECT` takes
    /// an action, which needs [`Scope::Admin`].
    pub fn needed_by(statement: &Statement) -> Self {
        use StatementKind::*;
        match &statement.kind {
            Select(_) | Show(_) | Describe(_) | Explain(_) => Self::Read,
            Insert(insert) => Self::write(&insert.table.text),
            Update(it) | Delete(it) => Self::write(&it.table.text),
            _ => Self::Admin,
        }
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, table) = text.split_once(':').unwrap_or((text, ""));
        match (word.trim().to_ascii_lowercase().as_str(), table.trim()) {
            ("read", "") => Ok(Self::Read),
            ("admin", "") => Ok(Self::Admin),
            ("write", table) if !table.is_empty() && !table.contains([',', '*']) => {
                Ok(Self::write(table))
            }
            _ => Err("a scope is `read`, `admin`, or `write:TABLE` for one table".to_owned()),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read => f.write_str("read"),
            Self::Write(table) => write!(f, "write:{table}"),
            Self::Admin => f.write_str("admin"),
        }
    }
}
