//! Compares what a manager wants with what its nodes run.
//!
//! It remembers nothing from one look to the next, so a restart at any moment changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use transom_sdk::Text;

use crate::campus::placement::Part;
use crate::catalog::PART;
use crate::ddl::{Deployment, DeploymentStatus};
use crate::sql::Span;
use crate::sql::ast::Name;

/// The manager's parts on a node, each with its status if it has stopped; or why the node cannot say.
pub type Observed = Result<BTreeMap<Text, Option<DeploymentStatus>>, Text>;

#[derive(Debug, PartialEq)]
pub enum Action<'a> {
    Stop {
        node: Text,
        name: Text,
    },
    /// All of these, or if any node would refuse its part, none.
    Start(&'a Deployment, Vec<(&'a Text, &'a Part)>),
    SetStatus(&'a Deployment, DeploymentStatus),
}

/// Whether the query called `name` is a part of one of this manager's.
pub fn is_part_of(manager: &str, name: &str) -> bool {
    name.starts_with(PART) && name.rsplit(':').next().is_some_and(|it| it.starts_with(manager))
}

/// What starts a part on a gateway.
pub fn create_statement(deployment: &Deployment, part: &Part, node: &Text) -> String {
    let [name, id, node] = [deployment.name_of(part), deployment.id.clone(), node.clone()]
        .map(|text| Name::new(text, Span::default()));
    format!("CREATE QUERY IF NOT EXISTS {name} PART OF {id} AT {node} {}", part.text)
}

/// What stops a part on a gateway.
pub fn drop_statement(name: &str) -> String {
    format!("DROP QUERY IF EXISTS {}", Name::new(name, Span::default()))
}

/// A gateway that has two names shows its parts under both. This leaves each under the name that it
/// was placed by, or it would be stopped as a stray.
pub fn assign_to_nodes(deployments: &[Deployment], nodes: &mut BTreeMap<Text, Observed>) {
    let homes: BTreeMap<_, BTreeSet<_>> = deployments
        .iter()
        .flat_map(|it| it.parts.iter().map(|part| (it.name_of(part), part.nodes.iter().collect())))
        .collect();
    for (node, observed) in nodes {
        if let Ok(parts) = observed {
            parts.retain(|name, _| homes.get(name).is_none_or(|home| home.contains(node)));
        }
    }
}

/// What is to be done, in order. A query's old parts stop before its new ones start.
pub fn reconcile<'a>(
    deployments: &'a [Deployment],
    nodes: &BTreeMap<Text, Observed>,
) -> Vec<Action<'a>> {
    let wanted: BTreeSet<_> = deployments
        .iter()
        .flat_map(|it| it.placed().map(|(node, part)| (node, it.name_of(part))))
        .collect();
    let running = nodes.iter().flat_map(|(node, parts)| {
        parts.iter().flatten().map(move |(name, _)| (node, name.clone()))
    });
    let stops = running
        .filter(|part| !wanted.contains(part))
        .map(|(node, name)| Action::Stop { node: node.clone(), name });
    stops
        .chain(deployments.iter().filter_map(|deployment| next_action(deployment, nodes)))
        .collect()
}

fn next_action<'a>(
    deployment: &'a Deployment,
    nodes: &BTreeMap<Text, Observed>,
) -> Option<Action<'a>> {
    let (mut missing, mut obstacle, mut has_begun) = (Vec::new(), None, false);
    let mut held = None;
    for (node, part) in deployment.placed() {
        match nodes.get(node)?.as_ref().map(|parts| parts.get(&deployment.name_of(part))) {
            Err(why) => _ = obstacle.get_or_insert_with(|| format!("`{node}`: {why}")),
            Ok(None) => missing.push((node, part)),
            Ok(Some(Some(status @ DeploymentStatus::Held(_)))) => {
                (held, has_begun) = (Some(status.clone()), true)
            }
            Ok(Some(Some(status))) => return Some(Action::SetStatus(deployment, status.clone())),
            Ok(Some(None)) => has_begun = true,
        }
    }
    let status = match (deployment.is_complete, missing.first(), obstacle) {
        (true, None, None) => {
            held.or(deployment.obstacle.as_ref().map(|_| DeploymentStatus::Complete))?
        }
        (true, None, Some(_)) => held?,
        (true, Some((node, part)), _) => {
            DeploymentStatus::Lost(format!("part {} is gone from `{node}`", part.number).into())
        }
        (false, _, Some(why)) if has_begun => DeploymentStatus::Lost(why.into()),
        (false, _, Some(why)) => DeploymentStatus::Held(why.into()),
        (false, Some(_), None) => return Some(Action::Start(deployment, missing)),
        (false, None, None) => DeploymentStatus::Complete,
    };
    Some(Action::SetStatus(deployment, status))
}
