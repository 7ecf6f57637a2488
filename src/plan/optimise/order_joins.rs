//! Orders inner joins so that each input is tied to those before it, and no cross product is made
//! that could be avoided. Events go first: tables are then only looked up, and never joined whole.

use crate::plan::predicate::{join_key, reads_only};
use crate::plan::{Columns, Expr, Join, JoinKind, Nature, Node, Op};

pub fn order_joins(node: Node) -> Node {
    if !is_reorderable(&node) {
        return node.map_inputs(order_joins);
    }
    let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
    flatten(node, &mut inputs, &mut conditions);
    let first = inputs.iter().position(|input| input.nature() != Nature::Table).unwrap_or(0);
    let mut joined = inputs.remove(first);
    while !inputs.is_empty() {
        let mut columns = joined.column_set();
        let best =
            (0..inputs.len()).min_by_key(|&index| tie(&columns, &inputs[index], &conditions));
        let next = inputs.remove(best.unwrap_or(0));
        columns.extend(next.columns());
        let checkable =
            conditions.extract_if(.., |condition| reads_only(condition, &columns)).collect();
        joined = joined.join(JoinKind::Inner, next, checkable);
    }
    joined
}

/// Where a join brings in services that are called is the planner's decision.
fn is_reorderable(node: &Node) -> bool {
    matches!(node.op, Op::Join(Join { kind: JoinKind::Inner, offer: None, .. }))
}

fn flatten(node: Node, inputs: &mut Vec<Node>, conditions: &mut Vec<Expr>) {
    if !is_reorderable(&node) {
        return inputs.push(order_joins(node));
    }
    node.inputs.into_iter().for_each(|input| flatten(input, inputs, conditions));
    if let Op::Join(join) = node.op {
        conditions.extend(join.conditions);
    }
}

/// How an input is tied to what has been joined, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    Equality,
    Condition,
    None,
}

fn tie(joined: &Columns, input: &Node, conditions: &[Expr]) -> Tie {
    let own = input.column_set();
    let both = joined | &own;
    let tie = |condition| match join_key(condition, joined, &own) {
        Some(_) => Tie::Equality,
        None if reads_only(condition, &both) => Tie::Condition,
        None => Tie::None,
    };
    conditions.iter().map(tie).min().unwrap_or(Tie::None)
}
