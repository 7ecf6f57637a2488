//! Rows in aligned columns, for people.

use std::io::{self, Write};

use comfy_table::CellAlignment::{Left, Right};
use comfy_table::presets::NOTHING;
use serde_json::Value as Json;

use super::text::printable;

/// Rows under their headings. Numbers are aligned on the right.
pub struct Table {
    headings: Vec<String>,
    /// Each column's width and whether it holds numbers, as of the last header.
    layout: Vec<(u16, bool)>,
}

impl Table {
    pub fn new(headings: &[String]) -> Self {
        Self { headings: headings.iter().map(|it| printable(it)).collect(), layout: Vec::new() }
    }

    /// Writes more rows, under a new header if they do not fit the last one.
    pub fn write(&mut self, out: &mut dyn Write, rows: &[Vec<Json>]) -> io::Result<()> {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).add_row(&self.headings);
        table.add_rows(rows.iter().map(|row| row.iter().map(cell)));
        let (widths, mut layout) = (table.column_max_content_widths(), Vec::new());
        for (n, column) in table.column_iter_mut().enumerate() {
            let (width, was_numeric) = self.layout.get(n).copied().unwrap_or_default();
            let is_numeric =
                was_numeric || rows.iter().any(|row| row.get(n).is_some_and(Json::is_number));
            column.set_padding((0, 2)).set_cell_alignment(if is_numeric { Right } else { Left });
            layout.push((width.max(widths[n]), is_numeric));
        }
        // The rule under the headings also keeps each column as wide as it has been.
        table.add_row(layout.iter().map(|&(width, _)| "-".repeat(width.into())));
        let lines: Vec<_> = table.lines().collect();
        let [headings, rows @ .., rule] = &lines[..] else { return Ok(()) };
        let header = [headings, rule].into_iter().filter(|_| layout != self.layout);
        header.chain(rows).try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
        self.layout = layout;
        Ok(())
    }
}

/// Writes the rows of an `EXPLAIN`, each of which is a line.
pub fn write_plan(out: &mut dyn Write, rows: &[Vec<Json>]) -> io::Result<()> {
    rows.iter().flatten().try_for_each(|line| writeln!(out, "{}", cell(line)))
}

fn cell(value: &Json) -> String {
    match value {
        Json::Null => "NULL".to_owned(),
        Json::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_very_long_value_is_shown_whole() {
        let (mut table, mut out) = (super::Table::new(&["a".into(), "b".into()]), Vec::new());
        table.write(&mut out, &[vec![json!("x".repeat(70_000)), json!(7)]]).unwrap();
        let count = |wanted| out.iter().filter(|&&byte| byte == wanted).count();
        assert_eq!([count(b'x'), count(b'7')], [70_000, 1]);
    }

    #[test]
    fn a_column_called_plan_has_its_header() {
        let mut out = Vec::new();
        super::Table::new(&["plan".into()]).write(&mut out, &[vec![json!("basic")]]).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "plan\n-----\nbasic\n");
    }

    #[test]
    fn columns_are_aligned_and_widen_under_a_new_header() {
        let (mut table, mut out) = (super::Table::new(&["id".into(), "room".into()]), Vec::new());
        table
            .write(&mut out, &[vec![json!(7), json!("café\n")], vec![json!(12), json!(null)]])
            .unwrap();
        table.write(&mut out, &[vec![json!(8), json!("hall")]]).unwrap();
        table.write(&mut out, &[vec![json!(1200), json!("会議室")]]).unwrap();
        let expected = "id  room\n--  ------\n 7  café\\n\n12  NULL\n 8  hall\n  id  room\n----  ------\n1200  会議室\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
