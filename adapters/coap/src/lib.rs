//! Devices that speak CoAP over UDP: `USING coap`.
//!
//! From the bottom up: `sockets` carries datagrams, `peer` matches them to what awaits them,
//! `exchange` retransmits, `transfer` and `observe` add blocks and notifications, and `device`
//! is the service that the gateway calls.

mod block;
mod client;
mod device;
mod exchange;
mod failure;
mod message;
mod observe;
mod peer;
mod sockets;
mod target;
mod transfer;
mod turns;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use transom_sdk::plain::Routes;
use transom_sdk::{Adapter, Discovery, DnsSd, Interface, OptionError, Options, Service};

use client::{Client, Tuning};
use device::Device;
use sockets::Sockets;
use target::Target;

/// How often a declared service is pinged, unless `heartbeat` says otherwise.
const HEARTBEAT: Duration = Duration::from_secs(3);

/// The `coap` adapter: declared services, and discovery by DNS-SD.
#[derive(Default)]
pub struct Coap {
    sockets: Arc<Sockets>,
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
        let mut target: Target = options.required("url", "coap://192.168.1.20")?;
        target.is_secret = options.is_secret("url");
        Ok(Arc::new(Device {
            heartbeat: Some(options.duration("heartbeat")?.unwrap_or(HEARTBEAT)),
            client: Client::new(target, Tuning::new(options)?, self.sockets.clone()),
            routes: Arc::new(Routes::new(interface, options)?),
        }))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let (tuning, sockets) = (Tuning::new(options)?, self.sockets.clone());
        let routes = Arc::new(Routes::new(interface, options)?);
        let connect = move |address| -> Arc<dyn Service> {
            let client = Client::new(Target::at(address), tuning, sockets.clone());
            Arc::new(Device { client, routes: routes.clone(), heartbeat: None })
        };
        Ok(Box::new(DnsSd::new(options, "_coap._udp", connect)?))
    }
}

/// Locks a mutex whose data stays sound even if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
