//! What each step of a query's plan has done, and holds.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Circuit, Node};
use crate::engine::saved_size;

/// The nodes that carry out one line of `EXPLAIN`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stage {
    nodes: Range<usize>,
    output: usize,
    /// The size of their operators while they hold nothing.
    empty_size: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct StepFigures {
    pub rows: u64,
    pub state_bytes: usize,
}

impl Stage {
    /// The nodes from `first` on, which have just been built.
    pub(super) fn new(all: &[Node], first: usize, output: usize) -> Self {
        Self { nodes: first..all.len(), output, empty_size: size(&all[first..]) }
    }
}

fn size(nodes: &[Node]) -> usize {
    nodes.iter().map(|node| saved_size(&node.work)).sum()
}

impl Circuit {
    /// In the order of `EXPLAIN`'s lines. It takes time in proportion to the state.
    ///
    /// `withheld` gives the rows that a node was spared, because the next would have dropped them.
    pub fn figures(&self, withheld: impl Fn(usize) -> u64) -> impl Iterator<Item = StepFigures> {
        self.stages.iter().map(move |stage| StepFigures {
            rows: self.nodes[stage.output].rows_out + withheld(stage.output),
            state_bytes: size(&self.nodes[stage.nodes.clone()]).saturating_sub(stage.empty_size),
        })
    }
}
