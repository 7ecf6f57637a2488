//! Between degrees and a camera's coordinates.
//!
//! In ONVIF's generic space, pan and tilt run from -1 to 1, and zoom from 0 to 1. Some cameras give
//! it ranges of their own, such as 0 to 360.

use std::str::FromStr;

use transom_pantilt::Aim;
use transom_sdk::{OptionError, Options};

const GENERIC: Span = Span(-1.0, 1.0);
const GENERIC_ZOOM: Span = Span(0.0, 1.0);
/// Heads travel past their stated range by up to this share of it.
const OVERSHOOT: f64 = 0.1;

/// In the camera's coordinates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Position {
    pub x: f64,
    pub y: f64,
    pub zoom: Option<f64>,
}

/// The values at the two ends of an axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub f64, pub f64);

/// The ranges that a camera states.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ranges {
    pub pan_tilt: Option<(Span, Span)>,
    pub zoom: Option<Span>,
}

impl Ranges {
    pub fn or(self, other: Self) -> Self {
        Self { pan_tilt: self.pan_tilt.or(other.pan_tilt), zoom: self.zoom.or(other.zoom) }
    }
}

/// The options `pan_range` and `tilt_range`.
#[derive(Debug, Clone, Copy)]
pub struct SpaceOptions {
    pan: Option<Span>,
    tilt: Option<Span>,
}

impl SpaceOptions {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        Ok(Self { pan: options.parsed("pan_range")?, tilt: options.parsed("tilt_range")? })
    }

    /// A stated range within the generic one only limits the travel, and changes no coordinate.
    pub fn space(self, stated: Ranges) -> Space {
        let own = stated.pan_tilt.filter(|(x, y)| x.reach().max(y.reach()) > 1.0);
        let in_degrees = own.filter(|(x, y)| x.reach().max(y.reach()) <= 360.0);
        let (x, y) = own.unwrap_or((GENERIC, GENERIC));
        let (pan, tilt) = in_degrees.unwrap_or((Span(-180.0, 180.0), Span(-90.0, 90.0)));
        Space {
            pan: Axis { degrees: self.pan.unwrap_or(pan), coordinates: x },
            tilt: Axis { degrees: self.tilt.unwrap_or(tilt), coordinates: y },
            zoom: stated.zoom.filter(|it| it.reach() > 1.0).unwrap_or(GENERIC_ZOOM),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Space {
    pan: Axis,
    tilt: Axis,
    zoom: Span,
}

impl Space {
    pub fn position(self, aim: Aim) -> Result<Position, String> {
        let turns = [0.0, -360.0, 360.0];
        let x = turns.into_iter().find_map(|turn| self.pan.coordinate(aim.pan + turn));
        Ok(Position {
            x: x.ok_or_else(|| format!("pan {} is outside pan_range", aim.pan))?,
            y: (self.tilt.coordinate(aim.tilt))
                .ok_or_else(|| format!("tilt {} is outside tilt_range", aim.tilt))?,
            zoom: aim.zoom.map(|zoom| self.zoom.at(zoom)),
        })
    }

    /// Gives nothing for a position that is in some other space.
    pub fn aim(self, Position { x, y, zoom }: Position) -> Option<Aim> {
        let zoom = zoom.map(|zoom| self.zoom.share(zoom));
        Some(Aim { pan: self.pan.angle(x)?, tilt: self.tilt.angle(y)?, zoom })
    }

    /// Whether the two ends of its pan are one direction.
    pub fn is_endless(self) -> bool {
        (self.pan.degrees.1 - self.pan.degrees.0).abs() >= 360.0
    }
}

#[derive(Debug, Clone, Copy)]
struct Axis {
    degrees: Span,
    coordinates: Span,
}

impl Axis {
    fn coordinate(self, angle: f64) -> Option<f64> {
        let share = self.degrees.share(angle);
        (0.0..=1.0).contains(&share).then(|| self.coordinates.at(share))
    }

    fn angle(self, coordinate: f64) -> Option<f64> {
        let share = self.coordinates.share(coordinate);
        (-OVERSHOOT..=1.0 + OVERSHOOT).contains(&share).then(|| self.degrees.at(share))
    }
}

impl Span {
    /// Gives nothing for a span with no length.
    pub fn new(from: f64, to: f64) -> Option<Self> {
        (to - from).is_normal().then_some(Self(from, to))
    }

    /// How far along `value` is: 0 at the one end, and 1 at the other.
    fn share(self, value: f64) -> f64 {
        (value - self.0) / (self.1 - self.0)
    }

    fn at(self, share: f64) -> f64 {
        self.0 + share * (self.1 - self.0)
    }

    fn reach(self) -> f64 {
        self.0.abs().max(self.1.abs())
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let angle = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.abs() <= 360.0);
        let span = text.split_once("..").and_then(|(from, to)| Self::new(angle(from)?, angle(to)?));
        span.ok_or("expected the degrees at the two ends, such as '-170..170'")
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::configure;

    use super::*;

    fn aim(pan: f64, tilt: f64) -> Aim {
        Aim { pan, tilt, zoom: None }
    }

    #[test]
    fn degrees_go_there_and_back() {
        let options = [("pan_range", "0..360"), ("tilt_range", "0 .. -90")];
        let space = configure(&options, SpaceOptions::new).unwrap().space(Ranges::default());
        let position = Position { x: 0.5, y: -0.5, zoom: None };
        assert_eq!(space.position(aim(-90.0, -22.5)), Ok(position));
        assert_eq!(space.aim(position), Some(aim(270.0, -22.5)));
        assert_eq!(space.position(aim(0.0, 1.0)), Err("tilt 1 is outside tilt_range".into()));
        assert_eq!(space.aim(Position { x: 270.0, ..position }), None);
    }

    #[test]
    fn a_range_of_the_cameras_own_is_used() {
        for (x, y, expected) in [
            (Span(0.0, 360.0), Span(0.0, 180.0), (90.0, 45.0)),
            (Span(0.0, 4000.0), Span(0.0, 1000.0), (3000.0, 750.0)),
            (Span(-0.8, 0.8), Span(0.0, 1.0), (0.5, 0.5)),
        ] {
            let stated = Ranges { pan_tilt: Some((x, y)), zoom: Some(Span(0.0, 100.0)) };
            let space = SpaceOptions { pan: None, tilt: None }.space(stated);
            let wanted = Aim { zoom: Some(0.25), ..aim(90.0, 45.0) };
            let position = Position { x: expected.0, y: expected.1, zoom: Some(25.0) };
            assert_eq!((space.position(wanted), space.aim(position)), (Ok(position), Some(wanted)));
        }
    }
}
