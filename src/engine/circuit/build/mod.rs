//! From a plan to a circuit: picks each operator, and turns column names into positions.

mod binary;
mod calls;
mod traces;
mod unary;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::{Circuit, Meter, Node, Pace, Stage, Work};
use crate::catalog::{Keep, fold_case};
use crate::engine::batch::{Map, Row};
use crate::engine::dispatch::Caller;
use crate::engine::inheritance::Inheritance;
use crate::engine::operator::{AnyOperator, clock, rowwise, window};
use crate::expr::{ColumnId, Expr, SortKey};
use crate::plan::{self, CallSite, Nature, Op, Plan, Reading};
use crate::sql::ast::StreamKind;

/// Where a relation's changes enter a circuit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub node: usize,
    /// In lower case.
    pub relation: Text,
    pub reading: Reading,
}

/// What `CREATE QUERY` says about how a plan runs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    pub keep: Option<Keep>,
    pub is_scheduled: bool,
    pub is_unordered: bool,
    pub row_limit: usize,
}

pub fn build(plan: &Plan, caller: Caller, settings: Settings) -> (Circuit, Vec<Source>) {
    let calls: BTreeMap<_, _> = plan.calls().map(|call| (call.site, call)).collect();
    let mut builder = Builder {
        plan,
        settings,
        calls,
        nodes: Vec::new(),
        stages: Vec::new(),
        sources: Vec::new(),
        shared: BTreeMap::new(),
        strikes: Map::default(),
        events: Map::default(),
        gates: Vec::new(),
    };
    let root = builder.build(&plan.root);
    let root =
        builder.arrange(root, &plan.outputs.iter().map(|output| output.column).collect::<Vec<_>>());
    let root = builder.as_table(root);
    if root.node + 1 != builder.nodes.len() || !builder.nodes[root.node].consumers.is_empty() {
        builder.add(rowwise::Concat, Pace::RowByRow, &[&root]);
    }
    builder.nodes.shrink_to_fit();
    let circuit = Circuit {
        caller,
        nodes: builder.nodes,
        stages: builder.stages,
        strikes: builder.strikes.into_iter().map(|(site, (node, _))| (site, node)).collect(),
        runs: BTreeMap::new(),
        latest: None,
        finished: VecDeque::new(),
        inheritance: Inheritance::default(),
        is_ordered: !settings.is_unordered,
        meter: Meter { row_limit: settings.row_limit, ..Meter::default() },
    };
    (circuit, builder.sources)
}

struct Builder<'a> {
    plan: &'a Plan,
    settings: Settings,
    calls: BTreeMap<CallSite, &'a plan::Call>,
    nodes: Vec<Node>,
    stages: Vec<Stage>,
    sources: Vec<Source>,
    shared: BTreeMap<usize, Built>,
    /// Each call's strike node, and the columns by which that knows a candidate.
    strikes: Map<CallSite, (usize, Vec<ColumnId>)>,
    /// For each call that serves events, the columns by which it knows one.
    events: Map<CallSite, Vec<ColumnId>>,
    /// The gates whose throttle is yet to come.
    gates: Vec<usize>,
}

/// A node of the circuit, and what its rows are.
#[derive(Debug, Clone)]
struct Built {
    node: usize,
    columns: Vec<ColumnId>,
    /// The rows of an [`Nature::Instant`] are carried as insertions alone.
    nature: Nature,
}

/// The planner gives each operator the columns that it reads, so each is found.
fn position(columns: &[ColumnId], column: ColumnId) -> usize {
    let position = columns.iter().position(|other| *other == column);
    debug_assert!(position.is_some(), "{column:?} is not among {columns:?}");
    position.unwrap_or_default()
}

fn compile(expr: &plan::Expr, columns: &[ColumnId]) -> Expr<usize> {
    expr.map_columns(&mut |column| position(columns, *column))
}

impl Built {
    fn positions(&self, columns: &[ColumnId]) -> Vec<usize> {
        columns.iter().map(|column| position(&self.columns, *column)).collect()
    }

    fn compile(&self, expr: &plan::Expr) -> Expr<usize> {
        compile(expr, &self.columns)
    }

    fn sort_keys(&self, order: &[SortKey<ColumnId>]) -> Vec<SortKey<usize>> {
        order
            .iter()
            .map(|key| key.map_columns(&mut |column| position(&self.columns, *column)))
            .collect()
    }

    fn and(&self, more: &[ColumnId]) -> Vec<ColumnId> {
        [&self.columns, more].concat()
    }
}

