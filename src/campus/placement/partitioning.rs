//! Whether a step can run on each of several nodes, over the rows that are there.
//!
//! It can if the nodes' results, put together, are what one node would make of all the rows.

use std::collections::BTreeMap;

use transom_sdk::Text;

use crate::expr::{ColumnId, SortKey};
use crate::plan::predicate::identified;
use crate::plan::{Columns, Expr, Join, JoinKind, Node, Op, Plan, RelationKind, Window};
use crate::sql::ast::StreamKind;

/// How a relation's rows lie over its nodes.
#[derive(Debug, Clone, Default)]
pub struct Partitioning {
    /// The columns each of whose values is found on one node only.
    pub keys: Vec<usize>,
    pub merge_order: MergeOrder,
}

/// How the nodes' rows of an instant are put in the order that one node would give them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum MergeOrder {
    #[default]
    ByNode,
    Sorted,
    /// The rows cannot be put in order, so they are good only for another step on the same nodes.
    Impossible,
}

/// How the result lies, if each node has its share of `inputs` and the whole of all other relations.
pub fn of(plan: &Plan, inputs: &BTreeMap<&Text, &Partitioning>) -> Option<Partitioning> {
    let Rows::Split(Share { keys, order }) = Analysis { plan, inputs }.rows(&plan.root)? else {
        return None;
    };
    let outputs: Vec<_> = plan.outputs.iter().map(|output| output.column).collect();
    let merge_order = match order {
        _ if !plan.is_stream() => MergeOrder::ByNode,
        Order::ByNode => MergeOrder::ByNode,
        Order::Sorted(by) if by.starts_with(&outputs) => MergeOrder::Sorted,
        Order::Sorted(_) | Order::Unknown => MergeOrder::Impossible,
    };
    let keys = (0..outputs.len()).filter(|place| keys.contains(&outputs[*place])).collect();
    Some(Partitioning { keys, merge_order })
}

enum Rows {
    /// Every node has all the rows.
    Whole,
    Split(Share),
}

struct Share {
    keys: Columns,
    order: Order,
}

/// The order that one node would give to the rows of an instant.
#[derive(PartialEq)]
enum Order {
    ByNode,
    Sorted(Vec<ColumnId>),
    Unknown,
}

struct Analysis<'a> {
    plan: &'a Plan,
    inputs: &'a BTreeMap<&'a Text, &'a Partitioning>,
}

impl Analysis<'_> {
    fn rows(&self, node: &Node) -> Option<Rows> {
        let inputs =
            node.inputs.iter().map(|input| self.rows(input)).collect::<Option<Vec<_>>>()?;
        let mut inputs = inputs.into_iter();
        let share = match (&node.op, inputs.next(), inputs.next()) {
            (Op::Scan { relation, columns, .. }, ..) => match self.inputs.get(relation) {
                Some(Partitioning { keys, merge_order }) => Share {
                    keys: keys.iter().map(|key| columns[*key]).collect(),
                    order: match merge_order {
                        MergeOrder::ByNode => Order::ByNode,
                        MergeOrder::Sorted => Order::Sorted(columns.clone()),
                        MergeOrder::Impossible => Order::Unknown,
                    },
                },
                None => return Some(Rows::Whole),
            },
            (Op::Shared { index, columns, .. }, ..) => {
                match self.rows(&self.plan.shared[*index])? {
                    Rows::Split(share) => share.renamed(columns),
                    Rows::Whole => return Some(Rows::Whole),
                }
            }
            // Each node would make the same calls.
            (Op::Invoke(_), Some(Rows::Whole), _) => return None,
            (_, None | Some(Rows::Whole), None | Some(Rows::Whole)) => return Some(Rows::Whole),
            (Op::Join(join), Some(left), Some(right)) => {
                let is_whole_stream = |(input, rows): (&Node, &Rows)| {
                    input.relation_kind() == RelationKind::Stream && matches!(rows, Rows::Whole)
                };
                let loses_order = node.inputs.iter().zip([&left, &right]).any(is_whole_stream);
                let share = joined(join, left, right)?;
                if loses_order { Share { order: Order::Unknown, ..share } } else { share }
            }
            (Op::Emit(_), Some(Rows::Split(share)), Some(Rows::Whole)) => unary(node, share)?,
            (_, Some(Rows::Split(share)), None) => unary(node, share)?,
            (Op::Combine(how, _), Some(Rows::Split(left)), Some(Rows::Split(right))) => {
                let keys = &left.keys & &right.keys;
                (how.is_none() || !keys.is_empty())
                    .then_some(Share { keys, order: Order::Unknown })?
            }
            (Op::Pad(key), Some(Rows::Split(left)), Some(Rows::Split(served))) => {
                left.within(key).and(Some(served))?
            }
            _ => return None,
        };
        Some(Rows::Split(share))
    }
}

