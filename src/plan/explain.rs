//! `EXPLAIN`: the plan as a tree, with what bounds each operator's state.

use std::collections::BTreeSet;

use super::faults::FLAG;
use super::{
    Call, ClockFunction, Combination, Expr, JoinKind, Node, OnFailure, Op, Plan, Reading, Top,
    Window,
};
use crate::catalog::PlanLine;
use crate::expr::ColumnId;
use crate::sql::ast::StreamKind;

impl Plan {
    /// A line per operator, each above its inputs.
    pub fn explain(&self) -> Vec<PlanLine> {
        let mut explainer = Explainer { plan: self, lines: Vec::new(), shown: BTreeSet::new() };
        explainer.node(&self.root, 0);
        explainer.lines
    }

    /// Whether [`Plan::explain`] has a line for `node`.
    pub fn has_line(&self, node: &Node) -> bool {
        Explainer { plan: self, lines: Vec::new(), shown: BTreeSet::new() }.title(node).is_some()
    }
}

struct Explainer<'a> {
    plan: &'a Plan,
    lines: Vec<PlanLine>,
    /// The shared parts that have been spelt out.
    shown: BTreeSet<usize>,
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl<'a> Explainer<'a> {
    fn node(&mut self, node: &'a Node, depth: usize) {
        let title = self.title(node);
        let inner = depth + usize::from(title.is_some());
        if let Some(title) = title {
            self.lines.push(PlanLine { depth, title, keeps: self.plan.state(node) });
        }
        match node.op {
            Op::Shared { index, .. } if self.shown.insert(index) => {
                self.node(&self.plan.shared[index], inner)
            }
            _ => node.inputs.iter().for_each(|input| self.node(input, inner)),
        }
    }

    fn columns(&self, columns: &[ColumnId]) -> String {
        list(columns.iter().map(|column| self.plan.label(*column).to_string()))
    }

    fn by(&self, key: &[ColumnId]) -> String {
        if key.is_empty() { String::new() } else { format!(" by {}", self.columns(key)) }
    }

    /// Nothing for an operator that only moves columns or rows about.
    fn title(&self, node: &Node) -> Option<String> {
        let expr = |expr| self.plan.describe(expr);
        Some(match &node.op {
            Op::Scan { relation, reading: Reading::History, .. } => {
                format!("Retained rows of \"{relation}\"")
            }
            Op::Scan { relation, reading: Reading::KnownServices, .. } => {
                format!("Table \"{relation}\", with the services that are away")
            }
            Op::Scan { relation, .. } => format!("Table \"{relation}\""),
            Op::Values { rows, .. } => format!("Values ({} rows)", rows.len()),
            Op::Clock(ClockFunction::During(hours), _) => format!("Clock: during {hours}"),
            Op::Clock(_, column) => format!("Clock: {}", self.plan.label(*column)),
            Op::Timed { condition, .. } => format!("Clock: {}", expr(condition)),
            Op::Ticks(grid, period) => match grid.time_of_day() {
                Some(time) => format!("Ticks every {period} at {time}"),
                None => format!("Ticks every {period}"),
            },
            Op::Shared { index, .. } if self.shown.contains(index) => {
                format!("Shared #{}, as above", index + 1)
            }
            Op::Shared { index, .. } => format!("Shared #{}", index + 1),
            Op::Filter(predicate) => format!("Selection: {}", expr(predicate)),
            Op::Project(columns) => {
                let computed = columns.iter().filter(|(column, expr)| {
                    !matches!(expr, Expr::Column(_) | Expr::Now | Expr::Arrival)
                        && self.plan.label(*column).as_str() != FLAG
                });
                format!(
                    "Projection: {}",
                    Some(list(computed.map(|(_, computed)| expr(computed))))
                        .filter(|all| !all.is_empty())?
                )
            }
            Op::Unnest { array, .. } => format!("Unnest: {}", expr(array)),
            Op::Window(window) => format!("Window [{}]", self.window(window)),
            Op::Join(join) => {
                let name = match join.kind {
                    JoinKind::Inner => "Join",
                    JoinKind::Left => "Left join",
                    JoinKind::Full => "Full join",
                };
                match super::predicate::all_of(join.conditions.clone()) {
                    Some(condition) => format!("{name} on {}", self.plan.describe(&condition)),
                    None => format!("{name} (Cartesian product)"),
                }
            }
            Op::Aggregate { key, aggregates, .. } => {
                let label = &mut |column: &ColumnId| self.plan.label(*column).clone();
                let written =
                    aggregates.iter().filter(|(it, _)| self.plan.label(*it).as_str() != FLAG);
                match list(written.map(|(_, it)| it.map_columns(label).to_string())).as_str() {
                    "" => format!("Distinct{}", self.by(key)),
                    all => format!("Aggregation{}: {all}", self.by(key)),
                }
            }
            Op::GapFill(gaps) => format!("Gap filling{}", self.by(&[gaps.bucket])),
            Op::Top(top) => self.top(top),
            Op::Combine(combination, _) => combination_name(*combination).to_owned(),
            Op::Over { key, output, .. } => {
                format!("Over{}: {}", self.by(key), self.plan.label(*output))
            }
            Op::Frame { frame, key, output, .. } => {
                format!("Over{}: {}, {}", self.by(key), self.plan.label(*output), frame.extent)
            }
            Op::Match { recognizer, text, key, .. } => {
                let within = recognizer.within.map(|within| format!(" within {within}"));
                format!("Match{}: {text}{}", self.by(key), within.unwrap_or_default())
            }
            Op::Held { period, key } => {
                let period = period.map_column(|it| self.plan.label(it));
                format!("Held for {period}{}", self.by(key.as_deref().unwrap_or_default()))
            }
            Op::Throttle { period, key } => {
                format!("Throttle {}{}", period.map_column(|it| self.plan.label(it)), self.by(key))
            }
            Op::Gate(_) => "Selection: not throttled".to_owned(),
            Op::Emit(StreamKind::Istream) => "IStream".to_owned(),
            Op::Emit(StreamKind::Dstream) => "DStream".to_owned(),
            Op::Emit(StreamKind::Rstream) => "RStream".to_owned(),
            Op::Invoke(call) => format!("Invocation: {}", self.call(call)),
            Op::Bind { on_failure, .. } => {
                let Op::Invoke(call) = &node.inputs[0].op else { return None };
                let failure = match on_failure {
                    OnFailure::Drop | OnFailure::Strike => "",
                    OnFailure::RankLast => ", else ranks last",
                    OnFailure::FailOver => ", else the next candidate",
                };
                format!("Binding: {}(){failure}", call.method.function.name)
            }
            Op::Pad(_) => "Left join: NULLs for rows that no service served".to_owned(),
            Op::Sort(_) | Op::PresentFirst(_) | Op::Strike(_) => return None,
        })
    }

    fn call(&self, call: &Call) -> String {
        let function = &call.method.function;
        let inputs = if call.inputs.is_empty() {
            String::new()
        } else {
            format!(" with {}", self.columns(&call.inputs))
        };
        format!(
            "{}(){inputs}{}",
            function.name,
            if function.is_action { ", an action" } else { "" }
        )
    }

    fn top(&self, top: &Top) -> String {
        let keys = top.order[..top.written_keys].iter();
        let order = list(keys.map(|key| {
            format!(
                "{}{}",
                self.plan.describe(&key.expr),
                if key.descending { " DESC" } else { "" }
            )
        }));
        let order = if order.is_empty() { order } else { format!(" using {order}") };
        let limit = top.limit.map_or("all".to_owned(), |limit| limit.to_string());
        let offset = if top.offset > 0 { format!(" after {}", top.offset) } else { String::new() };
        let balanced = if top.balances.is_some() { ", balanced" } else { "" };
        match top.is_collapse {
            true => format!(
                "Aggregation (COLLAPSE){}: first {limit}{order}{balanced}",
                self.by(&top.key)
            ),
            false => format!("Top{}: first {limit}{offset}{order}", self.by(&top.key)),
        }
    }

    fn window(&self, window: &Window) -> String {
        match window {
            Window::Now => "now".to_owned(),
            Window::Unbounded(_) => "unbounded".to_owned(),
            Window::Range(range) => format!("range {range}"),
            Window::Sliding { range, slide, .. } => format!("range {range} slide {slide}"),
            Window::Rows { key, rows, slide, idle } => {
                let slide = if *slide > 1 { format!(" slide {slide}") } else { String::new() };
                format!(
                    "rows {rows}{slide}{}{}",
                    self.by(key),
                    idle.map(|idle| format!(" range {idle}")).unwrap_or_default()
                )
            }
            Window::ByValue { key, column, range } => {
                format!("range {range} on {}{}", self.plan.label(*column), self.by(key))
            }
            Window::Batch { key, on, size, slide, .. } => {
                let unit = on.map_or("rows".to_owned(), |on| format!("on {}", self.plan.label(on)));
                format!("batch {size} {unit} slide {slide}{}", self.by(key))
            }
            Window::Session { key, gap } => format!("session {gap}{}", self.by(key)),
        }
    }
}

fn combination_name(combination: Option<Combination>) -> &'static str {
    match combination {
        None => "Union all",
        Some(Combination::Except) => "Except",
        Some(Combination::ExceptAll) => "Except all",
        Some(Combination::Intersect) => "Intersect",
        Some(Combination::IntersectAll) => "Intersect all",
    }
}
