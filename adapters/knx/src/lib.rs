//! KNXnet/IP for Transom: group addresses fill streams and tables, and are written by services.

mod address;
mod bus;
mod dpt;
mod endpoint;
mod ets;
mod frame;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod layout;
mod link;
mod place;
mod search;
mod service;
mod source;
mod telegram;

use std::sync::Arc;

use transom_sdk::{Adapter, Interface, OptionError, Options, Schema, Service, Source};

use self::bus::{Buses, Client};
pub use self::endpoint::Endpoint;
pub use self::ets::Export;
pub use self::search::{Access, Server, search};

/// `USING knx`. Statements that name the same interface share one connection to it.
#[derive(Default)]
pub struct Knx {
    buses: Buses,
}

impl Adapter for Knx {
    fn name(&self) -> &'static str {
        "knx"
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let client = Client::new(&self.buses, options)?;
        Ok(Box::new(source::Listener::new(client, schema, options)?))
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let client = Client::new(&self.buses, options)?;
        Ok(Arc::new(service::Device::new(client, interface, options)?))
    }
}
