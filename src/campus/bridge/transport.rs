//! Carries the bridges' messages between the engine and the MQTT broker, which need keep none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use transom_sdk::{
    Blob, Change, Column, Error, Inlet, Reading, Schema, Sink, SinkError, Text, Timestamp, Type,
    Value, async_trait,
};

use super::wire::{self, Topic};
use super::{Due, Endpoint, HEARTBEAT, Message};
use crate::campus::{LocalGateway, Stopped};
use crate::catalog::{Connection, End};
use crate::ddl::Instance;
use crate::sql::Span;
use crate::sql::ast::{Name, OptionValue, WithOption};

/// What `sys.errors` calls the source of a problem here.
const SOURCE: &str = "bridges";
/// A message that takes longer to hand to the broker is as good as lost.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
/// What stands for any peer in a subscription's topic.
const PEER: &str = "{peer}";

/// The topics to subscribe to, each with the shape of its bridge's rows.
type Topics = BTreeMap<Topic, Arc<Schema>>;

pub async fn run<G: LocalGateway>(gateway: &G) -> Result<(), Stopped> {
    let (endpoint, subscriptions) = Default::default();
    let mut transport = Transport { gateway, endpoint, subscriptions, sink: None };
    loop {
        // Only a later instant shows that the last one is complete.
        gateway.tick().await?;
        let endpoint = transport.endpoint.clone();
        let due =
            move |instance: &Instance| (endpoint.lock().poll(&instance.engine), topics(instance));
        let (messages, topics) = gateway.read(due).await?;
        transport.subscribe(topics).await;
        // What is on its way must be what a restart would send again.
        if !messages.is_empty() && gateway.sync().await {
            transport.send(messages).await;
        }
        transport.send_fragments().await;
        let wakeup = gateway.registry().transport_wakeup.notified();
        if transport.subscriptions.is_empty() {
            transport.sink = None;
            wakeup.await;
        } else {
            _ = timeout(HEARTBEAT / 4, wakeup).await;
        }
    }
}

fn topics(instance: &Instance) -> Topics {
    let topics = instance.engine.bridge_ends().map(|end| {
        let (deployment, to, bridge) =
            (end.deployment.clone(), end.node.clone(), end.bridge.number);
        let topic =
            Topic { deployment, to, bridge, from: PEER.into(), has_rows: end.output.is_none() };
        (topic, end.bridge.schema.clone())
    });
    topics.collect()
}

struct Transport<'a, G: LocalGateway> {
    gateway: &'a G,
    endpoint: Arc<Mutex<Endpoint>>,
    /// One that could not be started has no task.
    subscriptions: BTreeMap<Topic, Option<G::Task>>,
    sink: Option<Box<dyn Sink>>,
}

