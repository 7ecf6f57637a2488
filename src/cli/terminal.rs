//! Colour, logs and signals.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Whether standard error is a terminal whose user wants colour.
pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

/// Logs Transom's own events from `level` up, unless `TRANSOM_LOG` or `RUST_LOG` says otherwise.
pub fn start_logging(level: &str) {
    let wanted = std::env::var("TRANSOM_LOG").or_else(|_| std::env::var("RUST_LOG"));
    let filter = EnvFilter::new(wanted.unwrap_or_else(|_| format!("off,transom={level}")));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    log.with_ansi(has_colour()).with_target(false).log_internal_errors(false).init();
}

/// Ctrl-C and SIGTERM. From the moment that this exists, neither ends the process by itself.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    /// Runs `work` to its end, or drops it at the first interrupt.
    pub async fn cut_short(work: impl Future<Output = Result<()>>) -> Result<()> {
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
