//! How values become bytes: MessagePack with names, then LZ4, behind a CRC-32.

use std::collections::HashSet;
use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use transom_sdk::Digest;

/// Far deeper than any expression that the parser takes.
const MAX_DEPTH: usize = u16::MAX as usize;

#[expect(clippy::expect_used, reason = "to go on would be to store a state with a hole in it")]
pub fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write_named(bytes, value).expect("all state can be written to memory");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut deserializer)?)
}

/// The values that were appended to `bytes`, one after another.
pub fn decode_each<T: DeserializeOwned>(bytes: &[u8]) -> impl Iterator<Item = Result<T>> {
    let mut deserializer = rmp_serde::Deserializer::new(Cursor::new(bytes));
    std::iter::from_fn(move || {
        (deserializer.position() < bytes.len() as u64)
            .then(|| Ok(T::deserialize(&mut deserializer)?))
    })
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

#[cfg(test)]
mod tests {
    use transom_sdk::{Blob, Value};

    use super::*;

    #[test]
    fn any_flipped_bit_or_cut_is_noticed() {
        let packed = pack(b"what the building knows");
        assert_eq!(unpack(&packed).unwrap(), b"what the building knows");
        for bit in 0..packed.len() * 8 {
            let mut damaged = packed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(unpack(&damaged).is_err() && unpack(&packed[..bit / 8]).is_err());
        }
    }

    #[test]
    fn blobs_are_found_wherever_they_are() {
        let [a, b] = ["a", "b"].map(Blob::new);
        let handle = Value::from(Blob::handle(b.digest(), 1, "image/jpeg"));
        let state = (vec![Value::from("digest"), a.clone().into()], Some([handle]));
        assert_eq!(digests_in(&state), [a.digest(), b.digest()].into());
    }
}
