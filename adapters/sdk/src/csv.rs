//! Values as CSV in which a spreadsheet finds no formula.

use crate::Value;

/// What a spreadsheet takes for the start of a formula, in either width.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const NEEDS_QUOTES: [char; 7] = ['"', '\n', '\r', ',', ';', '\t', '|'];

impl Value {
    /// One cell of CSV, whatever its separator. NULL is empty, and text that would pass for a
    /// formula gets an apostrophe before it.
    pub fn to_csv_cell(&self) -> String {
        let text = match self {
            Self::Null => return String::new(),
            Self::Integer(_) | Self::Float(_) => return self.to_string(),
            _ => self.to_string(),
        };
        let guard = if text.trim_start().starts_with(FORMULA_STARTS) { "'" } else { "" };
        if text.is_empty() || text.contains(NEEDS_QUOTES) {
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        } else {
            format!("{guard}{text}")
        }
    }
}
