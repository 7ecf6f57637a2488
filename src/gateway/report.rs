//! What an adapter's task can tell the driver.

use std::sync::Weak;

use tokio::sync::oneshot;
use transom_sdk::{Found, Text, async_trait};

use crate::engine::Input;
use crate::store::Barrier;

pub struct Report {
    /// The source, sink, service or discovery.
    pub from: Text,
    /// The report is void once this has lapsed.
    pub lease: Weak<()>,
    pub news: News,
}

pub enum News {
    Inputs(Vec<Input>),
    Found {
        interface: Text,
        device: Box<Found>,
    },
    Lost(Text),
    /// Asks for the barrier that lifts once all that it has reported is on disk.
    Stored(oneshot::Sender<Barrier>),
}

#[async_trait]
pub trait Inbox: Send + Sync {
    /// Waits while the driver is behind. One that has stopped takes nothing, and ends the tasks.
    async fn post(&self, report: Report);
}
