use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use rumqttc_v5::{Publish, QoS};
use tokio::sync::oneshot::error::TryRecvError;
use transom_sdk::{Change, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Outgoing, Sink, SinkError, Template};

use crate::client::{Confirmation, Connection, OnLoss, PublishResult, Purpose, Target, lost};
use crate::{LARGEST_PAYLOAD, topic};

/// How many bytes of messages may be written and not yet acknowledged.
const WINDOW: usize = 1 << 20;
/// What each one counts for beside its topic and payload.
const OVERHEAD: usize = 1 << 10;

pub struct MqttSink {
    target: Target,
    connection: Option<Arc<Connection>>,
    encoder: Encoder,
    topic: Topic,
    qos: QoS,
    retain: bool,
    /// Whether a row that left is an empty message, which is how a retained one is taken back.
    clears: bool,
    unacknowledged: Unacknowledged,
}

enum Topic {
    Fixed(Bytes),
    Filled(Template),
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
            let is_fixed = topic::render(&template, &[])? == text;
            let fixed = is_fixed.then(|| Topic::Fixed(text.to_owned().into()));
            Ok::<_, Error>(fixed.unwrap_or(Topic::Filled(template)))
        })?;
        let qos = crate::qos_option(options)?;
        let retain = options.boolean("retain")?.unwrap_or(false);
        let clears = retain && !options.has("payload_left");
        let unacknowledged = Unacknowledged::default();
        Ok(Self { target, connection: None, encoder, topic, qos, retain, clears, unacknowledged })
    }

    fn message(&self, change: &Change) -> Result<Publish, Error> {
        let topic = match &self.topic {
            Topic::Fixed(topic) => topic.clone(),
            Topic::Filled(template) => {
                topic::render(template, &self.encoder.values(change))?.into()
            }
        };
        let payload = match change.is_deletion && self.clears {
            true => Bytes::new(),
            false => self.encoder.encode(change).content,
        };
        if payload.len() > LARGEST_PAYLOAD {
            let topic = String::from_utf8_lossy(&topic);
            return Err(Error::new(format!("the message for `{topic}` is larger than 16 MiB")));
        }
        Ok(Publish { topic, payload, qos: self.qos, retain: self.retain, ..Publish::default() })
    }
}

#[transom_sdk::async_trait]
impl Sink for MqttSink {
    /// Subscribers must be able to connect before the first row.
    async fn open(&mut self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.target.start_local()
    }

    /// Returns once the message is queued. The connection sends it until it is acknowledged.
    async fn write(&mut self, host: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let message = self.message(change).map_err(SinkError::Refused)?;
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let opened = self.target.connection(&**host, Purpose::Others).await;
                none.insert(opened.map_err(SinkError::Away)?)
            }
        };
        connection.up().await.map_err(SinkError::Away)?;
        connection.outbox.wait_for_room().await;
        let away = || SinkError::Away(lost());
        if message.qos == QoS::AtMostOnce {
            return connection
                .outbox
                .publish_unacked(message)
                .ok_or_else(away)?
                .map_err(SinkError::Refused);
        }
        self.unacknowledged.shrink_to(WINDOW, connection).await.map_err(SinkError::Away)?;
        let size = OVERHEAD + message.topic.len() + message.payload.len();
        let confirmation = connection.outbox.publish(message, OnLoss::Repeat).ok_or_else(away)?;
        self.unacknowledged.confirmations.push_back((confirmation, change.clone(), size));
        self.unacknowledged.bytes += size;
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let Some(connection) = &self.connection else { return Ok(()) };
        self.unacknowledged.shrink_to(0, connection).await
    }

    fn take_refusals(&mut self) -> Vec<(Change, Error)> {
        std::mem::take(&mut self.unacknowledged.refusals)
    }

    fn is_light(&self) -> bool {
        true
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let Publish { topic, payload, .. } = self.message(change)?;
        Ok(Outgoing::new(String::from_utf8_lossy(&topic), payload))
    }
}

#[derive(Default)]
struct Unacknowledged {
    /// Each with its change and its message's size.
    confirmations: VecDeque<(Confirmation, Change, usize)>,
    bytes: usize,
    refusals: Vec<(Change, Error)>,
}

impl Unacknowledged {
    /// Collects the confirmations that have come, and waits for more while over `limit`.
    async fn shrink_to(&mut self, limit: usize, connection: &Connection) -> Result<(), Error> {
        while let Some((confirmation, change, size)) = self.confirmations.front_mut() {
            let result = match confirmation.try_recv() {
                Err(TryRecvError::Empty) if self.bytes <= limit => break,
                Err(TryRecvError::Empty) => tokio::select! {
                    biased;
                    result = confirmation => result.ok(),
                    why = connection.down() => return Err(why),
                },
                result => result.ok(),
            };
            self.bytes -= *size;
            if let PublishResult::Refused(why) =
                result.unwrap_or_else(|| PublishResult::Refused(lost()))
            {
                self.refusals.push((change.clone(), why));
            }
            self.confirmations.pop_front();
        }
        Ok(())
    }
}
