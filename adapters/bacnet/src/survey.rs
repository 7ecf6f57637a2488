//! A look at the devices of a network and their points, for `transom discover`.

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use bacnet_types::enums::PropertyIdentifier;
use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::time::timeout;
use transom_sdk::{Error, Text, Value};

use crate::device::Device;
use crate::discovery;
use crate::link::Binding;
use crate::network::Networks;
use crate::property::{self, Property};
use crate::site::{Instances, Site};

/// How long all the devices together have to list their points.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);
const POINTS_PER_READ: usize = 20;

/// Where to look. It can run beside a gateway on the same machine.
#[derive(Debug, Clone)]
pub struct Survey {
    /// The name or the address of a network interface.
    pub interface: String,
    /// The network's UDP port.
    pub port: u16,
    /// A BBMD to ask through as well.
    pub bbmd: Option<SocketAddrV4>,
}

/// A device that answered Who-Is.
#[derive(Debug, Clone)]
pub struct FoundDevice {
    /// Its number.
    pub instance: u32,
    /// Its number and where it is, in words.
    pub address: String,
    /// What it says of itself.
    pub attributes: Vec<(Text, Value)>,
    /// As many of its points as could be read.
    pub points: Vec<FoundPoint>,
    /// What is wrong with it, or why those are not all.
    pub problem: Option<Error>,
}

/// One point of a [`FoundDevice`].
#[derive(Debug, Clone)]
pub struct FoundPoint {
    /// As rules name it: `analog-input 2`.
    pub object: String,
    /// Whether an action can set it.
    pub is_writable: bool,
    /// Its name, or NULL.
    pub name: Value,
    /// Its present value, or NULL.
    pub value: Value,
    /// Its units, or NULL.
    pub units: Value,
}

impl Survey {
    /// Listens for devices for `period`, and then asks each for its points.
    pub async fn run(&self, period: Duration) -> Result<Vec<FoundDevice>, Error> {
        let binding =
            Binding { interface: self.interface.clone(), port: self.port, is_guest: true };
        let site = Arc::new(Site::on(Networks::default().get(binding), self.bbmd));
        site.network.link().await?;
        let (all, (unheard, _)) = (Instances::all(), mpsc::channel(1));
        _ = timeout(period, site.search(&all, unheard)).await;
        let devices =
            site.heard(&all).into_iter().map(|id| describe(Device::new(site.clone(), id)));
        let devices = join_all(devices).await;
        if devices.is_empty() && self.bbmd.is_some() {
            return Err(site.unanswered("no device answers"));
        }
        Ok(devices)
    }
}

async fn describe(device: Device) -> FoundDevice {
    let (instance, address) = (device.instance(), device.address());
    let (attributes, points, problem) = Default::default();
    let mut found = FoundDevice { instance, address, attributes, points, problem };
    let listed = timeout(LISTING_TIMEOUT, list(&device, &mut found)).await;
    let late = |_| Err(Error::new("there was no time to read the rest of its points"));
    found.problem = listed.unwrap_or_else(late).err();
    found
}

async fn list(device: &Device, found: &mut FoundDevice) -> Result<(), Error> {
    use PropertyIdentifier as P;
    let rival = device.check().await?;
    found.attributes = discovery::attributes(device).await?;
    for objects in device.points().await?.chunks(POINTS_PER_READ) {
        let ids = [P::OBJECT_NAME, P::PRESENT_VALUE, P::STATUS_FLAGS, P::UNITS];
        let wanted = objects.iter().flat_map(|object| ids.map(|id| Property::new(*object, id)));
        let wanted: Vec<_> = wanted.collect();
        let samples: HashMap<_, _> = device.read_all(&wanted).await?.into_iter().collect();
        found.points.extend(objects.iter().map(|&object| {
            let cell =
                |id| Property::new(object, id).cell(|it| samples.get(&it)).unwrap_or_default();
            FoundPoint {
                object: property::object_name(object),
                is_writable: !property::is_input(object),
                name: cell(P::OBJECT_NAME),
                value: cell(P::PRESENT_VALUE),
                units: cell(P::UNITS),
            }
        }));
    }
    rival.map_or(Ok(()), |rival| Err(device.duplicate(&rival)))
}
