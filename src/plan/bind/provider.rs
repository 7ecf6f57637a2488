//! The ways to get a column that no input simply has.

use crate::expr::ColumnId;
use crate::plan::{Dial, Expr, Node, Op, Output};
use crate::sql::Span;

#[derive(Clone)]
pub enum Provider {
    Computed(Expr),
    /// A column of `COLLAPSE`, which is worked out for the winner alone.
    Collapsed(Expr),
    /// A virtual input column of the table with this service column.
    Binding(Expr, ColumnId),
    /// An output of this call.
    Call(usize),
    Subquery(Box<Subquery>),
    Clock(Dial),
    Now(Span),
    Over(Op, Span),
}

#[derive(Clone)]
pub struct Subquery {
    pub node: Node,
    /// The column of a scalar subquery. Of any other, it only matters whether it has a row.
    pub value: Option<Output>,
    /// The columns that it reads of the `SELECT` around it.
    pub correlation: Vec<ColumnId>,
    pub span: Span,
}