impl Builder<'_> {
    fn add(&mut self, operator: impl Into<AnyOperator>, pace: Pace, inputs: &[&Built]) -> usize {
        self.add_work(Work::Operator(operator.into()), pace, inputs)
    }

    fn add_work(&mut self, work: Work, pace: Pace, inputs: &[&Built]) -> usize {
        let index = self.nodes.len();
        for (port, input) in inputs.iter().enumerate() {
            self.nodes[input.node].consumers.push((index, port));
        }
        let inputs = inputs.iter().map(|input| input.node).collect();
        self.nodes.push(Node {
            work,
            inputs,
            consumers: Vec::new(),
            pace,
            is_per_run: false,
            revised_until: None,
            trace: None,
            rows_out: 0,
        });
        index
    }

    /// Adds an operator whose state lasts if its rows do, and is otherwise each instant's own.
    fn add_stateful(
        &mut self,
        operator: impl Into<AnyOperator>,
        nature: Nature,
        pace_of_events: Pace,
        inputs: &[&Built],
    ) -> usize {
        let node = self.add(
            operator,
            if nature == Nature::Table { Pace::InOrder } else { pace_of_events },
            inputs,
        );
        self.nodes[node].is_per_run = nature != Nature::Table;
        node
    }

    /// Makes the leaving of `[NOW]` rows real, for an operator that can see it.
    fn as_table(&mut self, input: Built) -> Built {
        match input.nature {
            Nature::Instant => Built {
                node: self.add(window::Now::default(), Pace::InOrder, &[&input]),
                nature: Nature::Table,
                ..input
            },
            _ => input,
        }
    }

    /// The same rows with just these columns, in this order.
    fn arrange(&mut self, input: Built, columns: &[ColumnId]) -> Built {
        let exprs =
            columns.iter().map(|column| Expr::Column(position(&input.columns, *column))).collect();
        self.project(input, exprs, columns.to_vec())
    }

    fn project(&mut self, input: Built, exprs: Vec<Expr<usize>>, columns: Vec<ColumnId>) -> Built {
        let is_identity = exprs.iter().cloned().eq((0..input.columns.len()).map(Expr::Column));
        let node = if is_identity {
            input.node
        } else {
            self.add(rowwise::Project(exprs), Pace::RowByRow, &[&input])
        };
        Built { node, columns, nature: input.nature }
    }

    fn build(&mut self, node: &plan::Node) -> Built {
        let nature = node.nature();
        // As in `EXPLAIN`, a stage comes before those of its inputs.
        let stage = self.plan.has_line(node).then_some(self.stages.len());
        self.stages.extend(stage.map(|_| Stage::default()));
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let built = self.build(input);
            let sees_departures =
                matches!(node.op, Op::Emit(StreamKind::Dstream)) || nature == Nature::Table;
            inputs.push(if sees_departures { self.as_table(built) } else { built });
        }
        let (mut inputs, first) = (inputs.into_iter(), self.nodes.len());
        let built = match (inputs.next(), inputs.next()) {
            (None, _) => self.leaf(node),
            (Some(input), None) => self.unary(node, input, nature),
            (Some(left), Some(right)) => self.binary(node, left, right, nature),
        };
        if let Some(stage) = stage {
            self.stages[stage] = Stage::new(&self.nodes, first, built.node);
        }
        Built { nature, ..built }
    }

    fn leaf(&mut self, node: &plan::Node) -> Built {
        let index = match &node.op {
            Op::Shared { index, columns, .. } => {
                let part = self
                    .shared
                    .get(index)
                    .cloned()
                    .unwrap_or_else(|| self.build(&self.plan.shared[*index]));
                self.shared.insert(*index, part.clone());
                self.arrange(part, &columns.iter().map(|(_, there)| *there).collect::<Vec<_>>())
                    .node
            }
            Op::Scan { relation, reading, .. } => {
                self.sources.push(Source {
                    node: self.nodes.len(),
                    relation: fold_case(relation),
                    reading: *reading,
                });
                self.add(rowwise::Concat, Pace::RowByRow, &[])
            }
            Op::Values { rows, .. } => self.add(
                clock::Constant(rows.iter().map(|row| (Row::from(&row[..]), 1)).collect()),
                Pace::InOrder,
                &[],
            ),
            Op::Clock(dial, _) => self.add(clock::Clock::new(dial.clone()), Pace::InOrder, &[]),
            Op::Ticks(grid, _) => self.add(clock::Ticks::new(*grid), Pace::InOrder, &[]),
            _ => self.add(rowwise::Concat, Pace::RowByRow, &[]),
        };
        Built { node: index, columns: node.columns(), nature: Nature::Table }
    }

    /// For each node, whether its rows flow into `node`, which counts itself.
    fn ancestors(&self, node: usize) -> Vec<bool> {
        let mut flows = vec![false; self.nodes.len()];
        flows[node] = true;
        for index in (0..node).rev() {
            flows[index] = self.nodes[index].consumers.iter().any(|(consumer, _)| flows[*consumer]);
        }
        flows
    }
}
