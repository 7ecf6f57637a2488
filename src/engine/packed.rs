//! Rows that are held for long, packed into bytes. That takes a third of the memory of a [`Row`].
//!
//! They are in pages that copies share until one changes, so a snapshot costs next to nothing.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use transom_sdk::{Timestamp, Value};

use super::batch::Row;

const PAGE_ROWS: usize = 128;
/// A row with a longer text is not packed, since others may share that text.
pub const MAX_PACKED_TEXT: usize = 64;

/// The first byte of a packed value. Any lower one is the length of a text.
const NULL: u8 = 0xFF;
const FALSE: u8 = 0xFE;
const TRUE: u8 = 0xFD;
const INTEGER: u8 = 0xFC;
const FLOAT: u8 = 0xFB;
const TIMESTAMP: u8 = 0xFA;

/// A sequence of rows, each with a tag and with the size that it counts for.
#[derive(Debug, Clone)]
pub struct PackedRows<T> {
    full: VecDeque<Arc<Page<T>>>,
    last: Page<T>,
    /// How many rows have left the first page.
    skipped: usize,
    size: usize,
}

#[derive(Debug, Clone)]
struct Page<T> {
    slots: Vec<Slot<T>>,
    /// For each row, its number of columns and then its values.
    bytes: Vec<u8>,
    /// By slot, as far as there are any, the rows that have no bytes.
    unpacked: Vec<Option<Row>>,
}

#[derive(Debug, Clone, Copy)]
struct Slot<T> {
    tag: T,
    /// Where the row's bytes end.
    end: u32,
    size: u32,
}

/// A row that is held.
#[derive(Clone, Copy)]
pub enum RowRef<'a> {
    Packed { width: usize, bytes: &'a [u8] },
    Unpacked(&'a Row),
}

/// Appends a row, or says that it cannot be packed.
fn pack(row: &[Value], bytes: &mut Vec<u8>) -> Option<()> {
    bytes.push(u8::try_from(row.len()).ok()?);
    for value in row {
        let (kind, bits) = match value {
            Value::Integer(number) => (INTEGER, *number),
            Value::Float(number) => (FLOAT, number.to_bits().cast_signed()),
            Value::Timestamp(time) => (TIMESTAMP, time.nanos()),
            Value::Text(text) if text.len() <= MAX_PACKED_TEXT => {
                bytes.push(text.len() as u8);
                bytes.extend_from_slice(text.as_bytes());
                continue;
            }
            Value::Boolean(truth) => {
                bytes.push(if *truth { TRUE } else { FALSE });
                continue;
            }
            Value::Null => {
                bytes.push(NULL);
                continue;
            }
            _ => return None,
        };
        let [a, b, c, d, e, f, g, h] = bits.to_le_bytes();
        bytes.extend_from_slice(&[kind, a, b, c, d, e, f, g, h]);
    }
    Some(())
}

/// Takes a value off the front of what [`pack`] wrote.
#[inline(always)]
fn unpack(bytes: &mut &[u8]) -> Value {
    let kind = bytes[0];
    if matches!(kind, INTEGER | FLOAT | TIMESTAMP)
        && let Some((bits, rest)) = bytes[1..].split_first_chunk()
    {
        *bytes = rest;
        return match kind {
            INTEGER => Value::Integer(i64::from_le_bytes(*bits)),
            FLOAT => Value::Float(f64::from_le_bytes(*bits)),
            _ => Value::Timestamp(Timestamp::from_nanos(i64::from_le_bytes(*bits))),
        };
    }
    *bytes = &bytes[1..];
    match kind {
        NULL => Value::Null,
        FALSE | TRUE => Value::Boolean(kind == TRUE),
        length => {
            let text;
            (text, *bytes) = bytes.split_at(length.into());
            str::from_utf8(text).unwrap_or_default().into()
        }
    }
}

impl RowRef<'_> {
    #[inline]
    pub fn to_row(self) -> Row {
        match self {
            Self::Packed { width, mut bytes } => (0..width).map(|_| unpack(&mut bytes)).collect(),
            Self::Unpacked(row) => row.clone(),
        }
    }

    /// Its values, which may be put into `buffer` for that.
    pub fn values<'a>(&'a self, buffer: &'a mut Vec<Value>) -> &'a [Value] {
        match *self {
            Self::Packed { width, mut bytes } => {
                buffer.clear();
                buffer.extend((0..width).map(|_| unpack(&mut bytes)));
                buffer
            }
            Self::Unpacked(row) => row,
        }
    }

    /// Whether it has the values of `row` in the columns `key`, which ascend, or with none in all.
    #[inline]
    pub fn agrees_with(self, row: &[Value], key: Option<&[usize]>) -> bool {
        match (self, key) {
            (Self::Unpacked(own), None) => **own == *row,
            (Self::Unpacked(own), Some(key)) => key.iter().all(|it| own[*it] == row[*it]),
            (Self::Packed { width, mut bytes }, None) => {
                width == row.len() && row.iter().all(|value| unpack(&mut bytes) == *value)
            }
            (Self::Packed { mut bytes, .. }, Some(key)) => {
                let mut next = 0;
                key.iter().all(|&column| {
                    (std::mem::replace(&mut next, column + 1)..column)
                        .for_each(|_| _ = unpack(&mut bytes));
                    unpack(&mut bytes) == row[column]
                })
            }
        }
    }
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), bytes: Vec::new(), unpacked: Vec::new() }
    }
}

