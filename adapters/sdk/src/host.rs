use std::path::Path;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::{Blob, Error, Sighting};

/// What the gateway does for its adapters.
#[async_trait]
pub trait Host: Send + Sync {
    /// A few letters and digits that name this gateway for as long as it keeps its data folder.
    fn identity(&self) -> &str;

    /// Where an adapter may keep small files, named after itself, until the next run.
    /// The folder may not exist yet. There is none if the gateway keeps nothing.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// Browses for a DNS-SD service type, such as `_coap._udp`, until the stream is dropped.
    fn browse(&self, service_type: &str) -> Result<BoxStream<'static, Sighting>, Error>;

    /// The URL of the gateway's MQTT broker, which is started or found on first use.
    async fn broker(&self) -> Result<String, Error>;

    /// An unguessable, expiring URL from which an outside provider can fetch `blob`.
    async fn publish(&self, blob: &Blob) -> Result<String, Error>;
}
