//! Summaries: rows that stand for other rows of their group, and hold only what aggregates need.
//!
//! A summary is as wide as any row, with NULLs outside the key, and then goes on: how many rows it
//! stands for, and for each part of an accumulator the aggregate's number, the part's count, its
//! length and its values. It enters and leaves a window and an aggregation like any row.

use transom_sdk::Value;

use crate::engine::batch::Row;
use crate::engine::saved::{Op, Program, Window};
use crate::expr::Env;
use crate::expr::aggregate::{Accumulator, Aggregate};

/// What an aggregation makes of its input.
#[derive(Debug, Clone)]
pub struct Grouping {
    pub key: Vec<usize>,
    pub aggregates: Vec<Aggregate<usize>>,
    /// Longer rows are summaries.
    width: usize,
}

/// The aggregates of some rows of one group.
#[derive(Debug, Clone)]
pub struct Totals {
    pub rows: i64,
    pub accumulators: Vec<Accumulator>,
}

impl Grouping {
    /// That of an aggregation whose input is the node `input`.
    pub fn new(
        key: Vec<usize>,
        aggregates: Vec<Aggregate<usize>>,
        program: &Program,
        input: usize,
    ) -> Self {
        Self { key, aggregates, width: window_width(program, input).unwrap_or(usize::MAX) }
    }

    /// That of the aggregation above the node `window`, if that may give it summaries.
    pub fn above(program: &Program, window: usize) -> Option<Self> {
        window_width(program, window)?;
        let mut readers = program.nodes.iter().filter(|node| node.inputs.contains(&window));
        match (&readers.next()?.op, readers.next()) {
            (Op::Aggregate { key, aggregates, .. }, None) => {
                Some(Self::new(key.clone(), aggregates.clone(), program, window))
            }
            _ => None,
        }
    }

    pub fn is_summary(&self, row: &[Value]) -> bool {
        row.len() > self.width
    }

    /// The totals of no rows.
    pub fn totals(&self) -> Totals {
        Totals { rows: 0, accumulators: self.aggregates.iter().map(Accumulator::new).collect() }
    }

    /// Adds `weight` copies of a row or of a summary to `totals`.
    pub fn add(&self, totals: &mut Totals, row: &[Value], weight: i64, env: &mut Env) {
        let Some([Value::Integer(rows), rest @ ..]) = row.get(self.width..) else {
            totals.rows += weight;
            for (accumulator, aggregate) in totals.accumulators.iter_mut().zip(&self.aggregates) {
                accumulator.update(aggregate, row, weight, env);
            }
            return;
        };
        totals.rows += rows * weight;
        for (number, count, values) in parts(rest) {
            totals.accumulators[number].merge(&self.aggregates[number], values, count, weight);
        }
    }

    /// The summary of `totals`, which are of the group of `row`.
    pub fn summary(&self, row: &[Value], totals: &Totals) -> Row {
        let mut summary = vec![Value::Null; self.width];
        self.key.iter().for_each(|&column| summary[column] = row[column].clone());
        summary.push(totals.rows.into());
        for (number, accumulator) in totals.accumulators.iter().enumerate() {
            accumulator.save(&mut |values, count| push_part(&mut summary, number, count, &values));
        }
        summary.into()
    }

    /// One of its summaries for another grouping, whose rows start as `row` does. `numbers` gives
    /// each of that one's aggregates its number here.
    pub fn renumber(&self, summary: &[Value], row: &[Value], numbers: &[Option<usize>]) -> Row {
        let mut renumbered = [row, &summary[self.width..=self.width]].concat();
        for (number, count, values) in parts(&summary[self.width + 1..]) {
            let places = (0..numbers.len()).filter(|place| numbers[*place] == Some(number));
            places.for_each(|place| push_part(&mut renumbered, place, count, values));
        }
        renumbered.into()
    }
}

fn push_part(summary: &mut Vec<Value>, number: usize, count: i64, values: &[Value]) {
    summary.extend([number as i64, count, values.len() as i64].map(Value::Integer));
    summary.extend_from_slice(values);
}

/// Each part's aggregate, count and values.
fn parts(mut rest: &[Value]) -> impl Iterator<Item = (usize, i64, &[Value])> {
    std::iter::from_fn(move || {
        let [Value::Integer(number), Value::Integer(count), Value::Integer(length), more @ ..] =
            rest
        else {
            return None;
        };
        let values;
        (values, rest) = more.split_at_checked(*length as usize)?;
        Some((*number as usize, *count, values))
    })
}

/// How many columns the rows of `node` have, if it is a window over a length of time.
fn window_width(program: &Program, node: usize) -> Option<usize> {
    let mut node = &program.nodes[node];
    if !matches!(node.op, Op::Window(Window::Range(_) | Window::Sliding { .. })) {
        return None;
    }
    loop {
        node = &program.nodes[*node.inputs.first()?];
        match &node.op {
            Op::Project(columns) => return Some(columns.len()),
            Op::Scan(scan) => return Some(scan.schema.columns.len() + scan.hidden),
            Op::Filter(_) | Op::Union | Op::Sort { .. } | Op::Insertions | Op::Deletions => {}
            _ => return None,
        }
    }
}
