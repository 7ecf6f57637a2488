//! Rows in aligned columns, for people.

use std::io::{self, Write};

use serde_json::Value as Tree;

use super::text::printable;

/// Writes `rows` under their headings. Numbers are aligned on the right.
pub fn write(out: &mut dyn Write, headings: &[String], rows: &[Vec<Tree>]) -> io::Result<()> {
    let cells: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
    if headings == ["plan"] {
        return cells.iter().flatten().try_for_each(|line| writeln!(out, "{line}"));
    }
    let headings: Vec<String> = headings.iter().map(|heading| printable(heading)).collect();
    let layout = |column: usize| {
        let texts = cells.iter().chain([&headings]).filter_map(|row| row.get(column));
        let is_numeric = rows.iter().any(|row| row.get(column).is_some_and(Tree::is_number));
        (texts.map(|text| text.chars().count()).max().unwrap_or_default(), is_numeric)
    };
    let layouts: Vec<(usize, bool)> = (0..headings.len()).map(layout).collect();
    let rule: Vec<String> = layouts.iter().map(|(width, _)| "-".repeat(*width)).collect();
    for row in [&headings, &rule].into_iter().chain(&cells) {
        let padded = row.iter().zip(&layouts).map(|(text, &(width, is_numeric))| {
            let padding = " ".repeat(width.saturating_sub(text.chars().count()));
            if is_numeric { padding + text } else { format!("{text}{padding}") }
        });
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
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
    fn columns_are_aligned() {
        let rows = [vec![json!(7), json!("café\n")], vec![json!(1200), json!(null)]];
        let mut out = Vec::new();
        super::write(&mut out, &["id".into(), "room".into()], &rows).unwrap();
        let table = "  id  room\n----  ------\n   7  café\\n\n1200  NULL\n";
        assert_eq!(String::from_utf8(out).unwrap(), table);
    }
}
