//! BACnet/IP for Transom: points are followed into tables, and outputs are commanded at a priority.

mod batch;
mod command;
mod device;
mod discovery;
mod follower;
mod frame;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod layout;
mod link;
mod network;
mod peer;
mod property;
mod service;
mod site;
mod source;
mod survey;

use std::sync::Arc;

use transom_sdk::{Adapter, Discovery, HeldOutput, Interface, OptionError, Options};
use transom_sdk::{Schema, Service, Source};

use self::device::Device;
pub use self::link::{PORT, interfaces};
use self::network::Networks;
use self::service::{Controller, Model};
use self::site::Site;
pub use self::survey::{FoundDevice, FoundPoint, Survey};

const NAME: &str = "bacnet";

/// `USING bacnet`. Statements that name the same interface and port share one socket.
#[derive(Default)]
pub struct Bacnet {
    networks: Networks,
}

impl Adapter for Bacnet {
    fn name(&self) -> &'static str {
        NAME
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let site = Site::new(&self.networks, options)?;
        Ok(Box::new(source::Points::new(site, schema, options)?))
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let site = Site::new(&self.networks, options)?;
        let device = Device::new(site, site::required_device(options)?);
        Ok(Arc::new(Controller::declared(device, Model::new(interface, options)?.into())))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let site = Site::new(&self.networks, options)?;
        Ok(Box::new(discovery::Finder::new(site, interface, options)?))
    }

    fn held_output(&self, options: &mut Options) -> Result<Arc<dyn HeldOutput>, OptionError> {
        let site = Site::guest(&self.networks, options)?;
        let device = Device::new(site, site::required_device(options)?);
        Ok(Arc::new(command::Slot::from_hold(device, options)?))
    }
}
