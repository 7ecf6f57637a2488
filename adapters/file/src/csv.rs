//! Rows as CSV.

use transom_sdk::{Change, OptionError, Options, Schema, Text, Value};

use crate::appender::Header;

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
            separator: options.choice("delimiter", &SEPARATORS)?.unwrap_or(usual),
            has_mark: options.boolean("bom")?.unwrap_or(false),
        })
    }

    pub fn header(&self) -> Header {
        let names = self.columns.iter().map(|name| Value::from(name.clone()).to_csv_cell());
        Header { text: self.join(names.chain(self.op.map(Into::into))), has_mark: self.has_mark }
    }

    pub fn line(&self, change: &Change) -> String {
        let op = self.op.map(|_| if change.is_deletion { "-" } else { "+" }.to_owned());
        match self.join(change.row.iter().map(Value::to_csv_cell).chain(op)) {
            // Readers skip a blank line.
            line if line.is_empty() => "\"\"\n".to_owned(),
            line => line + "\n",
        }
    }

    fn join(&self, cells: impl Iterator<Item = String>) -> String {
        cells.collect::<Vec<_>>().join(&self.separator.to_string())
    }
}
