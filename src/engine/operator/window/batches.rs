use transom_sdk::Value;

use super::ROUNDING;
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::engine::operator::{Context, Inputs, Operator, Save};
use crate::engine::saved::{Item, ItemKind};
use crate::expr::Env;

/// `[BATCH w ON c SLIDE s BY k]`: each key's n-th batch is its rows with c in [n·s − w, n·s), let out
/// whole, each followed by n, when c reaches n·s. With `ROWS`, c is how many rows came before.
///
/// Its output is insertions only, and stands for a table like that of `[NOW]`.
#[derive(Debug, Clone)]
pub struct Batches {
    key: Vec<usize>,
    on: Option<usize>,
    size: Value,
    slide: Value,
    partitions: Map<Row, Partition>,
}

#[derive(Debug, Clone, Default)]
struct Partition {
    count: i64,
    /// The last batch that is complete.
    complete: Option<i64>,
    /// Each row with the first and the last batch that it is yet to come out in.
    rows: Vec<(Row, i64, i64)>,
}

/// A value as a whole number, which for a time is of nanoseconds.
fn exact(value: &Value) -> Option<i128> {
    match value {
        Value::Integer(integer) => Some((*integer).into()),
        Value::Timestamp(time) => Some(time.nanos().into()),
        Value::Interval(length) => Some(length.nominal_nanos()),
        _ => None,
    }
}

/// A quotient as it would be of decimals: 0.3 is three times 0.1, though as floats it is less.
fn snapped(quotient: f64) -> f64 {
    let whole = quotient.round();
    if (quotient - whole).abs() <= ROUNDING * whole.abs() { whole } else { quotient }
}

/// How many whole slides there are up to `offset` beyond `position`.
fn slides(position: &Value, offset: &Value, slide: &Value) -> Option<i64> {
    match (exact(position), exact(offset), exact(slide)) {
        (Some(position), Some(offset), Some(slide)) => {
            (position + offset).checked_div_euclid(slide)?.try_into().ok()
        }
        _ => {
            let [position, offset] =
                [position, offset].map(|it| Some(snapped(it.as_f64()? / slide.as_f64()?)));
            let (position, offset) = (position?, offset?);
            // The whole parts are added apart, so that no rounding can move a row's last batch.
            let fractions = (position - position.floor()) + offset.fract();
            let carry =
                offset.fract() > 0.0 && fractions >= 1.0 - ROUNDING * (position.abs() + offset);
            let slides = position.floor() + offset.floor() + f64::from(carry);
            (slides.abs() < i64::MAX as f64).then_some(slides as i64)
        }
    }
}

impl Batches {
    pub fn new(key: Vec<usize>, on: Option<usize>, size: Value, slide: Value) -> Self {
        Self { key, on, size, slide, partitions: Map::default() }
    }

    /// Takes a row in, and lets out the batches that it completes.
    fn admit(&mut self, row: Row, output: &mut Batch, cx: &mut Context<'_>) -> Option<()> {
        let partition = self.partitions.entry(pick(&row, &self.key)).or_default();
        let position = self.on.map_or(partition.count.into(), |on| row[on].clone());
        partition.count += 1;
        let beyond = |offset: &Value| slides(&position, offset, &self.slide);
        // A count has reached a batch's end with its last row, and a value only with the next.
        let reached = beyond(&i64::from(self.on.is_none()).into())?;
        let (first, last) = (beyond(&0.into())?.checked_add(1)?, beyond(&self.size)?);
        let open =
            partition.complete.map_or(first, |complete| first.max(complete.saturating_add(1)));
        if open <= last {
            partition.rows.push((row, open, last));
        } else if first <= last {
            let late = format!("a row at {position} was dropped, since its batch was complete");
            cx.env(1).faults.push(late);
        }
        if partition.complete < Some(reached) {
            partition.complete = Some(reached);
            partition.let_out(reached, output, cx);
        }
        Some(())
    }
}

impl Partition {
    fn let_out(&mut self, complete: i64, output: &mut Batch, cx: &mut Context<'_>) {
        self.rows.retain_mut(|(row, first, last)| {
            for number in *first..=complete.min(*last) {
                if cx.overflows(output.len()) {
                    break;
                }
                output.push((extend(row, &[number.into()]), 1));
            }
            *first = complete.saturating_add(1).max(*first);
            complete < *last
        });
    }
}

impl Operator for Batches {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        if !cx.moment.is_open {
            self.partitions.clear();
        }
        let mut output = Batch::new();
        for row in copies(arrivals) {
            let is_placed = self.on.is_none_or(|on| !row[on].is_null());
            if is_placed && self.admit(row, &mut output, cx).is_none() {
                cx.env(1)
                    .faults
                    .push("a row was dropped, since its batch has too great a number".into());
            }
        }
        cx.bounded(output)
    }

    /// Each key with its count and its last complete batch, then its rows with their batches.
    fn save(&self, save: Save<'_>) {
        for (key, Partition { count, complete, rows }) in &self.partitions {
            save(Item::new(ItemKind::Key, key, *count).noting([(*complete).into()]));
            for (row, first, last) in rows {
                save(Item::row(row, 1).noting([(*first).into(), (*last).into()]));
            }
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        for item in items {
            let is_key = item.kind == ItemKind::Key;
            let key = if is_key { item.row.clone() } else { pick(&item.row, &self.key) };
            let partition = self.partitions.entry(key).or_default();
            match item.number(0).zip(item.number(1)) {
                Some((first, last)) => partition.rows.push((item.row, first, last)),
                None => (partition.count, partition.complete) = (item.copies, item.number(0)),
            }
        }
    }
}
