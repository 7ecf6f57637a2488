//! From a plan to a circuit: picks each operator, and turns column names into positions.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::{Circuit, Meter, Node, Pace, Work};
use crate::catalog::{Keep, fold_case};
use crate::engine::batch::{Map, Row};
use crate::engine::dispatch::Caller;
use crate::engine::inheritance::Inheritance;
use crate::engine::operator::join::{KeyPart, Matcher};
use crate::engine::operator::{
    AnyOperator, aggregate, clock, combine, emit, held, join, lookup, over, pad, rowwise, throttle,
    top, window,
};
use crate::expr::{ColumnId, Expr, SortKey};
use crate::plan::predicate::{all_of, join_key};
use crate::plan::{self, CallSite, Columns, JoinKind, Nature, Op, Plan, Reading, Window};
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
        sources: Vec::new(),
        shared: BTreeMap::new(),
        strikes: Map::default(),
        gates: Vec::new(),
    };
    let root = builder.build(&plan.root);
    let root =
        builder.arrange(root, &plan.outputs.iter().map(|output| output.column).collect::<Vec<_>>());
    let root = builder.as_table(root);
    if root.node + 1 != builder.nodes.len() || !builder.nodes[root.node].consumers.is_empty() {
        builder.add(rowwise::Concat, Pace::RowByRow, &[&root]);
    }
    let circuit = Circuit {
        caller,
        nodes: builder.nodes,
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

pub(super) struct Builder<'a> {
    pub plan: &'a Plan,
    pub settings: Settings,
    pub calls: BTreeMap<CallSite, &'a plan::Call>,
    pub nodes: Vec<Node>,
    sources: Vec<Source>,
    shared: BTreeMap<usize, Built>,
    /// Each call's strike node, and the columns by which that knows a candidate.
    pub strikes: Map<CallSite, (usize, Vec<ColumnId>)>,
    /// The gates whose throttle is yet to come.
    gates: Vec<usize>,
}

/// A node of the circuit, and what its rows are.
#[derive(Debug, Clone)]
pub(super) struct Built {
    pub node: usize,
    pub columns: Vec<ColumnId>,
    /// The rows of an [`Nature::Instant`] are carried as insertions alone.
    pub nature: Nature,
}

/// The planner gives each operator the columns that it reads, so each is found.
pub(super) fn position(columns: &[ColumnId], column: ColumnId) -> usize {
    let position = columns.iter().position(|other| *other == column);
    debug_assert!(position.is_some(), "{column:?} is not among {columns:?}");
    position.unwrap_or_default()
}

fn compile(expr: &plan::Expr, columns: &[ColumnId]) -> Expr<usize> {
    expr.map_columns(&mut |column| position(columns, *column))
}

