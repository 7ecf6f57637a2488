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
    /// Its name, which outlasts its address.
    pub name: Text,
    /// What it says of itself. These fill the plain columns of virtual tables.
    pub attributes: Vec<(Text, Value)>,
    /// How to call it.
    pub service: Arc<dyn Service>,
    /// The address of a second live device that claims the same name.
    pub rival: Option<Text>,
    /// What tells it from another device that takes its name, in words: ``the host `lock.local` ``.
    ///
    /// Give this if the device is sent a login, and leave the text empty if it cannot be known. An
    /// admission holds only for the first identity that is seen under it.
    pub identity: Option<Text>,
}

impl Found {
    /// A device that nothing else claims to be.
    pub fn new(name: Text, attributes: Vec<(Text, Value)>, service: Arc<dyn Service>) -> Self {
        Self { name, attributes, service, rival: None, identity: None }
    }
}
