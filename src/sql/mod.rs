//! The language's syntax: from text to a tree, and back.

pub mod ast;
mod diagnostic;
mod span;

pub use diagnostic::{Diagnostic, Severity};
pub use span::Span;
