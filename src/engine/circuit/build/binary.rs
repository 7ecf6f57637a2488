//! The operators that have two inputs.

use super::{Builder, Built, compile};
use crate::engine::circuit::Pace;
use crate::engine::operator::join::{KeyPart, Matcher};
use crate::engine::operator::{combine, emit, join, lookup, pad, rowwise};
use crate::plan::predicate::{all_of, join_key};
use crate::plan::{self, Columns, JoinKind, Nature, Op};

impl Builder<'_> {
    pub fn binary(
        &mut self,
        node: &plan::Node,
        left: Built,
        right: Built,
        nature: Nature,
    ) -> Built {
        match &node.op {
            Op::Join(join) if left.nature == Nature::Table && nature != Nature::Table => {
                self.join(join, right, left, nature)
            }
            Op::Join(join) => self.join(join, left, right, nature),
            Op::Combine(combination, columns) => {
                let inputs = [left, right].map(|side| self.arrange(side, columns));
                let node = match combination {
                    None => self.add(rowwise::Concat, Pace::RowByRow, &inputs.each_ref()),
                    Some(combination) => self.add_stateful(
                        combine::Combine::new(*combination),
                        nature,
                        Pace::Whole,
                        &inputs.each_ref(),
                    ),
                };
                Built { node, columns: columns.clone(), nature }
            }
            Op::Pad(_) => {
                let rest: Vec<_> = right
                    .columns
                    .iter()
                    .filter(|column| !left.columns.contains(column))
                    .copied()
                    .collect();
                let served = self.arrange(right, &left.and(&rest));
                let pad = pad::Pad::new(left.columns.len(), served.columns.len());
                Built {
                    node: self.add_stateful(pad, nature, Pace::Whole, &[&left, &served]),
                    ..served
                }
            }
            _ => {
                let table = self.arrange(left, &node.columns());
                Built {
                    node: self.add(emit::Snapshots::default(), Pace::InOrder, &[&table, &right]),
                    ..table
                }
            }
        }
    }

    fn join(&mut self, spec: &plan::Join, left: Built, right: Built, nature: Nature) -> Built {
        let columns = left.and(&right.columns);
        let [of_left, of_right] =
            [&left, &right].map(|side| side.columns.iter().copied().collect::<Columns>());
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for condition in &spec.conditions {
            match join_key(condition, &of_left, &of_right) {
                Some((a, b, null_matches)) => {
                    keys.push(KeyPart { sides: [left.compile(a), right.compile(b)], null_matches })
                }
                None => rest.push(condition.clone()),
            }
        }
        let residual = all_of(rest).map(|residual| compile(&residual, &columns));
        let matcher = Matcher { keys, residual, widths: [left.columns.len(), right.columns.len()] };
        let keeps_unmatched = [spec.kind != JoinKind::Inner, spec.kind == JoinKind::Full];
        let node = match nature != Nature::Table && right.nature == Nature::Table {
            true => self.add(
                lookup::Lookup::new(matcher, keeps_unmatched[0], !self.calls.is_empty()),
                Pace::Lookup,
                &[&left, &right],
            ),
            false => self.add_stateful(
                join::Join::new(matcher, keeps_unmatched),
                nature,
                Pace::Whole,
                &[&left, &right],
            ),
        };
        let joined = Built { node, columns, nature };
        self.trace_join(spec, &left, &joined);
        joined
    }
}
