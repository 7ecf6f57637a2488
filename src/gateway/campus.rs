//! The gateway as the campus's tasks see it.

use std::sync::Arc;
use std::time::Instant;

use transom_sdk::{Error, Host, Inlet, Sink, Value, async_trait};

use super::driver::Driver;
use super::port::Task;
use super::{Failure, Handle};
use crate::adapters::{Access, Part};
use crate::campus::nodes::NodeRegistry;
use crate::campus::{LocalGateway, Stopped};
use crate::catalog::Connection;
use crate::ddl::{CampusInput, Instance};
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

impl Handle {
    async fn link(&self, connection: Connection) -> Result<Part, Error> {
        let link = self.ask(move |driver| driver.adapters.link(&connection, Access::Request));
        Ok(link.await.map_err(Error::new)?.map_err(Error::new)?.part)
    }
}

#[async_trait]
impl LocalGateway for Handle {
    type Task = Task;

    fn host(&self) -> Arc<dyn Host> {
        self.shared.clone()
    }

    fn registry(&self) -> &NodeRegistry {
        &self.shared.nodes
    }

    async fn read<T: Send + 'static>(
        &self,
        look: impl for<'e> FnOnce(&'e Instance) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.ask(|driver| look(&driver.instance)).await.map_err(|_| Stopped)
    }

    async fn tick(&self) -> Result<(), Stopped> {
        self.tell(|driver| driver.instant(|_| ())).await.map_err(|_| Stopped)
    }

    async fn feed(
        &self,
        input: impl for<'e> FnOnce(&'e Instance) -> CampusInput + Send + 'static,
    ) -> Result<(), Stopped> {
        let hear = move |driver: &mut Driver| {
            let input = input(&driver.instance);
            driver.journal.handle_campus(&mut driver.instance, input)
        };
        self.tell(move |driver| driver.instant(hear)).await.map_err(|_| Stopped)
    }

    async fn report_problem(&self, source: &'static str, message: String) {
        _ = self.report(source, message).await;
    }

    async fn report_limited(&self, source: &'static str, message: String) {
        let message = self.shared.campus_problems.lock().pass(Instant::now(), message);
        if let Some(message) = message {
            _ = self.report(source, message).await;
        }
    }

    async fn sync(&self) -> bool {
        self.shared.store.barrier().wait().await.is_ok()
    }

    async fn run_statement(&self, statement: Statement) -> Result<(), Error> {
        let done = self.ask(move |driver| driver.request(&statement).map(drop)).await;
        done.flatten().map_err(Error::new)
    }

    async fn check_statements(&self, statements: Vec<Statement>) -> Result<Vec<Diagnostic>, Error> {
        self.check(statements).await.map_err(Error::new)
    }

    async fn start_source(&self, source: Connection, inlet: Arc<dyn Inlet>) -> Result<Task, Error> {
        let name = source.name.clone();
        match self.link(source).await? {
            Part::Source(source, _) => {
                Ok(self.ports().spawn(name, |port| source.run(port.host(), inlet)))
            }
            _ => Err(Error::new(format!("`{name}` is not a source"))),
        }
    }

    async fn open_sink(&self, sink: Connection) -> Result<Box<dyn Sink>, Error> {
        let name = sink.name.clone();
        match self.link(sink).await? {
            Part::Sink(sink, _) => Ok(sink),
            _ => Err(Error::new(format!("`{name}` is not a sink"))),
        }
    }

    async fn store_blobs(&self, values: Vec<&mut Value>) {
        self.shared.blobs.offload(values).await;
    }

    async fn load_blobs(&self, row: &[Value]) -> Option<Vec<Value>> {
        self.shared.blobs.resolve(row).await.ok().flatten()
    }
}
