use std::sync::Arc;

use async_trait::async_trait;

use crate::{Error, Function, Hold, Host, Text, Value};

/// A device that can be called.
///
/// Timeouts, retries, caching and taking turns are the gateway's business. It drops the future of
/// a call that it no longer waits for.
#[async_trait]
pub trait Service: Send + Sync {
    /// Calls a function or an action, once. The answer has a value per output in each row.
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError>;

    /// Asks for a sign of life, and changes nothing in the world.
    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error>;

    /// Reports the device's events and its presence until dropped.
    async fn watch(&self, _: &Arc<dyn Host>, _: Arc<dyn ServiceLink>) {}

    /// The outputs that the action of this name takes over until they are released. It does no I/O.
    ///
    /// When a `KEEP` no longer has a row for the action, the gateway releases them. Until then it
    /// refuses every other call that would set one.
    fn holds(&self, _action: &str) -> Vec<Hold> {
        Vec::new()
    }

    /// Where the device is, for `sys.services`. It holds no secret.
    fn address(&self) -> String;
}

/// Where a [`Service`] reports what it was not asked.
#[async_trait]
pub trait ServiceLink: Send + Sync {
    /// Says whether the device can be reached. It starts out present.
    async fn presence(&self, is_present: bool);

    /// Hands over an event of the interface, with a value per field.
    async fn event(&self, name: &str, values: Vec<Value>);

    /// Puts a problem in `sys.errors`.
    async fn report(&self, problem: Error);
}

/// One attempt at a function or an action.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// What is called.
    pub function: Arc<Function>,
    /// A value per input.
    pub inputs: Vec<Value>,
    /// The same for every attempt at one call, so that a device can tell a repeat.
    pub key: Text,
}

impl Call {
    /// A call of `function`.
    pub fn new(function: Arc<Function>, inputs: Vec<Value>, key: impl Into<Text>) -> Self {
        Self { function, inputs, key: key.into() }
    }
}

/// Why a call did not end `ok`. Whether an action may be tried again depends on the variant.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The device said no, so it surely was not done: `failed`.
    #[error(transparent)]
    Refused(Error),
    /// The request never reached the device: `failed`, and counted as unanswered.
    #[error(transparent)]
    Unreachable(Error),
    /// The device answered, but not in a way that tells whether it was done: `unknown`.
    #[error(transparent)]
    Unclear(Error),
    /// The link was lost after the request left: `unknown`, and counted as unanswered.
    #[error(transparent)]
    Lost(Error),
}
