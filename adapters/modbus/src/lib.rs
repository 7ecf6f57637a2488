//! Modbus TCP and RTU for Transom: meters are polled into tables, and relays are called.

mod bus;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod line;
mod map;
mod number;
mod pacing;
mod point;
mod service;
mod source;

use std::sync::Arc;

use transom_sdk::{Adapter, Interface, OptionError, Options, Schema, Service, Source};

use self::bus::{Buses, Client};

/// How many requests in a row a unit may miss before it counts as gone.
const MOST_MISSES: u32 = 3;
/// What is gone is asked this much less often, since all else on the line waits out each silence.
const SLOWDOWN: u32 = 5;

/// `USING modbus`. Statements that name the same line take turns on it.
#[derive(Default)]
pub struct Modbus {
    buses: Buses,
}

impl Adapter for Modbus {
    fn name(&self) -> &'static str {
        "modbus"
    }

    /// It opens serial ports by their paths.
    fn rules_file_only(&self) -> bool {
        true
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let client = Client::new(&self.buses, options)?;
        Ok(Box::new(source::Poller::new(client, schema, options)?))
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let client = Client::new(&self.buses, options)?;
        Ok(Arc::new(service::Unit::new(client, interface, options)?))
    }
}
