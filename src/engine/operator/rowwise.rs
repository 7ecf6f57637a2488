//! Operators that look at one row at a time and remember nothing.

use transom_sdk::{Timestamp, Value};

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, extend};
use crate::expr::Expr;

/// The rows of both inputs: `UNION ALL`, and the place where a table's changes enter.
#[derive(Debug, Clone)]
pub struct Concat;

impl Operator for Concat {
    fn step(&mut self, [mut first, second]: Inputs, cx: &mut Context<'_>) -> Batch {
        if second.is_empty() {
            return first;
        }
        first.extend(second);
        cx.bounded(first)
    }

    fn work(&self, _: &Inputs, _: Timestamp) -> usize {
        0
    }
}

/// The rows for which a predicate is true.
#[derive(Debug, Clone)]
pub struct Filter(pub Expr<usize>);

impl Operator for Filter {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        changes.retain(|(row, weight)| self.0.holds(row, cx.env(*weight)));
        changes
    }
}

/// A row of expressions for each row.
#[derive(Debug, Clone)]
pub struct Project(pub Vec<Expr<usize>>);

impl Operator for Project {
    fn step(&mut self, [mut changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        for (row, weight) in &mut changes {
            let env = cx.env(*weight);
            *row = self.0.iter().map(|expr| expr.eval(row, env)).collect();
        }
        changes
    }
}

/// Each row once per element of its JSON array, followed by the element and its place from 1.
#[derive(Debug, Clone)]
pub struct Unnest {
    pub array: Expr<usize>,
    /// Whether a row with no elements is kept, with NULLs.
    pub keeps_empty: bool,
}

impl Operator for Unnest {
    fn step(&mut self, [changes, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let mut output = Batch::new();
        for (row, weight) in changes {
            let env = cx.env(weight);
            let array = self.array.eval(&row, env);
            let elements = match &array {
                Value::Json(json) if !json.is_null() => json.as_array().or_else(|| {
                    env.faults.push("UNNEST needs a JSON array".to_owned());
                    None
                }),
                _ => None,
            };
            let elements = elements.map(Vec::as_slice).unwrap_or_default();
            if elements.is_empty() && self.keeps_empty {
                output.push((extend(&row, &[Value::Null, Value::Null]), weight));
            }
            for (element, place) in elements.iter().zip(1_i64..) {
                let element = (!element.is_null()).then(|| element.clone());
                output.push((extend(&row, &[element.into(), place.into()]), weight));
            }
            if cx.overflows(output.len()) {
                break;
            }
        }
        cx.bounded(output)
    }
}