impl<T: Copy> Page<T> {
    #[inline]
    fn span(&self, slot: usize) -> Range<usize> {
        let start = slot.checked_sub(1).map_or(0, |before| self.slots[before].end);
        start as usize..self.slots[slot].end as usize
    }

    #[inline]
    fn row(&self, slot: usize) -> RowRef<'_> {
        if let Some(Some(row)) = self.unpacked.get(slot) {
            return RowRef::Unpacked(row);
        }
        let (width, bytes) = self.bytes[self.span(slot)].split_first().unwrap_or((&0, &[]));
        RowRef::Packed { width: (*width).into(), bytes }
    }

    fn set_unpacked(&mut self, slot: usize, row: Option<Row>) {
        if row.is_some() && self.unpacked.len() <= slot {
            self.unpacked.resize(slot + 1, None);
        }
        if let Some(place) = self.unpacked.get_mut(slot) {
            *place = row;
        }
    }

    fn replace_bytes(&mut self, slot: usize, bytes: &[u8]) {
        let span = self.span(slot);
        if span.len() == bytes.len() {
            return self.bytes[span].copy_from_slice(bytes);
        }
        for later in &mut self.slots[slot..] {
            later.end = later.end + bytes.len() as u32 - span.len() as u32;
        }
        self.bytes.reserve_exact(bytes.len().saturating_sub(span.len()));
        self.bytes.splice(span, bytes.iter().copied());
    }
}

impl<T> Default for PackedRows<T> {
    fn default() -> Self {
        Self { full: VecDeque::new(), last: Page::default(), skipped: 0, size: 0 }
    }
}

impl<T: Copy> PackedRows<T> {
    pub fn len(&self) -> usize {
        self.full.len() * PAGE_ROWS + self.last.slots.len() - self.skipped
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sum of its rows' sizes.
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn locate(&self, place: usize) -> (&Page<T>, usize) {
        let place = place + self.skipped;
        (self.full.get(place / PAGE_ROWS).map_or(&self.last, |page| page), place % PAGE_ROWS)
    }

    #[inline]
    fn locate_mut(&mut self, place: usize) -> (&mut Page<T>, usize) {
        let place = place + self.skipped;
        let page = self.full.get_mut(place / PAGE_ROWS).map_or(&mut self.last, Arc::make_mut);
        (page, place % PAGE_ROWS)
    }

    #[inline]
    pub fn tag(&self, place: usize) -> T {
        let (page, slot) = self.locate(place);
        page.slots[slot].tag
    }

    pub fn set_tag(&mut self, place: usize, tag: T) {
        let (page, slot) = self.locate_mut(place);
        page.slots[slot].tag = tag;
    }

    #[inline]
    pub fn row(&self, place: usize) -> RowRef<'_> {
        let (page, slot) = self.locate(place);
        page.row(slot)
    }

    pub fn first_tag(&self) -> Option<T> {
        (!self.is_empty()).then(|| self.tag(0))
    }

    pub fn last_tag(&self) -> Option<T> {
        Some(self.tag(self.len().checked_sub(1)?))
    }

