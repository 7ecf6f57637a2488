//! A campus of engines in one process, on a virtual clock, with the network that its user describes.

use std::collections::BTreeMap;
use std::time::Duration;

use transom_sdk::{Text, Timestamp, Zone};

use super::bridge::wire::{self, Topic};
use super::bridge::{Due, Endpoint};
use super::reconcile::{Action, Observed, create_statement, drop_statement, is_part_of, reconcile};
use crate::catalog::MANAGER;
use crate::ddl::saved::Checkpoint;
use crate::ddl::{CampusInput, Deployment, DeploymentStatus, Instance, Origin, Reply};
use crate::engine::Output;
use crate::sql::ast::ObjectKind;
use crate::sql::{self, Diagnostic};
use crate::store::codec;

/// How often a node looks for messages to send.
pub const TICK: Duration = Duration::from_millis(250);
/// The bytes that MQTT adds to a topic and a payload.
const PACKET_BYTES: usize = 6;
/// The broker drops larger payloads.
const MAX_PAYLOAD: usize = 1 << 20;

pub struct Campus {
    pub now: Timestamp,
    nodes: BTreeMap<Text, Node>,
    /// By when they arrive.
    in_flight: BTreeMap<(Timestamp, usize), (Topic, Vec<u8>)>,
    /// All that has been sent.
    pub messages: usize,
    pub bytes: usize,
}

struct Node {
    /// It has an open instant, unless it is down.
    instance: Instance,
    endpoint: Endpoint,
    is_down: bool,
    /// What has come out of it, and how much of that a crash would not take back.
    outputs: Vec<Output>,
    stored_outputs: usize,
    /// What a crash would leave, if it can crash.
    stored: Option<Vec<u8>>,
    has_input: bool,
}

impl Node {
    fn store(&mut self) {
        self.stored_outputs = self.outputs.len();
        if let Some(stored) = &mut self.stored {
            *stored = codec::encode(&self.instance.save());
        }
    }
}

impl Campus {
    /// A manager and these gateways, none of which knows anything yet.
    pub fn new(gateways: impl IntoIterator<Item = Text>, now: Timestamp, can_crash: bool) -> Self {
        let node = |name: Text| {
            let mut instance = Instance::new(Zone::UTC, now, &name);
            instance.engine.watch_queries();
            instance.engine.begin(now);
            let (endpoint, outputs, stored) =
                (Endpoint::default(), Vec::new(), can_crash.then(Vec::new));
            (
                name,
                Node {
                    instance,
                    endpoint,
                    is_down: false,
                    outputs,
                    stored_outputs: 0,
                    stored,
                    has_input: true,
                },
            )
        };
        let nodes = gateways.into_iter().chain([MANAGER.into()]).map(node).collect();
        Self { now, nodes, in_flight: BTreeMap::new(), messages: 0, bytes: 0 }
    }

    /// A node's engine, for input that is safe once the open instant is closed. If it was down, it
    /// starts again.
    pub fn instance(&mut self, name: &str) -> Result<&mut Instance, String> {
        let node = self.nodes.get_mut(name).ok_or_else(|| format!("there is no node `{name}`"))?;
        if let Some(stored) = node.stored.as_ref().filter(|_| node.is_down) {
            let saved: Checkpoint = codec::decode(stored).map_err(|why| why.to_string())?;
            let replanned = saved.replan(&Zone::UTC);
            node.instance = Instance::restore(saved, replanned, false);
            node.instance.engine.watch_queries();
            let queries =
                node.instance.catalog().entries().filter(|it| it.kind == ObjectKind::Query);
            for name in queries.map(|it| it.name.clone()).collect::<Vec<_>>() {
                node.instance.engine.watch(&name);
            }
            node.instance.restart(self.now, Duration::ZERO, Zone::UTC);
        }
        (node.is_down, node.has_input) = (false, true);
        Ok(&mut node.instance)
    }

    /// Carries out statements on a node, and gives the reply to the last.
    pub fn run(&mut self, node: &str, statements: &str) -> Result<Reply, Diagnostic> {
        let instance =
            self.instance(node).map_err(|why| Diagnostic::error(sql::Span::default(), why))?;
        let mut run = |statement| instance.execute(instance.prepare(&statement, Origin::Request)?);
        sql::parse(statements)?.into_iter().try_fold(Reply::Done, |_, statement| run(statement))
    }

    pub fn deployments(&self) -> Vec<Deployment> {
        self.nodes[MANAGER].instance.deployments().collect()
    }

