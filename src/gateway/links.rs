//! The sources, sinks and discoveries that are running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Discovery, Sink, Source, Text};

use super::meters::SinkMeter;
use super::port::{Finds, Port, Ports, Task};
use super::sink;
use crate::catalog::Role;
use crate::store::Outlet;

/// How long sinks may go on writing once the gateway is stopping.
const GRACE: Duration = Duration::from_secs(2);

pub struct Links {
    ports: Ports,
    /// By name in lower case.
    tasks: HashMap<(Role, String), Task>,
}

impl Links {
    pub fn new(ports: Ports) -> Self {
        Self { ports, tasks: HashMap::new() }
    }

    pub fn start_source(&mut self, name: Text, source: Box<dyn Source>) {
        self.ports.facilities.status.deaf.send_modify(|deaf| _ = deaf.insert(name.clone()));
        let runtime = self.runtime(source.is_light());
        let run = |port: Arc<Port>| source.run(port.host(), port);
        let task = self.ports.spawn_on(&runtime, name.clone(), run);
        self.tasks.insert((Role::Source, name.to_lowercase()), task);
    }

    pub fn start_discovery(&mut self, name: Text, discovery: Box<dyn Discovery>, interface: Text) {
        let task = self.ports.spawn(name.clone(), |port| {
            discovery.run(port.host(), Arc::new(Finds(port, interface)))
        });
        self.tasks.insert((Role::Discovery, name.to_lowercase()), task);
    }

    pub fn start_sink(
        &mut self,
        name: Text,
        sink: Box<dyn Sink>,
        backlog: Outlet,
        meter: Arc<SinkMeter>,
    ) {
        let runtime = self.runtime(sink.is_light());
        let run = |port| sink::run(sink, backlog, meter, port);
        let task = self.ports.spawn_on(&runtime, name.clone(), run);
        self.tasks.insert((Role::Sink, name.to_lowercase()), task);
    }

    /// What is light stays on this thread, which is the engine's.
    fn runtime(&self, is_light: bool) -> tokio::runtime::Handle {
        match is_light {
            true => tokio::runtime::Handle::current(),
            false => self.ports.facilities.runtime.clone(),
        }
    }

    pub fn has_sources(&self) -> bool {
        self.tasks.keys().any(|(role, _)| *role == Role::Source)
    }

    pub fn stop(&mut self, role: Role, name: &str) {
        let name = name.to_lowercase();
        self.tasks.remove(&(role, name.clone()));
        if role == Role::Source {
            self.ports
                .facilities
                .status
                .deaf
                .send_modify(|deaf| deaf.retain(|other| other.to_lowercase() != name));
        }
    }

    /// Stops them all. Sinks end by themselves once they have written their backlog.
    pub async fn finish(mut self) {
        let deadline = tokio::time::Instant::now() + GRACE;
        for (_, sink) in self.tasks.iter_mut().filter(|((role, _), _)| *role == Role::Sink) {
            _ = tokio::time::timeout_at(deadline, &mut sink.ended).await;
        }
    }
}
