//! Rows in aligned columns, for people.

use std::io::{self, Write};

use serde_json::Value as Tree;
use unicode_width::UnicodeWidthStr;

use super::text::printable;

/// Rows under their headings. Numbers are aligned on the right.
pub struct Table {
    headings: Vec<String>,
    /// Each column's width and whether it holds numbers, as of the last header.
    layout: Vec<(usize, bool)>,
}

impl Table {
    pub fn new(headings: &[String]) -> Self {
        Self { headings: headings.iter().map(|it| printable(it)).collect(), layout: Vec::new() }
    }

    /// Writes more rows, under a new header if they do not fit the last one.
    pub fn write(&mut self, out: &mut dyn Write, rows: &[Vec<Tree>]) -> io::Result<()> {
        let cells: Vec<Vec<String>> =
            rows.iter().map(|row| row.iter().map(cell).collect()).collect();
        let fit = |column: usize| {
            let (width, is_numeric) = self.layout.get(column).copied().unwrap_or_default();
            let texts = cells.iter().chain([&self.headings]).filter_map(|row| row.get(column));
            let has_number = rows.iter().any(|row| row.get(column).is_some_and(Tree::is_number));
            (texts.map(|text| text.width()).fold(width, usize::max), is_numeric || has_number)
        };
        let layout: Vec<_> = (0..self.headings.len()).map(fit).collect();
        if layout != self.layout {
            self.layout = layout;
            let rule: Vec<_> = self.layout.iter().map(|(width, _)| "-".repeat(*width)).collect();
            writeln!(out, "{}\n{}", self.line(&self.headings), self.line(&rule))?;
        }
        cells.iter().try_for_each(|row| writeln!(out, "{}", self.line(row)))
    }

    fn line(&self, cells: &[String]) -> String {
        let padded = cells.iter().zip(&self.layout).map(|(text, &(width, is_numeric))| {
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if is_numeric { padding + text } else { format!("{text}{padding}") }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    }
}

/// Writes the rows of an `EXPLAIN`, each of which is a line.
pub fn write_plan(out: &mut dyn Write, rows: &[Vec<Tree>]) -> io::Result<()> {
    rows.iter().flatten().try_for_each(|line| writeln!(out, "{}", cell(line)))
}

fn cell(value: &Tree) -> String {
    match value {
        Tree::Null => "NULL".to_owned(),
        Tree::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
