//! Splits a query over the nodes of a campus.
//!
//! The query is cut into a tree of steps at its subqueries. Each step is given the site at which
//! the whole costs least, and neighbours at one site become one part. Parts are plain queries, so a
//! node needs no more than its own planner.

mod cost;
mod estimate;
mod explain;
mod flink;
mod functions;
mod partitioning;
mod parts;
mod pins;
mod pushdown;
mod search;
mod sites;
mod steps;
mod subtotals;
#[cfg(test)]
mod tests;
mod write;

use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Zone};

use self::cost::Costs;
use crate::catalog::{Bridge, Catalog, Key};
use crate::plan::{Mode, Plan};
use crate::sql::Diagnostic;
use crate::sql::ast::{Name, QueryDef};
pub use pins::Pins;

pub const NOT_BUILT: &str = "this build lacks the feature `campus`";

/// A query as its nodes run it.
#[derive(Debug)]
pub struct Layout {
    /// What the manager runs to have the result.
    pub result: Plan,
    /// Whether that is the query's own outermost `SELECT`, which its schedule is for.
    pub is_outermost: bool,
    /// The bridges that the result reads.
    pub inputs: Vec<Bridge>,
    pub parts: Vec<Part>,
    /// For `EXPLAIN`.
    pub description: Vec<String>,
}

/// What is run to feed one bridge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The number of the bridge.
    pub number: usize,
    /// The nodes that each run the part.
    pub nodes: Vec<Text>,
    /// For a gateway, what follows `PART OF … AT …`. For a cluster, a script of Flink SQL.
    pub text: String,
}

/// A continuous query that has been planned as if everything were here.
pub struct Global<'a> {
    pub name: &'a Name,
    pub written: &'a QueryDef,
    pub plan: &'a Plan,
    pub mode: Mode,
    pub pins: Pins,
    /// The parts that it has on the nodes now, if it is deployed.
    pub running: Option<&'a [Part]>,
    pub catalog: &'a Catalog,
    pub zone: &'a Zone,
}

/// Lays a query out over its nodes, unless it needs none but the manager.
pub fn place(query: &Global) -> Result<Option<Layout>, Diagnostic> {
    let is_here = |key: &Key| {
        let relation = query.catalog.get(key).and_then(|entry| entry.relation());
        relation.is_none_or(|relation| relation.home.is_only_here())
    };
    if query.pins.is_empty() && query.plan.uses.iter().all(is_here) {
        return Ok(None);
    } else if !cfg!(feature = "campus") {
        return Err(Diagnostic::error(query.name.span, NOT_BUILT));
    }
    let mut layout = lay_out(query, Costs::of(query)?.keeping_nodes_apart())?;
    // State cannot move between nodes, so a cheapest layout that runs already stays.
    if let Some(running) = query.running.filter(|running| *running != layout.parts) {
        let cheapest = lay_out(query, Costs::of(query)?).ok();
        layout = cheapest.filter(|it| it.parts == running).unwrap_or(layout);
    }
    Ok(Some(layout).filter(|layout| !layout.parts.is_empty()))
}

fn lay_out(query: &Global, costs: Costs) -> Result<Layout, Diagnostic> {
    let sites = search::cheapest(&costs).ok_or_else(|| costs.why_impossible(query))?;
    parts::assemble(query, costs, &sites)
}

/// The name by which a manager and its nodes make sure that their days begin together.
pub fn zone_name(zone: &Zone) -> &str {
    zone.iana_name().map_or("local", |name| name.trim_start_matches("Etc/"))
}
