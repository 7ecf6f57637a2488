//! Colour and signals.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Whether standard error is a terminal whose user wants colour.
pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

/// Ctrl-C and SIGTERM. From the moment that this exists, neither ends the process by itself.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    /// Runs `work` to its end, or drops it at the first interrupt.
    pub async fn run_until_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut interrupts = Self::catch()?;
        tokio::select! {
            () = interrupts.wait() => Ok(()),
            ended = work => ended,
        }
    }

    pub async fn wait(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
