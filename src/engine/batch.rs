//! Rows with signed weights: the one currency of the engine.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::{Deserialize, Serialize};
use transom_sdk::Value;

/// A value per column.
pub type Row = Arc<[Value]>;

/// Changes in order: a positive weight inserts that many copies of a row, a negative one deletes.
///
/// No prefix of a batch deletes a row that is not there.
pub type Batch = Vec<(Row, i64)>;

/// A hash map whose order follows from what was done to it, and never from the hashes.
pub type Map<K, V> = IndexMap<K, V, FixedState>;

/// The values of `row` at `positions`.
pub fn pick(row: &[Value], positions: &[usize]) -> Row {
    positions.iter().map(|&position| row[position].clone()).collect()
}

/// [`pick`], to look something up by. Columns that stand together are not copied.
pub fn key_of<'a>(row: &'a [Value], positions: &[usize]) -> Cow<'a, [Value]> {
    let first = positions.first().copied().unwrap_or(0);
    match positions.iter().copied().eq(first..first + positions.len()) {
        true => row[first..first + positions.len()].into(),
        false => positions.iter().map(|&position| row[position].clone()).collect(),
    }
}

/// Where `key` is in `map`. Only a new key is copied, and given the value that `new` makes.
pub fn place_of<V>(map: &mut Map<Row, V>, key: &[Value], new: impl FnOnce() -> V) -> usize {
    map.get_index_of(key).unwrap_or_else(|| map.insert_full(key.into(), new()).0)
}

/// Removes the entries at `places`. Each removal moves the last entry, so the last go first.
pub fn remove_places<V>(map: &mut Map<Row, V>, mut places: Vec<usize>) {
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
    batch.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    batch.dedup_by(|(row, weight), (kept, sum)| {
        let is_repeat = row == kept;
        *sum += if is_repeat { *weight } else { 0 };
        is_repeat
    });
    batch.retain(|(_, weight)| *weight != 0);
    batch.sort_by_key(|(_, weight)| *weight > 0);
    batch
}

/// Each inserted copy of a row by itself.
pub fn copies(batch: Batch) -> impl Iterator<Item = Row> {
    batch.into_iter().flat_map(|(row, weight)| {
        std::iter::repeat_n(row, usize::try_from(weight).unwrap_or_default())
    })
}

/// Roughly the bytes that a value takes to store. It is the measure of `max_state`.
pub fn value_size(value: &Value) -> usize {
    1 + match value {
        Value::Null => 0,
        Value::Boolean(_) => 1,
        Value::Integer(number) => {
            (u64::BITS - number.unsigned_abs().leading_zeros()) as usize / 7 + 1
        }
        Value::Text(text) => 1 + text.len(),
        Value::Json(json) => 1 + json.to_string().len(),
        Value::Blob(blob) => 48 + blob.content().map_or(0, |content| content.len()),
        Value::Float(_) | Value::Timestamp(_) | Value::Interval(_) | Value::Date(_) => 8,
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
    fn a_bag_forgets_a_row_with_its_last_copy() {
        let mut bag = Bag::default();
        bag.extend([change(1, 2), change(1, -1)]);
        assert_eq!(bag.count(&change(1, 0).0), 1);
        bag.extend([change(1, -1)]);
        assert!(bag.is_empty());
    }
}
