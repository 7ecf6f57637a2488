//! Drops the columns that nothing reads, before any operator that would keep them.
//!
//! Its first run also fixes what makes a row new to each call: the columns still in use there.

use crate::plan::{Columns, Nature, Node, Op, Plan, Window};

pub fn prune_columns(plan: &mut Plan) {
    let mut pruner = Pruner { shared: vec![None; plan.shared.len()] };
    plan.root =
        pruner.prune(plan.root.take(), plan.outputs.iter().map(|output| output.column).collect());
    for (index, part) in plan.shared.iter_mut().enumerate().rev() {
        if let Some(needed) = pruner.shared[index].take() {
            *part = pruner.prune(part.take(), needed);
        }
    }
}

struct Pruner {
    /// What the readers of each shared part need of it.
    shared: Vec<Option<Columns>>,
}

impl Pruner {
    /// `node` with at least the `needed` columns.
    fn prune(&mut self, mut node: Node, mut needed: Columns) -> Node {
        self.drop_unneeded_outputs(&mut node.op, &needed);
        if matches!(node.op, Op::Project(_) | Op::Aggregate { .. }) {
            needed.clear();
        }
        needed.extend(node.op.reads());
        if compares_whole_rows(&node.op) {
            needed.extend(node.columns());
        }
        if let Op::Invoke(call) = &mut node.op {
            needed =
                call.identity.get_or_insert_with(|| &needed & &node.inputs[0].column_set()).clone();
        }
        let is_exact = keeps_rows(&node);
        node.map_inputs(|input| {
            let wanted = &needed & &input.column_set();
            let input = self.prune(input, wanted.clone());
            let columns = input.columns();
            if is_exact && columns.len() > wanted.len() {
                input.keep(columns.into_iter().filter(|column| wanted.contains(column)))
            } else {
                input
            }
        })
    }

    fn drop_unneeded_outputs(&mut self, op: &mut Op, needed: &Columns) {
        match op {
            Op::Project(columns) => columns.retain(|(column, _)| needed.contains(column)),
            Op::Aggregate { aggregates, .. } => {
                aggregates.retain(|(column, _)| needed.contains(column))
            }
            Op::Combine(None, columns) => columns.retain(|column| needed.contains(column)),
            Op::Shared { index, columns, .. } => {
                columns.retain(|(here, _)| needed.contains(here));
                self.shared[*index]
                    .get_or_insert_default()
                    .extend(columns.iter().map(|(_, there)| *there));
            }
            _ => {}
        }
    }
}

fn compares_whole_rows(op: &Op) -> bool {
    matches!(op, Op::Combine(Some(_), _) | Op::Held { key: None, .. } | Op::Emit(_))
}

fn keeps_rows(node: &Node) -> bool {
    match node.op {
        Op::Window(Window::Now | Window::Unbounded(_)) => false,
        Op::Window(_) | Op::Invoke(_) | Op::Pad(_) | Op::Held { .. } | Op::Throttle { .. } => true,
        Op::Join(_) | Op::Top(_) | Op::Strike(_) => {
            node.inputs.iter().any(|input| input.nature() == Nature::Table)
        }
        _ => false,
    }
}
