use std::sync::Arc;

use bytes::Bytes;
use rumqttc::{AsyncClient, PublishOptions, QoS};
use transom_sdk::{Change, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Sink, SinkError, Template};

use crate::connection::{Connection, State};
use crate::endpoint::Target;
use crate::{LARGEST_PAYLOAD, topic};

pub struct MqttSink {
    target: Target,
    connection: Option<Arc<Connection>>,
    encoder: Encoder,
    topic: Template,
    qos: QoS,
    retain: bool,
    /// Whether a row that left is an empty message, which is how a retained one is taken back.
    clears: bool,
}

impl MqttSink {
    pub fn new(
        target: Target,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let encoder = Encoder::new(schema, options)?;
        let topic = options.required_with("topic", "alarms", |text| {
            let template = encoder.template(text)?;
            topic::render(&template, &[]).map(|_| template)
        })?;
        let qos = crate::qos_option(options)?;
        let retain = options.boolean("retain")?.unwrap_or(false);
        let clears = retain && !options.has("payload_left");
        Ok(Self { target, connection: None, encoder, topic, qos, retain, clears })
    }

    fn message(&self, change: &Change) -> Result<(String, Bytes), Error> {
        let topic = topic::render(&self.topic, &self.encoder.values(change))?;
        if change.is_deletion && self.clears {
            return Ok((topic, Bytes::new()));
        }
        let payload = self.encoder.encode(change).content;
        if payload.len() > LARGEST_PAYLOAD {
            return Err(Error::new(format!("the message for `{topic}` is larger than 16 MiB")));
        }
        Ok((topic, payload))
    }

    async fn send(&mut self, host: &dyn Host, topic: String, payload: Bytes) -> Result<(), Error> {
        let mut states = match &self.connection {
            Some(connection) => connection.state(),
            None => self.connection.insert(self.target.connection(host).await?).state(),
        };
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Connecting => states.changed().await.map_err(Error::new)?,
                State::Down(why) => return Err(why),
                State::Up(client) => {
                    let outcome = tokio::select! {
                        biased;
                        outcome = self.publish(&client, topic, payload) => outcome,
                        _ = states.changed() => None,
                    };
                    let lost = "lost the MQTT broker before it acknowledged a message";
                    return outcome.ok_or_else(|| Error::new(lost));
                }
            }
        }
    }

    /// Waits for the broker's acknowledgement, where the quality of service has one.
    async fn publish(&self, client: &AsyncClient, topic: String, payload: Bytes) -> Option<()> {
        let options = PublishOptions::new(self.qos).retain(self.retain);
        if self.qos == QoS::AtMostOnce {
            return client.publish(topic, payload, options).await.ok();
        }
        let notice = client.publish_tracked(topic, payload, options).await.ok()?;
        notice.wait_completion_async().await.ok()
    }
}

#[transom_sdk::async_trait]
impl Sink for MqttSink {
    async fn write(&mut self, host: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let (topic, payload) = self.message(change).map_err(SinkError::Refused)?;
        self.send(&**host, topic, payload).await.map_err(SinkError::Away)
    }
}
