//! The group addresses that ETS exports, and rules for them.

mod csv;
mod entry;
mod rules;
mod xml;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::str::FromStr;

use transom_sdk::Error;

use self::entry::Entry;
use crate::endpoint::Endpoint;

/// An export of group addresses from ETS, as CSV in any of its layouts or as XML.
#[derive(Debug, PartialEq)]
pub struct Export {
    /// In the order of their addresses.
    entries: Vec<Entry>,
}

impl FromStr for Export {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let is_xml = text.trim_start().starts_with('<');
        let mut entries = BTreeMap::new();
        for entry in if is_xml { xml::read(&text)? } else { csv::read(&text)? } {
            match entries.entry(entry.address) {
                Slot::Vacant(slot) => _ = slot.insert(entry),
                Slot::Occupied(first) if first.get().dpt == entry.dpt => {}
                Slot::Occupied(_) => {
                    return Err(Error::new(format!(
                        "{} is there twice, with two types",
                        entry.address
                    )));
                }
            }
        }
        if entries.is_empty() {
            return Err(Error::new(
                "found no group address; in ETS, choose Export Group Addresses, as CSV or XML",
            ));
        }
        Ok(Self { entries: entries.into_values().collect() })
    }
}

impl Export {
    /// Rules for its addresses, on the bus at `url`. With none, they take it from `KNX_URL`.
    pub fn rules(&self, url: Option<&Endpoint>) -> String {
        rules::Rules::new(&self.entries, url).to_string()
    }
}
