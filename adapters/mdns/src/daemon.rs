use std::thread;
use std::time::Duration;

use mdns_sd::{DaemonStatus, IfKind, ServiceDaemon};
use transom_sdk::Error;

use crate::Interfaces;

/// How long the daemon's thread may take to act on a command.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// An mdns-sd thread with its sockets and cache, which stops when this is dropped.
pub struct Daemon(ServiceDaemon);

impl Daemon {
    pub fn start(interfaces: &Interfaces) -> Result<Self, Error> {
        let only = match interfaces {
            Interfaces::Off => return Err(Error::new("mDNS is turned off (`--mdns off`)")),
            Interfaces::All => None,
            Interfaces::Loopback => Some(vec![IfKind::LoopbackV4]),
            Interfaces::Named(names) => Some(names.iter().map(IfKind::from).collect()),
        };
        let daemon = Self(ServiceDaemon::new().map_err(failure)?);
        if let Some(only) = only {
            daemon.command(|daemon| daemon.disable_interface(IfKind::All))?;
            daemon.command(|daemon| daemon.enable_interface(only.clone()))?;
        }
        Ok(daemon)
    }

    /// Sends a command, and waits for room if a burst has filled the daemon's short queue.
    pub fn command<T>(
        &self,
        send: impl Fn(&ServiceDaemon) -> mdns_sd::Result<T>,
    ) -> Result<T, Error> {
        for _ in 0..5 * PATIENCE.as_millis() {
            match send(&self.0) {
                Err(mdns_sd::Error::Again) => thread::sleep(Duration::from_millis(1)),
                sent => return sent.map_err(failure),
            }
        }
        Err(failure("its thread takes no commands"))
    }

    /// How many records of any kind the network has made it hold.
    pub fn cached_records(&self) -> Option<i64> {
        let metrics = self.command(ServiceDaemon::get_metrics).ok()?.recv_timeout(PATIENCE).ok()?;
        Some(metrics.iter().filter(|(name, _)| name.starts_with("cached-")).map(|(_, n)| n).sum())
    }

    /// Those of `names` on which it is not listening.
    pub fn missing<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let status = self.command(ServiceDaemon::status).ok();
        let Some(DaemonStatus::Running(state)) = status.and_then(|s| s.recv_timeout(PATIENCE).ok())
        else {
            return Vec::new();
        };
        let is_enabled = |name: &str| state.enabled_intfs().iter().any(|up| up.name() == name);
        names.iter().map(String::as_str).filter(|name| !is_enabled(name)).collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Err(error) = self.command(ServiceDaemon::shutdown) {
            tracing::debug!(%error, "could not stop an mDNS thread");
        }
    }
}

pub fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("mDNS: {cause}"))
}
