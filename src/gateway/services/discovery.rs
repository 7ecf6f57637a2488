//! The discoveries that are running, which report devices as they come and go.

use std::collections::HashMap;
use std::sync::Arc;

use transom_sdk::{Discovery, Error, Found, Registry, Text, async_trait};

use crate::gateway::port::{Event, Port, Ports, Task};

pub struct Discoveries {
    ports: Ports,
    /// By name in lower case.
    tasks: HashMap<String, Task>,
}

impl Discoveries {
    pub fn new(ports: Ports) -> Self {
        Self { ports, tasks: HashMap::new() }
    }

    pub fn start(&mut self, name: Text, discovery: Box<dyn Discovery>, interface: Text) {
        let run =
            |port: Arc<Port>| discovery.run(port.host(), Arc::new(DiscoveryPort(port, interface)));
        self.tasks.insert(name.to_lowercase(), self.ports.spawn(name, run));
    }

    pub fn stop(&mut self, name: &str) {
        self.tasks.remove(&name.to_lowercase());
    }
}

/// A discovery's port, with the interface that its devices implement.
pub struct DiscoveryPort(pub Arc<Port>, pub Text);

#[async_trait]
impl Registry for DiscoveryPort {
    async fn found(&self, device: Found) {
        self.0.tell(Event::Found { interface: self.1.clone(), device: Box::new(device) }).await;
    }

    async fn lost(&self, name: &str) {
        self.0.tell(Event::Lost(name.into())).await;
    }

    async fn report(&self, problem: Error) {
        self.0.problem(problem).await;
    }
}
