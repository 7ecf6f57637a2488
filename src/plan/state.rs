//! What bounds the state of each operator: in words for `EXPLAIN`, and a warning where nothing does.

use std::collections::BTreeSet;

use super::sequence::Recognizer;
use super::{Extent, Frame, Node, Op, Plan, RelationKind, Top, Window};
use crate::expr::ColumnId;
use crate::sql::ast::StreamKind;
use crate::sql::{Diagnostic, Span};

impl Plan {
    /// What bounds the state that `node` keeps between instants, if it keeps any.
    pub(super) fn state(&self, node: &Node) -> Option<String> {
        let stands = node.relation_kind() == RelationKind::Table;
        let of_inputs = || {
            self.extent(
                node.inputs.iter().filter(|input| input.relation_kind() == RelationKind::Table),
            )
        };
        match &node.op {
            Op::Window(Window::Now) => None,
            Op::Window(Window::Unbounded(_)) if !self.is_scheduled => None,
            Op::Window(_) => Some(self.extent([node])),
            Op::Aggregate { aggregates, is_total, .. } if stands => {
                Some(match aggregates.iter().any(|(_, aggregate)| aggregate.keeps_rows()) {
                    true => format!("values from {}", self.extent(&node.inputs)),
                    false if *is_total => "one row".to_owned(),
                    false => format!("a row per key in {}", self.extent(&node.inputs)),
                })
            }
            Op::Top(Top { only_grows: true, key, .. }) if key.is_empty() => {
                Some("the leading rows".to_owned())
            }
            Op::Top(Top { only_grows: true, .. }) => {
                Some(format!("the leading rows per key in {}", of_inputs()))
            }
            Op::Join(_) => Some(of_inputs()).filter(|extent| !extent.is_empty()),
            Op::Top(_) | Op::Combine(Some(_), _) | Op::Held { .. } | Op::Pad(_) | Op::Invoke(_)
                if stands =>
            {
                Some(of_inputs())
            }
            Op::Emit(StreamKind::Rstream) if node.inputs.len() > 1 => {
                Some(self.extent(&node.inputs[..1]))
            }
            Op::Bind { .. } if stands => Some(format!("answers for {}", of_inputs())),
            Op::Bind { .. } => Some("each row until its call ends".to_owned()),
            Op::Over { key, .. } if key.is_empty() => Some("one value".to_owned()),
            Op::Over { .. } => Some("a value per key".to_owned()),
            Op::Timed { .. } if stands => Some(of_inputs()),
            Op::Throttle { period, key } => {
                let rows = if key.is_empty() { "one row" } else { "a row per key" };
                let or_more = period.column().map_or("", |_| ", or its length if that is more");
                Some(format!("{rows} for {}{or_more}", period.horizon()))
            }
            Op::Frame { frame, key, .. } => Some(per_key(frame_extent(frame), key)),
            Op::Match { recognizer, key, .. } => Some(per_key(match_extent(recognizer), key)),
            _ => None,
        }
    }

    /// What the standing rows of `nodes` come from.
    fn extent<'a>(&'a self, nodes: impl IntoIterator<Item = &'a Node>) -> String {
        // Each node goes with whether its rows have been cut down to one per key.
        let mut stack: Vec<_> = nodes.into_iter().map(|node| (node, false)).collect();
        let (mut visited, mut bounds) = (BTreeSet::new(), BTreeSet::new());
        while let Some((node, is_grouped)) = stack.pop() {
            match (self.own_extent(&node.op), &node.op) {
                (Some(extent), Op::Window(Window::Unbounded(_))) if is_grouped => {
                    _ = bounds.insert(format!("the keys of {extent}"))
                }
                (Some(extent), _) => _ = bounds.insert(extent),
                (None, Op::Shared { index, .. }) => {
                    let is_new = visited.insert((*index, is_grouped));
                    stack.extend(is_new.then(|| (&self.shared[*index], is_grouped)));
                }
                (None, op) => {
                    let is_grouped = is_grouped || matches!(op, Op::Aggregate { .. });
                    stack.extend(node.inputs.iter().map(|input| (input, is_grouped)));
                }
            }
        }
        bounds.into_iter().collect::<Vec<_>>().join(" and ")
    }

    /// What bounds the rows that `op` gives, if that does not depend on its inputs.
    fn own_extent(&self, op: &Op) -> Option<String> {
        const FIXED: &str = "a fixed number of rows";
        Some(match op {
            Op::Scan { relation, .. } => format!("the rows of \"{relation}\""),
            Op::Values { .. } | Op::Clock(..) => FIXED.to_owned(),
            Op::Aggregate { key, .. } | Op::Top(Top { key, limit: Some(_), .. })
                if key.is_empty() =>
            {
                FIXED.to_owned()
            }
            Op::Window(Window::Unbounded(_)) if self.is_scheduled => {
                "the rows since START".to_owned()
            }
            Op::Window(window) => window_extent(window),
            _ => return None,
        })
    }
}

