//! A message that the broker keeps, and how a subscriber is to get it.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use rumqttc_v5::{Publish, QoS};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::client::topic;

/// What anything that is kept counts for, in bytes, beside its text and payload.
pub const OVERHEAD: usize = 128;

pub type ClientId = Arc<str>;

/// The time. A message's expiry outlasts the process, so it follows the wall clock.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub unix_seconds: u64,
}

impl Now {
    pub fn read() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { instant: Instant::now(), unix_seconds: since_epoch.as_secs() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Message {
    /// Counts up from message to message.
    pub number: u64,
    #[serde(with = "as_packet")]
    pub publish: Publish,
    /// In Unix seconds, if the publisher set an expiry.
    expires: Option<u64>,
}

impl Message {
    /// Copies `publish`, whose bytes would keep all of a socket's buffer in memory.
    pub fn new(number: u64, publish: &Publish, now: Now) -> Arc<Self> {
        let copy = |bytes: &Bytes| Bytes::copy_from_slice(bytes);
        let (topic, payload) = (copy(&publish.topic), copy(&publish.payload));
        let mut publish = Publish { topic, payload, dup: false, pkid: 1, ..publish.clone() };
        let mut expires = None;
        if let Some(properties) = &mut publish.properties {
            properties.correlation_data = properties.correlation_data.as_ref().map(copy);
            expires = properties.message_expiry_interval.map(|it| now.unix_seconds + u64::from(it));
        }
        Arc::new(Self { number, publish, expires })
    }

    pub fn topic(&self) -> &str {
        topic(&self.publish)
    }

    /// The memory that it takes, in bytes.
    pub fn size(&self) -> usize {
        let pairs = self.publish.properties.as_ref().map_or(0, |it| it.user_properties.len());
        size_of::<Self>() + self.publish.size() + pairs * OVERHEAD
    }

    pub fn has_expired(&self, now: Now) -> bool {
        self.expires.is_some_and(|expires| now.unix_seconds > expires)
    }

    /// The message as a subscriber gets it, but for its packet id.
    pub fn deliver(&self, delivery: &Delivery, now: Now) -> Publish {
        let (qos, retain) = (delivery.qos, delivery.retain);
        let mut publish = Publish { qos, retain, pkid: 0, ..self.publish.clone() };
        if !delivery.subscription_ids.is_empty() {
            let properties = publish.properties.get_or_insert_default();
            properties.subscription_identifiers.clone_from(&delivery.subscription_ids);
        }
        if let (Some(expires), Some(properties)) = (self.expires, &mut publish.properties) {
            let left = expires.saturating_sub(now.unix_seconds).max(1);
            properties.message_expiry_interval = Some(left.try_into().unwrap_or(u32::MAX));
        }
        publish
    }
}

/// What a client asked for with a subscription.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Options {
    #[serde(with = "as_number")]
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<usize>,
}

/// How one client gets one message, for all of its subscriptions that match.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(with = "as_number")]
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: Vec<usize>,
    /// Whether it is a retained message that a new subscription brings.
    pub is_replay: bool,
}

impl Delivery {
    /// Takes in one more subscription that `publish` matches.
    pub fn add(&mut self, options: Options, publish: &Publish) {
        let qos = if options.qos < publish.qos { options.qos } else { publish.qos };
        if qos > self.qos {
            self.qos = qos;
        }
        self.retain |= self.is_replay || (options.retain_as_published && publish.retain);
        self.subscription_ids.extend(options.id);
    }
}

/// A message is stored as its MQTT 5 packet.
mod as_packet {
    use bytes::{Bytes, BytesMut};
    use rumqttc_v5::{Packet, Publish};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(publish: &Publish, to: S) -> Result<S::Ok, S::Error> {
        let mut bytes = BytesMut::with_capacity(publish.size());
        publish.write(&mut bytes).map_err(ser::Error::custom)?;
        to.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Publish, D::Error> {
        match Packet::read(&mut Bytes::deserialize(from)?.into(), None) {
            Ok(Packet::Publish(publish)) => Ok(publish),
            _ => Err(de::Error::custom("it is not a PUBLISH packet")),
        }
    }
}

mod as_number {
    use rumqttc_v5::QoS;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(qos: &QoS, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u8(*qos as u8)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<QoS, D::Error> {
        rumqttc_v5::qos(u8::deserialize(from)?).map_err(de::Error::custom)
    }
}
