//! What a gateway is started with.

use std::path::PathBuf;
use std::time::Duration;

use transom_mdns::Mdns;
use transom_sdk::Zone;

pub struct Settings {
    pub zone: Zone,
    pub data: Data,
    pub mdns: Mdns,
    pub broker: BrokerChoice,
    /// The URL of another broker, for bridges.
    pub bridge_broker: Option<String>,
    /// What published links start with: a scheme and a host, with no `/` at the end.
    pub public_url: Option<String>,
}

/// Where and how much the gateway keeps.
pub struct Data {
    /// With none it is a temporary one.
    pub folder: Option<PathBuf>,
    /// In bytes. Half is for blobs, a quarter for the database, and a quarter for its log.
    pub budget: u64,
    /// How long a blob is kept although nothing refers to it.
    pub blob_lifetime: Duration,
}

impl Default for Data {
    fn default() -> Self {
        Self { folder: None, budget: 2 << 30, blob_lifetime: Duration::from_secs(7 * 86_400) }
    }
}

/// The MQTT broker for statements that name none.
#[derive(Clone)]
pub enum BrokerChoice {
    /// One of its own, started when a rule first needs it.
    #[cfg(feature = "broker")]
    Embedded(transom_mqtt::BrokerConfig),
    #[cfg(not(feature = "broker"))]
    Missing,
    Url(String),
    /// The first that announces itself by mDNS.
    Announced,
}