impl<G: LocalGateway> Transport<'_, G> {
    async fn subscribe(&mut self, mut topics: Topics) {
        self.subscriptions.retain(|topic, _| topics.remove(topic).is_some());
        for (topic, schema) in topics {
            let end = End::Source(message_schema(&["peer"]));
            let source = self.connection(end, &topic.levels().join("/"), None);
            let (gateway, endpoint) = (self.gateway.clone(), self.endpoint.clone());
            let inlet = Arc::new(Subscription { gateway, topic: topic.clone(), schema, endpoint });
            let task = self.gateway.start_source(source, inlet).await;
            if let Err(why) = &task {
                self.gateway.report_limited(SOURCE, why.to_string()).await;
            }
            self.subscriptions.insert(topic, task.ok());
        }
    }

    /// Sends as many messages as the broker takes. The endpoint will give the others again.
    async fn send(&mut self, messages: Vec<Due>) {
        for Due { mut message, is_large } in messages {
            if let Message::Batch(_, batch) = &mut message {
                for carried in &mut batch.rows {
                    // A photo that is damaged goes as NULL.
                    if let Some(row) = self.gateway.load_blobs(&carried.row).await {
                        carried.row = row.into();
                    }
                }
            }
            let (topic, payload) = wire::encode(message);
            if is_large {
                self.endpoint.lock().send_in_fragments(&topic, payload);
            } else if !self.publish(&topic, payload).await {
                break;
            }
        }
    }

    async fn send_fragments(&mut self) {
        let fragments = self.endpoint.lock().poll_fragments();
        for (topic, payload) in fragments {
            if !self.publish(&topic, payload).await {
                break;
            }
        }
    }

    /// Says whether the broker is there to take more.
    async fn publish(&mut self, topic: &Topic, payload: Vec<u8>) -> bool {
        if self.sink.is_none() {
            let end = End::Sink(message_schema(&["a", "b", "c", "d", "e"]));
            let sink = self.connection(end, "{a}/{b}/{c}/{d}/{e}", Some(("payload", "{payload}")));
            match self.gateway.open_sink(sink).await {
                Ok(sink) => self.sink = Some(sink),
                Err(why) => self.gateway.report_limited(SOURCE, why.to_string()).await,
            }
        }
        let Some(sink) = &mut self.sink else { return false };
        let row = topic.levels().map(Value::from).into_iter().chain([Blob::new(payload).into()]);
        let change = Change::new(Timestamp::default(), row.collect(), false);
        match timeout(PUBLISH_TIMEOUT, sink.write(&self.gateway.host(), &change)).await {
            Ok(Ok(())) => {}
            Ok(Err(SinkError::Refused(why))) => {
                self.gateway.report_limited(SOURCE, why.to_string()).await
            }
            // The subscriptions report an outage.
            _ => return false,
        }
        true
    }

    /// An MQTT source or sink, for a topic under the bridges' root.
    fn connection(&self, end: End, topic: &str, more: Option<(&str, &str)>) -> Connection {
        let (topic, span) = (format!("{}/{topic}", Topic::ROOT), Span::default());
        let broker = self.gateway.registry().broker.as_deref().map(|url| ("url", url));
        let options =
            [("topic", topic.as_str()), ("qos", "0")].into_iter().chain(broker).chain(more);
        let option = |(name, value): (&str, &str)| WithOption {
            name: Name::new(name, span),
            value: OptionValue::Literal(value.into()),
            span,
        };
        let (adapter, options) = (Name::new("mqtt", span), options.map(option).collect());
        Connection { name: SOURCE.into(), adapter, options, end }
    }
}

/// Puts a problem in `sys.errors`.
async fn report(gateway: &impl LocalGateway, message: String) {
    gateway.report_problem(SOURCE, message).await;
}

/// An MQTT message as a row: some levels of its topic, and its payload.
fn message_schema(levels: &[&str]) -> Arc<Schema> {
    let mut payload = Column::new("payload", Type::Blob);
    payload.path = Some("$".into());
    let columns = levels.iter().map(|level| Column::new(*level, Type::Text)).chain([payload]);
    Schema::new(SOURCE, columns.collect(), true).into()
}

/// Hands the engine the messages that any peer sends to one end of a bridge.
struct Subscription<G> {
    gateway: G,
    topic: Topic,
    schema: Arc<Schema>,
    endpoint: Arc<Mutex<Endpoint>>,
}

impl<G: LocalGateway> Subscription<G> {
    async fn receive(&self, from: &Text, payload: &[u8]) {
        let topic = Topic { from: from.clone(), ..self.topic.clone() };
        let payload = self.endpoint.lock().reassemble(&topic, payload);
        let Some(payload) = payload else { return self.gateway.registry().wake_transport() };
        let (mut message, problem) = match wire::decode(&topic, &payload, &self.schema) {
            Ok(decoded) => decoded,
            Err(why) => {
                let problem = format!("a message from `{from}` was left out: {why}");
                return report(&self.gateway, problem).await;
            }
        };
        if let Some(problem) = problem {
            report(&self.gateway, format!("in a message from `{from}`, {problem}")).await;
        }
        if let Message::Batch(_, batch) = &mut message {
            let rows = batch.rows.iter_mut().filter_map(|carried| Arc::get_mut(&mut carried.row));
            self.gateway.store_blobs(rows.flatten().collect()).await;
        }
        let endpoint = self.endpoint.clone();
        let input = move |instance: &Instance| endpoint.lock().receive(message, &instance.engine);
        _ = self.gateway.feed(input).await;
        self.gateway.registry().wake_transport();
    }
}

#[async_trait]
impl<G: LocalGateway> Inlet for Subscription<G> {
    fn ready(&self) {}

    async fn deliver(&self, message: transom_sdk::Message) {
        for problem in message.problems {
            report(&self.gateway, problem.to_string()).await;
        }
        for reading in message.readings {
            if let Reading::Row(values) = reading
                && let [Some(Value::Text(from)), Some(Value::Blob(payload))] = &values[..]
            {
                self.receive(from, payload.content().map_or(&[], |bytes| bytes)).await;
            }
        }
    }

    /// The bridge's own acknowledgements say what is stored, and the broker need not know.
    async fn stored(&self) -> Result<(), Error> {
        Ok(())
    }
}
