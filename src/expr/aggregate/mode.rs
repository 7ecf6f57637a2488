use std::cmp::Reverse;
use std::collections::BTreeSet;

use transom_sdk::Value;

use super::bag::Bag;

/// Values, ranked by how often each is there.
#[derive(Debug, Clone, Default)]
pub struct Mode {
    values: Bag<Value>,
    ranking: BTreeSet<(Reverse<i64>, Value)>,
}

impl Mode {
    pub fn add(&mut self, value: &Value, weight: i64) {
        self.ranking.remove(&(Reverse(self.values.copies(value)), value.clone()));
        self.values.add(value.clone(), weight);
        let copies = self.values.copies(value);
        self.ranking.extend((copies > 0).then(|| (Reverse(copies), value.clone())));
    }

    /// The smallest of the most frequent.
    pub fn value(&self) -> Value {
        self.ranking.first().map(|(_, value)| value.clone()).into()
    }

    pub fn values(&self) -> &Bag<Value> {
        &self.values
    }
}
