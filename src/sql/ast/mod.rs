//! The syntax tree. Different spellings of one thing give one tree, and trees compare by meaning:
//! spans and the case of names do not count.

mod campus;
mod expr;
mod name;
mod pattern;
mod query;
mod statement;
mod walk;

pub use campus::*;
pub use expr::*;
pub use name::Name;
pub use pattern::*;
pub use query::*;
pub use statement::*;
pub use walk::{Piece, Visitor};
