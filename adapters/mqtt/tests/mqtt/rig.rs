use std::sync::Arc;

use rumqttc::{AsyncClient, MqttOptions, PublishOptions};
use tokio::task::JoinSet;
use transom_mqtt::{Broker, Mqtt};
use transom_sdk::testing::{Recorder, TestHost, configure, stream};
use transom_sdk::{Adapter, Host, Schema, Sink, Type};

pub const COLUMNS: &[(&str, Type)] = &[("id", Type::Text), ("v", Type::Integer)];

/// A broker, and a gateway's adapter that uses it.
pub struct Rig {
    pub broker: Option<Broker>,
    pub host: Arc<dyn Host>,
    mqtt: Mqtt,
}

/// A source that runs until this is dropped.
pub struct Running {
    pub heard: Arc<Recorder>,
    _task: JoinSet<()>,
}

impl Running {
    pub async fn expect(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.heard.next().await, *line);
        }
    }
}

impl Rig {
    pub fn new() -> Self {
        let broker = Broker::start("127.0.0.1:0".parse().unwrap()).unwrap();
        let mut host = TestHost::default();
        host.broker = Some(broker.url());
        Self { broker: Some(broker), host: host.shared(), mqtt: Mqtt::default() }
    }

    pub fn start(&self, schema: &Schema, given: &[(&str, &str)]) -> Running {
        let source = configure(given, |options| self.mqtt.source(schema, options)).unwrap();
        let heard = Recorder::new();
        let run = source.run(self.host.clone(), heard.clone());
        Running { heard, _task: JoinSet::from_iter([async { run.await.unwrap() }]) }
    }

    pub async fn listen(&self, schema: &Schema, topic: &str) -> Running {
        let running = self.start(schema, &[("topic", topic)]);
        running.expect(&["ready"]).await;
        running
    }

    /// Hears each message as its topic and its payload's text.
    pub async fn listen_to_all(&self) -> Running {
        let mut schema = stream(&[("topic", Type::Text), ("payload", Type::Text)]);
        schema.columns[1].path = Some("$".into());
        self.listen(&schema, "{topic#}").await
    }

    pub fn sink(&self, schema: &Schema, given: &[(&str, &str)]) -> Box<dyn Sink> {
        configure(given, |options| self.mqtt.sink(schema, options)).unwrap()
    }

    /// Publishes `{"v": …}` as a device would.
    pub async fn send(&self, topic: &str, v: i64) {
        self.publish(topic, &format!(r#"{{"v":{v}}}"#), false).await;
    }

    pub async fn publish(&self, topic: &str, payload: &str, retain: bool) {
        let port = self.broker.as_ref().unwrap().address().port();
        let mut options = MqttOptions::new("", ("127.0.0.1", port));
        options.set_max_packet_size(usize::MAX, usize::MAX);
        let (client, mut events) = AsyncClient::builder(options).build();
        let how = PublishOptions::at_least_once().retain(retain);
        let notice = client.publish_tracked(topic, payload, how).await.unwrap();
        tokio::select! {
            outcome = notice.wait_completion_async() => outcome.unwrap(),
            () = async { while events.poll().await.is_ok() {} } => panic!("the broker hung up"),
        }
    }
}
