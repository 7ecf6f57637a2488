//! The queries whose parts run on other nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::Instance;
use crate::campus::placement::Part;
use crate::catalog::{Bridge, MANAGER, PART, fold_case};
use crate::engine::{Bridges, Deploying};

#[derive(Debug, Clone, Default)]
pub struct Deployments {
    /// By the query's name in lower case.
    pub by_query: BTreeMap<Text, Deployment>,
    /// How many there have been.
    pub count: u64,
}

/// One start of a query whose parts run on other nodes. It is stored as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: Text,
    pub query: Text,
    pub parts: Vec<Part>,
    /// Whether all its parts have been seen running, and what has kept them from starting.
    pub is_complete: bool,
    pub obstacle: Option<Text>,
}

impl Deployment {
    pub(super) fn new(id: Text, query: Text, parts: Vec<Part>) -> Self {
        Self { id, query, parts, is_complete: false, obstacle: None }
    }

    /// `Some` while any of its parts does not run.
    pub(super) fn deploying(&self) -> Option<Deploying> {
        let obstacle = self.obstacle.clone();
        (!self.is_complete || obstacle.is_some()).then_some(Deploying { obstacle })
    }

    /// Each part, once for each node that runs it.
    pub fn placed(&self) -> impl Iterator<Item = (&Text, &Part)> {
        self.parts.iter().flat_map(|part| part.nodes.iter().map(move |node| (node, part)))
    }

    /// What a part is called on its nodes.
    pub fn name_of(&self, part: &Part) -> Text {
        format!("{PART}{}:{}:{}", self.query, part.number, self.id).into()
    }
}

/// The first deployment of the query that has this one. A later id is that with `_` and a number.
fn first_of(id: &str) -> &str {
    let (first, number) = id.rsplit_once('_').unwrap_or((id, ""));
    if number.parse::<u64>().is_ok() { first } else { id }
}

/// What the state of the query `key` is set aside as. A part has one such name in all the
/// deployments of its query, so that it carries on from the part that it replaces.
pub(super) fn state_name(key: &Text) -> Text {
    let mut levels = key.rsplit(':').filter(|_| key.starts_with(PART));
    match (levels.next(), levels.next()) {
        (Some(id), Some(number)) => format!("{PART}{number} of {}", first_of(id)).into(),
        _ => key.clone(),
    }
}

impl Deployments {
    /// Gives the bridges of a query's result. If its parts are those that run, they go on. Others
    /// carry on from those of the `earlier` deployment.
    pub fn begin(
        &mut self,
        query: &Text,
        (parts, inputs): (Vec<Part>, Vec<Bridge>),
        earlier: Option<&Text>,
        prefix: &str,
    ) -> Bridges {
        let key = fold_case(query);
        let running =
            self.by_query.remove(&key).filter(|it| (&it.query, &it.parts) == (query, &parts));
        let deployment = running.unwrap_or_else(|| {
            self.count += 1;
            let id = match earlier.filter(|id| id.starts_with(prefix)) {
                Some(earlier) => format!("{}_{}", first_of(earlier), self.count),
                None => format!("{prefix}-{}", self.count),
            };
            Deployment::new(id.into(), query.clone(), parts)
        });
        let id = deployment.id.clone();
        self.by_query.insert(key, deployment);
        Bridges { deployment: id, node: MANAGER.into(), inputs, output: None }
    }

    pub fn end(&mut self, key: &Text) {
        self.by_query.remove(key);
    }
}

impl Instance {
    /// Those of the queries that have not stopped.
    pub fn deployments(&self) -> impl Iterator<Item = Deployment> {
        let all = self.deployments.by_query.values();
        all.filter(|it| self.engine.failure_of(&it.query).is_none()).cloned()
    }

    /// Has `sys.queries` say how far the deployment of the query `key` has got, if it has one.
    pub(super) fn show_deployment(&mut self, key: &Text) {
        if let Some(deployment) = self.deployments.by_query.get(key) {
            self.engine.set_deploying(key, deployment.deploying());
            self.engine.show_query(key);
        }
    }
}
