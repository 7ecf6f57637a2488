use std::collections::BTreeMap;

use transom_sdk::Value;

use super::join_index::across;
use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Bag, Batch, Row, extend, nulls};
use crate::engine::saved::{Item, ItemKind, Op, Program};
use crate::expr::{Comparison, Env, Expr};

/// A join of a table with one row that only sets a limit, as in `v > (SELECT avg(v) …)`.
///
/// Nothing above reads that row, so its columns come out as NULLs. A new limit then changes only
/// the rows between it and the old one.
#[derive(Debug, Clone)]
pub struct Threshold {
    how: Comparison,
    sides: [Expr<usize>; 2],
    padding: Row,
    rows: BTreeMap<Value, Bag>,
    limit: Value,
    limit_rows: Bag,
}

impl Threshold {
    /// The operator for the join `node`, if that is of this kind.
    pub fn of(program: &Program, node: usize) -> Option<Self> {
        let Op::Join { on, keeps_unmatched: [false, false] } = &program.nodes[node].op else {
            return None;
        };
        let (how, sides) =
            across(on.residual.as_ref().filter(|_| on.keys.is_empty())?, on.widths[0])?;
        let mut right = &program.nodes[program.nodes[node].inputs[1]];
        while matches!(right.op, Op::Project(_) | Op::Filter(_)) {
            right = &program.nodes[right.inputs[0]];
        }
        let mut readers = program.nodes.iter().filter(|it| it.inputs.contains(&node));
        let (Op::Project(shown), None) = (&readers.next()?.op, readers.next()) else { return None };
        let fits = matches!(&right.op, Op::Aggregate { key, .. } if key.is_empty())
            && shown.iter().flat_map(Expr::columns).all(|column| column < on.widths[0])
            && !matches!(how, Comparison::NotEq | Comparison::Same);
        let (rows, limit, limit_rows) = Default::default();
        fits.then(|| Self { how, sides, padding: nulls(on.widths[1]), rows, limit, limit_rows })
    }

    fn passes(&self, value: &Value, limit: &Value) -> bool {
        self.how.apply(value, limit) == Some(true)
    }

    /// Says whether the row passes.
    fn add(&mut self, row: Row, weight: i64, env: &mut Env) -> bool {
        let value = self.sides[0].eval(&row, env);
        let passes = self.passes(&value, &self.limit);
        let rows = self.rows.entry(value.clone()).or_default();
        rows.add(row, weight);
        if rows.is_empty() {
            self.rows.remove(&value);
        }
        passes
    }

    /// Gives the old limit.
    fn set_limit(&mut self, changes: Batch, env: &mut Env) -> Value {
        self.limit_rows.extend(changes);
        let limit = self.limit_rows.iter().next().map(|(row, _)| self.sides[1].eval(row, env));
        std::mem::replace(&mut self.limit, limit.into())
    }
}

impl Operator for Threshold {
    fn step(&mut self, [changes, limits]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        if !limits.is_empty() {
            let old = self.set_limit(limits, cx.env(1));
            let between = match [(&old).min(&self.limit), (&old).max(&self.limit)] {
                // Intervals that are as long as each other need not be next to each other.
                [Value::Interval(_), _] | [_, Value::Null] => self.rows.range::<Value, _>(..),
                [low, high] => self.rows.range::<Value, _>(low..=high),
            };
            for (value, rows) in between {
                let [was, is] = [&old, &self.limit].map(|it| i64::from(self.passes(value, it)));
                let changed = rows.iter().take_while(|_| was != is);
                output.extend(changed.map(|(row, n)| (extend(row, &self.padding), (is - was) * n)));
            }
        }
        for (row, weight) in changes {
            if self.add(row.clone(), weight, cx.env(weight)) {
                output.push((extend(&row, &self.padding), weight));
            }
        }
        output
    }

    /// As a [`Join`](super::join::Join) does.
    fn save(&self, save: Save<'_>) {
        self.rows.values().flat_map(Bag::iter).for_each(|(row, n)| save(Item::row(row, n)));
        self.limit_rows.iter().for_each(|(row, n)| save(Item::new(ItemKind::Right, row, n)));
    }

    fn restore(&mut self, items: Vec<Item>, env: &mut Env) {
        for Item { kind, row, copies, .. } in items {
            match kind {
                ItemKind::Right => _ = self.set_limit(vec![(row, copies)], env),
                _ => _ = self.add(row, copies, env),
            }
        }
    }
}
