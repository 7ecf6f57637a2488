//! What is heard from other nodes, and what that does to the queries that span them.

use serde::{Deserialize, Serialize};
use transom_sdk::Text;

use super::Instance;
use super::change::{Draft, RemovalKind};
use crate::catalog::Key;
use crate::catalog::system::NODES;
use crate::engine::{Desync, Effect, Input, RemoteBatch, Route, Row};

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
    /// A part's state is gone, so the query must be deployed anew.
    Lost(Text),
    /// A part has stopped, as the query would have on one node.
    Failed(Text),
}

impl Instance {
    /// Adds what was heard to the open instant.
    pub fn handle_campus(&mut self, input: CampusInput) {
        self.engine.note_effect(Effect::Inner);
        let heard = match input {
            CampusInput::Batch(route, batch) => self.engine.receive(&route, batch),
            CampusInput::Ack(route, count) => self.engine.acknowledge(&route, count),
            CampusInput::Deployment { id, status } => self.set_status(&id, status),
            CampusInput::Nodes(rows) => return self.engine.replace_rows(NODES, rows),
        };
        heard.unwrap_or_else(|desync| self.redeploy(desync));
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

    /// A part goes, so that its manager deploys the query anew, and a manager does that at once.
    pub(super) fn redeploy(&mut self, Desync { query, why }: Desync) {
        let key = Key::relation(&query);
        let Some(entry) = self.catalog.get(&key).cloned() else { return };
        let message = format!("it is deployed anew: {why}");
        _ = self.engine.handle(Input::Problem { source: query, message });
        let mut draft = Draft::new(self);
        let redefined = match entry.is_part() {
            true => {
                draft.remove(&key, RemovalKind::Drop);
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
