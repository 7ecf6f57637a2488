//! The floor that cameras look at: 40 by 24 metres, with named places on it.

mod mosaic;
mod picture;

use fastrand::Rng;

pub use mosaic::{MAX_NAME, place_shown};
pub use picture::Frame;

/// The size of a picture, in pixels.
const WIDTH: usize = 320;
const HEIGHT: usize = 240;

/// The places on the floor plan. Any other name is a place too, at a spot that follows from it.
pub const PLACES: [&str; 6] = ["entrance", "hall", "yard", "vault", "office", "garage"];
const SPOTS: [(f64, f64); PLACES.len()] =
    [(5.0, 12.0), (17.0, 11.0), (35.0, 5.0), (27.0, 19.0), (12.0, 20.0), (22.0, 3.0)];

/// Where cameras hang, taken in turn by id.
const MOUNTS: [(f64, f64); 8] = [
    (30.0, 24.0),
    (10.0, 6.0),
    (24.0, 12.0),
    (40.0, 12.0),
    (0.0, 24.0),
    (20.0, 24.0),
    (0.0, 0.0),
    (30.0, 0.0),
];
const MOUNT_HEIGHT: f64 = 3.0;

/// A direction from a camera, in degrees. Pan has end stops at ±180.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Aim {
    pub pan: f64,
    pub tilt: f64,
}

impl Aim {
    /// From the camera of this id to a place.
    pub fn at(place: &str, camera: u32) -> Self {
        let (x, y) = spot(place);
        let (from_x, from_y) = mount(camera);
        let (east, north) = (x - from_x, y - from_y);
        Self {
            pan: north.atan2(east).to_degrees(),
            tilt: -MOUNT_HEIGHT.atan2(east.hypot(north)).to_degrees(),
        }
    }

    /// How far the axis with the longer way has to turn. Both turn at once.
    pub fn degrees_to(self, other: Self) -> f64 {
        (self.pan - other.pan).abs().max((self.tilt - other.tilt).abs())
    }
}

/// Where the camera of this id hangs, in metres east and north.
pub fn mount(camera: u32) -> (f64, f64) {
    MOUNTS[camera as usize % MOUNTS.len()]
}

/// Where a place is, in metres east and north.
pub fn spot(place: &str) -> (f64, f64) {
    if let Some(position) = PLACES.iter().position(|known| *known == place) {
        return SPOTS[position];
    }
    let mut rng = rng_of(place);
    (1.0 + 38.0 * rng.f64(), 1.0 + 22.0 * rng.f64())
}

/// Decides whatever is arbitrary about a place.
fn rng_of(place: &str) -> Rng {
    Rng::with_seed(crc32fast::hash(place.as_bytes()).into())
}
