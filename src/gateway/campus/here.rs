//! The manager as one of its own nodes.

use transom_sdk::{Error, Text, async_trait};

use crate::campus::nodes::{Node, Order, failed};
use crate::campus::{statement, stopping};
use crate::engine::Fate;
use crate::gateway::Handle;
use crate::gateway::driver::Driver;
use crate::sql::{self, Severity};

pub struct Here(pub Handle);

impl Here {
    async fn run(&self, text: &str) -> Result<(), Error> {
        for statement in sql::parse(text).map_err(Error::new)? {
            let done = self.0.ask(move |driver| driver.request(&statement).map(drop)).await;
            done.flatten().map_err(Error::new)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Node for Here {
    fn address(&self) -> Option<String> {
        None
    }

    async fn parts(&self) -> Result<Vec<(Text, Option<Fate>)>, Error> {
        let parts = |Driver { engine, .. }: &mut Driver| {
            let parts = engine.catalog().entries().filter(|entry| entry.is_part());
            parts
                .map(|it| (it.name.clone(), engine.failure_of(&it.name).map(|why| failed(why))))
                .collect()
        };
        self.0.ask(parts).await.map_err(Error::new)
    }

    async fn check(&self, Order { deployment, part, node }: Order<'_>) -> Result<(), Error> {
        let statements = sql::parse(&statement(deployment, part, node)).map_err(Error::new)?;
        let remarks = self.0.check(statements).await.map_err(Error::new)?;
        remarks
            .into_iter()
            .find(|it| it.severity == Severity::Error)
            .map_or(Ok(()), |it| Err(Error::new(it)))
    }

    async fn start(&self, Order { deployment, part, node }: Order<'_>) -> Result<(), Error> {
        self.run(&statement(deployment, part, node)).await
    }

    async fn stop(&self, name: &str) -> Result<(), Error> {
        self.run(&stopping(name)).await
    }
}
