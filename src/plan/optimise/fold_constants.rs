//! Works out, once, what does not depend on a row.

use transom_sdk::{Value, Zone};

use crate::plan::{Expr, Node, Op};

pub fn fold_constants(node: Node, zone: &Zone) -> Node {
    let mut node = node.map_inputs(|input| fold_constants(input, zone));
    for expr in node.op.exprs_mut() {
        *expr = std::mem::replace(expr, Expr::Literal(Value::Null)).fold(zone);
    }
    let always = Expr::Literal(Value::Boolean(true));
    match &mut node.op {
        Op::Filter(predicate) if *predicate == always => return node.inputs.remove(0),
        Op::Join(join) => join.conditions.retain(|condition| *condition != always),
        _ => {}
    }
    node
}
