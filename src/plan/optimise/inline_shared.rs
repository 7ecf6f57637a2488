//! Puts a shared part that has only one reader in that reader's place, where other passes reach it.

use crate::plan::{Expr, Node, Op, Plan};

pub fn inline_shared(plan: &mut Plan) {
    let mut readers = vec![0; plan.shared.len()];
    for node in plan.nodes() {
        if let Op::Shared { index, .. } = node.op {
            readers[index] += 1;
        }
    }
    for index in (0..readers.len()).filter(|index| readers[*index] > 0) {
        plan.shared[index] = inline(plan.shared[index].take(), &mut plan.shared, &readers);
    }
    plan.root = inline(plan.root.take(), &mut plan.shared, &readers);
}

fn inline(node: Node, shared: &mut [Node], readers: &[usize]) -> Node {
    match node.op {
        Op::Shared { index, columns, .. } if readers[index] == 1 => {
            let renamed = columns.into_iter().map(|(here, there)| (here, Expr::Column(there)));
            Op::Project(renamed.collect()).over(shared[index].take())
        }
        _ => node.map_inputs(|input| inline(input, shared, readers)),
    }
}
