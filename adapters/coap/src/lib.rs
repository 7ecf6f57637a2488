//! Devices that speak CoAP over UDP: `USING coap`.
//!
//! From the bottom up: `sockets` carries datagrams, `wire` secures them, `peer` matches them to
//! what awaits them, `exchange` retransmits, `transfer` and `observe` add blocks and notifications,
//! `resources` finds the path to ask for, and `device` is the service that the gateway calls.

mod block;
mod client;
mod content;
mod device;
#[cfg_attr(not(feature = "dtls"), path = "no_dtls.rs")]
mod dtls;
mod exchange;
mod failure;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod links;
mod mapping;
mod message;
mod observe;
mod peer;
mod resources;
mod socket;
mod sockets;
mod target;
mod transfer;
mod turns;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Adapter, Announcement, Candidate, Discovery, DnsSd, Error, Interface};
use transom_sdk::{OptionError, Options, Service};

use client::{Client, Tuning};
use device::{Announced, Device};
pub use links::Link;
use mapping::Mapping;
use resources::Resources;
use sockets::Sockets;
use target::Target;

const NO_DTLS: &str = "this build lacks the feature `dtls`";
/// How often a declared service is pinged, unless `heartbeat` says otherwise.
const HEARTBEAT: Duration = Duration::from_secs(3);

/// The `coap` adapter: declared services, and discovery by DNS-SD.
#[derive(Default)]
pub struct Coap {
    sockets: Arc<Sockets>,
}

impl Coap {
    /// The resources that the device at `address` lists in `/.well-known/core`.
    pub async fn links(&self, address: SocketAddr) -> Result<Vec<Link>, Error> {
        let client =
            Client::new(Target::at(address, false), Tuning::default(), self.sockets.clone());
        links::fetch(&client).await.map_err(|failure| Error::new(failure.why))
    }
}

impl Adapter for Coap {
    fn name(&self) -> &'static str {
        "coap"
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let tuning = Tuning::new(options)?;
        let example =
            if tuning.psk.is_some() { "coaps://192.168.1.20" } else { "coap://192.168.1.20" };
        let mut target: Target = options.required("url", example)?;
        target.is_secret = options.is_secret("url");
        match (target.is_secure, &tuning.psk) {
            (true, _) if !cfg!(feature = "dtls") => {
                return Err(OptionError::invalid("url", NO_DTLS));
            }
            (true, None) => return Err(options.missing("psk_identity", "gateway")),
            (false, Some(_)) => return Err(OptionError::invalid("url", "a key needs coaps://")),
            _ => {}
        }
        Ok(Arc::new(Device {
            heartbeat: Some(options.duration("heartbeat")?.unwrap_or(HEARTBEAT)),
            client: Client::new(target, tuning, self.sockets.clone()),
            resources: Resources::new(Arc::new(Mapping::new(interface, options)?)),
        }))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let (tuning, sockets) = (Tuning::new(options)?, self.sockets.clone());
        let mapping = Arc::new(Mapping::new(interface, options)?);
        let is_secure = tuning.psk.is_some();
        let uses_path = options.boolean("announced_path")?.unwrap_or(true);
        let connect = move |address, seen: &Announcement| -> Arc<dyn Candidate> {
            let mut target = Target::at(address, is_secure);
            target.prefix = if uses_path { seen.path() } else { String::new() };
            let client = Client::new(target, tuning.clone(), sockets.clone());
            let resources = Resources::new(mapping.clone());
            Arc::new(Announced(Arc::new(Device { client, resources, heartbeat: None })))
        };
        let service_type = if is_secure { "_coaps._udp" } else { "_coap._udp" };
        Ok(Box::new(DnsSd::examining(options, service_type, connect)?))
    }
}
