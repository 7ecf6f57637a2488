//! Keeps a query's actions in the order of their events.
//!
//! An instant that waits for a call may go on to act on any service that its waiting rows name, or
//! on one that is next in line should an action fail. It reserves those, and the actions of later
//! instants on them wait. Other devices are not held up.

use std::collections::BTreeSet;

use transom_sdk::Text;

use super::Node;
use super::run::Run;
use crate::engine::batch::Row;
use crate::engine::operator::{AnyOperator, Operator};
use crate::engine::saved::{ItemKind, Op, Program};
use crate::expr::Expr;

/// An instant with no more calls under way than this is looked through at every answer. Beyond it
/// that is done so many times as their number halves, which keeps the cost of an answer constant.
const EXACT_UP_TO: usize = 32;

/// The places in a program where rows wait on their way to an action.
#[derive(Debug, Clone, Default)]
pub struct Reservations(BTreeSet<(Place, Services)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Inbox {
        node: usize,
        port: usize,
    },
    /// A binding operator, until their calls end.
    Binding(usize),
    /// Among the candidates, until the calls of `binding` have ended.
    Candidates {
        node: usize,
        binding: usize,
    },
}

/// On which services the rows of a place may act.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Services {
    /// The one in this column.
    Named(usize),
    /// Any in this column of the table that they have yet to be looked up in.
    Any { lookup: usize, column: usize },
}

impl Reservations {
    pub fn of(program: &Program) -> Self {
        let mut places = Self::default();
        // Standing rows need none: each operator takes their instants in order.
        for node in (0..program.nodes.len()).filter(|node| program.nodes[*node].is_per_instant) {
            if let Some(call) = program.invocation(node).filter(|call| call.keeps_event_order) {
                places.trace(program, (node, 0), Services::Named(call.service));
            }
        }
        places
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an input of a node, and every place that its rows come from.
    fn trace(&mut self, program: &Program, (node, port): (usize, usize), services: Services) {
        if !self.0.insert((Place::Inbox { node, port }, services)) {
            return;
        }
        let node = program.nodes[node].inputs[port];
        self.0.extend(own_place(program, node).map(|place| (place, services)));
        let named = |port: usize, column: usize| vec![(port, Services::Named(column))];
        let sources = match (&program.nodes[node].op, services) {
            (Op::Project(exprs), Services::Named(column)) => match exprs[column] {
                Expr::Column(column) => named(0, column),
                _ => Vec::new(),
            },
            (Op::Aggregate { key, .. }, Services::Named(column)) => {
                key.get(column).map(|column| named(0, *column)).unwrap_or_default()
            }
            (Op::Pad { left_width, .. }, Services::Named(column)) if column >= *left_width => {
                named(1, column)
            }
            (Op::Join { on, .. } | Op::Lookup { on, .. }, Services::Named(column))
                if column < on.widths[0] =>
            {
                named(0, column)
            }
            (Op::Join { on, .. }, Services::Named(column)) => named(1, column - on.widths[0]),
            (Op::Lookup { on, .. }, Services::Named(column)) => {
                vec![(0, Services::Any { lookup: node, column: column - on.widths[0] })]
            }
            (Op::Snapshots, _) => vec![(0, services)],
            _ => (0..program.nodes[node].inputs.len()).map(|port| (port, services)).collect(),
        };
        for (port, services) in sources {
            self.trace(program, (node, port), services);
        }
    }

    /// The services on which `run` may still act, unless it is too soon to look again. They only
    /// get fewer, so looking late never lets an action out of order.
    pub fn needed_by(&self, run: &Run, nodes: &[Node]) -> Option<BTreeSet<Text>> {
        let unanswered = (0..nodes.len()).map(|node| match run.state(node) {
            Some(AnyOperator::Bind(binding)) => binding.unanswered(),
            _ => 0,
        });
        let unanswered: usize = unanswered.sum();
        let spacing = unanswered.next_power_of_two().div_ceil(EXACT_UP_TO);
        if !run.calls.answers.is_empty() && !unanswered.is_multiple_of(spacing) {
            return None;
        }
        let mut reserved = BTreeSet::new();
        for (place, services) in &self.0 {
            let (rows, column) = match (place.rows(run), *services) {
                (rows, _) if rows.is_empty() => continue,
                (rows, Services::Named(column)) => (rows, column),
                (_, Services::Any { lookup, column }) => {
                    (nodes[lookup].operator.items().into_iter().map(|it| it.row).collect(), column)
                }
            };
            reserved.extend(rows.iter().filter_map(|row| row.get(column)?.as_text().cloned()));
        }
        Some(reserved)
    }
}

/// Where a node itself keeps rows that may yet go on.
fn own_place(program: &Program, node: usize) -> Option<Place> {
    let site = match program.nodes[node].op {
        Op::Bind(_) => return Some(Place::Binding(node)),
        Op::Strike { site, .. } => site,
        _ => return None,
    };
    let (binding, call, on_failure) = program.bindings().find(|(_, call, _)| call.site == site)?;
    // BALANCED is there to keep the other candidates busy meanwhile.
    let holds_candidates = !on_failure.choosers.is_empty() && call.cost.is_none();
    holds_candidates.then_some(Place::Candidates { node, binding })
}

impl Place {
    fn rows(self, run: &Run) -> Vec<Row> {
        let node = match self {
            Self::Inbox { node, port } => {
                return run.inbox(node, port).iter().map(|(row, _)| row.clone()).collect();
            }
            Self::Candidates { binding, .. } if run.has_settled(binding) => return Vec::new(),
            Self::Binding(node) | Self::Candidates { node, .. } => node,
        };
        let mut rows = Vec::new();
        run.state(node).into_iter().for_each(|operator| {
            operator.save(&mut |item| {
                let waits = item.kind == ItemKind::Row && item.ending.is_none();
                rows.extend(waits.then_some(item.row));
            })
        });
        rows
    }
}
