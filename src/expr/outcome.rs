//! How a function says that it has no value to give.

use std::fmt::Display;

/// A function's result. With `?`, a NULL argument and a fault both make it NULL.
pub type Outcome<T> = Result<T, NoValue>;

/// Why a result is NULL.
#[derive(Debug)]
pub enum NoValue {
    /// An argument was NULL, which is nobody's fault.
    Null,
    /// Something to report.
    Fault(String),
}

/// A fault with that message.
#[cold]
pub fn fault(message: impl Display) -> NoValue {
    NoValue::Fault(message.to_string())
}

/// The fault of a result that its type cannot hold.
pub fn overflow() -> NoValue {
    fault("overflow")
}

/// The start of a text, quoted, for a message.
pub fn quoted(text: &str) -> String {
    format!("'{}'", transom_sdk::excerpt(text))
}
