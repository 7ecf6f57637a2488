//! The motors and the lens of a camera that knows nothing of places, and its web server.

mod digest;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;
use crate::scene::{Aim, Frame, MAX_NAME};
pub use digest::Login;
pub(crate) use digest::Realm;
pub use snapshots::Snapshots;
pub(crate) use snapshots::{picture, serve};

/// A place is in the picture if the head points this close to it, in degrees.
const IN_VIEW: f64 = 1.0;
/// The motors start this long after an order.
const LAG: Duration = Duration::from_millis(50);
/// The picture shakes for this long after they stop.
const WOBBLE: Duration = Duration::from_millis(80);
/// The whole zoom takes as long as a turn of this many degrees.
const ZOOM_DEGREES: f64 = 120.0;

/// A motorised head over the floor of named places. Clones are the same head.
///
/// Its picture shows a place only if it points there and has stopped shaking. Its presets are its
/// places, counted from 1.
#[derive(Debug, Clone)]
pub struct Gimbal(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    id: u32,
    places: Vec<(String, Aim)>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Pan, tilt and zoom.
    motors: [Motor; 3],
    photos: u64,
}

#[derive(Debug, Clone, Copy)]
struct Motor {
    from: f64,
    to: f64,
    speed: f64,
    starts: Instant,
    stops: Instant,
    is_endless: bool,
}

impl Motor {
    /// The turn from one angle to another.
    fn way(&self, from: f64, to: f64) -> f64 {
        if self.is_endless { wrapped(to - from) } else { to - from }
    }

    fn at(&self, now: Instant) -> f64 {
        let turned = self.speed * now.saturating_duration_since(self.starts).as_secs_f64();
        let at = self.from + turned.copysign(self.way(self.from, self.to));
        match self.is_endless {
            _ if now >= self.stops => self.to,
            true => wrapped(at),
            false => at,
        }
    }

    fn drive(&mut self, to: f64, now: Instant) {
        if to != self.to {
            let (from, starts) = (self.at(now), now + LAG);
            let stops = starts + Duration::from_secs_f64(self.way(from, to).abs() / self.speed);
            *self = Self { from, to, starts, stops, ..*self };
        }
    }
}

/// The same direction, from -180 to 180.
fn wrapped(degrees: f64) -> f64 {
    (degrees + 180.0).rem_euclid(360.0) - 180.0
}

impl Gimbal {
    /// A head that hangs where `id` decides, turns at `speed` degrees a second, and starts out
    /// pointing at the first of its places.
    pub fn new(id: u32, places: &[impl AsRef<str>], speed: f64) -> Result<Self, Error> {
        let places = places.iter().map(AsRef::as_ref);
        if !(0.01..).contains(&speed) {
            return Err(Error("a head's speed must be at least 0.01 degrees a second".into()));
        } else if let Some(place) = places.clone().find(|it| !(1..=MAX_NAME).contains(&it.len())) {
            return Err(Error(format!("the place `{place}` must be 1 to {MAX_NAME} bytes")));
        }
        let places: Vec<_> = places.map(|place| (place.to_owned(), Aim::at(place, id))).collect();
        let rest = places.first().map_or(Aim { pan: 0.0, tilt: 0.0 }, |(_, aim)| *aim);
        let now = Instant::now();
        let motors = [(rest.pan, speed), (rest.tilt, speed), (0.0, speed / ZOOM_DEGREES)].map(
            |(at, speed)| Motor {
                from: at,
                to: at,
                speed,
                starts: now,
                stops: now,
                is_endless: false,
            },
        );
        Ok(Self(Arc::new(Parts { id, places, state: Mutex::new(State { motors, photos: 0 }) })))
    }

    /// Each place, with its pan and tilt in degrees.
    pub fn places(&self) -> impl Iterator<Item = (&str, f64, f64)> {
        self.0.places.iter().map(|(place, aim)| (place.as_str(), aim.pan, aim.tilt))
    }

    /// Its pan and tilt in degrees, and its zoom from 0 to 1.
    pub fn pose(&self) -> [f64; 3] {
        self.0.state.lock().motors.map(|motor| motor.at(Instant::now()))
    }

    /// Sends it towards a pose, as a joystick would. An axis that is `None` carries on.
    pub fn drive(&self, pose: [Option<f64>; 3]) {
        let limits = [(-180.0, 180.0), (-90.0, 90.0), (0.0, 1.0)];
        let mut state = self.0.state.lock();
        for ((motor, to), (least, most)) in state.motors.iter_mut().zip(pose).zip(limits) {
            if let Some(to) = to.filter(|to| to.is_finite()) {
                motor.drive(to.clamp(least, most), Instant::now());
            }
        }
    }

    /// How often its shutter has fired.
    pub fn photos_taken(&self) -> u64 {
        self.0.state.lock().photos
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }

    /// The pose that it is on its way to.
    pub(crate) fn goal(&self) -> [f64; 3] {
        self.0.state.lock().motors.map(|motor| motor.to)
    }

    /// Lets it pan round and round, by the shorter way.
    pub(crate) fn remove_end_stops(&self) {
        self.0.state.lock().motors[0].is_endless = true;
    }

    /// Tells whether there is such a preset.
    pub(crate) fn recall(&self, preset: usize) -> bool {
        let aim = preset.checked_sub(1).and_then(|index| self.0.places.get(index));
        aim.inspect(|(_, aim)| self.drive([Some(aim.pan), Some(aim.tilt), Some(0.0)])).is_some()
    }

    /// Whether the head, and whether the lens, has an order to finish.
    pub(crate) fn is_busy(&self) -> (bool, bool) {
        let [pan, tilt, zoom] = self.0.state.lock().motors.map(|it| Instant::now() < it.stops);
        (pan || tilt, zoom)
    }

    /// Fires the shutter. It knows only where the head points, not where it was meant to.
    pub(crate) fn expose(&self) -> Frame {
        self.expose_at(Instant::now())
    }

    fn expose_at(&self, now: Instant) -> Frame {
        let mut state = self.0.state.lock();
        let [pan, tilt, _] = state.motors.map(|motor| motor.at(now));
        let aim = Aim { pan, tilt };
        state.photos += 1;
        let shakes = |it: &Motor| it.from != it.to && (it.starts..it.stops + WOBBLE).contains(&now);
        let place = self.0.places.iter().find(|(_, at)| aim.degrees_to(*at) <= IN_VIEW);
        Frame {
            place: place.filter(|_| !state.motors.iter().any(shakes)).map(|(it, _)| it.clone()),
            camera: format!("camera-{}", self.0.id),
            number: state.photos,
            aim,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_that_is_taken_too_soon_shows_the_old_place_or_none() {
        let head = Gimbal::new(1, &["hall", "yard"], 100.0).unwrap();
        assert!(head.recall(2));
        let Motor { starts, stops, .. } = head.0.state.lock().motors[0];
        let shown = [starts - LAG, stops, stops + WOBBLE].map(|time| head.expose_at(time).place);
        assert_eq!(shown, [Some("hall".into()), None, Some("yard".into())]);
    }
}
