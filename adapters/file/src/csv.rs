//! Rows as CSV in which a spreadsheet finds no formula.

use transom_sdk::{Change, OptionError, Options, Schema, Text, Value};

use crate::appender::Header;

/// What a spreadsheet takes for the start of a formula, in either width.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const SEPARATORS: [(&str, char); 4] = [(",", ','), (";", ';'), ("tab", '\t'), ("|", '|')];

pub struct Csv {
    columns: Vec<Text>,
    /// The heading for `+` and `-`, unless rows never leave.
    op: Option<&'static str>,
    separator: char,
    has_mark: bool,
}

impl Csv {
    pub fn new(schema: &Schema, options: &mut Options, is_tsv: bool) -> Result<Self, OptionError> {
        if options.has("payload") {
            return Err(OptionError::invalid(
                "payload",
                "CSV has the columns that its query selects",
            ));
        }
        let columns: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
        let is_taken = columns.iter().any(|name| name.eq_ignore_ascii_case("op"));
        let usual = if is_tsv { '\t' } else { ',' };
        Ok(Self {
            columns,
            op: (!schema.is_stream).then_some(if is_taken { "_op" } else { "op" }),
            separator: options.choice("separator", &SEPARATORS)?.unwrap_or(usual),
            has_mark: options.boolean("bom")?.unwrap_or(false),
        })
    }

    pub fn header(&self) -> Header {
        let names = self.columns.iter().map(|name| text_cell(name));
        Header { text: self.join(names.chain(self.op.map(Into::into))), has_mark: self.has_mark }
    }

    pub fn line(&self, change: &Change) -> String {
        let op = self.op.map(|_| if change.is_deletion { "-" } else { "+" }.to_owned());
        match self.join(change.row.iter().map(cell).chain(op)) {
            // Readers skip a blank line.
            line if line.is_empty() => "\"\"\n".to_owned(),
            line => line + "\n",
        }
    }

    fn join(&self, cells: impl Iterator<Item = String>) -> String {
        cells.collect::<Vec<_>>().join(&self.separator.to_string())
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Integer(_) | Value::Float(_) => value.to_string(),
        _ => text_cell(&value.to_string()),
    }
}

fn text_cell(text: &str) -> String {
    let is_special = |c| matches!(c, '"' | '\n' | '\r') || SEPARATORS.iter().any(|(_, s)| *s == c);
    let guard = if text.trim_start().starts_with(FORMULA_STARTS) { "'" } else { "" };
    if text.is_empty() || text.contains(is_special) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
