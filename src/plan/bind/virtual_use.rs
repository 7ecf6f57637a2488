//! A virtual table as one `SELECT` uses it.

use transom_sdk::{Text, Type};

use crate::catalog::Method;
use crate::expr::ColumnId;
use crate::plan::Node;
use crate::sql::Span;

/// A virtual table in `FROM`.
pub struct VirtualUse {
    pub name: Text,
    pub interface: Text,
    /// A row per service.
    pub scan: Node,
    pub service: ColumnId,
    /// Since when the service has been present.
    pub since: ColumnId,
    /// Whether it is the right side of a `LEFT JOIN`.
    pub is_optional: bool,
    pub span: Span,
    /// The `VIRTUAL` columns.
    pub columns: Vec<(ColumnId, Type)>,
    pub patterns: Vec<Pattern>,
}

#[derive(Clone)]
pub struct Pattern {
    pub method: Method,
    pub inputs: Vec<ColumnId>,
    pub outputs: Vec<ColumnId>,
}
