//! Moves each condition as near to its rows' source as it can go, and into joins.
//!
//! Nothing moves past a call or a choice, or into a window whose contents depend on other rows,
//! unless it takes or leaves whole partitions of that window.

use crate::plan::predicate::{conjuncts, is_volatile, reads_only, substitute};
use crate::plan::{Columns, Expr, JoinKind, Node, Op, Window};

/// How large a condition may grow by taking in the definitions of its columns.
const MAX_TERMS: usize = 100;
/// How large conditions may be in all, to be copied to both sides of a set operation.
const MAX_COPIED_TERMS: usize = 1000;

pub fn push_filters(node: Node) -> Node {
    push(node, Vec::new())
}

/// `node`, filtered by `conditions`.
fn push(mut node: Node, mut conditions: Vec<Expr>) -> Node {
    let mut below = vec![Vec::new(); node.inputs.len()];
    let input_columns = |index: usize| node.inputs[index].column_set();
    match &mut node.op {
        Op::Filter(predicate) => {
            let all = [conjuncts(predicate.clone()), conditions].concat();
            return push(node.inputs.remove(0), all);
        }
        Op::Project(columns) => conditions.retain(|condition| {
            let mut inlined = condition.clone();
            substitute(&mut inlined, columns);
            let stays = is_volatile(&inlined)
                || inlined.nodes().count() > MAX_TERMS.max(condition.nodes().count());
            below[0].extend((!stays).then_some(inlined));
            stays
        }),
        Op::Join(join) => {
            let (left, right) = (input_columns(0), input_columns(1));
            match join.kind {
                JoinKind::Inner => {
                    join.conditions.append(&mut conditions);
                    below = vec![
                        take_within(&mut join.conditions, &left),
                        take_within(&mut join.conditions, &right),
                    ];
                }
                JoinKind::Left => {
                    below = vec![
                        take_within(&mut conditions, &left),
                        take_within(&mut join.conditions, &right),
                    ]
                }
                JoinKind::Full => {}
            }
        }
        Op::Aggregate { key, is_total: false, .. }
        | Op::Window(Window::Rows { key, .. } | Window::Session { key, .. }) => {
            below[0] = take_within(&mut conditions, &key.iter().copied().collect())
        }
        Op::Unnest { .. }
        | Op::Sort(_)
        | Op::Window(
            Window::Now | Window::Unbounded(_) | Window::Range(_) | Window::Sliding { .. },
        ) => {
            below[0] = take_within(&mut conditions, &input_columns(0));
        }
        Op::Combine(..)
            if conditions.iter().flat_map(Expr::nodes).nth(MAX_COPIED_TERMS).is_none() =>
        {
            below.fill(std::mem::take(&mut conditions))
        }
        _ => {}
    }
    let mut below = below.into_iter();
    node.map_inputs(|input| push(input, below.next().unwrap_or_default())).filter(conditions)
}

fn take_within(conditions: &mut Vec<Expr>, columns: &Columns) -> Vec<Expr> {
    conditions.extract_if(.., |condition| reads_only(condition, columns)).collect()
}
