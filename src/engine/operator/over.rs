use serde::{Deserialize, Serialize};
use transom_sdk::Value;

use super::{Context, Inputs, Operator};
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::expr::{Env, Expr};
use crate::plan::Recall;

/// `f(…) OVER (PARTITION BY k)`: each row, followed by what it means after its key's earlier rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Over {
    function: Recall,
    arguments: Vec<Expr<usize>>,
    key: Vec<usize>,
    /// Each key's last value that was not NULL, or its latch.
    memory: Map<Row, Value>,
}

impl Over {
    pub fn new(function: Recall, arguments: Vec<Expr<usize>>, key: Vec<usize>) -> Self {
        Self { function, arguments, key, memory: Map::default() }
    }

    fn next(&mut self, row: &[Value], env: &mut Env) -> Value {
        let key = pick(row, &self.key);
        let mut arguments = self.arguments.iter().map(|argument| argument.eval(row, env));
        let [first, second, third] = std::array::from_fn(|_| arguments.next().unwrap_or_default());
        let earlier = self.memory.get(&key).cloned();
        let is_true = |value: &Value| *value == Value::Boolean(true);
        let (result, remembered) = match self.function {
            Recall::Lag => (earlier.unwrap_or_default(), first),
            Recall::Changed => {
                ((!first.is_null() && first != earlier.unwrap_or(second)).into(), first)
            }
            Recall::Increase => (increase(&earlier.unwrap_or_default(), &first), first),
            Recall::Latch => {
                let was_set = is_true(&earlier.unwrap_or(third));
                let is_set = is_true(&first) || (was_set && !is_true(&second));
                (is_set.into(), is_set.into())
            }
        };
        if !remembered.is_null() {
            self.memory.insert(key, remembered);
        }
        result
    }
}

/// The step of a counter. One that went down was reset, and has counted up from zero since.
fn increase(earlier: &Value, later: &Value) -> Value {
    match (earlier, later) {
        (Value::Null, _) | (_, Value::Null) => Value::Null,
        _ if later < earlier => later.clone(),
        (Value::Integer(earlier), Value::Integer(later)) => later.checked_sub(*earlier).into(),
        _ => later.as_f64().zip(earlier.as_f64()).map(|(later, earlier)| later - earlier).into(),
    }
}

impl Operator for Over {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        copies(arrivals).map(|row| (extend(&row, &[self.next(&row, cx.env(1))]), 1)).collect()
    }
}
