//! A motion sensor that is observed over CoAP.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use ciborium::Value as Item;
use serde_json::json;

use crate::web::{Answer, Ask, Content, Media, Server, Signal, Site};
use crate::{Announce, Error, Faults, Protocol, Psk};

/// How a [`CoapSensor`] writes its readings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// `{"accel_x": 612.5}`.
    Json,
    /// The same in CBOR.
    Cbor,
    /// A SenML pack in JSON, whose one record is named `urn:dev:motion:ID:accel_x`.
    SenmlJson,
    /// The same in CBOR.
    SenmlCbor,
}

/// A way in which real sensors and their networks are reported to behave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoapSensorQuirk {
    /// No notification gets through.
    LostNotifications,
    /// It lists its resource by a whole URI.
    WholeUris,
    /// In SenML's CBOR its reading is a decimal fraction, in hundredths.
    Fractions,
}

impl CoapSensorQuirk {
    /// Each by its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("lost-notifications", Self::LostNotifications),
        ("whole-uris", Self::WholeUris),
        ("fractions", Self::Fractions),
    ];
}

/// How to set up a [`CoapSensor`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CoapSensorConfig {
    /// TXT `id`. The instance name and TXT `uid` are `motion-{id}`.
    pub id: u32,
    /// TXT `location`.
    pub location: String,
    /// JSON by default.
    pub encoding: Encoding,
    /// With a key it speaks only DTLS, and announces `_coaps._udp` in place of `_coap._udp`.
    pub psk: Option<Psk>,
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// Where it announces itself: nowhere by default.
    pub announce: Announce,
    /// None by default.
    pub quirks: Vec<CoapSensorQuirk>,
}

impl CoapSensorConfig {
    /// A sensor that watches this place.
    pub fn new(id: u32, location: impl Into<String>) -> Self {
        Self {
            id,
            location: location.into(),
            encoding: Encoding::Json,
            psk: None,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            announce: Announce::Off,
            quirks: Vec::new(),
        }
    }
}

/// A running sensor. Its resource `/motion`, of the type `occupancy`, is its latest reading.
pub struct CoapSensor {
    config: CoapSensorConfig,
    resources: Arc<Resources>,
    server: Server,
}

impl CoapSensor {
    /// Starts to listen, and then announces itself.
    pub async fn start(config: CoapSensorConfig) -> Result<Self, Error> {
        let motion = Signal::new("motion", reading(&config, 0.0));
        let resources = Arc::new(Resources { motion, origin: OnceLock::new() });
        let psk = config.psk.clone();
        let service_type = if psk.is_some() { "_coaps._udp" } else { "_coap._udp" };
        let mut server =
            Server::start(resources.clone(), Protocol::Coap, config.listen, psk).await?;
        if config.quirks.contains(&CoapSensorQuirk::WholeUris) {
            let scheme = if config.psk.is_some() { "coaps" } else { "coap" };
            _ = resources.origin.set(format!("{scheme}://{}", server.address));
        }
        let (id, name) = (config.id.to_string(), format!("motion-{}", config.id));
        let txt = [("kind", "motion"), ("uid", &name), ("id", &id), ("location", &config.location)];
        server.announce(&config.announce, (&name, service_type), &txt)?;
        Ok(Self { config, resources, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The switch that makes it misbehave.
    pub fn faults(&self) -> &Faults {
        &self.server.faults
    }

    /// Notifies its observers of a reading. Above 500 is someone moving.
    pub fn report(&self, accel_x: f64) {
        let reading = reading(&self.config, accel_x);
        match self.config.quirks.contains(&CoapSensorQuirk::LostNotifications) {
            true => self.resources.motion.set(reading),
            false => self.resources.motion.raise(reading),
        }
    }
}

struct Resources {
    motion: Signal,
    /// What goes before the path in its link, if anything does.
    origin: OnceLock<String>,
}

impl Site for Resources {
    fn links(&self) -> String {
        let Content(Media(_, format), _) = self.motion.state();
        let origin = self.origin.get().map_or("", String::as_str);
        format!(r#"<{origin}/motion>;rt="occupancy";if="core.s";ct={format};obs"#)
    }

    fn signal(&self) -> &Signal {
        &self.motion
    }

    async fn answer(&self, _: &Ask) -> Answer {
        Answer::NotFound
    }
}

fn reading(config: &CoapSensorConfig, accel_x: f64) -> Content {
    let base = format!("urn:dev:motion:{}:", config.id);
    match config.encoding {
        Encoding::Json => Content::json(json!({ "accel_x": accel_x })),
        Encoding::Cbor => Content(Media::CBOR, cbor(&json!({ "accel_x": accel_x }))),
        Encoding::SenmlJson => {
            let pack = json!([{ "bn": base, "n": "accel_x", "v": accel_x }]);
            Content(Media::SENML_JSON, pack.to_string().into())
        }
        Encoding::SenmlCbor => {
            let hundredths = vec![Item::from(-2), Item::from((accel_x * 100.0).round() as i64)];
            let value = match config.quirks.contains(&CoapSensorQuirk::Fractions) {
                true => Item::Tag(4, Item::Array(hundredths).into()),
                false => accel_x.into(),
            };
            let fields = [(-2, Item::Text(base)), (0, "accel_x".into()), (2, value)];
            let record = Item::Map(fields.map(|(label, item)| (Item::from(label), item)).into());
            Content(Media::SENML_CBOR, cbor(&vec![record]))
        }
    }
}

fn cbor(value: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Neither these values nor a vector can make it fail.
    _ = ciborium::into_writer(value, &mut bytes);
    bytes
}
