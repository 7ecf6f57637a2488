//! One group address of an export.

use transom_sdk::Error;

use crate::address::GroupAddress;
use crate::dpt::Dpt;
use crate::place::DATA_SECURE;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub address: GroupAddress,
    pub name: String,
    /// The names of its main and middle groups, as far as it has them.
    pub folders: Vec<String>,
    /// Its type, or why it cannot be used.
    pub dpt: Result<Dpt, Error>,
}

impl Entry {
    /// `types` and `security` are as ETS writes them: `DPST-9-1`, and `On`, `Off` or `Auto`.
    pub fn new(
        address: GroupAddress,
        name: &str,
        folders: &[&str],
        types: &str,
        security: &str,
    ) -> Self {
        // An address may list several types, all of one size. Its own follows those of its objects.
        let dpt = match types.split([' ', ',', ';']).rfind(|it| !it.is_empty()) {
            _ if security.eq_ignore_ascii_case("on") => Err(Error::new(DATA_SECURE)),
            Some(own) => own.parse(),
            None => Err(Error::new("it has no type")),
        };
        let folders = folders.iter().map(|it| one_line(it)).filter(|it| !it.is_empty()).collect();
        Self { address, name: one_line(name), folders, dpt }
    }
}

/// Words with one space between them, which can end neither a comment nor a line of `points`.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
