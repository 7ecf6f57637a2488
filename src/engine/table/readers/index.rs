//! The tests that share a subject, arranged so that a value finds those that it passes.

use std::collections::BTreeSet;

use transom_sdk::Value;

use super::guard::{Test, Wanted};
use crate::engine::batch::Map;
use crate::engine::saved::QueryId;
use crate::expr::{Env, Expr};

#[derive(Debug, Clone)]
pub struct Index {
    subject: Expr<usize>,
    equal: Map<Value, BTreeSet<QueryId>>,
    /// Each threshold, and whether it lies just above its constant, as that of `>` and `<=` does.
    above: BTreeSet<(Value, bool, QueryId)>,
    below: BTreeSet<(Value, bool, QueryId)>,
    on_null: BTreeSet<QueryId>,
    all: BTreeSet<QueryId>,
}

fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, is_in: bool) {
    _ = if is_in { set.insert(item) } else { set.remove(&item) };
}

impl Index {
    pub fn new(subject: Expr<usize>) -> Self {
        let (equal, above, below, on_null, all) = Default::default();
        Self { subject, equal, above, below, on_null, all }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// How many queries want the subject to be just this.
    pub fn count_equal(&self, constant: &Value) -> usize {
        self.equal.get(constant).map_or(0, BTreeSet::len)
    }

    /// Puts in a query's test, or takes it out. All of a query's tests must go out together.
    pub fn set(&mut self, test: &Test, id: QueryId, is_in: bool) {
        let constant = test.constant.clone();
        match test.wanted {
            Wanted::Above { or_equal } => mark(&mut self.above, (constant, !or_equal, id), is_in),
            Wanted::Below { or_equal } => mark(&mut self.below, (constant, or_equal, id), is_in),
            Wanted::Equal => {
                let queries = self.equal.entry(constant).or_default();
                mark(queries, id, is_in);
                if queries.is_empty() {
                    self.equal.swap_remove(&test.constant);
                }
            }
        }
        if test.takes_null {
            mark(&mut self.on_null, id, is_in);
        }
        mark(&mut self.all, id, is_in);
    }

    /// Tells `found` the query of each test that `row` passes. `env` must hold no fault.
    pub fn search(&self, row: &[Value], env: &mut Env, mut found: impl FnMut(QueryId)) {
        let value = &*self.subject.eval_borrowed(row, env);
        if !env.faults.is_empty() {
            return self.all.iter().copied().for_each(found);
        } else if value.is_null() {
            return self.on_null.iter().copied().for_each(found);
        }
        self.equal.get(value).into_iter().flatten().copied().for_each(&mut found);
        let is_reached = |(constant, lies_above, _): &(Value, bool, QueryId)| {
            (constant, *lies_above) <= (value, false)
        };
        if self.above.first().is_some_and(is_reached) {
            self.above.iter().take_while(|it| is_reached(it)).for_each(|(.., id)| found(*id));
        }
        if self.below.last().is_some_and(|it| !is_reached(it)) {
            self.below
                .iter()
                .rev()
                .take_while(|it| !is_reached(it))
                .for_each(|(.., id)| found(*id));
        }
    }
}
