//! The sinks that are running. Each has a task, which writes its backlog to its target.

mod batch_size;
mod dead_letters;
mod router;
mod triage;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use router::Router;
use tokio::time::{Instant, timeout, timeout_at};
use transom_sdk::{Sink, Text};

use self::dead_letters::DeadLetters;
use super::metrics::SinkMetrics;
use super::port::{Port, Ports, Task, catch_panic};
use crate::store::{BacklogReader, SinkId};

/// How long sinks may go on writing once the gateway is stopping.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a sink that is replaced may take to finish the rows that it has begun.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sinks {
    ports: Ports,
    tasks: HashMap<SinkId, (Task, Arc<SinkMetrics>)>,
    pub dead_letters: DeadLetters,
}

impl Sinks {
    pub fn new(ports: Ports) -> Self {
        let dead_letters = DeadLetters::new(ports.shared.store.budget());
        Self { ports, tasks: HashMap::new(), dead_letters }
    }

    /// A sink that had this backlog first finishes what it has begun, lest that be written twice.
    pub fn start(
        &mut self,
        id: SinkId,
        name: Text,
        mut sink: Box<dyn Sink>,
        backlog: BacklogReader,
        metrics: Arc<SinkMetrics>,
    ) {
        let old = self.tasks.remove(&id).filter(|(_, metrics)| !metrics.is_away.load(Relaxed));
        let (is_light, own_metrics) = (sink.is_light(), metrics.clone());
        let run = move |port: Arc<Port>| async move {
            if let Some((mut old, _)) = old {
                _ = timeout(HANDOVER_TIMEOUT, &mut old.ended).await;
            }
            if let Err(why) = catch_panic(sink.open(&port.host())).await.flatten() {
                port.problem(why).await;
            }
            writer::run(id, sink, backlog, own_metrics, port).await
        };
        self.tasks.insert(id, (self.ports.spawn_on(is_light, name, run), metrics));
    }

    pub fn stop(&mut self, id: SinkId) {
        self.tasks.remove(&id);
    }

    /// Gives the sinks a moment to write their backlogs, and stops those that have not ended.
    pub async fn finish(mut self) {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        for (sink, _) in self.tasks.values_mut() {
            _ = timeout_at(deadline, &mut sink.ended).await;
        }
    }
}
