//! Cameras and sensors on serial lines, for Transom.
//!
//! Each protocol has a `codec` of pure functions, and talks through a `port`: a device file, a
//! bridge over TCP, or UDP. Statements that name the same port share it.

#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod head;
mod pelco;
mod port;
mod sensor;
#[cfg(test)]
mod tests;
mod vc0706;
mod visca;

use std::sync::Arc;

use transom_pantilt::{Setup, with_heartbeat};
use transom_sdk::{Adapter, Discovery, DnsSd, Interface, OptionError, Options, Schema};
use transom_sdk::{Service, Source};

use port::{BRIDGE_TYPE, Endpoint, Port, Wiring};
use sensor::Dialect;

/// The adapters, one for each protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Serial {
    /// `USING visca`: a pan/tilt head, on a serial line or over IP.
    Visca,
    /// `USING pelco_d`: a pan/tilt head.
    PelcoD,
    /// `USING vc0706`: a JPEG camera.
    Vc0706,
    /// `USING ld2410`: a presence radar.
    Ld2410,
    /// `USING serial`: a sensor that prints lines of JSON or CSV.
    Lines,
}

/// Makes the service for the device on a port, with no I/O.
type Connect = Box<dyn Fn(Port) -> Arc<dyn Service> + Send>;

impl Serial {
    fn wiring(self, options: &mut Options) -> Result<Wiring, OptionError> {
        let usual = match self {
            Self::Visca | Self::Lines => Wiring::at(9600),
            Self::PelcoD => pelco::WIRING,
            Self::Vc0706 => vc0706::WIRING,
            Self::Ld2410 => Wiring::at(256_000),
        };
        usual.adjusted(options, "")
    }

    fn dialect(self, options: &mut Options) -> Result<Option<Dialect>, OptionError> {
        match self {
            Self::Ld2410 => Dialect::ld2410(options).map(Some),
            Self::Lines => Dialect::lines(options).map(Some),
            Self::Visca | Self::PelcoD | Self::Vc0706 => Ok(None),
        }
    }

    fn connect(self, interface: &Interface, options: &mut Options) -> Result<Connect, OptionError> {
        match (self.dialect(options)?, self) {
            (Some(dialect), _) => sensor::connect(dialect, interface, options),
            (None, Self::Visca) => visca::connect(interface, options),
            (None, Self::PelcoD) => pelco::connect(interface, options),
            (None, _) => {
                let setup = Setup::new(interface, options, vc0706::check)?;
                let model = vc0706::Model::new(options, "")?;
                Ok(Box::new(move |port| setup.camera(model.on(port))))
            }
        }
    }
}

impl Adapter for Serial {
    fn name(&self) -> &'static str {
        match self {
            Self::Visca => "visca",
            Self::PelcoD => "pelco_d",
            Self::Vc0706 => "vc0706",
            Self::Ld2410 => "ld2410",
            Self::Lines => "serial",
        }
    }

    /// A port can be any terminal of this machine.
    fn rules_file_only(&self) -> bool {
        true
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let is_a_camera = || OptionError::new("a camera is no source: write CREATE SERVICE");
        let dialect = self.dialect(options)?.ok_or_else(is_a_camera)?;
        let port = self.wiring(options)?.declared(options, "port")?;
        sensor::source(dialect, port, schema, options)
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let port = self.wiring(options)?.declared(options, "port")?;
        let service = self.connect(interface, options)?(port);
        match self {
            // A sensor shows its presence by reporting.
            Self::Ld2410 | Self::Lines => Ok(service),
            Self::Visca | Self::PelcoD | Self::Vc0706 => with_heartbeat(service, options),
        }
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let (wiring, connect) = (self.wiring(options)?, self.connect(interface, options)?);
        let by_bridge = move |address| connect(wiring.port(Endpoint::bridge(address)));
        Ok(Box::new(DnsSd::new(options, BRIDGE_TYPE, by_bridge)?))
    }
}
