//! Guesses how many rows go through a plan. Only the rates of relations are known.

use transom_sdk::{Interval, Schema, Text, Type};

use crate::catalog::Relation;
use crate::expr::Comparison;
use crate::plan::predicate::{conjuncts, join_key};
use crate::plan::{Expr, Length, Node, Op, Plan, RelationKind, Window};
use crate::sql::ast::StreamKind;

const STREAM_RATE: f64 = 10.0;
const TABLE_RATE: f64 = 0.1;
/// The rows of a table, and the values of a key.
const KEYS: f64 = 100.0;
/// How long rows are taken to stay in a window that time does not bound, in seconds.
const DEFAULT_RETENTION: f64 = 60.0;
/// What a row's time and weight take on a bridge.
const ROW_BYTES: f64 = 27.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Flow {
    /// Changes a second.
    pub rate: f64,
    /// The rows of a table at any time.
    pub size: f64,
    /// How often a second the table changes, if that is only at the slides of a window.
    slides: Option<f64>,
}

impl Flow {
    pub fn of(relation: &Relation) -> Self {
        let (rate, size) =
            if relation.schema.is_stream { (STREAM_RATE, 0.0) } else { (TABLE_RATE, KEYS) };
        let each = Self { rate: relation.home.rate.unwrap_or(rate), size, slides: None };
        each.times(relation.home.nodes.len().max(1) as f64)
    }

    pub fn times(self, factor: f64) -> Self {
        Self { rate: self.rate * factor, size: self.size * factor, ..self }
    }

    /// The bytes a second that rows of this shape take on a bridge.
    pub fn bytes(self, schema: &Schema) -> f64 {
        let width = |ty| match ty {
            Type::Boolean | Type::Integer => 5.0,
            Type::Float => 8.0,
            Type::Text | Type::Interval => 16.0,
            Type::Date | Type::Time => 12.0,
            Type::Timestamp => 20.0,
            Type::Json => 60.0,
            Type::Blob => 100_000.0,
        };
        self.rate * (ROW_BYTES + schema.columns.iter().map(|it| width(it.ty)).sum::<f64>())
    }

    /// This flow, aggregated to at most `size` rows.
    fn reduced(self, size: f64) -> Self {
        let size = size.min(self.size.max(1.0));
        let most = self.slides.map_or(f64::INFINITY, |slides| slides * size);
        Self { rate: 2.0 * self.rate.min(most), size, ..self }
    }
}

/// The result of a plan, and the rows a second that its windows and joins take in.
pub fn of(plan: &Plan, input: &dyn Fn(&Text) -> Flow) -> (Flow, f64) {
    let mut estimate = Estimate { input, shared: Vec::new(), work: 0.0 };
    for part in &plan.shared {
        let flow = estimate.flow(part);
        estimate.shared.push(flow);
    }
    (estimate.flow(&plan.root), estimate.work)
}

struct Estimate<'a> {
    input: &'a dyn Fn(&Text) -> Flow,
    shared: Vec<Flow>,
    work: f64,
}

impl Estimate<'_> {
    fn flow(&mut self, node: &Node) -> Flow {
        let [left, right] =
            [0, 1].map(|side| node.inputs.get(side).map(|it| self.flow(it)).unwrap_or_default());
        if matches!(node.op, Op::Window(_) | Op::Join(_) | Op::Aggregate { .. } | Op::Top(_)) {
            self.work += left.rate + right.rate;
        }
        match &node.op {
            Op::Scan { relation, .. } => (self.input)(relation),
            Op::Shared { index, .. } => self.shared[*index],
            Op::Values { rows, .. } => Flow { size: rows.len() as f64, ..left },
            Op::Clock(..) => Flow { size: 1.0, ..left },
            Op::Ticks(_, period) => Flow { rate: seconds(*period).recip(), ..left },
            Op::Filter(condition) => left.times(selectivity(condition)),
            Op::Window(window) => windowed(window, left),
            Op::Join(join) => {
                let [a, b] = [0, 1].map(|side| node.inputs[side].column_set());
                let has_key = join.conditions.iter().any(|it| join_key(it, &a, &b).is_some());
                let partners = |of: Flow| if has_key { 1.0 } else { of.size.max(1.0) };
                // A stream's rows meet a table as it stands, and its later changes meet nothing.
                let meets = |side: usize| {
                    node.relation_kind() == RelationKind::Table
                        || node.inputs[side].relation_kind() != RelationKind::Table
                };
                let rates = [left.rate * partners(right), right.rate * partners(left)];
                let rate = (0..2).filter(|side| meets(*side)).map(|side| rates[side]).sum();
                Flow { rate, size: left.size * partners(right), slides: left.slides }
            }
            Op::Aggregate { key, .. } => left.reduced(if key.is_empty() { 1.0 } else { KEYS }),
            Op::Top(top) => {
                let groups = if top.key.is_empty() { 1.0 } else { KEYS };
                top.limit.map_or(left, |limit| left.reduced(groups * limit as f64))
            }
            Op::Combine(..) => {
                Flow { rate: left.rate + right.rate, size: left.size + right.size, slides: None }
            }
            Op::Throttle { period: Length::Fixed(period), key } => {
                let keys = if key.is_empty() { 1.0 } else { KEYS };
                Flow { rate: left.rate.min(keys / seconds(*period)), ..left }
            }
            Op::Emit(StreamKind::Rstream) if node.inputs.len() > 1 => {
                Flow { rate: left.size * right.rate, ..Flow::default() }
            }
            Op::Emit(_) => Flow { rate: left.rate / 2.0, ..Flow::default() },
            _ => left,
        }
    }
}

fn windowed(window: &Window, Flow { rate, .. }: Flow) -> Flow {
    let (size, slides) = match window {
        Window::Now => (1.0, None),
        Window::Range(range) => (rate * seconds(*range), None),
        Window::Sliding { range, slide, .. } => {
            (rate * seconds(*range), Some(seconds(*slide).recip()))
        }
        Window::Rows { key, rows, .. } => {
            (*rows as f64 * if key.is_empty() { 1.0 } else { KEYS }, None)
        }
        // A batch is taken to be summed up in one row.
        Window::Batch { on: None, slide, .. } => (1.0, slide.as_f64().map(|rows| rate / rows)),
        Window::Batch { key, .. } => {
            (if key.is_empty() { 1.0 } else { KEYS }, Some(DEFAULT_RETENTION.recip()))
        }
        _ => (rate * DEFAULT_RETENTION, None),
    };
    Flow { rate: 2.0 * rate, size, slides }
}

/// The share of rows that a condition lets through.
pub fn selectivity(condition: &Expr) -> f64 {
    let of_one = |condition: Expr| match condition {
        Expr::Compare(Comparison::Eq | Comparison::Same, ..) | Expr::IsNull(_) => 0.1,
        Expr::Compare(Comparison::NotEq, ..) | Expr::Not(_) => 0.9,
        _ => 1.0 / 3.0,
    };
    conjuncts(condition.clone()).into_iter().map(of_one).product()
}

fn seconds(interval: Interval) -> f64 {
    interval.to_duration().as_secs_f64()
}
