//! How a manager gives orders to its nodes.

#[cfg(feature = "flink")]
mod cluster;
pub mod peer;

use std::sync::Arc;

use transom_sdk::{Announcement, Error, OptionError, Options, Text, async_trait};

use crate::campus::placement::{NOT_BUILT, Part};
use crate::catalog::NodeKind;
use crate::engine::{Deployment, Fate};

/// The type of service under which gateways announce themselves.
pub const SERVICE_TYPE: &str = "_transom._tcp";

/// One part, for one of its nodes.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub deployment: &'a Deployment,
    pub part: &'a Part,
    pub node: &'a Text,
}

#[async_trait]
pub trait Node: Send + Sync {
    /// Where it is, if that is known.
    fn address(&self) -> Option<String>;

    /// Tells it of the gateways that announce themselves under its name.
    fn locate(&self, _: &[Announcement]) {}

    /// The parts that it has, for any manager, each with its fate if it has stopped.
    async fn parts(&self) -> Result<Vec<(Text, Option<Fate>)>, Error>;

    /// Whether it would start a part. Nothing changes.
    async fn check(&self, order: Order<'_>) -> Result<(), Error>;

    /// Starts a part, unless it has it.
    async fn start(&self, order: Order<'_>) -> Result<(), Error>;

    async fn stop(&self, name: &str) -> Result<(), Error>;
}

/// Reads the options of `CREATE NODE`, and does no I/O.
pub fn connect(kind: NodeKind, options: &mut Options) -> Result<Arc<dyn Node>, OptionError> {
    match kind {
        _ if !cfg!(feature = "campus") => Err(OptionError::new(NOT_BUILT)),
        NodeKind::Transom => Ok(Arc::new(peer::Peer::new(options)?)),
        #[cfg(feature = "flink")]
        NodeKind::Flink => Ok(Arc::new(transom_flink::Cluster::new(options)?)),
        #[cfg(not(feature = "flink"))]
        NodeKind::Flink => Err(OptionError::new("this build lacks the feature `flink`")),
    }
}

/// The fate of a query whose part a gateway has stopped for this reason.
pub fn failed(reason: &str) -> Fate {
    Fate::Failed(format!("a part of it failed: {reason}").into())
}
