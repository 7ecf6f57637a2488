//! A camera's own mDNS responder.

use std::net::SocketAddr;
use std::time::Duration;

use mdns_sd::{IfKind, Result, ServiceDaemon, ServiceInfo};

use super::{CameraConfig, Protocol};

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
    interfaces: Vec<IfKind>,
    service: ServiceInfo,
}

impl Beacon {
    pub fn start(config: &CameraConfig, address: SocketAddr) -> Result<Option<Self>> {
        let interfaces = match &config.announce {
            Announce::Off => return Ok(None),
            Announce::Loopback => vec![IfKind::LoopbackV4],
            Announce::All => vec![IfKind::All],
            Announce::Named(names) => names.iter().map(IfKind::from).collect(),
        };
        let service = describe(config, address)?;
        let beacon = Self { daemon: ServiceDaemon::new()?, interfaces, service };
        beacon.disconnect()?;
        beacon.connect()?;
        Ok(Some(beacon))
    }

    pub fn connect(&self) -> Result<()> {
        self.daemon.enable_interface(self.interfaces.clone())?;
        self.daemon.register(self.service.clone())
    }

    /// With no interface left, not even a goodbye gets out.
    pub fn disconnect(&self) -> Result<()> {
        self.daemon.disable_interface(IfKind::All)
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        // Stopping says goodbye. The process may be about to exit, so wait for that.
        if let Ok(stopped) = self.daemon.shutdown() {
            _ = stopped.recv_timeout(Duration::from_secs(1));
        }
    }
}

fn describe(config: &CameraConfig, address: SocketAddr) -> Result<ServiceInfo> {
    let domain = match config.protocol {
        Protocol::Coap => "_coap._udp.local.",
        Protocol::Http => "_http._tcp.local.",
    };
    let (name, ip, port) = (config.name.as_str(), address.ip(), address.port());
    let host = format!("camera-{:012x}.local.", fastrand::u64(..1 << 48));
    let txt = [("kind", "camera"), ("uid", name), ("id", &config.id.to_string())];
    if !ip.is_unspecified() {
        return ServiceInfo::new(domain, name, &host, ip, port, &txt[..]);
    }
    let mut service = ServiceInfo::new(domain, name, &host, (), port, &txt[..])?.enable_addr_auto();
    if ip.is_ipv4() {
        service.set_interfaces(vec![IfKind::IPv4]);
    }
    Ok(service)
}
