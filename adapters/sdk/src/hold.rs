//! Outputs that stay under the gateway's command until it hands them back.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Error, Host, Text, Value};

/// An output that an action takes from its device's own control, such as a slot of a BACnet
/// priority array. See [`Service::holds`](crate::Service::holds).
///
/// The gateway stores it before it sends a `KEEP`'s action. It must be enough to release the output
/// when the service is no longer in the rules, and must hold no secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// The name of the adapter that can release it.
    pub adapter: Text,
    /// The output, in words. Two actions undo each other if this is the same for both.
    pub output: Text,
    /// What [`Adapter::held_output`](crate::Adapter::held_output) is given, perhaps by a later version.
    pub options: Vec<(Text, Text)>,
}

impl Hold {
    /// A hold with these fields.
    pub fn new(adapter: &str, output: impl Into<Text>, options: Vec<(Text, Text)>) -> Self {
        Self { adapter: adapter.into(), output: output.into(), options }
    }
}

/// The output that a [`Hold`] stands for.
#[async_trait]
pub trait HeldOutput: Send + Sync {
    /// Hands the output back to its device. The gateway repeats this until it succeeds, so it must
    /// also succeed if nothing is held.
    async fn release(&self, host: &Arc<dyn Host>) -> Result<(), Error>;

    /// Waits until the device is seen not to hold what the action's `inputs` set, as after a power
    /// cut. The gateway then has `KEEP` send its action again.
    async fn lapsed(&self, _: &Arc<dyn Host>, _inputs: &[Value]) {
        std::future::pending().await
    }
}
