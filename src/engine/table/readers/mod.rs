//! The queries that read a relation, indexed by their conditions, so that a row costs nothing to
//! those that would only drop it.
//!
//! The index merely rules rows out. A query still checks its whole condition on those that it gets.

mod guard;
mod index;

use std::collections::BTreeSet;

use guard::{Test, Wanted, guard};
use index::Index;
use smallvec::SmallVec;

use crate::engine::batch::{Batch, Map};
use crate::engine::operator::Evaluator;
use crate::engine::saved::QueryId;
use crate::expr::Expr;

#[derive(Debug, Clone, Default)]
pub struct Readers {
    members: Map<QueryId, Member>,
    /// Those that get every row.
    unguarded: BTreeSet<QueryId>,
    /// By the text of their subject.
    indexes: Map<String, Index>,
    /// How many changes have been dealt to only some.
    dealt: u64,
}

#[derive(Debug, Clone)]
struct Member {
    tests: Vec<Test>,
    /// How many of the changes that were dealt it got, or came too late for.
    accounted: u64,
}

fn subject_of(test: &Test) -> String {
    format!("{:?}", test.subject)
}

impl Readers {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = QueryId> {
        self.members.keys().copied()
    }

    /// Adds a query that, if there are `conditions`, drops any row for which none of them holds.
    pub fn add(&mut self, id: QueryId, conditions: Option<Vec<&Expr<usize>>>) {
        let guard = |condition| guard(condition, &|test| self.fan_out(test));
        let guards =
            conditions.and_then(|all| all.into_iter().map(guard).collect::<Option<Vec<_>>>());
        let tests = guards.unwrap_or_default().concat();
        if tests.is_empty() {
            self.unguarded.insert(id);
        }
        for test in &tests {
            let index = self.indexes.entry(subject_of(test));
            index.or_insert_with(|| Index::new(test.subject.clone())).set(test, id, true);
        }
        self.members.insert(id, Member { tests, accounted: self.dealt });
    }

    /// Any threshold is taken to wake more queries than any equality.
    fn fan_out(&self, test: &Test) -> usize {
        let Wanted::Equal = test.wanted else { return usize::MAX };
        self.indexes.get(&subject_of(test)).map_or(0, |index| index.count_equal(&test.constant))
    }

    pub fn remove(&mut self, id: QueryId) {
        self.unguarded.remove(&id);
        let Some(Member { tests, .. }) = self.members.swap_remove(&id) else { return };
        for test in &tests {
            self.indexes.entry(subject_of(test)).and_modify(|index| index.set(test, id, false));
        }
        for subject in tests.iter().map(subject_of) {
            if self.indexes.get(&subject).is_some_and(Index::is_empty) {
                self.indexes.swap_remove(&subject);
            }
        }
    }

    /// Gives each query those of `changes` that may matter to it, in order, if there are any.
    pub fn route(
        &mut self,
        changes: &Batch,
        evaluator: &mut Evaluator,
        mut give: impl FnMut(QueryId, Batch),
    ) {
        self.unguarded.iter().for_each(|id| give(*id, changes.clone()));
        if self.indexes.is_empty() {
            return;
        }
        let mut found = SmallVec::<[_; 4]>::with_capacity(changes.len());
        for index in self.indexes.values() {
            for (place, (row, _)) in changes.iter().enumerate() {
                index.search(row, evaluator.muted(), |id| found.push((id, place)));
            }
        }
        found.sort_unstable();
        found.dedup();
        self.dealt += changes.len() as u64;
        for share in found.chunk_by(|(a, _), (b, _)| a == b) {
            let id = share[0].0;
            self.members[&id].accounted += share.len() as u64;
            give(id, share.iter().map(|(_, place)| changes[*place].clone()).collect());
        }
    }

    /// A query has been given the table's present rows, which stand for all the changes so far.
    pub fn note_loaded(&mut self, id: QueryId) {
        self.members.entry(id).and_modify(|member| member.accounted = self.dealt);
    }

    /// How many changes the index has kept from a query, since it started or was restored.
    pub fn withheld_from(&self, id: QueryId) -> u64 {
        let member = self.members.get(&id).filter(|member| !member.tests.is_empty());
        member.map_or(0, |member| self.dealt - member.accounted)
    }
}
