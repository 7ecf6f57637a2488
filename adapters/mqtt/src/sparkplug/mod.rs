//! Sparkplug B as a source's payload.
//!
//! An edge node names its metrics once, in births, and then sends only changes, often by alias. So
//! a source hears all that its nodes send, and asks for their births again when it has missed any.

mod nodes;
mod payload;
mod rows;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use rumqttc_v5::Publish;
use tokio::sync::Notify;
use tokio::time::Instant;
use transom_sdk::{Error, Host, Inlet, Message, OptionError, Options, Schema};

use self::nodes::{Census, NAMESPACE, NodeId, Nodes};
use self::rows::Rows;
use crate::client::Connection;
use crate::topic::{Filter, Pattern};

const EXAMPLE: &str = "spBv1.0/plant/+/+/#";
/// How often deadlines are looked at, while there are any.
const TICK: Duration = Duration::from_secs(1);

pub struct Sparkplug {
    /// All that its nodes send, since their messages are numbered together.
    pub filter: Filter,
    pub asks_for_births: bool,
    /// Its node, if the topic names only one.
    only_node: Option<NodeId>,
    file_name: String,
    rows: Rows,
    nodes: Mutex<Nodes>,
    has_work: Notify,
}

impl Sparkplug {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let (pattern, [group, node]) = options.required_with("topic", EXAMPLE, |topic| {
            let pattern = Pattern::parse(topic, schema)?;
            nodes_of(&pattern.filter).map(|nodes| (pattern, nodes))
        })?;
        let filter = format!("{NAMESPACE}/{group}/+/{node}/#").parse().map_err(OptionError::new)?;
        let is_one = group != "+" && node != "+";
        let name = crc32fast::hash(schema.name.to_lowercase().as_bytes());
        Ok(Self {
            filter,
            asks_for_births: options.boolean("rebirth")?.unwrap_or(true),
            only_node: is_one.then(|| NodeId { group: group.into(), name: node.into() }),
            file_name: format!("mqtt-sparkplug-{name:08x}.json"),
            rows: Rows::new(pattern, schema, options)?,
            nodes: Mutex::default(),
            has_work: Notify::new(),
        })
    }

    /// Takes in what an earlier run knew, and gives the file for the next.
    ///
    /// It does not yield, so that nothing is missed between a source and its successor.
    pub fn restore(&self, host: &dyn Host) -> Option<PathBuf> {
        let file = host.folder()?.join(&self.file_name);
        let saved = std::fs::read(&file).ok();
        let mut census: Census =
            saved.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        census.retain(|(id, _)| self.filter.matches(&id.topic("DATA", "")));
        self.nodes.lock().restore(census);
        Some(file)
    }

    /// Notes that the source listens, at its start or after an outage.
    pub fn subscribed(&self) {
        if self.asks_for_births {
            self.nodes.lock().doubt_all(self.only_node.as_ref());
            self.has_work.notify_one();
        }
    }

    pub fn decode(&self, topic: &str, payload: Bytes) -> Message {
        let mut nodes = self.nodes.lock();
        let news = nodes.receive(topic, payload, Instant::now());
        if nodes.has_work() {
            self.has_work.notify_one();
        }
        self.rows.message(news)
    }

    /// Does what no message prompts: asks for births by `commands`, gives up on them, and saves.
    pub async fn maintain(
        &self,
        commands: Option<&Connection>,
        file: Option<&Path>,
        inlet: &dyn Inlet,
    ) -> Infallible {
        loop {
            if !self.nodes.lock().has_work() {
                self.has_work.notified().await;
            }
            if let Some(connection) = commands
                && let Ok(Ok(())) = tokio::time::timeout(TICK, connection.up()).await
            {
                self.request_births(connection);
            }
            let census = self.nodes.lock().take_census();
            let saved = match census.zip(file) {
                Some((census, file)) => save(&census, file).await,
                None => Ok(()),
            };
            let mut message = self.rows.message(self.nodes.lock().expire(Instant::now()));
            message.problems.extend(saved.err());
            if message != Message::default() {
                inlet.deliver(message).await;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn request_births(&self, connection: &Connection) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let payload = Bytes::from(payload::rebirth(now.as_millis() as u64));
        for node in self.nodes.lock().take_requests(Instant::now()) {
            let (topic, payload) = (node.topic("CMD", "").into(), payload.clone());
            // One that is lost is made again.
            _ = connection.outbox.publish_unacked(Publish { topic, payload, ..Publish::default() });
        }
    }
}

/// The levels of `filter` for the group and the node, with `+` for any.
fn nodes_of(filter: &Filter) -> Result<[String; 2], Error> {
    let text = filter.to_string();
    let mut levels: Vec<_> = text.split('/').collect();
    if levels.pop_if(|last| *last == "#").is_some() {
        levels.resize(levels.len().max(4), "+");
    }
    match levels[..] {
        [NAMESPACE, group, "+" | "NDATA", node] | [NAMESPACE, group, "+" | "DDATA", node, _] => {
            Ok([group, node].map(String::from))
        }
        [NAMESPACE, group, "DDATA", node] if text.ends_with('#') => {
            Ok([group, node].map(String::from))
        }
        _ => Err(Error::new(format!("expected {NAMESPACE}/GROUP/+/NODE/DEVICE, as in {EXAMPLE}"))),
    }
}

async fn save(census: &Census, file: &Path) -> Result<(), Error> {
    let saved = async { crate::file::replace(file, &serde_json::to_vec(census)?).await };
    saved.await.map_err(|why| Error::new(format!("cannot save the names of the metrics: {why}")))
}
