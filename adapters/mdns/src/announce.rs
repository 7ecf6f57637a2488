use std::sync::Arc;

use mdns_sd::ServiceInfo;
use transom_sdk::Error;

use crate::daemon::{Daemon, PATIENCE, failure};

/// The longest DNS label, in bytes.
const MAX_LABEL: usize = 63;

/// A service that is being announced. Dropping it says goodbye.
#[must_use = "the announcement ends when this is dropped"]
pub struct Announced {
    daemon: Arc<Daemon>,
    full_name: String,
}

impl Announced {
    pub(crate) fn new(
        daemon: Arc<Daemon>,
        domain: &str,
        instance: &str,
        port: u16,
        txt: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let instance = &instance[..instance.floor_char_boundary(MAX_LABEL)];
        // A goodbye withdraws the host's addresses too, so no two services share a host name.
        let host = format!("transom-{:012x}.local.", fastrand::u64(..1 << 48));
        let service = ServiceInfo::new(domain, instance, &host, (), port, txt)
            .map_err(failure)?
            .enable_addr_auto();
        daemon.command(|daemon| daemon.register(service.clone()))?;
        Ok(Self { daemon, full_name: service.get_fullname().to_owned() })
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        // The process may be about to exit, so wait until the goodbye has left.
        let sent = self.daemon.command(|daemon| daemon.unregister(&self.full_name));
        if !sent.is_ok_and(|done| done.recv_timeout(PATIENCE).is_ok()) {
            tracing::warn!(service = self.full_name, "could not say goodbye by mDNS");
        }
    }
}