    /// The rows from the place `first` on.
    pub fn iter_from(&self, first: usize) -> impl ExactSizeIterator<Item = (RowRef<'_>, T)> {
        (first..self.len()).map(|place| (self.row(place), self.tag(place)))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (RowRef<'_>, T)> {
        self.iter_from(0)
    }

    pub fn push(&mut self, row: &Row, tag: T, size: usize) {
        if self.last.slots.len() == PAGE_ROWS {
            let mut page = std::mem::take(&mut self.last);
            page.bytes.shrink_to_fit();
            self.last.slots.reserve_exact(PAGE_ROWS);
            self.last.bytes.reserve_exact(page.bytes.len());
            self.full.push_back(page.into());
        }
        let (page, size) = (&mut self.last, u32::try_from(size).unwrap_or(u32::MAX));
        let start = page.bytes.len();
        if pack(row, &mut page.bytes).is_none() {
            page.bytes.truncate(start);
            page.set_unpacked(page.slots.len(), Some(row.clone()));
        }
        page.slots.push(Slot { tag, end: page.bytes.len() as u32, size });
        self.size += size as usize;
    }

    /// Takes out the first row, if its tag is wanted.
    #[inline]
    pub fn pop_front_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<(Row, T)> {
        let tag = self.first_tag().filter(is_wanted)?;
        let (page, slot) = self.locate(0);
        let (row, size) = (page.row(slot).to_row(), page.slots[slot].size);
        if slot < page.unpacked.len() {
            self.locate_mut(0).0.set_unpacked(slot, None);
        }
        self.size -= size as usize;
        self.skipped += 1;
        if self.skipped == PAGE_ROWS && self.full.pop_front().is_some() {
            self.skipped = 0;
        } else if self.is_empty() {
            self.skipped = 0;
            self.last.slots.clear();
            self.last.bytes.clear();
        }
        Some((row, tag))
    }

    /// Takes out a row, and puts the last in its place.
    pub fn swap_remove(&mut self, place: usize) {
        if self.last.slots.is_empty()
            && let Some(page) = self.full.pop_back()
        {
            self.last = Arc::unwrap_or_clone(page);
        }
        let (place, Self { full, last, .. }) = (place + self.skipped, &mut *self);
        let (end, slot) = (last.slots.len() - 1, place % PAGE_ROWS);
        let (moved, span) = (last.slots[end], last.span(end));
        let unpacked = last.unpacked.get_mut(end).and_then(Option::take);
        let page = match full.get_mut(place / PAGE_ROWS) {
            Some(page) => {
                let page = Arc::make_mut(page);
                page.replace_bytes(slot, &last.bytes[span]);
                page
            }
            None if last.span(slot).len() == span.len() => {
                let start = last.span(slot).start;
                last.bytes.copy_within(span, start);
                &mut *last
            }
            None => {
                let bytes = last.bytes[span].to_vec();
                last.replace_bytes(slot, &bytes);
                &mut *last
            }
        };
        let size = page.slots[slot].size;
        page.slots[slot] = Slot { end: page.slots[slot].end, ..moved };
        page.set_unpacked(slot, unpacked);
        last.bytes.truncate(last.span(end).start);
        last.slots.pop();
        last.unpacked.truncate(end);
        self.size -= size as usize;
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn any_row(rng: &mut Rng) -> Row {
        let value = |rng: &mut Rng| match rng.u8(..16) {
            0 => Value::Null,
            1 => rng.bool().into(),
            2 => Value::float(rng.f64() - 0.5),
            3 => Timestamp::from_nanos(rng.i64(..)).into(),
            4..8 => "é".repeat(rng.usize(..40)).into(),
            8 => serde_json::json!([rng.u8(..)]).into(),
            _ => rng.i64(..).into(),
        };
        (0..rng.usize(..4)).map(|_| value(rng)).collect()
    }

    fn assert_holds(packed: &PackedRows<u32>, plain: &VecDeque<(Row, u32)>) {
        assert!(packed.iter().map(|(row, tag)| (row.to_row(), tag)).eq(plain.iter().cloned()));
        assert!(packed.iter().zip(plain).all(|((own, _), (row, _))| own.agrees_with(row, None)));
        assert_eq!(packed.size(), plain.iter().map(|(row, _)| row.len()).sum::<usize>());
    }

    #[test]
    fn packed_rows_and_their_snapshots_are_what_plain_ones_would_be() {
        for seed in 0..8 {
            let (mut rng, is_queue) = (Rng::with_seed(seed), seed % 2 == 0);
            let (mut packed, mut plain) = (PackedRows::default(), VecDeque::new());
            let mut snapshot = (packed.clone(), plain.clone());
            for step in 0..4000 {
                let grows = rng.u8(..10) < if step / 1000 % 2 == 0 { 7 } else { 3 };
                if grows || plain.is_empty() {
                    let row = any_row(&mut rng);
                    packed.push(&row, step, row.len());
                    plain.push_back((row, step));
                } else if is_queue {
                    assert_eq!(packed.pop_front_if(|_| true), plain.pop_front());
                } else {
                    let place = rng.usize(..plain.len());
                    packed.swap_remove(place);
                    plain.swap_remove_back(place);
                }
                if step % 97 == 0 {
                    assert_holds(&packed, &plain);
                    assert_holds(&snapshot.0, &snapshot.1);
                    snapshot = (packed.clone(), plain.clone());
                }
            }
        }
    }
}
