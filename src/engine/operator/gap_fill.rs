use std::collections::BTreeMap;

use transom_sdk::{Timestamp, Value};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, consolidate, nulls};
use crate::plan::{Fill, GapFill};

/// Adds a row for each bucket of time that a series of groups lacks. It is only in queries that
/// answer once, and takes all their groups in one step.
#[derive(Debug, Clone)]
pub struct GapFiller {
    pub spec: GapFill<usize>,
    /// How many columns the groups have.
    pub width: usize,
}

impl GapFiller {
    /// The row of `bucket`, which is `series` but for the aggregates.
    fn missing(&self, series: &Row, rows: &BTreeMap<Timestamp, Row>, bucket: Timestamp) -> Row {
        let neighbours = [rows.range(..bucket).next_back(), rows.range(bucket..).next()];
        let mut row = series.to_vec();
        row[self.spec.bucket] = bucket.into();
        for &(column, fill) in &self.spec.fills {
            row[column] = match (fill, neighbours.map(|it| it.map(|(at, row)| (*at, &row[column]))))
            {
                (Fill::Zero, _) => 0.into(),
                (Fill::Previous, [Some((_, value)), _]) => value.clone(),
                (Fill::Linear, [Some(before), Some(after)]) => {
                    interpolate(before, after, bucket).into()
                }
                _ => Value::Null,
            };
        }
        row.into()
    }
}

fn interpolate(
    before: (Timestamp, &Value),
    after: (Timestamp, &Value),
    at: Timestamp,
) -> Option<Value> {
    let since = |time: Timestamp| time.nanos().abs_diff(before.0.nanos()) as f64;
    let (from, to, part) = (before.1.as_f64()?, after.1.as_f64()?, since(at) / since(after.0));
    let value = from + (to - from) * part;
    Some(match before.1 {
        Value::Integer(_) => Value::Integer(value.round() as i64),
        _ => Value::float(value),
    })
}

impl Operator for GapFiller {
    fn step(&mut self, [groups, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let GapFill { bucket, grid, start, end, fills } = &self.spec;
        let mut output = consolidate(groups);
        let mut all = Map::<Row, BTreeMap<Timestamp, Row>>::default();
        if self.width == fills.len() + 1 {
            all.insert(nulls(self.width), BTreeMap::new());
        }
        for (row, _) in &output {
            let Value::Timestamp(at) = row[*bucket] else { continue };
            let mut series = row.to_vec();
            fills.iter().map(|it| it.0).chain([*bucket]).for_each(|it| series[it] = Value::Null);
            all.entry(series.into()).or_default().insert(at, row.clone());
        }
        // With no limit given, each series runs as far as any does.
        let times = || all.values().flat_map(BTreeMap::keys).copied();
        let zone = &cx.zone().clone();
        let first = start.map(|start| grid.floor(start, zone)).or_else(|| times().min());
        let end = end.or_else(|| Some(grid.next_after(times().max()?, zone)));
        for (series, rows) in &all {
            let buckets = std::iter::successors(first, |at| Some(grid.next_after(*at, zone)));
            for at in buckets.take_while(|at| Some(*at) < end).filter(|at| !rows.contains_key(at)) {
                if cx.overflows(output.len()) {
                    return Batch::new();
                }
                output.push((self.missing(series, rows, at), 1));
            }
        }
        output
    }
}
