//! Sums that can be made apart and merged, and come out as if they had been made in one place.

use serde_json::{Value as Tree, json};
use transom_sdk::Value;

use super::Kind;
use super::exact::Exact;
use super::sums::{finite, restore_integer, save_integer};
use crate::expr::outcome::{Outcome, fault, overflow};

/// As JSON it is the count, followed by a sum of integers as text or by the digits of one of floats.
#[derive(Debug, Clone, Default)]
pub struct Subtotal {
    integer_count: i64,
    integers: i128,
    float_count: i64,
    floats: Exact,
    /// How many values are no subtotal.
    misfits: i64,
}

impl Subtotal {
    pub fn add(&mut self, value: &Value, weight: i64) {
        match value {
            Value::Integer(n) => self.add_integers(1, (*n).into(), weight),
            Value::Float(x) => self.add_floats(1, &Exact::multiple(*x, 1), weight),
            Value::Json(subtotal) if self.merge(subtotal, weight).is_some() => {}
            _ => self.misfits = self.misfits.wrapping_add(weight),
        }
    }

    fn merge(&mut self, subtotal: &Tree, weight: i64) -> Option<()> {
        let (count, sum) = subtotal.as_array()?.split_first()?;
        let count = count.as_i64().filter(|count| *count > 0)?;
        if let [Tree::String(sum)] = sum {
            self.add_integers(count, sum.parse().ok()?, weight);
        } else {
            let digit = |digit: &Tree| i32::try_from(digit.as_i64()?).ok();
            let digits = sum.iter().map(digit).collect::<Option<Vec<_>>>()?;
            self.add_floats(count, &Exact::from_digits(&digits)?, weight);
        }
        Some(())
    }

    fn add_integers(&mut self, count: i64, sum: i128, weight: i64) {
        self.integer_count = self.integer_count.wrapping_add(count.wrapping_mul(weight));
        self.integers = self.integers.wrapping_add(sum.wrapping_mul(weight.into()));
    }

    fn add_floats(&mut self, count: i64, sum: &Exact, weight: i64) {
        self.float_count = self.float_count.wrapping_add(count.wrapping_mul(weight));
        self.floats.add_product(sum, &i128::from(weight).into());
    }

    pub fn value(&self, kind: Kind) -> Outcome<Value> {
        let document = |tree: Tree| Ok(Value::Json(tree.into()));
        match (kind, self.integer_count, self.float_count) {
            _ if self.misfits != 0 => Err(fault("a value is not a subtotal")),
            (_, 0, 0) => Ok(Value::Null),
            (Kind::Subtotal, count @ 1.., 0) => document(json!([count, self.integers.to_string()])),
            (Kind::Subtotal, 0, count @ 1..) => document(
                [count].into_iter().chain(self.floats.to_digits().map(i64::from)).collect(),
            ),
            (Kind::MergedAvg, count @ 1.., 0) => finite(self.integers as f64 / count as f64),
            (Kind::MergedAvg, 0, count @ 1..) => finite(self.floats.divided_by(count.into())),
            (_, 1.., 0) => document(i64::try_from(self.integers).map_err(|_| overflow())?.into()),
            (_, 0, 1..) => document(finite(self.floats.divided_by(1))?.to_json()),
            _ => Err(fault("the subtotals are not all of one type")),
        }
    }

    pub fn save(&self, save: &mut dyn FnMut(Vec<Value>, i64)) {
        let (integers, floats) = (save_integer(self.integers), self.floats.save());
        save(
            vec![self.integer_count.into(), integers, self.float_count.into(), floats],
            self.misfits,
        );
    }

    pub fn merge_saved(&mut self, saved: &[Value], misfits: i64, weight: i64) -> Option<()> {
        let &[Value::Integer(integer_count), ref integers, Value::Integer(float_count), ref floats] =
            saved
        else {
            return None;
        };
        self.add_integers(integer_count, restore_integer(integers)?, weight);
        self.add_floats(float_count, &Exact::restore(floats)?, weight);
        self.misfits = self.misfits.wrapping_add(misfits.wrapping_mul(weight));
        Some(())
    }
}