fn unary(node: &Node, share: Share) -> Option<Share> {
    match &node.op {
        Op::Filter(_)
        | Op::Gate(_)
        | Op::Timed { .. }
        | Op::PresentFirst(_)
        | Op::Invoke(_)
        | Op::Bind { .. }
        | Op::Strike(_)
        | Op::Window(
            Window::Now | Window::Unbounded(_) | Window::Range(_) | Window::Sliding { .. },
        ) => Some(share),
        Op::Unnest { .. } if share.order == Order::ByNode => Some(share),
        Op::Unnest { .. } => Some(Share { order: Order::Unknown, ..share }),
        Op::Project(columns) => Some(projected(columns, share)),
        Op::Sort(order) => Some(sorted(order, share)),
        Op::Aggregate { key, .. }
        | Op::Window(
            Window::Rows { key, .. }
            | Window::Session { key, .. }
            | Window::ByValue { key, .. }
            | Window::Batch { key, .. },
        )
        | Op::Over { key, .. }
        | Op::Frame { key, .. }
        | Op::Throttle { key, .. }
        | Op::Held { key: Some(key), .. } => share.within(key),
        Op::Top(top) => share.within(&top.key),
        // Equal rows count together, and one that leaves cancels one that enters.
        Op::Held { key: None, period } => {
            let mut identity = node.columns();
            identity.retain(|column| period.column() != Some(*column));
            share.within(&identity)
        }
        Op::Emit(kind) => {
            let columns = node.columns();
            let nets = *kind != StreamKind::Rstream
                && node.inputs[0].relation_kind() != RelationKind::Instant;
            let share = if nets { share.within(&columns)? } else { share };
            Some(Share { order: Order::Sorted(columns), ..share })
        }
        _ => None,
    }
}

fn projected(columns: &[(ColumnId, Expr)], share: Share) -> Share {
    let copies = columns.iter().filter_map(|(new, expr)| match expr {
        Expr::Column(old) => Some((*new, *old)),
        _ => None,
    });
    let mut share = share.renamed(&copies.collect::<Vec<_>>());
    // No two rows of a stream have the same number, and the numbers are in the order of the rows.
    let numbers = columns.iter().filter(|(_, expr)| *expr == Expr::Arrival);
    share.keys.extend(numbers.map(|(number, _)| *number));
    share
}

fn sorted(order: &[SortKey<ColumnId>], share: Share) -> Share {
    let column = |key: &SortKey<ColumnId>| match key.expr {
        Expr::Column(column) if *key == SortKey::ascending(key.expr.clone()) => Some(column),
        _ => None,
    };
    let by: Vec<_> = order.iter().map_while(column).collect();
    // A join's rows are put back in their stream's order by its numbers.
    let restores =
        share.order == Order::ByNode && by.first().is_some_and(|it| share.keys.contains(it));
    Share { order: if restores { Order::ByNode } else { Order::Sorted(by) }, ..share }
}

fn joined(join: &Join, left: Rows, right: Rows) -> Option<Share> {
    match (join.kind, left, right) {
        (JoinKind::Inner | JoinKind::Left, Rows::Split(share), Rows::Whole)
        | (JoinKind::Inner, Rows::Whole, Rows::Split(share)) => Some(share),
        (kind, Rows::Split(left), Rows::Split(right)) => {
            let is_key =
                |expr: &Expr, of: &Share| matches!(expr, Expr::Column(it) if of.keys.contains(it));
            let mut equalities = join.conditions.iter().flat_map(identified);
            equalities.find(|(a, b, _)| is_key(a, &left) && is_key(b, &right))?;
            let keys = match kind {
                JoinKind::Inner => &left.keys | &right.keys,
                JoinKind::Left => left.keys,
                JoinKind::Full => Columns::new(),
            };
            let is_by_node = left.order == Order::ByNode && right.order == Order::ByNode;
            Some(Share { keys, order: if is_by_node { Order::ByNode } else { Order::Unknown } })
        }
        _ => None,
    }
}

impl Share {
    /// This partitioning, if rows that agree on `columns` are all on one node.
    fn within(self, columns: &[ColumnId]) -> Option<Self> {
        columns.iter().any(|column| self.keys.contains(column)).then_some(self)
    }

    /// With only these columns, each of which is given with the name that it had.
    fn renamed(self, columns: &[(ColumnId, ColumnId)]) -> Self {
        let keys = columns.iter().filter(|(_, old)| self.keys.contains(old)).map(|(new, _)| *new);
        let anew = |old: &ColumnId| columns.iter().find(|(_, it)| it == old).map(|(new, _)| *new);
        let order = match &self.order {
            Order::Sorted(by) => Order::Sorted(by.iter().map_while(anew).collect()),
            Order::ByNode => Order::ByNode,
            Order::Unknown => Order::Unknown,
        };
        Self { keys: keys.collect(), order }
    }
}
