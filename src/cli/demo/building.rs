//! The demo's cameras and sensors.

use std::collections::BTreeMap;

use anyhow::Result;
use transom_devices::{Announce, Camera, CameraConfig, PLACES, Sensor};

/// Each camera's id and the places that it covers. None covers the garage.
pub const CAMERAS: [(u32, &[&str]); 3] = [
    (1, &["vault", "hall", "office"]),
    (2, &["entrance", "hall", "office"]),
    (3, &["yard", "vault"]),
];

pub struct Building {
    broker: String,
    /// By name.
    cameras: BTreeMap<String, Camera>,
}

impl Building {
    pub fn new(broker: String) -> Self {
        Self { broker, cameras: BTreeMap::new() }
    }

    /// Switches on the cameras that are off, and says how many those were.
    pub async fn switch_on(&mut self) -> Result<usize> {
        let before = self.cameras.len();
        for (id, places) in CAMERAS {
            let mut config = CameraConfig::new(id, places.iter().copied());
            config.announce = Announce::Loopback;
            if !self.cameras.contains_key(&config.name) {
                self.cameras.insert(config.name.clone(), Camera::start(config).await?);
            }
        }
        Ok(self.cameras.len() - before)
    }

    pub fn switch_off(&mut self, camera: &str) {
        self.cameras.remove(camera).into_iter().for_each(Camera::goodbye);
    }

    /// Has the sensor of `place` report someone moving.
    pub async fn walk_into(&self, place: &str) -> Result<()> {
        let id = (1..).zip(PLACES).find(|(_, known)| *known == place).map_or(0, |(id, _)| id);
        Ok(Sensor::new(&self.broker, id, place)?.report(750.0).await?)
    }
}
