//! The forms in which rows come from people and scripts, and go back to them.

pub mod changes;
pub mod columns;
pub mod csv;
pub mod json;
mod paths;
pub mod table;
pub mod text;
pub mod time;
pub mod timed_rows;

/// What is wrong with one line of some input.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct LineError {
    pub line: u64,
    pub message: String,
}

impl LineError {
    pub fn new(line: u64, message: impl ToString) -> Self {
        Self { line, message: message.to_string() }
    }
}

/// Says that there is no `kind` called `name`, and names the nearest that there is.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = transom_sdk::nearest(name, known).map(|near| format!("; did you mean `{near}`?"));
    format!("there is no {kind} `{name}`{}", hint.unwrap_or_default())
}
