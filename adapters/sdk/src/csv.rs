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
        let guard = if needs_guard(&text) { "'" } else { "" };
        if text.is_empty() || text.trim() != text || text.contains(NEEDS_QUOTES) {
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        } else {
            format!("{guard}{text}")
        }
    }
}

/// A cell's text without the apostrophe that [`Value::to_csv_cell`] may have put before it.
pub fn strip_formula_guard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(cell)
}

/// Text that only looks guarded is guarded too, so that it reads back as it was.
fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').trim_start().starts_with(FORMULA_STARTS)
}
