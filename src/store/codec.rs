//! How values become bytes: MessagePack with names, then LZ4, behind a CRC-32.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Above the depth of the deepest expression that the planner makes.
const MAX_DEPTH: usize = 16_384;

/// The data cannot be trusted, as opposed to not being within reach.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

#[expect(clippy::expect_used, reason = "to go on would be to store a state with a hole in it")]
pub fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write_named(bytes, value).expect("all state can be written to memory");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

fn read<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let mut reader = rmp_serde::Deserializer::new(bytes);
    reader.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut reader)?)
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    read(&mut bytes)
}

/// The values that were appended to `bytes`, one after another.
pub fn decode_each<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| read(&mut bytes)))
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
