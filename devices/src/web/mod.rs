//! What the devices that have resources share: a CoAP server, an HTTP server and an mDNS responder.

pub mod beacon;
mod coap;
mod http;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Fault, Faults};
pub use beacon::Announce;
use beacon::Beacon;
pub use coap::Psk;
pub use site::{Answer, Ask, Content, Media, Method, Signal, Site};

/// What a device is called by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// CoAP.
    Coap,
    /// HTTP.
    Http,
}

/// A site on the network. Dropping it says goodbye, unless it is off.
pub struct Server {
    pub address: SocketAddr,
    pub faults: Faults,
    beacon: Option<Beacon>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Starts to listen. With a key, CoAP is served only through DTLS.
    pub async fn start(
        site: Arc<impl Site>,
        protocol: Protocol,
        address: SocketAddr,
        psk: Option<Psk>,
    ) -> Result<Self, Error> {
        let faults = Faults::default();
        let listening = match protocol {
            Protocol::Coap => coap::listen(address, psk, site, faults.clone()).await,
            Protocol::Http => http::listen(address, site, faults.clone()).await,
        };
        let (address, task) = listening.map_err(Error::cannot(format!("listen on {address}")))?;
        Ok(Self { address, faults, beacon: None, _task: AbortOnDropHandle::new(task) })
    }

    /// Announces it as an instance of a service type, whenever it has power.
    pub fn announce(
        &mut self,
        on: &Announce,
        (name, service_type): (&str, &str),
        txt: &[(&str, &str)],
    ) -> Result<(), Error> {
        let beacon = beacon::describe(name, service_type, self.address, txt)
            .and_then(|service| Beacon::start(on, service, self.faults.clone()));
        self.beacon = beacon.map_err(Error::cannot("announce by mDNS"))?;
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.beacon = None;
        // HTTP connections outlive their listener, and must not go on answering.
        self.faults.set(Fault::Off);
    }
}

/// Waits until the device has power, and then until it loses it.
async fn power_cut(faults: Faults) {
    faults.while_powered(std::future::pending::<()>()).await;
}
