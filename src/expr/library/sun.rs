//! Sunrise and sunset, from the low-precision formulae for the sun's position.

use jiff::civil::Date;
use transom_sdk::{Timestamp, Zone};

use super::arithmetic::from_wall_clock;
use crate::expr::calendar::SECOND;
use crate::expr::outcome::{Outcome, fault, overflow};

const SECONDS_A_DAY: f64 = 86_400.0;
/// Noon on 1 January 2000 in UTC, from which the formulae count, in seconds since 1970.
const J2000: f64 = 946_728_000.0;
/// The sun's centre is this many degrees above the horizon when refraction lifts its rim into sight.
const HORIZON: f64 = -0.833;

#[derive(Clone, Copy)]
pub enum Crossing {
    Rise = -1,
    Set = 1,
}

impl Crossing {
    /// When the sun crosses the horizon before or after the midday of `day`, if it does.
    pub fn time(
        self,
        day: Date,
        (latitude, longitude): (f64, f64),
        zone: &Zone,
    ) -> Outcome<Option<Timestamp>> {
        if latitude.abs() > 90.0 || longitude.abs() > 180.0 {
            return Err(fault("a latitude is from -90 to 90, and a longitude from -180 to 180"));
        }
        let noon = from_wall_clock(day.at(12, 0, 0, 0), zone)?;
        let noon = ((noon.nanos() / SECOND) as f64 - J2000) / SECONDS_A_DAY;
        let mean_midday = (noon + longitude / 360.0).round() - longitude / 360.0;
        // The sun moves on during the day, so each guess gives a better one.
        let mut days = mean_midday;
        for _ in 0..3 {
            let Sun { declination, lead } = Sun::after(days);
            let latitude = latitude.to_radians();
            let cosine = (HORIZON.to_radians().sin() - latitude.sin() * declination.sin())
                / (latitude.cos() * declination.cos());
            if cosine.abs() > 1.0 {
                return Ok(None);
            }
            days =
                mean_midday + (f64::from(self as i8) * cosine.acos() - lead).to_degrees() / 360.0;
        }
        let seconds = (J2000 + days * SECONDS_A_DAY).round() as i64;
        Ok(Some(Timestamp::from_nanos(seconds.checked_mul(SECOND).ok_or_else(overflow)?)))
    }
}

/// Where the sun is, in radians.
struct Sun {
    declination: f64,
    /// How far it is ahead of the mean sun: the equation of time.
    lead: f64,
}

impl Sun {
    /// That many days after [`J2000`].
    fn after(days: f64) -> Self {
        let mean_longitude = (280.460 + 0.985_647_4 * days).to_radians();
        let anomaly = (357.528 + 0.985_600_3 * days).to_radians();
        let centre = 1.915 * anomaly.sin() + 0.020 * (2.0 * anomaly).sin();
        let longitude = mean_longitude + centre.to_radians();
        let obliquity = (23.439 - 0.000_000_4 * days).to_radians();
        let ascension = (obliquity.cos() * longitude.sin()).atan2(longitude.cos());
        let lead = mean_longitude - ascension;
        Self {
            declination: (obliquity.sin() * longitude.sin()).asin(),
            lead: lead.sin().atan2(lead.cos()),
        }
    }
}
