//! The language's syntax: from text to a tree, and back.

pub mod ast;
mod diagnostic;
mod keywords;
mod lexer;
mod limits;
mod parser;
mod print;
pub mod secrets;
mod span;
#[cfg(test)]
mod tests;

pub use diagnostic::{Diagnostic, Severity};
pub use lexer::is_complete;
pub use parser::parse;
pub use span::Span;