fn per_key(extent: String, key: &[ColumnId]) -> String {
    if key.is_empty() { extent } else { format!("{extent}, per key") }
}

fn frame_extent(Frame { aggregate, extent, .. }: &Frame) -> String {
    match *extent {
        Extent::Rows { start: Some(rows), .. } => {
            format!("the last {} rows", rows.saturating_add(1))
        }
        Extent::Range { start: Some(range), .. } => format!("the rows of {range}"),
        _ if aggregate.keeps_rows() => "values from all rows so far (unbounded)".to_owned(),
        Extent::Rows { end: end @ 1.., .. } => format!("one value and the last {end} rows"),
        Extent::Range { end, .. } if end != Default::default() => {
            format!("one value and the rows of {end}")
        }
        _ => "one value".to_owned(),
    }
}

fn match_extent(recognizer: &Recognizer) -> String {
    let rows = match (recognizer.pattern.longest(), recognizer.within) {
        (Some(rows), _) => format!("at most {rows} rows"),
        (None, Some(within)) => format!("at most the rows of {within}"),
        (None, None) => "the rows of the matches under way (unbounded)".to_owned(),
    };
    match recognizer.lookback() {
        0 => rows,
        before => format!("{rows} and {before} before them"),
    }
}

fn window_extent(window: &Window) -> String {
    match window {
        Window::Now => "the rows of one instant".to_owned(),
        Window::Unbounded(_) => "all rows so far (unbounded)".to_owned(),
        Window::Range(range) => format!("the rows of {range}"),
        Window::Sliding { range, .. } => format!("the rows of {range} and one slide"),
        Window::Rows { key, rows, .. } if key.is_empty() => format!("the last {rows} rows"),
        Window::Rows { rows, idle: None, .. } => format!("the last {rows} rows of each key"),
        Window::Rows { rows, idle: Some(idle), .. } => {
            format!("the last {rows} rows of each key seen in {idle}")
        }
        Window::ByValue { key, range, .. } if key.is_empty() => {
            format!("the rows within {range} of the greatest")
        }
        Window::ByValue { range, .. } => format!("the rows within {range} of each key's greatest"),
        Window::Batch { .. } => "the batches under way".to_owned(),
        Window::Session { .. } => "the bursts under way".to_owned(),
    }
}

/// Where the stream is whose every row `node` would give, if there is one. `of_shared` has the
/// answer for each shared part that it reads.
fn unbounded_source(node: &Node, of_shared: &[Option<Span>]) -> Option<Span> {
    match &node.op {
        Op::Window(Window::Unbounded(span)) => *span,
        Op::Shared { index, .. } => of_shared[*index],
        Op::Filter(_) | Op::Project(_) | Op::Unnest { .. } | Op::Sort(_) | Op::Combine(None, _) => {
            node.inputs.iter().find_map(|input| unbounded_source(input, of_shared))
        }
        _ => None,
    }
}

/// What `op` would keep of such a stream, if that grows.
fn kept_by(op: &Op) -> Option<&'static str> {
    match op {
        Op::Aggregate { aggregates, .. }
            if aggregates.iter().any(|(_, aggregate)| aggregate.keeps_rows()) =>
        {
            Some("every row")
        }
        Op::Top(Top { only_grows: true, key, .. }) if key.is_empty() => None,
        Op::Aggregate { is_total: false, .. } | Op::Top(Top { only_grows: true, .. }) => {
            Some("a row for every key")
        }
        Op::Join(_)
        | Op::Top(_)
        | Op::Combine(Some(_), _)
        | Op::Held { .. }
        | Op::Timed { .. }
        | Op::Invoke(_)
        | Op::Emit(StreamKind::Rstream) => Some("every row"),
        _ => None,
    }
}

/// Finds the streams that were given no window, and so make state grow without bound.
pub fn warnings(plan: &Plan) -> Vec<Diagnostic> {
    let mut of_shared = Vec::new();
    for part in &plan.shared {
        of_shared.push(unbounded_source(part, &of_shared));
    }
    let keepers = plan.nodes().into_iter().filter_map(|node| Some((kept_by(&node.op)?, node)));
    let kept = keepers.flat_map(|(what, node)| node.inputs.iter().map(move |input| (what, input)));
    let mut found: Vec<_> = kept
        .chain([("every row", &plan.root)])
        .filter_map(|(what, node)| Some((unbounded_source(node, &of_shared)?, what)))
        .collect();
    found.sort_by_key(|(span, _)| span.start);
    found.dedup_by_key(|(span, _)| span.start);
    let warning = |(span, what)| {
        let message = format!(
            "this stream has no window, so the query keeps {what} for ever: its state is unbounded"
        );
        let help = "give it a window such as [RANGE 1 HOUR], or write [UNBOUNDED] if that is meant";
        Diagnostic::warning(span, message).with_help(help)
    };
    found.into_iter().map(warning).collect()
}
