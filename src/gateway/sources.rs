//! The sources that are running, and the way by which their rows reach the driver.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use transom_sdk::{Error, Inlet, Message, Reading, Source, Text, Value, async_trait};

use super::Failure;
use super::port::{Event, Port, Ports, Task};
use crate::engine::Input;

pub struct Sources {
    ports: Ports,
    /// By name in lower case.
    tasks: HashMap<String, Task>,
}

impl Sources {
    pub fn new(ports: Ports) -> Self {
        Self { ports, tasks: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn start(&mut self, name: Text, source: Box<dyn Source>) {
        self.ports.shared.status.not_ready.send_modify(|names| _ = names.insert(name.clone()));
        let is_light = source.is_light();
        let run = |port: Arc<Port>| source.run(port.host(), port);
        self.tasks.insert(name.to_lowercase(), self.ports.spawn_on(is_light, name, run));
    }

    pub fn stop(&mut self, name: &str) {
        let name = name.to_lowercase();
        self.tasks.remove(&name);
        let not_ready = &self.ports.shared.status.not_ready;
        not_ready.send_modify(|names| names.retain(|other| other.to_lowercase() != name));
    }
}

#[async_trait]
impl Inlet for Port {
    fn ready(&self) {
        self.shared
            .status
            .not_ready
            .send_if_modified(|names| self.is_current() && names.remove(&self.name));
    }

    async fn deliver(&self, Message { mut readings, problems, .. }: Message) {
        // Its sender keeps what is not acknowledged, for the next start.
        if self.shared.status.is_stopping() {
            return std::future::pending().await;
        }
        let values = readings.iter_mut().flat_map(|reading| match reading {
            Reading::Row(values) => values.as_mut_slice(),
            _ => &mut [],
        });
        let blobs = values.flatten().filter(|value| matches!(value, Value::Blob(_))).collect();
        self.shared.blobs.offload(blobs).await;

        let source = || self.name.clone();
        let write = (!readings.is_empty()).then(|| Input::Write { table: source(), readings });
        let problem =
            |error: Error| Input::Problem { source: source(), message: error.to_string() };
        self.feed(write.into_iter().chain(problems.into_iter().map(problem)).collect()).await;
    }

    async fn stored(&self) -> Result<(), Error> {
        let (reply, barrier) = oneshot::channel();
        self.tell(Event::Stored(reply)).await;
        let barrier = barrier.await.map_err(|_| match self.is_current() {
            false => Error::new("the source was dropped or replaced"),
            true => Error::new(Failure::Stopped),
        })?;
        barrier.wait().await.map_err(Error::new)
    }
}
