use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, PublishOptions, QoS};

use super::within;

/// A client of a broker on loopback.
pub struct Mqtt {
    client: AsyncClient,
    events: EventLoop,
}

impl Mqtt {
    pub fn connect(url: &str) -> Self {
        let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
        let options = MqttOptions::new(format!("test-{}", fastrand::u64(..)), ("127.0.0.1", port));
        let (client, events) = AsyncClient::builder(options).capacity(8).try_build().unwrap();
        Self { client, events }
    }

    pub async fn publish(&mut self, topic: &str, payload: impl Into<Vec<u8>>) {
        let options = PublishOptions::new(QoS::AtLeastOnce);
        self.client.publish(topic, payload.into(), options).await.unwrap();
        while !matches!(self.packet().await, Packet::PubAck(_)) {}
    }

    pub async fn subscribe(&mut self, filter: &str) {
        self.client.subscribe(filter, QoS::AtLeastOnce).await.unwrap();
        while !matches!(self.packet().await, Packet::SubAck(_)) {}
    }

    /// The next message's payload.
    pub async fn message(&mut self) -> serde_json::Value {
        loop {
            if let Packet::Publish(message) = self.packet().await {
                return serde_json::from_slice(&message.payload).unwrap();
            }
        }
    }

    async fn packet(&mut self) -> Packet {
        loop {
            if let Event::Incoming(packet) = within("the broker", self.events.poll()).await.unwrap()
            {
                return packet;
            }
        }
    }
}
