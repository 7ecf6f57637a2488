//! Has a request that deploys or drops a query wait for its nodes.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use transom_sdk::Text;

use super::manager::{give, nodes_of};
use crate::engine::Origin;
use crate::gateway::{Failure, Handle};
use crate::sql::ast::{Statement, StatementKind};
use crate::sql::{Diagnostic, Span};

/// A Flink job can take half a minute to start.
const PATIENCE: Duration = Duration::from_secs(90);

/// The deployments that there were before a statement.
pub struct Before(Vec<Text>);

impl Handle {
    /// Refuses a query of which some node cannot take its part. There is no result if the statement
    /// cannot concern any node.
    pub(in crate::gateway) async fn consult_nodes(
        &self,
        statement: &Statement,
    ) -> Result<Option<Before>, Failure> {
        let defines =
            matches!(statement.kind, StatementKind::Create(_) | StatementKind::Drop { .. });
        if !cfg!(feature = "campus") || !defines || self.facilities.roster.nodes.lock().is_empty() {
            return Ok(None);
        }
        let (span, statement) = (statement.span, statement.clone());
        let (prepared, before) = self
            .ask(move |driver| {
                let prepared =
                    driver.engine.prepare(&statement, Origin::Request).map(|it| it.deployments());
                (prepared, Before(driver.engine.deployments().map(|it| it.id).collect()))
            })
            .await?;
        let nodes = nodes_of(self);
        for deployment in prepared? {
            let parts: Vec<_> = deployment.placed().collect();
            let checked = give(&nodes, &deployment, &parts, |node, order| node.check(order)).await;
            checked
                .map_err(|why| Diagnostic::error(span, format!("nothing was deployed: {why}")))?;
        }
        Ok(Some(before))
    }

    /// Waits until the nodes have followed a statement, and warns of a query that does not run yet.
    pub(in crate::gateway) async fn await_nodes(
        &self,
        Before(before): Before,
        span: Span,
    ) -> Result<Vec<Diagnostic>, Failure> {
        let deployments =
            async || self.ask(|driver| driver.engine.deployments().collect::<Vec<_>>()).await;
        if deployments().await?.iter().map(|it| &it.id).eq(&before) {
            return Ok(Vec::new());
        }
        let (waiting, round) = oneshot::channel();
        self.facilities.roster.waiting.lock().push(waiting);
        self.facilities.roster.changed.notify_one();
        _ = timeout(PATIENCE, round).await;
        let held = deployments()
            .await?
            .into_iter()
            .filter(|it| !it.is_complete && !before.contains(&it.id));
        let warning = |query| {
            Diagnostic::warning(span, format!("`{query}` was created, but is not deployed yet"))
                .with_help("see sys.errors")
        };
        Ok(held.map(|it| warning(it.query)).collect())
    }
}
