//! Bounds on expressions and on the values that functions build.

use serde_json::Value as Tree;
use transom_sdk::Value;

use super::outcome::{Outcome, fault};

/// The most terms in an expression. `IN`, `BETWEEN`, `CASE` and users' functions repeat their
/// operands, so a short text could otherwise stand for a vast one.
pub const MAX_TERMS: usize = 100_000;

/// The most levels that a call of a named function may come to.
pub const MAX_LEVELS: usize = 200;
/// The most bytes in a value that a function builds.
pub const MAX_BYTES: usize = 4 << 20;
/// What each element of a JSON document counts for, beside its text.
pub const BYTES_PER_ELEMENT: usize = 16;
/// How deep built JSON may nest. It must stay readable by a parser that stops at 128.
pub const MAX_DEPTH: usize = 100;
/// The longest regular expression, `LIKE` pattern, JSON path or number template.
pub const MAX_PATTERN_BYTES: usize = 4096;
/// The most memory that a compiled pattern may take.
pub const MAX_COMPILED_BYTES: usize = 4 << 20;

/// Counts the bytes of a value as it is built, so that it fails before it grows too large.
#[derive(Debug, Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    /// Counts that many bytes.
    pub fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.spent = self.spent.saturating_add(bytes);
        check_size(self.spent)
    }

    /// Counts a value.
    pub fn spend_on(&mut self, value: &Value) -> Outcome<()> {
        match value {
            Value::Text(text) => self.spend(text.len()),
            Value::Blob(blob) => self.spend(blob.content().map_or(0, |content| content.len())),
            Value::Json(json) => self.spend_on_tree(json),
            _ => Ok(()),
        }
    }

    /// Counts a JSON document, and checks its depth.
    pub fn spend_on_tree(&mut self, tree: &Tree) -> Outcome<()> {
        self.descend(tree, 0)
    }

    fn descend(&mut self, tree: &Tree, depth: usize) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(fault(format!("JSON nested more than {MAX_DEPTH} deep")));
        }
        self.spend(BYTES_PER_ELEMENT)?;
        match tree {
            Tree::String(text) => self.spend(text.len()),
            Tree::Array(items) => items.iter().try_for_each(|item| self.descend(item, depth + 1)),
            Tree::Object(members) => members.iter().try_for_each(|(key, member)| {
                self.spend(key.len())?;
                self.descend(member, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

/// Fails if a value of that many bytes is too large to build.
pub fn check_size(bytes: usize) -> Outcome<()> {
    if bytes > MAX_BYTES {
        return Err(fault(format!("a value of more than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// Appends to a text, unless that makes it too large.
pub fn append(text: &mut String, more: &str) -> Outcome<()> {
    check_size(text.len() + more.len())?;
    text.push_str(more);
    Ok(())
}

/// Joins texts with a separator, unless the result is too large.
pub fn join(parts: impl IntoIterator<Item: AsRef<str>>, separator: &str) -> Outcome<String> {
    let mut text = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        append(&mut text, if index == 0 { "" } else { separator })?;
        append(&mut text, part.as_ref())?;
    }
    Ok(text)
}

/// Collects a JSON array, unless it is too large.
pub fn array(items: impl IntoIterator<Item: Into<Tree>>) -> Outcome<Tree> {
    let mut budget = Budget::default();
    let counted = |item: Tree| budget.descend(&item, 1).map(|()| item);
    items.into_iter().map(Into::into).map(counted).collect::<Outcome<_>>().map(Tree::Array)
}
