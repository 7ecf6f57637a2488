use transom_sdk::Value;

use super::{Context, Inputs, Operator, Save};
use crate::engine::batch::{Batch, Map, Row, copies, extend, pick};
use crate::engine::saved::{Item, ItemKind};
use crate::expr::{Ema, Env, Expr, increase};
use crate::plan::AnalyticFunction;

/// `f(…) OVER (PARTITION BY k)`: each row, followed by what it means after its key's earlier rows.
#[derive(Debug, Clone)]
pub struct Over {
    function: AnalyticFunction,
    arguments: Vec<Expr<usize>>,
    key: Vec<usize>,
    /// Each key's last value, its counter, its latch, its count, or a bit for each number that it waits for.
    memory: Map<Row, Value>,
}

impl Over {
    pub fn new(function: AnalyticFunction, arguments: Vec<Expr<usize>>, key: Vec<usize>) -> Self {
        Self { function, arguments, key, memory: Map::default() }
    }

    fn next(&mut self, row: &[Value], env: &mut Env) -> Value {
        let key = pick(row, &self.key);
        let mut arguments = self.arguments.iter().map(|argument| argument.eval(row, env));
        let [first, second, third] = std::array::from_fn(|_| arguments.next().unwrap_or_default());
        let earlier = self.memory.get(&key).cloned();
        let is_true = |value: &Value| *value == Value::Boolean(true);
        let (result, remembered) = match self.function {
            AnalyticFunction::Lag => (earlier.unwrap_or_default(), first),
            AnalyticFunction::Changed => {
                ((!first.is_null() && first != earlier.unwrap_or(second)).into(), first)
            }
            AnalyticFunction::Increase => increase(&earlier.unwrap_or_default(), &first),
            AnalyticFunction::Ema => {
                Ema::next(&earlier.unwrap_or_default(), &first, &second, env.now)
            }
            AnalyticFunction::Latch => {
                let was_set = is_true(&earlier.unwrap_or(third));
                let is_set = is_true(&first) || (was_set && !is_true(&second));
                (is_set.into(), is_set.into())
            }
            AnalyticFunction::RowNumber => {
                let number = Value::from(integer(earlier).unwrap_or(0).saturating_add(1));
                (number.clone(), number)
            }
            AnalyticFunction::Newest if is_true(&second) => {
                self.memory.insert(key, first.clone());
                return first;
            }
            AnalyticFunction::Newest => return earlier.unwrap_or_default(),
            AnalyticFunction::AllSeen => {
                let count = integer(Some(second)).unwrap_or(0);
                let awaited = integer(earlier).unwrap_or((1 << count) - 1);
                let seen = integer(Some(first)).filter(|n| (1..=count).contains(n));
                (false.into(), (awaited & !seen.map_or(0, |n| 1 << (n - 1))).into())
            }
        };
        if !remembered.is_null() {
            self.memory.insert(key, remembered);
        }
        result
    }

    /// Makes `all_seen` true for the instant's last row of each key that waits for nothing more.
    fn end_rounds(&mut self, output: &mut Batch) {
        for (row, _) in output.iter_mut().rev() {
            let key = pick(row, &self.key);
            if self.memory.get(&key) == Some(&Value::Integer(0)) {
                self.memory.swap_remove(&key);
                *row = extend(&row[..row.len() - 1], &[true.into()]);
            }
        }
    }
}

fn integer(value: Option<Value>) -> Option<i64> {
    if let Some(Value::Integer(integer)) = value { Some(integer) } else { None }
}

impl Operator for Over {
    fn step(&mut self, [arrivals, _]: Inputs, cx: &mut Context<'_>) -> Batch {
        let rows = copies(arrivals).map(|row| (extend(&row, &[self.next(&row, cx.env(1))]), 1));
        let mut output = rows.collect();
        if self.function == AnalyticFunction::AllSeen {
            self.end_rounds(&mut output);
            // Like a window, a round that is under way does not outlast its query's hours.
            if !cx.moment.is_open {
                self.memory.clear();
            }
        }
        output
    }

    fn save(&self, save: Save<'_>) {
        for (key, memory) in &self.memory {
            save(Item::new(ItemKind::Key, key, 1).noting([memory.clone()]));
        }
    }

    fn restore(&mut self, items: Vec<Item>, _: &mut Env) {
        self.memory.extend(items.into_iter().filter_map(|mut it| Some((it.row, it.notes.pop()?))));
    }
}
