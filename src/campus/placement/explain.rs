//! What `EXPLAIN` says of a query's parts and bridges.

use super::Part;
use super::cost::Costs;
use super::sites::Crossing;
use crate::catalog::{MANAGER, some_of};
use crate::sql::ast::Query;

pub fn describe(
    costs: &Costs,
    parts: &[Part],
    crossings: &[Crossing],
    result: &Query,
) -> Vec<String> {
    let (mut lines, mut total) = (Vec::new(), 0.0);
    for (Part { number, nodes, text }, &Crossing { step, from, to }) in parts.iter().zip(crossings)
    {
        let traffic = costs.traffic(step, from, to);
        total += traffic;
        lines.push(format!("Part {number}, on {}", some_of(nodes)));
        lines.extend(text.lines().map(|line| format!("  {line}")));
        let receivers = some_of(&costs.sites[to].nodes);
        lines.push(format!("Bridge {number}, to {receivers}: about {}", per_second(traffic)));
    }
    let (total, central) = (per_second(total), per_second(costs.central_traffic()));
    lines.push(format!(
        "Traffic: about {total}, against {central} if every row went to the {MANAGER}"
    ));
    lines.extend([format!("Result, on {MANAGER}"), format!("  {result}"), "Its plan".to_owned()]);
    lines
}

fn per_second(bytes: f64) -> String {
    match bytes {
        ..1e3 => format!("{bytes:.0} B/s"),
        ..1e6 => format!("{:.1} kB/s", bytes / 1e3),
        _ => format!("{:.1} MB/s", bytes / 1e6),
    }
}
