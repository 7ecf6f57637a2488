//! Rows with signed weights: the one currency of the engine.

use std::borrow::{Borrow, Cow};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use indexmap::map::raw_entry_v1::RawEntryMut;
use indexmap::map::{Entry, RawEntryApiV1};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use transom_sdk::{Type, Value};

/// A value per column.
pub type Row = Arc<[Value]>;

/// Changes in order: a positive weight inserts that many copies of a row, a negative one deletes.
///
/// No prefix of a batch deletes a row that is not there.
pub type Batch = Vec<(Row, i64)>;

/// A hash map whose order follows from what was done to it, and never from the hashes.
pub type Map<K, V> = IndexMap<K, V, FixedState>;

/// Places in a [`Map`].
pub type Places = SmallVec<[usize; 4]>;

/// The key of a group. Most have one column, and so need no allocation of their own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Key {
    One(Value),
    Other(Row),
}

impl std::ops::Deref for Key {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Other(values) => values,
        }
    }
}

impl Borrow<[Value]> for Key {
    #[inline]
    fn borrow(&self) -> &[Value] {
        self
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        <[Value]>::hash(self, state);
    }
}

impl From<&[Value]> for Key {
    fn from(values: &[Value]) -> Self {
        if let [value] = values { Self::One(value.clone()) } else { Self::Other(values.into()) }
    }
}

/// The values of `row` at `positions`.
pub fn pick(row: &[Value], positions: &[usize]) -> Row {
    positions.iter().map(|&position| row[position].clone()).collect()
}

/// [`pick`], to look something up by. Columns that stand together are not copied.
#[inline]
pub fn key_of<'a>(row: &'a [Value], positions: &[usize]) -> Cow<'a, [Value]> {
    let first = positions.first().copied().unwrap_or(0);
    match positions.iter().copied().eq(first..first + positions.len()) {
        true => row[first..first + positions.len()].into(),
        false => positions.iter().map(|&position| row[position].clone()).collect(),
    }
}

/// Where `key` is in `map`. Only a new key is copied, and given the value that `new` makes.
#[inline]
pub fn place_of<K, V>(map: &mut Map<K, V>, key: &[Value], new: impl FnOnce() -> V) -> usize
where
    K: Borrow<[Value]> + for<'a> From<&'a [Value]>,
{
    let hash = map.hasher().hash_one(key);
    match map.raw_entry_mut_v1().from_hash(hash, |other| other.borrow() == key) {
        RawEntryMut::Occupied(entry) => entry.index(),
        RawEntryMut::Vacant(entry) => {
            let place = entry.index();
            entry.insert_hashed_nocheck(hash, key.into(), new());
            place
        }
    }
}

/// Removes the entries at `places`. Each removal moves the last entry, so the last go first.
pub fn remove_places<K, V>(map: &mut Map<K, V>, mut places: Places) {
    places.sort_unstable();
    places.into_iter().rev().for_each(|place| drop(map.swap_remove_index(place)));
}

/// `row` followed by `more`.
pub fn extend(row: &[Value], more: &[Value]) -> Row {
    row.iter().chain(more).cloned().collect()
}

/// `width` NULLs.
pub fn nulls(width: usize) -> Row {
    std::iter::repeat_n(Value::Null, width).collect()
}

/// Adds `more` to the end of `batch`.
#[inline]
pub fn append(batch: &mut Batch, more: Batch) {
    if batch.is_empty() { *batch = more } else { batch.extend(more) }
}

/// The changes that undo `batch`.
pub fn negate(batch: &[(Row, i64)]) -> impl Iterator<Item = (Row, i64)> {
    batch.iter().rev().map(|(row, weight)| (row.clone(), -weight))
}

/// Sums the weights of equal rows and drops the zeros, keeping the order of first appearance.
pub fn consolidate(batch: Batch) -> Batch {
    if batch.len() < 2 || matches!(&batch[..], [(a, _), (b, _)] if a != b) {
        return batch;
    }
    let mut sums = Map::with_capacity_and_hasher(batch.len(), FixedState::default());
    for (row, weight) in batch {
        *sums.entry(row).or_insert(0) += weight;
    }
    sums.into_iter().filter(|(_, weight)| *weight != 0).collect()
}

/// The net change, with deletions first and rows sorted column by column.
pub fn canonical(mut batch: Batch) -> Batch {
    if batch.len() < 2 {
        return batch;
    }
    // Most rows are ordered by their first column, and so without a look at the rows themselves.
    let abbreviate = |(row, weight): (Row, i64)| (row.first().map_or(0, abbreviation), row, weight);
    let mut sorted: SmallVec<[_; 8]> = batch.drain(..).map(abbreviate).collect();
    sorted.sort_unstable_by_key(|(abbreviation, ..)| *abbreviation);
    for tied in sorted.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
        tied.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        for place in 1..tied.len() {
            if tied[place - 1].1 == tied[place].1 {
                tied[place].2 += std::mem::take(&mut tied[place - 1].2);
            }
        }
    }
    let mut insertions = SmallVec::<[_; 8]>::new();
    for (_, row, weight) in sorted {
        match weight {
            ..0 => batch.push((row, weight)),
            0 => {}
            1.. => insertions.push((row, weight)),
        }
    }
    batch.extend(insertions);
    batch
}

/// A number that is no smaller than that of a smaller value.
fn abbreviation(value: &Value) -> u64 {
    const TYPE_BITS: u32 = 4;
    let unsigned = |number: i64| number.cast_unsigned() ^ 1 << 63;
    let (ty, number) = match value {
        Value::Null => return u64::MAX,
        Value::Integer(number) => {
            let most = i64::MAX >> TYPE_BITS;
            (Type::Integer, unsigned(*number.clamp(&-most, &most) << TYPE_BITS))
        }
        Value::Float(number) => (Type::Float, unsigned(sortable(*number))),
        Value::Timestamp(time) => (Type::Timestamp, unsigned(time.nanos())),
        Value::Text(text) => (Type::Text, leading_bytes(text)),
        other => (other.type_of().unwrap_or(Type::Boolean), 0),
    };
    (ty as u64) << (u64::BITS - TYPE_BITS) | number >> TYPE_BITS
}

