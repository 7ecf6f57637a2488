//! One text that reads as Transom's SQL or as SQLite's. Where they differ it has `«ours¦theirs»`.

/// A text that says `transom` to Transom and `sqlite` to SQLite.
pub fn either(transom: &str, sqlite: &str) -> String {
    format!("«{}¦{}»", for_transom(transom), for_sqlite(sqlite))
}

pub fn for_transom(text: &str) -> String {
    choose(text, 1)
}

pub fn for_sqlite(text: &str) -> String {
    choose(text, 2)
}

/// The pieces come in threes: common to both, Transom's, SQLite's.
fn choose(text: &str, side: usize) -> String {
    let pieces = text.split(['«', '¦', '»']).enumerate();
    pieces.filter(|(index, _)| [0, side].contains(&(index % 3))).map(|(_, piece)| piece).collect()
}
