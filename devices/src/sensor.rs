//! A motion sensor.

use std::time::Duration;

use fastrand::Rng;
use percent_encoding::percent_decode_str;
use rumqttc::{AsyncClient, Event, MqttOptions, Outgoing, Packet, PublishOptions, QoS};
use serde_json::json;
use url::{Host, Url};

use crate::{Error, Faults};

/// How long a broker may take to accept a reading.
const PATIENCE: Duration = Duration::from_secs(10);

/// A motion sensor that publishes `{"accel_x", "location"}` to `sensors/{id}`, at QoS 1.
///
/// Like one that runs on a battery, it connects for each reading and then sleeps.
#[derive(Clone)]
pub struct Sensor {
    id: u32,
    location: String,
    broker: Broker,
    faults: Faults,
}

/// Where a device publishes.
#[derive(Clone)]
pub struct Broker {
    host: String,
    port: u16,
    credentials: Option<(String, Vec<u8>)>,
}

impl Broker {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let wrong = || Error("expected a broker's URL, such as mqtt://127.0.0.1:1883".into());
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "mqtt").ok_or_else(wrong)?;
        let host = match url.host().ok_or_else(wrong)? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let user = percent_decode_str(url.username()).decode_utf8_lossy().into_owned();
        let password = percent_decode_str(url.password().unwrap_or_default()).collect();
        let credentials = (!user.is_empty()).then_some((user, password));
        Ok(Self { host, port: url.port().unwrap_or(1883), credentials })
    }

    pub fn options(&self, client_id: String) -> MqttOptions {
        let mut options = MqttOptions::new(client_id, (self.host.as_str(), self.port));
        if let Some((user, password)) = self.credentials.clone() {
            options.set_credentials(user, password);
        }
        options
    }
}

impl Sensor {
    /// A sensor at a place, for the broker at `mqtt://[user:password@]host[:port]`. It does no I/O.
    pub fn new(broker: &str, id: u32, location: impl Into<String>) -> Result<Self, Error> {
        let (broker, faults) = (Broker::parse(broker)?, Faults::default());
        Ok(Self { id, location: location.into(), broker, faults })
    }

    /// Its faults. One that is hung or off publishes nothing.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// The place that it watches.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Publishes a reading, and returns once the broker has it. Above 500 is someone moving.
    pub async fn report(&self, accel_x: f64) -> Result<(), Error> {
        let payload = json!({ "accel_x": accel_x, "location": self.location }).to_string();
        let Some(payload) = self.faults.distort(payload.into()).await else { return Ok(()) };
        let published = tokio::time::timeout(PATIENCE, self.publish(payload)).await;
        let published = published.unwrap_or_else(|_| Err("the broker did not answer".into()));
        published
            .map_err(Error::cannot(format!("publish to {}:{}", self.broker.host, self.broker.port)))
    }

    async fn publish(
        &self,
        payload: Vec<u8>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let options = self.broker.options(format!("sensor-{}-{:04x}", self.id, fastrand::u16(..)));
        let (client, mut connection) = AsyncClient::builder(options).capacity(2).try_build()?;
        let topic = format!("sensors/{}", self.id);
        client.publish(topic, payload, PublishOptions::new(QoS::AtLeastOnce)).await?;
        while !matches!(connection.poll().await?, Event::Incoming(Packet::PubAck(_))) {}
        // The reading is delivered, however the parting goes.
        if client.disconnect().await.is_ok() {
            let is_done = |event| matches!(event, Event::Outgoing(Outgoing::Disconnect));
            while !connection.poll().await.map_or(true, is_done) {}
        }
        Ok(())
    }
}

/// An endless, repeatable series of readings: how long to wait, and then the `accel_x` to report.
///
/// About one reading in three is a tremor below 500, and the rest are someone moving.
#[derive(Debug, Clone)]
pub struct Rhythm {
    every: Duration,
    rng: Rng,
}

impl Rhythm {
    /// Readings that are `every` apart on average, give or take half.
    pub fn new(every: Duration, seed: u64) -> Self {
        Self { every, rng: Rng::with_seed(seed) }
    }
}

impl Iterator for Rhythm {
    type Item = (Duration, f64);

    fn next(&mut self) -> Option<Self::Item> {
        let wait = (self.every / 100).saturating_mul(self.rng.u32(50..=150));
        let hundredths = if self.rng.u8(..3) == 0 { 2_000..30_000 } else { 55_000..95_000 };
        Some((wait, f64::from(self.rng.u32(hundredths)) / 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rhythm_repeats_by_its_seed_and_has_both_kinds_of_reading() {
        let readings =
            |seed| Rhythm::new(Duration::from_secs(2), seed).take(30).collect::<Vec<_>>();
        assert_eq!(readings(1), readings(1));
        assert_ne!(readings(1), readings(2));
        assert!(readings(1).iter().all(|(wait, _)| (1000..=3000).contains(&wait.as_millis())));
        assert!(readings(1).iter().any(|(_, accel_x)| *accel_x > 500.0));
        assert!(readings(1).iter().any(|(_, accel_x)| *accel_x < 500.0));
    }
}
