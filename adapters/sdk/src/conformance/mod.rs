//! What every adapter must do when its device misbehaves, as checks to run in its tests.
//!
//! Start a simulated device that implements [`Device`], point the adapter at it, and hand both to
//! a [`Kit`]. The kit drives the adapter as the gateway would, on the real clock, and takes a few
//! seconds.

mod discovery;
mod service;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub use self::service::Case;
use crate::Host;
use crate::testing::{Recorder, TestHost};

/// How long an adapter has to do what it must. The kit's own tests wait it out.
const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 60 });
/// How long an adapter is watched for what it must not do.
const MOMENT: Duration = Duration::from_millis(300);

/// A simulated device that can be told to misbehave.
#[async_trait]
pub trait Device: Sync {
    /// Behaves in this way from now on.
    async fn behave(&self, how: Behaviour);
}

/// What a [`Device`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Behaviour {
    /// It works, at the address that it always had.
    Well,
    /// It answers rightly, a second or more late.
    Slow,
    /// It takes requests, and says nothing.
    Hung,
    /// It sends noise in place of its answers and reports.
    Garbage,
    /// It is gone, and its connections are closed.
    Off,
}

/// One thing that is asked of an adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// A device that works is seen to work, and one that is gone is seen to be gone.
    Presence,
    /// Silence passes neither for success nor for a refusal.
    Timeout,
    /// Work that is dropped half done spoils nothing that follows.
    Cancellation,
    /// Noise gives no wrong result, and stops nothing.
    Garbage,
    /// A device that comes back is used again, unasked.
    Reconnection,
    /// Once it is dropped, nothing of the adapter runs on.
    Shutdown,
}

/// A [`Check`] that an adapter did not pass.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{check:?}: {what}")]
#[non_exhaustive]
pub struct Failure {
    /// Which.
    pub check: Check,
    /// What the adapter did.
    pub what: String,
}

impl Check {
    fn failed(self, what: impl Display) -> Failure {
        Failure { check: self, what: what.to_string() }
    }

    fn require(self, holds: bool, or_else: impl Display) -> Result<(), Failure> {
        if holds { Ok(()) } else { Err(self.failed(or_else)) }
    }

    /// Repeats `attempt` until it gives `true`.
    async fn eventually(
        self,
        or_else: &str,
        mut attempt: impl AsyncFnMut() -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        let attempts = async {
            while !attempt().await? {
                sleep(MOMENT / 6).await;
            }
            Ok(())
        };
        timeout(PATIENCE, attempts).await.unwrap_or_else(|_| Err(self.failed(or_else)))
    }
}

/// Runs each [`Check`] on one part of an adapter, and stops at the first failure.
pub struct Kit<'a> {
    device: &'a dyn Device,
    host: Arc<dyn Host>,
    waived: Vec<Check>,
}

impl<'a> Kit<'a> {
    /// A kit for an adapter that talks to `device`.
    pub fn new(device: &'a dyn Device) -> Self {
        Self { device, host: TestHost::default().shared(), waived: Vec::new() }
    }

    /// Gives the adapter this host, in place of an empty [`TestHost`].
    #[must_use]
    pub fn host(self, host: Arc<dyn Host>) -> Self {
        Self { host, ..self }
    }

    /// Leaves out a check that the protocol cannot pass, as one that never answers cannot tell
    /// silence from success.
    #[must_use]
    pub fn waive(mut self, check: Check) -> Self {
        self.waived.push(check);
        self
    }

    /// Whether `check` is to be made. If so, the device now behaves as it needs.
    async fn begins(&self, check: Check, how: Behaviour) -> bool {
        let is_asked = !self.waived.contains(&check);
        if is_asked {
            self.device.behave(how).await;
            // Sockets take a moment to close.
            sleep(MOMENT / 3).await;
        }
        is_asked
    }

    /// Drops a running part, which must then let go of what it reported to.
    async fn shut_down<T>(&self, part: Running<T>) -> Result<(), Failure> {
        let recorder = Arc::downgrade(&part.recorder);
        drop(part);
        if self.waived.contains(&Check::Shutdown) {
            return Ok(());
        }
        let is_released = async || Ok(recorder.strong_count() == 0);
        Check::Shutdown.eventually("a task of the adapter outlived it", is_released).await
    }
}

/// A part of an adapter that runs until it is dropped, and what it reports.
struct Running<T> {
    task: JoinHandle<T>,
    recorder: Arc<Recorder>,
}

impl<T: Send + 'static> Running<T> {
    fn start<F: Future<Output = T> + Send + 'static>(run: impl FnOnce(Arc<Recorder>) -> F) -> Self {
        let recorder = Recorder::new();
        Self { task: tokio::spawn(run(recorder.clone())), recorder }
    }

    fn still_runs(&self, check: Check) -> Result<(), Failure> {
        check.require(!self.task.is_finished(), "it ended or panicked")
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
