//! What frames and patterns mean, and how their rows pass from an old plan to a new one.

use std::collections::BTreeSet;

use transom_sdk::Zone;

use super::lineage::{Column, Lineage, computed, id, positions};
use super::pairing::{places, rearrange, same_key};
use crate::engine::saved::{Item, ItemKind, Op};
use crate::expr::Expr;
use crate::plan::sequence::{Recognizer, Term, TermSource};

impl Lineage {
    /// The rows as an operator holds them that keeps only these columns.
    fn narrowed(&self, columns: &[usize]) -> Self {
        Self { columns: self.pick(columns), ..self.clone() }
    }

    /// What a frame over these rows aggregates and by which key, whatever its length.
    pub fn framed(&self, op: &Op) -> Option<u64> {
        let Op::Frame { frame, key, columns } = op else { return None };
        let key = BTreeSet::from_iter(self.ids(key));
        Some(id((self.narrowed(columns).of_aggregate(&frame.aggregate), key)))
    }

    /// The columns of the matches, and what is matched.
    pub fn of_match(
        &self,
        spec: &Recognizer,
        key: &[usize],
        columns: &[usize],
    ) -> (Vec<Column>, u64) {
        let held = self.narrowed(columns);
        let of_term = |Term { variable, source }: &Term| {
            let variable = variable.map(|variable| &spec.variables[variable].name);
            match source {
                TermSource::Row(navigation, expr) => {
                    computed((variable, navigation, held.of_expr(expr).id))
                }
                TermSource::Aggregate(aggregate) => {
                    computed((variable, held.of_aggregate(aggregate)))
                }
            }
        };
        let terms = Self { columns: spec.terms.iter().map(of_term).collect(), ..Self::default() };
        let conditions =
            Vec::from_iter(spec.variables.iter().map(|it| terms.of_expr(&it.condition).id));
        let given = self.pick(key).into_iter().chain(spec.measures.iter().map(of_term));
        let own = id((&spec.pattern, conditions, spec.skip, spec.within, self.ids(key)));
        (given.chain([computed("timed out")]).collect(), own)
    }
}

/// The `items` of an old frame or pattern, for the new one. Each comes with its input. There are none
/// if the key has changed, or if the rows lack a column that is now read.
pub fn convert(
    mut items: Vec<Item>,
    (old, was): (&Op, &Lineage),
    (new, input): (&Op, &Lineage),
    zone: &Zone,
) -> Option<Vec<Item>> {
    let [(old_key, old_columns), (key, columns)] = [layout(old)?, layout(new)?];
    let (was_held, held) = (was.narrowed(old_columns), input.narrowed(columns));
    let reads: Vec<&Expr<usize>> = match new {
        Op::Frame { frame, .. } => frame.aggregate.exprs(),
        Op::Match { recognizer, .. } => recognizer.all_terms().flat_map(Term::exprs).collect(),
        _ => return None,
    };
    let of_key = same_key(&input.pick(key), &was.pick(old_key))?;
    let mut found = positions(&held.columns, &was_held.columns);
    // The constants that tell the branches of a union apart are the same column when one is added.
    let is_free = |it: &usize| was_held.columns[*it].is_constant && !found.contains(&Some(*it));
    let free = Vec::from_iter((0..was_held.columns.len()).filter(is_free));
    let lost =
        found.iter_mut().zip(&held.columns).filter(|(at, it)| at.is_none() && it.is_constant);
    lost.zip(free).for_each(|((at, _), old)| *at = Some(old));
    let of_row = places(&found, &held.columns);
    reads.into_iter().flat_map(Expr::columns).all(|read| of_row[read].is_some()).then_some(())?;
    for item in items.iter_mut().filter(|item| item.kind != ItemKind::Accumulator) {
        item.row =
            rearrange(&item.row, if item.kind == ItemKind::Key { &of_key } else { &of_row }, zone);
    }
    Some(items)
}

/// Its key, and the columns that it keeps.
fn layout(op: &Op) -> Option<(&[usize], &[usize])> {
    match op {
        Op::Frame { key, columns, .. } | Op::Match { key, columns, .. } => Some((key, columns)),
        _ => None,
    }
}