fn count(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Built {
    pub fn positions(&self, columns: &[ColumnId]) -> Vec<usize> {
        columns.iter().map(|column| position(&self.columns, *column)).collect()
    }

    pub fn compile(&self, expr: &plan::Expr) -> Expr<usize> {
        compile(expr, &self.columns)
    }

    fn sort_keys(&self, order: &[SortKey<ColumnId>]) -> Vec<SortKey<usize>> {
        order
            .iter()
            .map(|key| key.map_columns(&mut |column| position(&self.columns, *column)))
            .collect()
    }

    pub fn and(&self, more: &[ColumnId]) -> Vec<ColumnId> {
        [&self.columns, more].concat()
    }
}

impl Builder<'_> {
    pub fn add(
        &mut self,
        operator: impl Into<AnyOperator>,
        pace: Pace,
        inputs: &[&Built],
    ) -> usize {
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
        });
        index
    }

    /// Adds an operator whose state lasts if its rows do, and is otherwise each instant's own.
    pub fn add_stateful(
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
    pub fn arrange(&mut self, input: Built, columns: &[ColumnId]) -> Built {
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
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let built = self.build(input);
            let sees_departures =
                matches!(node.op, Op::Emit(StreamKind::Dstream)) || nature == Nature::Table;
            inputs.push(if sees_departures { self.as_table(built) } else { built });
        }
        let mut inputs = inputs.into_iter();
        let built = match (inputs.next(), inputs.next()) {
            (None, _) => self.leaf(node),
            (Some(input), None) => self.unary(node, input, nature),
            (Some(left), Some(right)) => self.binary(node, left, right, nature),
        };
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

    fn unary(&mut self, node: &plan::Node, input: Built, nature: Nature) -> Built {
        let (mut columns, of) = (input.columns.clone(), &[&input]);
        let index = match &node.op {
            Op::Project(defined) => {
                let exprs = defined.iter().map(|(_, expr)| input.compile(expr)).collect();
                return self.project(input, exprs, node.columns());
            }
            Op::Bind { outputs, on_failure } => {
                return self.call(&node.inputs[0].op, input, outputs, *on_failure);
            }
            Op::Strike(site) => self.strike(*site, &input),
            Op::Filter(predicate) => {
                self.add(rowwise::Filter(input.compile(predicate)), Pace::RowByRow, of)
            }
            Op::Unnest { array, element, place, keeps_empty } => {
                columns.extend([element, place]);
                self.add(
                    rowwise::Unnest { array: input.compile(array), keeps_empty: *keeps_empty },
                    Pace::RowByRow,
                    of,
                )
            }
            Op::Window(window) => self
                .window(window, &input)
                .map_or(input.node, |window| self.add(window, Pace::InOrder, of)),
            Op::Aggregate { key, aggregates, is_total } => {
                let aggregates = aggregates.iter().map(|(_, aggregate)| {
                    aggregate.map_columns(&mut |column| position(&input.columns, *column))
                });
                columns = node.columns();
                self.add_stateful(
                    aggregate::Aggregation::new(
                        input.positions(key),
                        aggregates.collect(),
                        *is_total,
                    ),
                    nature,
                    Pace::Whole,
                    of,
                )
            }
            Op::Top(spec) => self.add_stateful(Self::top(spec, &input), nature, Pace::Whole, of),
            Op::Over { function, arguments, key, output } => {
                columns.push(*output);
                let arguments = arguments.iter().map(|argument| input.compile(argument)).collect();
                self.add(
                    over::Over::new(*function, arguments, input.positions(key)),
                    Pace::InOrder,
                    of,
                )
            }
            Op::Held { period, key } => self.add(
                held::Held::new(*period, key.as_ref().map(|key| input.positions(key))),
                Pace::InOrder,
                of,
            ),
            Op::Gate(key) => {
                self.gates.push(self.nodes.len());
                self.add_work(
                    Work::Gate { throttle: 0, key: input.positions(key) },
                    Pace::RowByRow,
                    of,
                )
            }
            Op::Throttle { period, key } => {
                let index = self.add(
                    throttle::Throttle::new(*period, input.positions(key)),
                    Pace::Whole,
                    of,
                );
                self.connect_gates(index);
                index
            }
            Op::Sort(order) => {
                let nets = nature == Nature::Table || !self.calls.is_empty();
                self.add(emit::Sort { order: input.sort_keys(order), nets }, Pace::Whole, of)
            }
            Op::Emit(kind) => return self.emit(*kind, input, &node.columns()),
            // An invocation is built with its binding.
            _ => return input,
        };
        self.trace_sieve(index, &node.op, &input);
        Built { node: index, columns, nature }
    }

    fn connect_gates(&mut self, throttle_node: usize) {
        let upstream = self.ancestors(throttle_node);
        for gate in self.gates.extract_if(.., |gate| upstream[*gate]) {
            if let Work::Gate { throttle, .. } = &mut self.nodes[gate].work {
                *throttle = throttle_node;
            }
        }
    }

    /// For each node, whether its rows flow into `node`, which counts itself.
    pub fn ancestors(&self, node: usize) -> Vec<bool> {
        let mut flows = vec![false; self.nodes.len()];
        flows[node] = true;
        for index in (0..node).rev() {
            flows[index] = self.nodes[index].consumers.iter().any(|(consumer, _)| flows[*consumer]);
        }
        flows
    }

    /// Nothing, where a stream's insertions are already the window's changes.
    fn window(&self, window: &Window, input: &Built) -> Option<AnyOperator> {
        let size = |count: u64| usize::try_from(count).unwrap_or(usize::MAX);
        Some(match window {
            Window::Unbounded(_) if self.settings.is_scheduled => {
                window::UntilStop::default().into()
            }
            Window::Now | Window::Unbounded(_) => return None,
            Window::Range(range) => window::Range::new(*range).into(),
            Window::Sliding { range, grid, .. } => window::Sliding::new(*range, *grid).into(),
            Window::Rows { key, rows, slide, idle } => {
                window::Rows::new(input.positions(key), size(*rows), size(*slide), *idle).into()
            }
            Window::ByValue { column, range } => {
                window::ByValue::new(position(&input.columns, *column), range.clone()).into()
            }
            Window::Session { key, gap } => window::Session::new(input.positions(key), *gap).into(),
        })
    }

    fn top(spec: &plan::Top, input: &Built) -> top::Top {
        let limit = spec.limit.map_or(i64::MAX, count);
        let choice = match spec.balances {
            Some(service) => {
                top::Choice::Balanced { limit, service: position(&input.columns, service) }
            }
            None => top::Choice::InOrder { offset: count(spec.offset), limit },
        };
        top::Top::new(input.positions(&spec.key), input.sort_keys(&spec.order), choice)
    }

    fn emit(&mut self, kind: StreamKind, input: Built, columns: &[ColumnId]) -> Built {
        let input = self.arrange(input, columns);
        let node = match (kind, input.nature) {
            (StreamKind::Dstream, _) => {
                self.add(emit::Changes::Deletions, Pace::InOrder, &[&input])
            }
            (_, Nature::Table) => self.add(emit::Changes::Insertions, Pace::InOrder, &[&input]),
            _ => {
                let order = (0..columns.len())
                    .map(|position| SortKey::ascending(Expr::Column(position)))
                    .collect();
                self.add(emit::Sort { order, nets: true }, Pace::Whole, &[&input])
            }
        };
        Built { node, ..input }
    }

    fn binary(&mut self, node: &plan::Node, left: Built, right: Built, nature: Nature) -> Built {
        match &node.op {
            Op::Join(join) if left.nature == Nature::Table && nature != Nature::Table => {
                self.join(join, right, left, nature)
            }
            Op::Join(join) => self.join(join, left, right, nature),
            Op::Combine(combination, columns) => {
                let inputs = [left, right].map(|side| self.arrange(side, columns));
                let node = match combination {
                    None => self.add(rowwise::Concat, Pace::RowByRow, &inputs.each_ref()),
                    Some(combination) => self.add_stateful(
                        combine::Combine::new(*combination),
                        nature,
                        Pace::Whole,
                        &inputs.each_ref(),
                    ),
                };
                Built { node, columns: columns.clone(), nature }
            }
            Op::Pad(_) => {
                let rest: Vec<_> = right
                    .columns
                    .iter()
                    .filter(|column| !left.columns.contains(column))
                    .copied()
                    .collect();
                let served = self.arrange(right, &left.and(&rest));
                let pad = pad::Pad::new(left.columns.len(), served.columns.len());
                Built {
                    node: self.add_stateful(pad, nature, Pace::Whole, &[&left, &served]),
                    ..served
                }
            }
            _ => {
                let table = self.arrange(left, &node.columns());
                Built {
                    node: self.add(emit::Snapshots::default(), Pace::InOrder, &[&table, &right]),
                    ..table
                }
            }
        }
    }

    fn join(&mut self, spec: &plan::Join, left: Built, right: Built, nature: Nature) -> Built {
        let columns = left.and(&right.columns);
        let [of_left, of_right] =
            [&left, &right].map(|side| side.columns.iter().copied().collect::<Columns>());
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for condition in &spec.conditions {
            match join_key(condition, &of_left, &of_right) {
                Some((a, b, null_matches)) => {
                    keys.push(KeyPart { sides: [left.compile(a), right.compile(b)], null_matches })
                }
                None => rest.push(condition.clone()),
            }
        }
        let residual = all_of(rest).map(|residual| compile(&residual, &columns));
        let matcher = Matcher { keys, residual, widths: [left.columns.len(), right.columns.len()] };
        let keeps_unmatched = [spec.kind != JoinKind::Inner, spec.kind == JoinKind::Full];
        let node = match nature != Nature::Table && right.nature == Nature::Table {
            true => self.add(
                lookup::Lookup::new(matcher, keeps_unmatched[0], !self.calls.is_empty()),
                Pace::Lookup,
                &[&left, &right],
            ),
            false => self.add_stateful(
                join::Join::new(matcher, keeps_unmatched),
                nature,
                Pace::Whole,
                &[&left, &right],
            ),
        };
        let joined = Built { node, columns, nature };
        if let Some(offer) = &spec.offer {
            self.trace_offer(offer, &joined);
        }
        joined
    }
}
