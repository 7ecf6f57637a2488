//! A Flink cluster as a node. Each part is a job.

use transom_flink::{Cluster, Job};
use transom_sdk::{Error, Text, async_trait};

use super::{Node, Order};
use crate::catalog::PART;
use crate::ddl::DeploymentStatus;

#[async_trait]
impl Node for Cluster {
    fn address(&self) -> Option<String> {
        Some(Cluster::address(self))
    }

    /// A job restarts from its checkpoint for ever, so one that has failed has lost its state.
    async fn parts(&self) -> Result<Vec<(Text, Option<DeploymentStatus>)>, Error> {
        let lost = |why| DeploymentStatus::Lost(format!("its Flink job failed: {why}").into());
        let held = |why| DeploymentStatus::Held(format!("its Flink job {why}").into());
        let part = |job: Job| (job.name.into(), job.failure.map(lost).or(job.obstacle.map(held)));
        Ok(self.jobs().await?.into_iter().map(part).collect())
    }

    async fn check(&self, Order { deployment, node, .. }: Order<'_>) -> Result<(), Error> {
        let jobs = deployment.placed().filter(|(other, _)| *other == node).count();
        Cluster::check(self, jobs, &format!("{PART}{}:", deployment.query)).await
    }

    async fn start(&self, Order { deployment, part, node }: Order<'_>) -> Result<(), Error> {
        self.submit(&deployment.name_of(part), &deployment.id, node, &part.text).await
    }

    async fn stop(&self, name: &str) -> Result<(), Error> {
        self.cancel(name).await
    }
}
