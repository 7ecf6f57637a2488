//! The optimiser. No pass changes a result, or an action that is taken.

mod fold_constants;
mod inline_shared;
mod merge_projections;
mod order_joins;
mod prune_columns;
mod push_filters;

pub(super) use prune_columns::prune_columns;
use transom_sdk::Zone;

use super::{Node, Plan};

impl Plan {
    /// Runs the passes, in this order.
    pub fn optimise(&mut self, zone: &Zone) {
        inline_shared::inline_shared(self);
        self.rewrite(|node| fold_constants::fold_constants(node, zone));
        self.rewrite(push_filters::push_filters);
        self.rewrite(order_joins::order_joins);
        prune_columns(self);
        self.rewrite(merge_projections::merge_projections);
    }

    fn rewrite(&mut self, pass: impl Fn(Node) -> Node) {
        for tree in self.shared.iter_mut().chain([&mut self.root]) {
            *tree = pass(tree.take());
        }
    }
}
