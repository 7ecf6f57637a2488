//! The queries whose parts run on other nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::Instance;
use crate::campus::placement::Part;
use crate::catalog::{Bridge, MANAGER, PART, fold_case};
use crate::engine::Bridges;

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

    /// `Some` while any of its parts does not run, with the reason if that is known.
    pub(super) fn deploying(&self) -> Option<Option<Text>> {
        (!self.is_complete || self.obstacle.is_some()).then(|| self.obstacle.clone())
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

impl Deployments {
    /// Gives the bridges of a query's result. If its parts are those that run, they go on.
    pub fn begin(
        &mut self,
        query: &Text,
        parts: Vec<Part>,
        inputs: Vec<Bridge>,
        prefix: &str,
    ) -> Bridges {
        let key = fold_case(query);
        let running =
            self.by_query.remove(&key).filter(|it| (&it.query, &it.parts) == (query, &parts));
        let deployment = running.unwrap_or_else(|| {
            self.count += 1;
            Deployment::new(format!("{prefix}-{}", self.count).into(), query.clone(), parts)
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