    /// Does what a manager does in one round, with the nodes that are up.
    pub fn reconcile(&mut self) -> Result<(), Diagnostic> {
        let deployments = self.deployments();
        for action in reconcile(&deployments, &self.observe()) {
            let (deployment, status) = match action {
                Action::Stop { node, name } => {
                    self.run(&node, &drop_statement(&name))?;
                    continue;
                }
                Action::Start(deployment, missing) => {
                    for (node, part) in missing {
                        self.run(node, &create_statement(deployment, part, node))?;
                    }
                    (deployment, DeploymentStatus::Complete)
                }
                Action::SetStatus(deployment, status) => (deployment, status),
            };
            let news = CampusInput::Deployment { id: deployment.id.clone(), status };
            _ = self.instance(MANAGER).map(|instance| instance.handle_campus(news));
        }
        Ok(())
    }

    /// What each node would tell the manager.
    pub fn observe(&self) -> BTreeMap<Text, Observed> {
        let observe = |node: &Node| {
            let names =
                node.instance.catalog().relation_names().filter(|name| is_part_of(MANAGER, name));
            let parts = names.map(|name| {
                (
                    name.into(),
                    node.instance
                        .engine
                        .failure_of(name)
                        .map(|why| DeploymentStatus::Failed(why.clone())),
                )
            });
            if node.is_down { Err("it is down".into()) } else { Ok(parts.collect()) }
        };
        self.nodes.iter().map(|(name, node)| (name.clone(), observe(node))).collect()
    }

    /// Kills a node between instants. It is down until it is next given anything.
    #[cfg(test)]
    pub fn crash(&mut self, name: &str) {
        let Some(node) = self.nodes.get_mut(name).filter(|node| !node.has_input) else { return };
        node.outputs.truncate(node.stored_outputs);
        (node.is_down, node.endpoint) = (true, Endpoint::default());
    }

    /// Closes every open instant, sends the messages that are due, and opens the next a tick later.
    /// `network` says after how long each copy of a message arrives.
    pub fn tick(&mut self, network: &mut dyn FnMut(&Topic) -> Vec<Duration>) {
        for node in self.nodes.values_mut().filter(|node| !node.is_down) {
            node.instance.engine.commit();
            node.outputs.extend(std::iter::from_fn(|| node.instance.engine.poll()));
            let messages = node.endpoint.poll(&node.instance.engine);
            if std::mem::take(&mut node.has_input) || !messages.is_empty() {
                node.store();
            }
            let mut payloads = Vec::new();
            for Due { message, is_large } in messages {
                let (topic, payload) = wire::encode(message);
                match is_large {
                    true => node.endpoint.send_in_fragments(&topic, payload),
                    false => payloads.push((topic, payload)),
                }
            }
            payloads.extend(node.endpoint.poll_fragments());
            for (topic, payload) in payloads.into_iter().filter(|it| it.1.len() <= MAX_PAYLOAD) {
                let levels = topic.levels().map(|level| level.len() + 1);
                self.bytes +=
                    PACKET_BYTES + Topic::ROOT.len() + levels.iter().sum::<usize>() + payload.len();
                for delay in network(&topic) {
                    self.messages += 1;
                    self.in_flight.insert(
                        (self.now.saturating_add(delay), self.messages),
                        (topic.clone(), payload.clone()),
                    );
                }
            }
        }
        self.now = self.now.saturating_add(TICK);
        self.nodes
            .values_mut()
            .filter(|node| !node.is_down)
            .for_each(|node| node.instance.engine.begin(self.now));
        while let Some(due) = self.in_flight.first_entry().filter(|it| it.key().0 <= self.now) {
            let (topic, payload) = due.remove();
            self.deliver(&topic, &payload);
        }
    }

    fn deliver(&mut self, topic: &Topic, payload: &[u8]) -> Option<()> {
        let Node { instance, endpoint, .. } =
            self.nodes.get_mut(&topic.to).filter(|node| !node.is_down)?;
        let end = instance
            .engine
            .bridge_ends()
            .find(|it| *it.deployment == topic.deployment && it.bridge.number == topic.bridge)?;
        let payload = endpoint.reassemble(topic, payload)?;
        let (message, _) = wire::decode(topic, &payload, &end.bridge.schema).ok()?;
        let input = endpoint.receive(message, &instance.engine);
        instance.handle_campus(input);
        Some(())
    }

    /// Takes what has come out of a node and is safe.
    pub fn outputs(&mut self, name: &str) -> Vec<Output> {
        let Some(node) = self.nodes.get_mut(name).filter(|node| !node.is_down) else {
            return Vec::new();
        };
        node.outputs.drain(..std::mem::take(&mut node.stored_outputs)).collect()
    }
}
