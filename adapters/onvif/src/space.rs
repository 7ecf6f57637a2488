//! Between degrees and ONVIF's generic space, in which pan and tilt run from -1 to 1.

use std::str::FromStr;

use transom_pantilt::Aim;
use transom_sdk::{OptionError, Options};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Position {
    pub x: f64,
    pub y: f64,
    pub zoom: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Space {
    pan: Span,
    tilt: Span,
}

/// The degrees at -1 and at 1.
#[derive(Debug, Clone, Copy)]
struct Span(f64, f64);

impl Space {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        Ok(Self {
            pan: options.parsed("pan_range")?.unwrap_or(Span(-180.0, 180.0)),
            tilt: options.parsed("tilt_range")?.unwrap_or(Span(-90.0, 90.0)),
        })
    }

    pub fn position(self, aim: Aim) -> Result<Position, String> {
        let x = [0.0, -360.0, 360.0].into_iter().find_map(|turn| self.pan.generic(aim.pan + turn));
        Ok(Position {
            x: x.ok_or_else(|| format!("pan {} is outside pan_range", aim.pan))?,
            y: (self.tilt.generic(aim.tilt))
                .ok_or_else(|| format!("tilt {} is outside tilt_range", aim.tilt))?,
            zoom: aim.zoom,
        })
    }

    /// Gives nothing for a position that is in some other space.
    pub fn aim(self, Position { x, y, zoom }: Position) -> Option<Aim> {
        let is_generic = x.abs() <= 1.01 && y.abs() <= 1.01;
        is_generic.then(|| Aim { pan: self.pan.degrees(x), tilt: self.tilt.degrees(y), zoom })
    }
}

impl Span {
    fn generic(self, degrees: f64) -> Option<f64> {
        Some(2.0 * (degrees - self.0) / (self.1 - self.0) - 1.0).filter(|it| it.abs() <= 1.0)
    }

    fn degrees(self, generic: f64) -> f64 {
        self.0 + (generic + 1.0) / 2.0 * (self.1 - self.0)
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let angle = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.abs() <= 360.0);
        let ends = text.split_once("..").and_then(|(from, to)| angle(from).zip(angle(to)));
        let span = ends.filter(|(from, to)| from != to).map(|(from, to)| Self(from, to));
        span.ok_or("expected the degrees at the two ends, such as '-170..170'")
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::configure;

    use super::*;

    #[test]
    fn degrees_go_there_and_back() {
        let space = configure(&[("pan_range", "0..360"), ("tilt_range", "0 .. -90")], Space::new);
        let (space, aim) = (space.unwrap(), |pan, tilt| Aim { pan, tilt, zoom: None });
        let position = Position { x: 0.5, y: -0.5, zoom: None };
        assert_eq!(space.position(aim(-90.0, -22.5)), Ok(position));
        assert_eq!(space.aim(position), Some(aim(270.0, -22.5)));
        assert_eq!(space.position(aim(0.0, 1.0)), Err("tilt 1 is outside tilt_range".into()));
        assert_eq!(space.aim(Position { x: 270.0, ..position }), None);
    }
}
