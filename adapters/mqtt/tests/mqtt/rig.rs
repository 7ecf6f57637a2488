use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rumqttc::{AsyncClient, MqttOptions, PublishOptions};
use tokio::task::JoinSet;
use transom_mqtt::{BrokerConfig, Mqtt};
use transom_sdk::testing::{Recorder, TestHost, action, configure, stream};
use transom_sdk::{
    Adapter, Call, Event, Function, Host, Interface, Schema, Service, Sink, Type, Value,
};

pub use crate::embedded::Broker;

pub const COLUMNS: &[(&str, Type)] = &[("id", Type::Text), ("v", Type::Integer)];

pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn open(address: SocketAddr) -> BrokerConfig {
    BrokerConfig::new(address, None).unwrap()
}

pub async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("waited in vain")
}

pub fn function(name: &str, inputs: &[(&str, Type)], outputs: &[(&str, Type)]) -> Function {
    let mut function = action(name, inputs, outputs);
    function.is_action = false;
    function
}

pub fn event(name: &str, fields: &[(&str, Type)]) -> Event {
    Event::new(name, action(name, fields, &[]).inputs)
}

pub fn call(function: &Function, inputs: &[Value]) -> Call {
    Call::new(function.clone().into(), inputs.to_vec(), "k")
}

/// A broker, and a gateway's adapter that uses it.
pub struct Rig {
    pub broker: Option<Broker>,
    pub host: Arc<dyn Host>,
    pub mqtt: Mqtt,
}

/// A source that runs until this is dropped.
pub struct Running {
    pub heard: Arc<Recorder>,
    task: JoinSet<()>,
}

impl Running {
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        run: impl FnOnce(Arc<Recorder>) -> F,
    ) -> Self {
        let heard = Recorder::new();
        Self { task: JoinSet::from_iter([run(heard.clone())]), heard }
    }

    pub async fn end(mut self) {
        self.task.shutdown().await;
    }

    /// Passes over problems, such as those of an outage.
    pub async fn expect_after_problems(&self, wanted: &str) {
        let mut line = self.heard.next().await;
        while line.starts_with('!') {
            line = self.heard.next().await;
        }
        assert_eq!(line, wanted);
    }

    pub async fn expect(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.heard.next().await, *line);
        }
    }
}

impl Rig {
    pub fn new() -> Self {
        let broker = Broker::start(open(ANY_PORT)).unwrap();
        let mut host = TestHost::default();
        host.broker = Some(broker.url());
        Self { broker: Some(broker), host: host.shared(), mqtt: Mqtt::default() }
    }

    /// One whose adapter reaches the broker with no socket, as a gateway's does.
    pub fn local() -> Self {
        let rig = Self::new();
        Self { mqtt: Mqtt::with_broker(rig.broker.as_ref().unwrap().inner.clone()), ..rig }
    }

    pub fn start(&self, schema: &Schema, given: &[(&str, &str)]) -> Running {
        let source = configure(given, |options| self.mqtt.source(schema, options)).unwrap();
        let host = self.host.clone();
        Running::start(|inlet| async { source.run(host, inlet).await.unwrap() })
    }

    pub fn url(&self) -> String {
        self.broker.as_ref().unwrap().url()
    }

    pub fn service(&self, interface: &Interface, given: &[(&str, &str)]) -> Arc<dyn Service> {
        configure(given, |options| self.mqtt.service(interface, options)).unwrap()
    }

    pub fn watch(&self, service: &Arc<dyn Service>) -> Running {
        let (service, host) = (service.clone(), self.host.clone());
        Running::start(|link| async move { service.watch(&host, link).await })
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
