//! Makes sure that a large replay of retained messages was whole.
//!
//! A broker that sends faster than the network carries drops the excess, and tells nobody. Where
//! it cuts varies, so a replay that is repeated fills gaps, and one that comes out the same is whole.

use std::sync::Arc;
use std::time::Duration;

use rumqttc_v5::QoS;
use tokio::time::timeout;
use transom_sdk::Error;

use crate::client::{Connection, Subscriber, SubscriberEvent};
use crate::topic::Filter;

/// Mosquitto's `max_queued_messages`, as it ships. It never cuts a shorter replay.
const BROKER_QUEUE: usize = 1000;
const MOST_REPEATS: usize = 5;
/// A replay has ended after such a silence.
const PAUSE: Duration = Duration::from_secs(1);

/// The retained messages that one subscription has brought.
pub struct Replay {
    pub filter: Filter,
    pub length: usize,
    /// Whether any of them described a device that fits.
    pub is_of_use: bool,
}

impl Replay {
    pub fn new(filter: Filter) -> Self {
        Self { filter, length: 0, is_of_use: false }
    }

    /// Those that may have been cut, and may then lack devices that fit.
    pub fn doubtful(mut all: Vec<Self>) -> Vec<Self> {
        let is_large = all.iter().map(|replay| replay.length).sum::<usize>() >= BROKER_QUEUE;
        let is_any_of_use = all.iter().any(|replay| replay.is_of_use);
        all.retain(|replay| match is_any_of_use {
            true => is_large && replay.is_of_use,
            false => replay.length >= BROKER_QUEUE,
        });
        all
    }

    /// Has the broker repeat it. Each subscriber on the connection gets what it had missed.
    pub async fn verify(self, connection: &Arc<Connection>) -> Result<(), Error> {
        let mut longest = self.length;
        for _ in 0..MOST_REPEATS {
            let length = self.repeat(connection).await;
            if length == longest {
                return Ok(());
            }
            longest = longest.max(length);
        }
        Err(Error::new(format!(
            "devices may be missing, as the broker drops some of what it retains under `{}`; \
             in Mosquitto, raise `max_queued_messages`",
            self.filter
        )))
    }

    async fn repeat(&self, connection: &Arc<Connection>) -> usize {
        let mut subscriber =
            Subscriber::with_qos(connection, [self.filter.clone()], QoS::AtMostOnce);
        let (mut length, mut is_subscribed) = (0, false);
        loop {
            match timeout(PAUSE, subscriber.next()).await {
                Ok(SubscriberEvent::Message(message)) => length += usize::from(message.is_retained),
                Ok(SubscriberEvent::Ready) => is_subscribed = true,
                Err(_) if is_subscribed => return length,
                _ => {}
            }
        }
    }
}
