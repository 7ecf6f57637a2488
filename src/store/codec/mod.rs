//! How values become bytes: MessagePack with names, then LZ4, behind a CRC-32.
//!
//! The bytes are those of `rmp_serde`, which the tests compare them with. But that crate has a case
//! for every kind of MessagePack value in every saved type, and so takes 3 MB more code.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use transom_sdk::Digest;

use self::reader::Reader;
use self::writer::Writer;

#[expect(clippy::expect_used, reason = "to go on would be to store a state with a hole in it")]
pub fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    let mut writer = Writer(std::mem::take(bytes).into());
    value.serialize(&mut writer).expect("all state can be written to memory");
    *bytes = writer.0.into_vec();
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(T::deserialize(&mut Reader(bytes))?)
}

/// The values that were appended to `bytes`, one after another.
pub fn decode_each<T: DeserializeOwned>(bytes: &[u8]) -> impl Iterator<Item = Result<T>> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(move || (!reader.0.is_empty()).then(|| Ok(T::deserialize(&mut reader)?)))
}

/// SQLite notices damage to its own structures, but not to what they hold.
pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut packed = lz4_flex::compress_prepend_size(bytes);
    packed.extend(crc32fast::hash(&packed).to_le_bytes());
    packed
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let (compressed, checksum) = packed.split_last_chunk().context("it is cut short")?;
    ensure!(crc32fast::hash(compressed).to_le_bytes() == *checksum, "its checksum is wrong");
    Ok(lz4_flex::decompress_size_prepended(compressed)?)
}

/// The digest of every blob in `value`, however deep. Text that imitates one only adds to them.
pub fn digests_in(value: &impl Serialize) -> HashSet<Digest> {
    let (bytes, field) = (encode(value), encode(&"digest"));
    let starts = bytes.windows(field.len()).enumerate().filter(|(_, window)| *window == field);
    starts.filter_map(|(start, _)| decode(&bytes[start + field.len()..]).ok()).collect()
}
