//! The operators that have one input.

use super::{Builder, Built, position};
use crate::engine::circuit::{Pace, Work};
use crate::engine::operator::{
    AnyOperator, aggregate, emit, held, over, rowwise, throttle, top, window,
};
use crate::expr::{ColumnId, Expr, SortKey};
use crate::plan::{self, Columns, Nature, Op, Window};
use crate::sql::ast::StreamKind;

fn count(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Builder<'_> {
    pub fn unary(&mut self, node: &plan::Node, input: Built, nature: Nature) -> Built {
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
            Op::Window(window) => {
                if let Window::Batch { number, .. } = window {
                    columns.push(*number);
                }
                self.window(window, &input)
                    .map_or(input.node, |window| self.add(window, Pace::InOrder, of))
            }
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
            Window::ByValue { key, column, range } => {
                let column = position(&input.columns, *column);
                window::ByValue::new(input.positions(key), column, range.clone()).into()
            }
            Window::Batch { key, on, size, slide, .. } => {
                let on = on.map(|on| position(&input.columns, on));
                window::Batches::new(input.positions(key), on, size.clone(), slide.clone()).into()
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
            None => top::Choice::InOrder {
                offset: count(spec.offset),
                limit,
                only_grows: spec.only_grows,
            },
        };
        // A column that all of a group share, or that has been sorted by, breaks no tie.
        let mut order = spec.order.clone();
        if spec.balances.is_none() {
            let mut settled: Columns = spec.key.iter().copied().collect();
            order.retain(|key| !matches!(key.expr, Expr::Column(it) if !settled.insert(it)));
        }
        top::Top::new(input.positions(&spec.key), input.sort_keys(&order), choice)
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
}
