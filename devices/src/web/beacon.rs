//! A device's own mDNS responder.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use mdns_sd::{IfKind, Result, ServiceDaemon, ServiceInfo};
use tokio_util::task::AbortOnDropHandle;

use crate::{Fault, Faults};

/// Where a device announces itself by mDNS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Announce {
    /// Nowhere.
    Off,
    /// Only on this machine, over IPv4.
    Loopback,
    /// On every interface.
    All,
    /// On the interfaces of these names.
    Named(Vec<String>),
}

pub struct Beacon {
    daemon: ServiceDaemon,
    faults: Faults,
    _task: AbortOnDropHandle<()>,
}

impl Beacon {
    pub fn start(on: &Announce, service: ServiceInfo, faults: Faults) -> Result<Option<Self>> {
        let interfaces = match on {
            Announce::Off => return Ok(None),
            Announce::Loopback => vec![IfKind::LoopbackV4],
            Announce::All => vec![IfKind::All],
            Announce::Named(names) => names.iter().map(IfKind::from).collect(),
        };
        let daemon = ServiceDaemon::new()?;
        disconnect(&daemon)?;
        let follow = follow_power(daemon.clone(), interfaces, service, faults.clone());
        let task = tokio::spawn(async {
            let Err(error) = follow.await;
            tracing::warn!(%error, "a device stopped announcing itself");
        });
        Ok(Some(Self { daemon, faults, _task: AbortOnDropHandle::new(task) }))
    }
}

async fn follow_power(
    daemon: ServiceDaemon,
    interfaces: Vec<IfKind>,
    service: ServiceInfo,
    faults: Faults,
) -> Result<Infallible> {
    loop {
        let announce = async {
            daemon.enable_interface(interfaces.clone())?;
            daemon.register(service.clone())?;
            std::future::pending::<Result<()>>().await
        };
        faults.while_powered(announce).await.transpose()?;
        disconnect(&daemon)?;
    }
}

/// With no interface left, not even a goodbye gets out.
fn disconnect(daemon: &ServiceDaemon) -> Result<()> {
    daemon.disable_interface(IfKind::All)
}

impl Drop for Beacon {
    fn drop(&mut self) {
        if self.faults.current() == Fault::Off {
            _ = disconnect(&self.daemon);
        }
        // Stopping says goodbye. The process may be about to exit, so wait for that.
        if let Ok(stopped) = self.daemon.shutdown() {
            _ = stopped.recv_timeout(Duration::from_secs(1));
        }
    }
}

pub fn describe(
    name: &str,
    service_type: &str,
    address: SocketAddr,
    txt: &[(&str, &str)],
) -> Result<ServiceInfo> {
    let (domain, ip, port) = (&format!("{service_type}.local."), address.ip(), address.port());
    let host = format!("device-{:012x}.local.", fastrand::u64(..1 << 48));
    if !ip.is_unspecified() {
        return ServiceInfo::new(domain, name, &host, ip, port, txt);
    }
    let mut service = ServiceInfo::new(domain, name, &host, (), port, txt)?.enable_addr_auto();
    if ip.is_ipv4() {
        service.set_interfaces(vec![IfKind::IPv4]);
    }
    Ok(service)
}
