//! Keeps from devices the values that an edit could not know.
//!
//! A row that is carried over has NULL in a column that the old plan did not hold. That is not a
//! reading, so an action whose input is NULL because of it is not sent.

use std::collections::BTreeSet;
use std::time::Duration;

use super::lineage::{Column, marked_lineage, positions};
use super::pairing::Plan;
use crate::engine::batch::Batch;
use crate::engine::saved::ColumnSet;

/// How long such rows are reckoned with. After that a NULL is taken for a plain one again.
pub const UNKNOWN_FOR: Duration = Duration::from_secs(86_400);

/// The columns of a new plan in which carried rows lack a value, each after its node.
#[derive(Default)]
pub struct UnknownColumns(BTreeSet<(usize, usize)>);

impl UnknownColumns {
    /// Notes what the `rows` of `node` lack, which the old plan had with the columns `was`.
    pub fn note_rows(&mut self, (plan, node): (&Plan<'_>, usize), rows: &Batch, was: &[Column]) {
        let places = positions(&plan.lineage[node].columns, was).into_iter().enumerate();
        for (column, _) in places.filter(|(_, place)| place.is_none()) {
            if rows.iter().any(|(row, _)| row.get(column).is_some_and(|it| it.is_null())) {
                self.0.insert((node, column));
            }
        }
    }

    /// Notes the columns that are unknown in the result of the query which `scan` reads.
    pub fn note_input(&mut self, (plan, scan): (&Plan<'_>, usize), columns: ColumnSet) {
        let all = 0..plan.lineage[scan].columns.len();
        self.0.extend(all.filter(|column| columns.contains(*column)).map(|column| (scan, column)));
    }

    /// By node, the columns that are worked out from unknown ones.
    pub fn spread(&self, plan: &Plan<'_>) -> Vec<Vec<usize>> {
        if self.0.is_empty() {
            return vec![Vec::new(); plan.nodes.len()];
        }
        let nodes = marked_lineage(plan.program, false, &self.0).into_iter().zip(&plan.lineage);
        let changed = nodes.map(|(marked, plain)| {
            let columns = 0..plain.columns.len();
            columns.filter(|it| marked.columns[*it].id != plain.columns[*it].id).collect()
        });
        changed.collect()
    }
}
