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
    let mut inputs = in_order(inputs, &conditions).into_iter();
    let first = inputs.next().unwrap_or_else(Node::unit);
    inputs.fold(first, |joined, next| {
        let columns = &joined.column_set() | &next.column_set();
        let checkable =
            conditions.extract_if(.., |condition| reads_only(condition, &columns)).collect();
        joined.join(JoinKind::Inner, next, checkable)
    })
}

fn in_order(inputs: Vec<Node>, conditions: &[Expr]) -> Vec<Node> {
    let mut next = inputs.iter().position(|input| input.nature() != Nature::Table).or(Some(0));
    let mut left: Vec<_> =
        inputs.into_iter().map(|node| Candidate::new(node, conditions)).collect();
    let (mut ordered, mut joined) = (Vec::new(), Columns::new());
    while let Some(Candidate { node, columns, .. }) = next.map(|index| left.remove(index)) {
        ordered.push(node);
        joined.extend(columns);
        next = (0..left.len()).min_by_key(|&index| left[index].tie(&joined));
    }
    ordered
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

/// An input that is yet to be joined, and the conditions that read it.
struct Candidate<'a> {
    node: Node,
    columns: Columns,
    conditions: Vec<&'a Expr>,
}

impl<'a> Candidate<'a> {
    fn new(node: Node, conditions: &'a [Expr]) -> Self {
        let columns = node.column_set();
        let reads_it =
            |condition: &&Expr| condition.columns().iter().any(|read| columns.contains(read));
        Self { node, conditions: conditions.iter().filter(reads_it).collect(), columns }
    }

    fn tie(&self, joined: &Columns) -> Tie {
        let is_there = |column| joined.contains(&column) || self.columns.contains(&column);
        let tie = |condition: &&Expr| match join_key(condition, joined, &self.columns) {
            Some(_) => Tie::Equality,
            None if condition.columns().into_iter().all(is_there) => Tie::Condition,
            None => Tie::None,
        };
        self.conditions.iter().map(tie).min().unwrap_or(Tie::None)
    }
}
