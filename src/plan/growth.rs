//! Finds streams that were given no window and so make state grow without bound.

use super::{Node, Op, Plan, Top, Window};
use crate::sql::ast::StreamKind;
use crate::sql::{Diagnostic, Span};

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
        | Op::Invoke(_)
        | Op::Emit(StreamKind::Rstream) => Some("every row"),
        _ => None,
    }
}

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
        Diagnostic::warning(span, format!("this stream has no window, so the query keeps {what} for ever: its state is unbounded"))
            .with_help("give it a window such as [RANGE 1 HOUR], or write [UNBOUNDED] if that is meant")
    };
    found.into_iter().map(warning).collect()
}
