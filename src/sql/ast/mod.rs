//! The syntax tree. Different spellings of one thing give one tree, and trees compare by meaning:
//! spans and the case of names do not count.

mod expr;
mod name;
mod query;
mod statement;

pub use expr::*;
pub use name::Name;
pub use query::*;
pub use statement::*;
