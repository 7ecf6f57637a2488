use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Error, Host, Service, Text, Value};

/// Finds the devices that implement an interface.
#[async_trait]
pub trait Discovery: Send {
    /// Runs until it is dropped. An error means that it never can work.
    async fn run(
        self: Box<Self>,
        host: Arc<dyn Host>,
        registry: Arc<dyn Registry>,
    ) -> Result<(), Error>;
}

/// Where a [`Discovery`] says what it sees.
#[async_trait]
pub trait Registry: Send + Sync {
    /// A device is there. A name that is known already stays the same service.
    async fn found(&self, device: Found);

    /// A device said goodbye or stopped answering.
    async fn lost(&self, name: &str);

    /// Puts a problem in `sys.errors`.
    async fn report(&self, problem: Error);
}

/// A device that a [`Discovery`] found.
#[derive(Clone)]
#[non_exhaustive]
pub struct Found {
    /// Its identity, which outlasts its address.
    pub name: Text,
    /// What it says of itself. These fill the plain columns of virtual tables.
    pub attributes: Vec<(Text, Value)>,
    /// How to call it.
    pub service: Arc<dyn Service>,
    /// The address of a second live device that claims the same name.
    pub rival: Option<Text>,
}

impl Found {
    /// A device that nothing else claims to be.
    pub fn new(name: Text, attributes: Vec<(Text, Value)>, service: Arc<dyn Service>) -> Self {
        Self { name, attributes, service, rival: None }
    }
}

/// What browsing for a DNS-SD service type reports.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Sighting {
    /// An instance appeared, or something about it changed.
    Seen(Announcement),
    /// The instance of this name said goodbye or expired.
    Gone(Text),
    /// Some announcements were not taken in, for this reason.
    Problem(Error),
}

/// A resolved DNS-SD instance.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Announcement {
    /// The instance name, without the service type.
    pub instance: Text,
    /// Its addresses, each with the announced port.
    pub addresses: Vec<SocketAddr>,
    /// Its TXT record, with keys in lower case. A key with no value is a flag.
    pub txt: Vec<(Text, Option<Text>)>,
}

impl Announcement {
    /// An instance at these addresses, the most promising first.
    pub fn new(
        instance: impl Into<Text>,
        addresses: Vec<SocketAddr>,
        txt: Vec<(Text, Option<Text>)>,
    ) -> Self {
        Self { instance: instance.into(), addresses, txt }
    }

    /// The value of a TXT key, given in lower case. A flag has none.
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.txt.iter().find(|(name, _)| name.as_str() == key)?.1.as_ref()
    }

    /// The name of the service that it announces: TXT `uid`, or else the instance name.
    pub fn name(&self) -> &Text {
        self.get("uid").filter(|uid| !uid.is_empty()).unwrap_or(&self.instance)
    }
}
