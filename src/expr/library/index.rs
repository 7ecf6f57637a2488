//! Counting into text and arrays with SQL's integers, which may be negative or far too large.

use serde_json::Value as Tree;

/// A count that may be negative, as one that may not.
pub fn at_least_0(n: i64) -> usize {
    usize::try_from(n.max(0)).unwrap_or(usize::MAX)
}

/// The first `n` characters, and the rest.
pub fn split_at(text: &str, n: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(at_least_0(n)).map_or(text.len(), |(index, _)| index))
}

/// Where an index points, a negative one counting from the end.
pub fn position(items: &[Tree], index: i64) -> Option<usize> {
    let index = if index < 0 { items.len() as i64 + index } else { index };
    usize::try_from(index).ok().filter(|&index| index < items.len())
}

/// An array's element counting from 0, or from the end if negative.
pub fn element(json: &Tree, index: i64) -> Option<&Tree> {
    json.get(position(json.as_array()?, index)?)
}

/// An array's elements, or anything else by itself.
pub fn unwrapped(json: &Tree) -> &[Tree] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}
