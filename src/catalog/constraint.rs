//! What the rows of a table or a stream must meet, beyond their types.

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use crate::expr::Expr;

/// A `CHECK` or a `UNIQUE`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    /// As it is written, with its name if it has one.
    pub text: Text,
    pub rule: Rule,
}

/// Columns are named by their places in the schema.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// It may be true or NULL, and reads nothing but the row.
    Check(Expr<usize>),
    /// No two rows have the same values there, unless one of those is NULL.
    Unique(Vec<usize>),
}

impl Constraint {
    /// The columns that it reads, perhaps with repeats.
    pub fn columns(&self) -> Vec<usize> {
        match &self.rule {
            Rule::Check(condition) => condition.columns(),
            Rule::Unique(columns) => columns.clone(),
        }
    }
}
