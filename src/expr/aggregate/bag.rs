use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};

/// Sorted items, each with the number of times that it is there.
#[derive(Debug, Clone)]
pub struct Bag<T: Ord>(BTreeMap<T, i64>);

impl<T: Ord> Default for Bag<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Bag<T> {
    /// Adds or removes copies. Gives 1 if that made the item appear, -1 if disappear, and else 0.
    pub fn add(&mut self, item: T, copies: i64) -> i64 {
        match self.0.entry(item) {
            Entry::Vacant(_) if copies == 0 => 0,
            Entry::Vacant(entry) => {
                entry.insert(copies);
                1
            }
            Entry::Occupied(mut entry) => {
                *entry.get_mut() = entry.get().wrapping_add(copies);
                if *entry.get() != 0 {
                    return 0;
                }
                entry.remove();
                -1
            }
        }
    }

    /// Forgets all but the largest item, or all but the smallest.
    pub fn keep_end(&mut self, keeps_largest: bool) {
        while self.0.len() > 1 {
            _ = if keeps_largest { self.0.pop_first() } else { self.0.pop_last() };
        }
    }

    /// How many times the item is there.
    pub fn copies(&self, item: &T) -> i64 {
        self.0.get(item).copied().unwrap_or(0)
    }

    /// The items in order, each with its number of copies.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&T, i64)> {
        self.0.iter().map(|(item, &copies)| (item, copies))
    }

    /// The smallest item.
    pub fn first(&self) -> Option<&T> {
        self.0.first_key_value().map(|(item, _)| item)
    }

    /// The largest item.
    pub fn last(&self) -> Option<&T> {
        self.0.last_key_value().map(|(item, _)| item)
    }

    /// The nearest items before and after `item`.
    pub fn neighbours(&self, item: &T) -> (Option<&T>, Option<&T>) {
        let before = self.0.range(..item).next_back();
        let after = self.0.range((Excluded(item), Unbounded)).next();
        (before.map(|(item, _)| item), after.map(|(item, _)| item))
    }
}
