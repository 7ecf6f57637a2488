//! Devices that have a W3C Thing Description: `USING wot`.
//!
//! A description is a mapping that the device wrote itself, so this crate speaks no protocol. It
//! reads the `description`, has `cover` match an interface's members to it, and has `binding` turn
//! the matches into options for the `http` and `coap` adapters.

mod binding;
mod cover;
mod description;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod home;
mod href;
mod offer;
mod payload;
mod security;
#[cfg(test)]
mod tests;
mod thing;
mod transports;

use std::sync::Arc;

use transom_sdk::{Adapter, Announcement, Candidate, Discovery, DnsSd, Error, Host, Interface};
use transom_sdk::{OptionError, Options, Service};

use home::Home;
use thing::{Announced, Declared};
use transports::{Protocols, Transports};

const OVER_HTTP: &str = "_wot._tcp";

/// The `wot` adapter: declared services, and discovery by DNS-SD.
pub struct Wot(Arc<Protocols>);

impl Wot {
    /// Calls Things through these adapters, which take the options of `USING http` and `USING coap`.
    pub fn new(http: impl Adapter, coap: impl Adapter) -> Self {
        Self(Arc::new(Protocols { http: Box::new(http), coap: Box::new(coap) }))
    }

    /// Reads the description of an announced Thing, and gives the widest interface that it covers.
    pub async fn offer(&self, service_type: &str, seen: &Announcement) -> Result<Interface, Error> {
        let address = *seen.addresses.first().ok_or_else(|| Error::new("it has no address"))?;
        let home = Home::announced(address, service_type, seen)?.at(seen.get("td"))?;
        let transports = Transports::without_options(self.0.clone());
        let host: Arc<dyn Host> = Arc::new(offer::NoGateway);
        let description = home.read(&host, &*transports.reader(&home)?).await?;
        Ok(offer::widest(seen.name(), &description, &home, &transports))
    }
}

impl Adapter for Wot {
    fn name(&self) -> &'static str {
        "wot"
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let mut home = options.required_with("url", "http://192.168.1.20/td", Home::declared)?;
        home.is_secret = options.is_secret("url");
        let transports = Transports::new(self.0.clone(), options)?;
        let reader = transports.reader(&home).map_err(|why| OptionError::invalid("url", why))?;
        Ok(Arc::new(Declared::new(interface.clone(), home, reader, transports)))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let service_type = options.text("browse")?.unwrap_or_else(|| OVER_HTTP.into());
        let transports = Arc::new(Transports::new(self.0.clone(), options)?);
        let interface = Arc::new(interface.clone());
        let connect = move |address, seen: &Announcement| -> Arc<dyn Candidate> {
            let home = Home::announced(address, &service_type, seen);
            Arc::new(Announced::new(interface.clone(), home, transports.clone()))
        };
        Ok(Box::new(DnsSd::examining(options, OVER_HTTP, connect)?))
    }
}
