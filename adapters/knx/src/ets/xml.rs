//! The export as XML: `GroupAddress` elements inside `GroupRange` ones.

use roxmltree::{Document, Node};
use transom_sdk::Error;

use super::entry::Entry;

/// Far more than ETS writes. The parser recurses for each level.
const DEEPEST: usize = 64;

pub fn read(text: &str) -> Result<Vec<Entry>, Error> {
    if depth(text) > DEEPEST {
        return Err(Error::new(format!("the XML is nested more than {DEEPEST} deep")));
    }
    let document = Document::parse(text.trim_start())
        .map_err(|why| Error::new(format!("the XML is malformed: {why}")))?;
    let addresses = document.descendants().filter(|node| node.has_tag_name("GroupAddress"));
    addresses.map(entry).collect()
}

fn entry(node: Node) -> Result<Entry, Error> {
    let attribute = |name| node.attribute(name).unwrap_or_default().trim();
    let address = attribute("Address").parse().map_err(|why| {
        let line = node.document().text_pos_at(node.range().start).row;
        Error::new(format!("line {line}: {why}"))
    })?;
    let ranges = node.ancestors().filter(|node| node.has_tag_name("GroupRange"));
    let mut folders: Vec<_> = ranges.filter_map(|it| it.attribute("Name")).take(2).collect();
    folders.reverse();
    let types = node.attribute("DPTs").unwrap_or(attribute("DatapointType"));
    Ok(Entry::new(address, attribute("Name"), &folders, types, attribute("Security")))
}

/// How deep its elements go, judged by their brackets alone.
fn depth(text: &str) -> usize {
    let depths = text.split('<').skip(1).scan(0_usize, |depth, tag| {
        match tag.bytes().next() {
            Some(b'/') => *depth = depth.saturating_sub(1),
            Some(b'?' | b'!') => {}
            _ => *depth += usize::from(!tag.trim_end().ends_with("/>")),
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
