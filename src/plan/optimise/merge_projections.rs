//! Makes one projection of two, unless that would compute something twice.

use crate::plan::predicate::substitute;
use crate::plan::{Expr, Node, Op};

pub fn merge_projections(node: Node) -> Node {
    let mut node = node.map_inputs(merge_projections);
    if let (Op::Project(outer), [Node { op: Op::Project(inner), .. }]) =
        (&mut node.op, node.inputs.as_slice())
    {
        let uses = |column| {
            outer
                .iter()
                .flat_map(|(_, expr)| expr.nodes())
                .filter(|part| **part == Expr::Column(column))
                .count()
        };
        // A computed column is moved only if it is passed on as it is, so expressions grow no deeper.
        let is_passed_on = |column| outer.iter().any(|(_, expr)| *expr == Expr::Column(column));
        let is_movable = |(column, expr): &(_, Expr)| {
            matches!(expr, Expr::Column(_) | Expr::Literal(_))
                || uses(*column) == usize::from(is_passed_on(*column))
        };
        if inner.iter().all(is_movable) {
            outer.iter_mut().for_each(|(_, expr)| substitute(expr, inner));
            node.inputs = node.inputs.remove(0).inputs;
        }
    }
    node
}
