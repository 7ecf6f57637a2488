//! Between CBOR (RFC 8949) and JSON, where bytes are `{"base64": "…"}`.

use std::io::{self, Read};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use ciborium::Value as Item;
use ciborium::de::{Error, from_reader_with_recursion_limit};
use serde_json::{Number, Value as Tree, json};

const MAX_DEPTH: usize = 64;
/// Each item takes a read or two, and a long string one for every 4 KiB.
const MAX_READS: usize = 250_000;
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;

/// The one item that `body` holds.
pub fn parse(body: &[u8]) -> Result<Item, String> {
    let mut reader = CountingReader { rest: body, reads: 0 };
    let why = match from_reader_with_recursion_limit(&mut reader, MAX_DEPTH) {
        Ok(item) if reader.rest.is_empty() => return Ok(item),
        _ if reader.reads > MAX_READS => "it has too many items",
        Ok(_) => "more follows its item",
        Err(Error::Io(_)) => "it ends early",
        Err(Error::RecursionLimitExceeded) => "it is nested too deeply",
        Err(_) => "it is malformed",
    };
    Err(format!("bad CBOR at byte {}: {why}", body.len() - reader.rest.len()))
}

/// Ends after [`MAX_READS`], since an item of one byte takes a hundred in memory.
struct CountingReader<'a> {
    rest: &'a [u8],
    reads: usize,
}

impl Read for CountingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads += 1;
        if self.reads > MAX_READS { Ok(0) } else { self.rest.read(buffer) }
    }
}

/// A fraction is a number. Other tags are dropped, and a key that is not text is spelt as JSON.
pub fn to_json(item: Item) -> Tree {
    match item {
        Item::Bool(flag) => flag.into(),
        Item::Integer(n) => {
            let n = i128::from(n);
            Number::from_i128(n).map_or_else(|| (n as f64).into(), Tree::Number)
        }
        Item::Float(x) => x.into(),
        Item::Text(text) => text.into(),
        Item::Bytes(bytes) => json!({ "base64": BASE64.encode(bytes) }),
        Item::Tag(tag @ (DECIMAL_FRACTION | BIGFLOAT), item) => fraction(tag, &item).into(),
        Item::Tag(_, item) => to_json(*item),
        Item::Array(items) => items.into_iter().map(to_json).collect(),
        Item::Map(members) => {
            members.into_iter().filter_map(|(k, item)| Some((key(k)?, to_json(item)))).collect()
        }
        _ => Tree::Null,
    }
}

/// The number that an exponent and a mantissa make (RFC 8949, section 3.4.4).
fn fraction(tag: u64, item: &Item) -> Option<f64> {
    let [Item::Integer(exponent), Item::Integer(mantissa)] = item.as_array()?[..] else {
        return None;
    };
    let (exponent, mantissa) = (i32::try_from(exponent).ok()?, i128::from(mantissa));
    match tag {
        // By way of its digits, so that 215 tenths are the 21.5 that JSON would give.
        DECIMAL_FRACTION => format!("{mantissa}e{exponent}").parse().ok(),
        _ => Some(mantissa as f64 * 2_f64.powi(exponent)),
    }
}

/// No column can name a key that is a collection, and spelling nested ones out would blow up.
fn key(item: Item) -> Option<String> {
    match item {
        Item::Text(text) => Some(text),
        Item::Integer(_) | Item::Float(_) | Item::Bool(_) => Some(to_json(item).to_string()),
        _ => None,
    }
}

pub fn from_json(tree: Tree) -> Item {
    let encoded = tree.as_object().filter(|members| members.len() == 1);
    let encoded = encoded.and_then(|members| members.get("base64")?.as_str());
    if let Some(Ok(bytes)) = encoded.map(|text| BASE64.decode(text)) {
        return Item::Bytes(bytes);
    }
    match tree {
        Tree::Null => Item::Null,
        Tree::Bool(flag) => flag.into(),
        Tree::Number(n) => match n.as_i128() {
            Some(whole) => whole.into(),
            None => n.as_f64().map_or(Item::Null, Item::Float),
        },
        Tree::String(text) => text.into(),
        Tree::Array(items) => Item::Array(items.into_iter().map(from_json).collect()),
        Tree::Object(members) => {
            Item::Map(members.into_iter().map(|(k, tree)| (k.into(), from_json(tree))).collect())
        }
    }
}
