//! `ema`: an exponential average of readings that come at uneven times.

use serde_json::json;
use transom_sdk::{Timestamp, Value};

/// What is known of one key's readings.
#[derive(Clone, Copy)]
pub struct Ema {
    average: f64,
    /// The time of the last reading.
    pub at: Timestamp,
}

impl Ema {
    /// The average with a reading at `now`, and what to remember. A NULL changes nothing.
    pub fn next(
        memory: &Value,
        reading: &Value,
        half_life: &Value,
        now: Timestamp,
    ) -> (Value, Value) {
        let earlier = Self::restore(memory);
        let (Value::Float(reading), Value::Interval(half_life)) = (reading, half_life) else {
            return (earlier.map(|it| it.average).into(), Value::Null);
        };
        let half_life = half_life.to_duration();
        let average = earlier.filter(|_| !half_life.is_zero()).map_or(*reading, |earlier| {
            let kept = (-now.since(earlier.at).div_duration_f64(half_life)).exp2();
            // Rounding must not move the average of a reading that stays the same.
            let (low, high) = (reading.min(earlier.average), reading.max(earlier.average));
            (earlier.average * kept + reading * (1.0 - kept)).clamp(low, high)
        });
        (average.into(), Self { average, at: now }.save())
    }

    /// As it is stored: the bits of the average, so that none is lost, and the time.
    pub fn save(self) -> Value {
        json!([self.average.to_bits().cast_signed(), self.at.nanos()]).into()
    }

    pub fn restore(memory: &Value) -> Option<Self> {
        let Value::Json(saved) = memory else { return None };
        let average = f64::from_bits(saved.get(0)?.as_i64()?.cast_unsigned());
        Some(Self { average, at: Timestamp::from_nanos(saved.get(1)?.as_i64()?) })
    }
}
