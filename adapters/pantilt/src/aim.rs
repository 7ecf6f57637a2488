use std::fmt;

use transom_sdk::Text;

/// Where a head points.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Aim {
    /// Degrees to the right.
    pub pan: f64,
    /// Degrees upward.
    pub tilt: f64,
    /// From 0, the widest, to 1. An order without it leaves the lens alone.
    pub zoom: Option<f64>,
}

impl Aim {
    /// An aim that someone wrote, if its numbers make sense.
    pub(crate) fn checked(pan: f64, tilt: f64, zoom: Option<f64>) -> Result<Self, String> {
        let limits = [("pan", Some(pan), -360.0..=360.0), ("tilt", Some(tilt), -180.0..=180.0)];
        for (axis, value, range) in limits.into_iter().chain([("zoom", zoom, 0.0..=1.0)]) {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let (least, most) = range.into_inner();
                return Err(format!("{axis} must be from {least} to {most}, not {value}"));
            }
        }
        Ok(Self { pan, tilt, zoom })
    }

    /// The angle to `other` on the axis where it is greater. A whole turn is no angle.
    pub(crate) fn degrees_from(self, other: Self) -> f64 {
        let between = |a: f64, b: f64| ((a - b + 180.0).rem_euclid(360.0) - 180.0).abs();
        between(self.pan, other.pan).max(between(self.tilt, other.tilt))
    }

    /// The same for a head with end stops, which cannot take a short cut through them.
    pub(crate) fn degrees_without_wrapping(self, other: Self) -> f64 {
        (self.pan - other.pan).abs().max((self.tilt - other.tilt).abs())
    }

    /// How far the zoom is from `other`'s, if both are known.
    pub(crate) fn zoom_from(self, other: Self) -> Option<f64> {
        Some((self.zoom? - other.zoom?).abs())
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pan {:.1} tilt {:.1}", self.pan, self.tilt)?;
        self.zoom.map_or(Ok(()), |zoom| write!(f, " zoom {zoom:.2}"))
    }
}

/// Where a head is sent.
#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    /// Nowhere: the place is in view as it is.
    Here,
    /// To a position that the camera has stored under this number or token.
    Preset(Text),
    /// To these angles.
    Aim(Aim),
}
