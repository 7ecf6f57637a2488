//! Expressions: binding them from syntax, checking their types and evaluating them.

pub mod aggregate;
mod bind;
mod cast;
mod display;
mod eval;
mod fold;
mod interval;
mod library;
mod limits;
mod outcome;
mod overload;
mod sort;
#[cfg(test)]
mod tests;
mod tree;
mod types;

pub use bind::{Scope, bind};
pub use cast::cast;
pub use eval::Env;
pub use library::is_function;
pub use sort::{SortKey, SortValue};
pub use tree::{ColumnId, Comparison, Expr};
pub use types::{Typed, coerce, common_type, compare};
