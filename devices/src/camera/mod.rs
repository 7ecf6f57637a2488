//! A pan/tilt camera that follows the plain-device convention.

mod firmware;
mod head;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use crate::scene::MAX_NAME;
use crate::web::Server;
use crate::{Announce, Error, Fault, Faults, Protocol};
use firmware::Firmware;

/// How to set up a [`Camera`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CameraConfig {
    /// TXT `id`. It also decides where on the floor the camera hangs.
    pub id: u32,
    /// The instance name and TXT `uid`: `camera-{id}` by default.
    pub name: String,
    /// The places that it covers. It starts out pointing at the first.
    pub places: Vec<String>,
    /// How fast the head turns, in degrees a second: 240 by default.
    pub speed: f64,
    /// CoAP by default, announced as `_coap._udp`. HTTP is announced as `_http._tcp`.
    pub protocol: Protocol,
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// Where it announces itself: nowhere by default.
    pub announce: Announce,
}

impl CameraConfig {
    /// A camera that covers these places.
    pub fn new(id: u32, places: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            id,
            name: format!("camera-{id}"),
            places: places.into_iter().map(Into::into).collect(),
            speed: 240.0,
            protocol: Protocol::Coap,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            announce: Announce::Off,
        }
    }

    fn check(&self) -> Result<(), Error> {
        if !(0.01..).contains(&self.speed) {
            return Err(Error("a camera's speed must be at least 0.01 degrees a second".into()));
        }
        match self.places.iter().find(|place| !(1..=MAX_NAME).contains(&place.len())) {
            Some(place) => Err(Error(format!("the place `{place}` must be 1 to {MAX_NAME} bytes"))),
            None => Ok(()),
        }
    }
}

/// A running camera. Dropping it says goodbye, unless it is unplugged.
///
/// It answers `checkCoverage`, `checkCost` and `takePhoto`, and has the event `tampered`. Its one
/// head obeys the latest order, so a photo that overlaps another shows the wrong place.
pub struct Camera {
    firmware: Arc<Firmware>,
    server: Server,
}

impl Camera {
    /// Starts to listen, and then announces itself.
    pub async fn start(config: CameraConfig) -> Result<Self, Error> {
        config.check()?;
        let firmware = Arc::new(Firmware::new(&config));
        let CameraConfig { name, protocol, .. } = &config;
        let mut server = Server::start(firmware.clone(), *protocol, config.listen, None).await?;
        let service_type = if *protocol == Protocol::Coap { "_coap._udp" } else { "_http._tcp" };
        let txt = [("kind", "camera"), ("uid", name), ("id", &config.id.to_string())];
        server.announce(&config.announce, (name, service_type), &txt)?;
        Ok(Self { firmware, server })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.firmware.name()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The switch that makes it misbehave.
    pub fn faults(&self) -> &Faults {
        &self.server.faults
    }

    /// Where its head points, in degrees north of east.
    pub fn pan(&self) -> f64 {
        self.firmware.pan()
    }

    /// How often its shutter has fired.
    pub fn photos_taken(&self) -> u64 {
        self.firmware.photos_taken()
    }

    /// Raises the event `tampered`.
    pub fn tamper(&self, level: f64) {
        self.firmware.tamper(level);
    }

    /// Goes on answering mDNS and pings, and accepting calls, but finishes none.
    pub fn hang(&self) {
        self.faults().set(Fault::Hung);
    }

    /// Falls silent with no goodbye, and forgets who observes it.
    pub fn unplug(&self) {
        self.faults().set(Fault::Off);
    }

    /// Works again after [`hang`](Self::hang) or [`unplug`](Self::unplug).
    pub fn resume(&self) {
        self.faults().set(Fault::None);
    }

    /// Withdraws its announcement and stops.
    pub fn goodbye(self) {}
}