/// A whole number that sorts as `number` does.
pub fn sortable(number: f64) -> i64 {
    let bits = (number + 0.0).to_bits().cast_signed();
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// The first eight bytes of `text`, as a number that sorts as they do.
pub fn leading_bytes(text: &str) -> u64 {
    text.bytes().chain([0; 8]).take(8).fold(0, |number, byte| number << 8 | u64::from(byte))
}

/// Each inserted copy of a row by itself.
pub fn copies(batch: Batch) -> impl Iterator<Item = Row> {
    batch.into_iter().flat_map(|(row, weight)| {
        std::iter::repeat_n(row, usize::try_from(weight).unwrap_or_default())
    })
}

/// Roughly the bytes that a value takes to store. It is the measure of `max_state`.
#[inline]
pub fn value_size(value: &Value) -> usize {
    1 + match value {
        Value::Null => 0,
        Value::Boolean(_) => 1,
        Value::Integer(number) => {
            (u64::BITS - number.unsigned_abs().leading_zeros()) as usize / 7 + 1
        }
        Value::Text(text) => 1 + text.len(),
        Value::Json(json) => 1 + json_size(json),
        Value::Blob(blob) => 48 + blob.content().map_or(0, |content| content.len()),
        Value::Float(_) | Value::Timestamp(_) | Value::Interval(_) => 8,
        Value::Date(_) | Value::Time(_) => 8,
    }
}

/// Roughly the length of its text.
fn json_size(json: &serde_json::Value) -> usize {
    use serde_json::Value::{Array, Object, String};
    match json {
        String(text) => 2 + text.len(),
        Array(all) => 1 + all.iter().map(|it| 1 + json_size(it)).sum::<usize>(),
        Object(all) => 1 + all.iter().map(|(key, it)| 4 + key.len() + json_size(it)).sum::<usize>(),
        _ => 4,
    }
}

pub fn row_size(row: &[Value]) -> usize {
    2 + row.iter().map(value_size).sum::<usize>()
}

pub fn state_size(batch: &Batch) -> usize {
    batch.iter().map(|(row, _)| row_size(row)).sum()
}

/// A multiset of rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bag(Map<Row, i64>);

impl Bag {
    /// Applies one change.
    pub fn add(&mut self, row: Row, weight: i64) {
        match self.0.entry(row) {
            Entry::Occupied(entry) if *entry.get() + weight == 0 => drop(entry.swap_remove()),
            Entry::Occupied(entry) => *entry.into_mut() += weight,
            Entry::Vacant(entry) if weight != 0 => drop(entry.insert(weight)),
            Entry::Vacant(_) => {}
        }
    }

    /// Takes out one copy of a row, and says whether there was one.
    pub fn take(&mut self, row: &Row) -> bool {
        let is_there = self.count(row) > 0;
        self.add(row.clone(), -i64::from(is_there));
        is_there
    }

    pub fn count(&self, row: &[Value]) -> i64 {
        self.0.get(row).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Row, i64)> {
        self.0.iter().map(|(row, count)| (row, *count))
    }

    /// The insertions that would make this bag.
    pub fn to_batch(&self) -> Batch {
        self.iter().map(|(row, count)| (row.clone(), count)).collect()
    }
}

impl Extend<(Row, i64)> for Bag {
    fn extend<I: IntoIterator<Item = (Row, i64)>>(&mut self, changes: I) {
        changes.into_iter().for_each(|(row, weight)| self.add(row, weight));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(n: i64, weight: i64) -> (Row, i64) {
        (Row::from([Value::Integer(n)]), weight)
    }

    #[test]
    fn consolidation_nets_weights_in_order_of_first_appearance() {
        let batch = vec![change(3, 1), change(1, 1), change(2, 1), change(1, -1), change(3, 1)];
        assert_eq!(consolidate(batch), [change(3, 2), change(2, 1)]);
    }

    #[test]
    fn canonical_order_is_deletions_first_and_null_last() {
        let null = (nulls(1), 1);
        let batch = vec![null.clone(), change(2, 1), change(9, -1), change(1, 1)];
        assert_eq!(canonical(batch), [change(9, -1), change(1, 1), change(2, 1), null]);
    }

    #[test]
    fn abbreviations_keep_the_order_of_values() {
        let integers = [i64::MIN, -1 << 59, -1, 0, 1, 1 << 59, i64::MAX].map(Value::from);
        let floats = [f64::MIN, -1.0, 0.0, 1e-300, 1.0, f64::MAX].map(Value::from);
        let texts = ["", "a", "a\0", "abcdefgh", "abcdefghi", "é"].map(Value::from);
        let times = [i64::MIN, 0, i64::MAX].map(|it| transom_sdk::Timestamp::from_nanos(it).into());
        let others = [Value::Null, true.into(), false.into(), serde_json::json!(1).into()];
        let mut values = [&integers[..], &floats, &texts, &times, &others].concat();
        values.sort();
        assert!(values.iter().map(abbreviation).is_sorted());
    }

    #[test]
    fn a_bag_forgets_a_row_with_its_last_copy() {
        let mut bag = Bag::default();
        bag.extend([change(1, 2), change(1, -1)]);
        assert_eq!(bag.count(&change(1, 0).0), 1);
        bag.extend([change(1, -1)]);
        assert!(bag.is_empty());
    }
}
