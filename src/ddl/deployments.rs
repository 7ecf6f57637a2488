//! The queries whose parts run on other nodes, and what is heard from those.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::Instance;
use super::change::{Disposal, Draft};
use crate::campus::placement::Part;
use crate::catalog::system::NODES;
use crate::catalog::{Bridge, Key, MANAGER, PART, fold_case};
use crate::engine::{Bridges, Desync, Effect, Input, RemoteBatch, Route, Row};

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

/// What is heard from other nodes, and from whoever looks after them. The journal stores it as it is.
#[derive(Debug, Serialize, Deserialize)]
pub enum CampusInput {
    Batch(Route, RemoteBatch),
    /// The receiver has stored all the rows before this number.
    Ack(Route, u64),
    Deployment {
        id: Text,
        status: DeploymentStatus,
    },
    /// The rows of `sys.nodes`.
    Nodes(Vec<Row>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum DeploymentStatus {
    /// Every part runs.
    Complete,
    /// None has been started, or one is restarting with its state, for this reason.
    Held(Text),
    /// A part's state is gone, so the query must start afresh.
    Lost(Text),
    /// A part has stopped, as the query would have on one node.
    Failed(Text),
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

    /// Adds what was heard to the open instant.
    pub fn hear(&mut self, input: CampusInput) {
        self.engine.note_effect(Effect::Inner);
        let heard = match input {
            CampusInput::Batch(route, batch) => self.engine.receive(&route, batch),
            CampusInput::Ack(route, count) => self.engine.acknowledge(&route, count),
            CampusInput::Deployment { id, status } => self.set_status(&id, status),
            CampusInput::Nodes(rows) => return self.engine.replace_rows(NODES, rows),
        };
        heard.unwrap_or_else(|desync| self.start_afresh(desync));
    }

    fn set_status(&mut self, id: &Text, status: DeploymentStatus) -> Result<(), Desync> {
        let mut all = self.deployments.by_query.iter_mut();
        let found = all.find(|(key, it)| it.id == *id && self.engine.failure_of(key).is_none());
        let Some((key, deployment)) = found else { return Ok(()) };
        let (key, query) = (key.clone(), deployment.query.clone());
        match status {
            DeploymentStatus::Complete => {
                (deployment.is_complete, deployment.obstacle) = (true, None)
            }
            DeploymentStatus::Held(why) if deployment.obstacle.as_ref() == Some(&why) => {
                return Ok(());
            }
            DeploymentStatus::Held(why) => {
                let state = if deployment.is_complete { "held up" } else { "not deployed yet" };
                let message = format!("it is {state}: {why}");
                deployment.obstacle = Some(why);
                _ = self.engine.handle(Input::Problem { source: query, message });
            }
            DeploymentStatus::Lost(why) => return Err(Desync { query, why: why.to_string() }),
            DeploymentStatus::Failed(why) => self.engine.fail(&key, why.to_string()),
        }
        self.engine.note_effect(Effect::Lasting);
        self.show_deployment(&key);
        Ok(())
    }

    /// Has `sys.queries` say how far the deployment of the query `key` has got, if it has one.
    pub(super) fn show_deployment(&mut self, key: &Text) {
        if let Some(deployment) = self.deployments.by_query.get(key) {
            self.engine.set_deploying(key, deployment.deploying());
            self.engine.show_query(key);
        }
    }

    /// A part goes, so that its manager starts the query afresh, and a manager does that at once.
    pub(super) fn start_afresh(&mut self, Desync { query, why }: Desync) {
        let key = Key::relation(&query);
        let Some(entry) = self.catalog.get(&key).cloned() else { return };
        let message = format!("it starts afresh, with empty windows: {why}");
        _ = self.engine.handle(Input::Problem { source: query, message });
        let mut draft = Draft::new(self);
        let redefined = match entry.is_part() {
            true => {
                draft.remove(&key, Disposal::Drop);
                Ok(())
            }
            false => draft.redefine(&entry).map(|()| draft.redeploy()),
        };
        match redefined.and_then(|()| draft.finish(None)) {
            Ok(change) => _ = self.apply(change),
            Err(error) => self.engine.fail(key.name(), error.message),
        }
    }
}
