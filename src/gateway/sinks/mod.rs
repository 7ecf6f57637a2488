//! The sinks that are running. Each has a task, which writes its backlog to its target.

mod router;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use router::Router;
use tokio::time::{Instant, timeout_at};
use transom_sdk::{Sink, Text};

use super::metrics::SinkMetrics;
use super::port::{Ports, Task};
use crate::store::BacklogReader;

/// How long sinks may go on writing once the gateway is stopping.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Sinks {
    ports: Ports,
    /// By name in lower case.
    tasks: HashMap<String, Task>,
}

impl Sinks {
    pub fn new(ports: Ports) -> Self {
        Self { ports, tasks: HashMap::new() }
    }

    pub fn start(
        &mut self,
        name: Text,
        sink: Box<dyn Sink>,
        backlog: BacklogReader,
        metrics: Arc<SinkMetrics>,
    ) {
        let is_light = sink.is_light();
        let run = |port| writer::run(sink, backlog, metrics, port);
        self.tasks.insert(name.to_lowercase(), self.ports.spawn_on(is_light, name, run));
    }

    pub fn stop(&mut self, name: &str) {
        self.tasks.remove(&name.to_lowercase());
    }

    /// Gives the sinks a moment to write their backlogs, and stops those that have not ended.
    pub async fn finish(mut self) {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        for sink in self.tasks.values_mut() {
            _ = timeout_at(deadline, &mut sink.ended).await;
        }
    }
}
