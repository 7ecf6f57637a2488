//! The calls that one `SELECT` could make, and which of them it wants.

use std::time::Duration;

use super::virtual_use::Pattern;
use crate::expr::ColumnId;
use crate::plan::{CallSite, Expr};

/// The calls of one `SELECT`, and what its clauses mean for them.
#[derive(Default)]
pub struct Calls {
    pub possible: Vec<Possible>,
    /// Those whose outputs the `SELECT` names, and those that these need.
    pub wanted: Vec<usize>,
    /// The conditions that bind inputs, and so do not filter.
    pub bindings: Vec<Expr>,
    /// The key of a `THROTTLE` that can be consulted before the first call.
    pub gate: Option<Vec<ColumnId>>,
    pub has_collapse: bool,
    /// Whether `LIMIT` or `THROTTLE` would let another row through in the place of one that failed.
    pub has_quota: bool,
    pub within: Option<Duration>,
    /// The key of the `COLLAPSE`, once the plan has reached it.
    pub group: Option<Vec<ColumnId>>,
    /// The action that `BALANCED` counts, with its cost.
    pub balanced: Option<(usize, ColumnId)>,
    pub follows_schedule: bool,
}

pub struct Possible {
    pub site: CallSite,
    pub table: usize,
    pub service: ColumnId,
    pub pattern: Pattern,
    pub ranks: bool,
    /// Whether the plan has a place where its candidates can be struck.
    pub can_strike: bool,
    pub is_made: bool,
}

impl Calls {
    pub fn add(
        &mut self,
        site: CallSite,
        table: usize,
        service: ColumnId,
        pattern: Pattern,
    ) -> usize {
        self.possible.push(Possible {
            site,
            table,
            service,
            pattern,
            ranks: false,
            can_strike: false,
            is_made: false,
        });
        self.possible.len() - 1
    }

    pub fn reads(&self, call: usize) -> Vec<ColumnId> {
        let Possible { service, pattern, .. } = &self.possible[call];
        [*service].iter().chain(&pattern.inputs).copied().collect()
    }

    pub fn is_action(&self, call: usize) -> bool {
        self.possible[call].pattern.method.function.is_action
    }

    pub fn service(&self, call: usize) -> ColumnId {
        self.possible[call].service
    }

    pub fn is_called(&self, table: usize) -> bool {
        self.wanted.iter().any(|call| self.possible[*call].table == table)
    }

    /// The wanted calls that are not in the plan yet.
    pub fn pending(&self) -> impl Iterator<Item = usize> {
        self.wanted.iter().copied().filter(|call| !self.possible[*call].is_made)
    }

    /// An output of each pending call.
    pub fn pending_outputs(&self) -> Vec<ColumnId> {
        self.pending().map(|call| self.possible[call].pattern.outputs[0]).collect()
    }

    /// Notes that a `USING` key needs these calls.
    pub fn rank_by(&mut self, calls: &[usize]) {
        calls.iter().for_each(|call| self.possible[*call].ranks = !self.is_action(*call));
    }
}
