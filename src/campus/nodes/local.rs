//! The manager as one of its own nodes.

use transom_sdk::{Error, Text, async_trait};

use super::{Node, Order, failed};
use crate::campus::LocalGateway;
use crate::campus::reconcile::{create_statement, drop_statement};
use crate::ddl::{DeploymentStatus, Instance};
use crate::sql::{self, Severity};

pub struct Local<G>(pub G);

impl<G: LocalGateway> Local<G> {
    async fn run(&self, text: &str) -> Result<(), Error> {
        for statement in sql::parse(text).map_err(Error::new)? {
            self.0.run_statement(statement).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<G: LocalGateway> Node for Local<G> {
    fn address(&self) -> Option<String> {
        None
    }

    async fn parts(&self) -> Result<Vec<(Text, Option<DeploymentStatus>)>, Error> {
        let parts = |instance: &Instance| {
            let parts = instance.catalog().entries().filter(|entry| entry.is_part());
            parts
                .map(|it| {
                    (it.name.clone(), instance.engine.failure_of(&it.name).map(|why| failed(why)))
                })
                .collect()
        };
        self.0.read(parts).await.map_err(Error::new)
    }

    async fn check(&self, Order { deployment, part, node }: Order<'_>) -> Result<(), Error> {
        let statements =
            sql::parse(&create_statement(deployment, part, node)).map_err(Error::new)?;
        let remarks = self.0.check_statements(statements).await?;
        remarks
            .into_iter()
            .find(|it| it.severity == Severity::Error)
            .map_or(Ok(()), |it| Err(Error::new(it)))
    }

    async fn start(&self, Order { deployment, part, node }: Order<'_>) -> Result<(), Error> {
        self.run(&create_statement(deployment, part, node)).await
    }

    async fn stop(&self, name: &str) -> Result<(), Error> {
        self.run(&drop_statement(name)).await
    }
}
