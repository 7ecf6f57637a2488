//! Queries that span gateways and Flink clusters.
//!
//! [`placement`] cuts a query into parts, and the [`manager`] has its [`nodes`] run them, by way of
//! [`reconcile`]. A [`bridge`] carries one part's rows to the next.

pub mod bridge;
pub mod manager;
pub mod nodes;
pub mod placement;
mod reconcile;
#[cfg(any(test, feature = "workbench"))]
pub mod simulation;
#[cfg(test)]
mod tests;
#[cfg(feature = "workbench")]
pub mod workbench;

use std::sync::Arc;

use transom_sdk::{Error, Host, Inlet, Sink, Value, async_trait};

use self::nodes::NodeRegistry;
use crate::catalog::Connection;
use crate::ddl::{CampusInput, Instance};
use crate::sql::Diagnostic;
use crate::sql::ast::Statement;

/// The engine takes no more work.
#[derive(Debug, thiserror::Error)]
#[error("the gateway is stopping")]
pub struct Stopped;

/// What the campus's tasks need of the gateway in which they run.
///
/// The engine serves a task's requests in the order in which they were made.
#[async_trait]
pub trait LocalGateway: Clone + Send + Sync + 'static {
    /// A running source, which stops when this is dropped.
    type Task: Send + Sync;

    fn host(&self) -> Arc<dyn Host>;

    fn registry(&self) -> &NodeRegistry;

    /// Looks at the engine between two instants.
    async fn read<T: Send + 'static>(
        &self,
        look: impl for<'e> FnOnce(&'e Instance) -> T + Send + 'static,
    ) -> Result<T, Stopped>;

    /// Queues a new instant, in which nothing happens.
    async fn tick(&self) -> Result<(), Stopped>;

    /// Queues a new instant, for whatever `input` then gives.
    async fn feed(
        &self,
        input: impl for<'e> FnOnce(&'e Instance) -> CampusInput + Send + 'static,
    ) -> Result<(), Stopped>;

    /// Puts a problem in `sys.errors`.
    async fn report_problem(&self, source: &'static str, message: String);

    /// The same, unless there have just been too many.
    async fn report_limited(&self, source: &'static str, message: String);

    /// Waits until every instant so far is on disk, and says whether it got there.
    async fn sync(&self) -> bool;

    /// Carries out a statement here, and waits for no other node.
    async fn run_statement(&self, statement: Statement) -> Result<(), Error>;

    /// The warnings of these statements, up to and with their first error.
    async fn check_statements(&self, statements: Vec<Statement>) -> Result<Vec<Diagnostic>, Error>;

    async fn start_source(
        &self,
        source: Connection,
        inlet: Arc<dyn Inlet>,
    ) -> Result<Self::Task, Error>;

    async fn open_sink(&self, sink: Connection) -> Result<Box<dyn Sink>, Error>;

    /// Stores the large blobs among `values`, and leaves handles in their place.
    async fn store_blobs(&self, values: Vec<&mut Value>);

    /// `row` with the bytes in place of each handle, if it has any and they can be read.
    async fn load_blobs(&self, row: &[Value]) -> Option<Vec<Value>>;
}
