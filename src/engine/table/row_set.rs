//! A table's rows: a multiset, or with a key, at most one row for each value of that.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use transom_sdk::Value;

use crate::engine::batch::{Batch, Row, row_size};
use crate::engine::packed::PackedRows;
use crate::expr::{Comparison, Env, Expr};

#[derive(Debug, Clone)]
pub struct RowSet {
    /// The columns of the key, which ascend.
    key: Option<Vec<usize>>,
    /// Their order follows from what was done to the set, and never from the hashes.
    rows: PackedRows<Tag>,
    places: HashTable<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Tag {
    copies: i64,
    hash: u32,
}

/// A table's rows as they were at one moment.
#[derive(Debug, Clone, Default)]
pub struct RowSnapshot(PackedRows<Tag>);

/// The table looks at both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl RowSet {
    /// With no columns in `key`, it has none.
    pub fn new(key: Vec<usize>) -> Self {
        let key = Some(key).filter(|key| !key.is_empty());
        Self { key, rows: PackedRows::default(), places: HashTable::new() }
    }

    pub fn key(&self) -> Option<&[usize]> {
        self.key.as_deref()
    }

    /// How many distinct rows it has.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// What `max_state` counts of it.
    pub fn size(&self) -> usize {
        self.rows.size()
    }

    #[inline]
    fn hash(&self, row: &[Value]) -> u32 {
        let mut hasher = FixedState::default().build_hasher();
        match &self.key {
            Some(key) => key.iter().for_each(|column| row[*column].hash(&mut hasher)),
            None => row.iter().for_each(|value| value.hash(&mut hasher)),
        }
        hasher.finish() as u32
    }

    #[inline]
    fn find(&self, hash: u32, row: &[Value]) -> Option<usize> {
        let is_it = |place: &u32| self.rows.row(*place as usize).agrees_with(row, self.key());
        self.places.find(widen(hash), is_it).map(|place| *place as usize)
    }

    /// The row that has the key of `row`, or where there is no key, one equal to it.
    pub fn get(&self, row: &[Value]) -> Option<Row> {
        self.find(self.hash(row), row).map(|place| self.rows.row(place).to_row())
    }

    /// Applies one change. With a key, a row takes the place of any other that has the same.
    pub fn add(&mut self, row: &Row, weight: i64) {
        let hash = self.hash(row);
        let mut copies = if self.key.is_some() { i64::from(weight > 0) } else { weight };
        if let Some(place) = self.find(hash, row) {
            copies += if self.key.is_some() { 0 } else { self.rows.tag(place).copies };
            if self.key.is_none() && copies != 0 {
                return self.rows.set_tag(place, Tag { copies, hash });
            }
            self.remove(place, hash);
        }
        if copies != 0 {
            let (place, Self { rows, places, .. }) = (self.rows.len() as u32, self);
            rows.push(row, Tag { copies, hash }, row_size(row));
            places.insert_unique(widen(hash), place, |it| widen(rows.tag(*it as usize).hash));
        }
    }

    fn remove(&mut self, place: usize, hash: u32) {
        if let Ok(entry) = self.places.find_entry(widen(hash), |it| *it as usize == place) {
            entry.remove();
        }
        let last = self.rows.len() - 1;
        let moved = widen(self.rows.tag(last).hash);
        if let Some(entry) = self.places.find_mut(moved, |it| *it as usize == last) {
            *entry = place as u32;
        }
        self.rows.swap_remove(place);
    }

    /// Its rows, or only the one whose key `condition` spells out. `width` is that of the schema.
    pub fn snapshot(&self, condition: Option<&Expr<usize>>, width: usize) -> RowSnapshot {
        let Some(wanted) = condition.and_then(|it| self.key_in(it, width)) else {
            return RowSnapshot(self.rows.clone());
        };
        let mut rows = PackedRows::default();
        if let Some(place) = self.find(self.hash(&wanted), &wanted) {
            rows.push(&self.rows.row(place).to_row(), self.rows.tag(place), 0);
        }
        RowSnapshot(rows)
    }

    /// A row with the key that `condition` asks for, if it asks for just one.
    fn key_in(&self, condition: &Expr<usize>, width: usize) -> Option<Vec<Value>> {
        let parts =
            if let Expr::And(all) = condition { all } else { std::slice::from_ref(condition) };
        let value_of = |column: usize| {
            parts.iter().find_map(|part| match part {
                Expr::Compare(Comparison::Eq, a, b) if **a == Expr::Column(column) => {
                    b.as_literal()
                }
                Expr::Compare(Comparison::Eq, a, b) if **b == Expr::Column(column) => {
                    a.as_literal()
                }
                _ => None,
            })
        };
        let mut row = vec![Value::Null; width];
        for &column in self.key()? {
            // Intervals of one length are equal in SQL, but are not the same key.
            row[column] = value_of(column).filter(|it| !matches!(it, Value::Interval(_)))?.clone();
        }
        Some(row)
    }
}

impl RowSnapshot {
    /// How many distinct rows it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn to_batch(&self) -> Batch {
        self.0.iter().map(|(row, tag)| (row.to_row(), tag.copies)).collect()
    }

    /// Shows each row with its copies, until that fails.
    pub fn scan<E>(&self, mut see: impl FnMut(&[Value], i64) -> Result<(), E>) -> Result<(), E> {
        let mut buffer = Vec::new();
        self.0.iter().try_for_each(|(row, tag)| see(row.values(&mut buffer), tag.copies))
    }

    /// Its rows, less those that `condition` would drop with no fault. `env` must be a muted one.
    pub fn select(&self, condition: Option<&Expr<usize>>, env: &mut Env) -> Batch {
        let mut buffer = Vec::new();
        let wanted = self.0.iter().filter(|(row, _)| {
            env.faults.clear();
            condition
                .is_none_or(|it| it.holds(row.values(&mut buffer), env) || !env.faults.is_empty())
        });
        wanted.map(|(row, tag)| (row.to_row(), tag.copies)).collect()
    }
}
