//! `increase()`: what a running total has gained, when its readings dip, drop out and reset.

use std::ops::{Add, Div, Sub};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use transom_sdk::Value;

/// A fall to no more than this many of the last step is believed at once to be a reset.
const LIKELY_STEPS: u8 = 10;
/// A counter that rises this often without regaining its peak was set back for good.
const RISES_TO_REBASE: u8 = 10;

/// The increase that `reading` brings, and what to remember for the next.
///
/// `memory` is what this gave last time, or a bare reading, or NULL at first.
pub fn increase(memory: &Value, reading: &Value) -> (Value, Value) {
    let advanced = match *reading {
        Value::Null => return (Value::Null, memory.clone()),
        Value::Integer(n) => advance(memory, i128::from(n))
            .map(|(step, memory)| (i64::try_from(step).ok().into(), memory)),
        Value::Float(x) => advance(memory, x).map(|(step, memory)| (step.into(), memory)),
        _ => None,
    };
    advanced.unwrap_or_else(|| (Value::Null, reading.clone()))
}

fn advance<N: Number>(memory: &Value, reading: N) -> Option<(N, Value)> {
    let mut counter = match memory {
        Value::Json(saved) => Counter::deserialize(&**saved).ok()?,
        first => Counter::new(N::deserialize(first.to_json()).ok()?),
    };
    let step = counter.read(reading);
    Some((step, serde_json::to_value(counter).ok()?.into()))
}

trait Number:
    Copy
    + PartialOrd
    + From<u8>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Div<Output = Self>
    + Serialize
    + DeserializeOwned
{
    fn over(self, divisor: u8) -> Self {
        self / divisor.into()
    }

    fn zero() -> Self {
        0.into()
    }
}

impl Number for i128 {}
impl Number for f64 {}

/// What is known of one counter. It is stored, so its fields keep their names.
#[derive(Serialize, Deserialize)]
struct Counter<N> {
    /// The reading up to which everything has been counted.
    peak: N,
    /// The last increase above zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<N>,
    /// The peak before a reset that may yet prove to be a dropout.
    #[serde(skip_serializing_if = "Option::is_none")]
    old_peak: Option<N>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dip: Option<Dip<N>>,
    /// A reading so far above the peak that the next one must bear it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    jump: Option<N>,
}

/// A run of readings below the peak, none lower than the one before.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Dip<N> {
    first: N,
    last: N,
    rises: u8,
}

impl<N: Number> Counter<N> {
    fn new(reading: N) -> Self {
        Self { peak: reading, step: None, old_peak: None, dip: None, jump: None }
    }

    fn read(&mut self, reading: N) -> N {
        // A meter that cannot be read often says -1.
        if reading < N::zero() && self.peak >= N::zero() {
            return N::zero();
        }
        if let Some(old) = self.old_peak.take_if(|old| reading >= *old - old.over(10)) {
            // What was counted during the dropout is not counted again.
            (self.peak, self.dip) = (old + self.peak, None);
        }
        // A counter that has come this far from zero was truly reset.
        self.old_peak.take_if(|old| reading > self.peak && reading >= old.over(10));
        match self.jump.take().filter(|jump| reading > *jump) {
            // The meter was there all along, as when the first reading was a zero from its boot.
            Some(jump) if (jump - self.peak).over(100).over(10) > reading - jump => {
                self.peak = jump
            }
            None if self.is_jump(reading) => {
                self.jump = Some(reading);
                return N::zero();
            }
            _ => {}
        }
        let from = if reading >= self.peak { Some(self.peak) } else { self.fall_to(reading) };
        let Some(from) = from else { return N::zero() };
        let step = reading - from;
        (self.peak, self.dip) = (reading, None);
        if step > N::zero() {
            self.step = Some(step);
        }
        step
    }

    /// Whether a reading is at least 10,000, and over a hundred times the peak.
    fn is_jump(&self, reading: N) -> bool {
        self.peak >= N::zero() && reading.over(100) > self.peak && reading.over(100) >= 100.into()
    }

    /// Takes a reading below the peak. Gives the point to count from, once the fall is believed.
    fn fall_to(&mut self, reading: N) -> Option<N> {
        let is_low = |reading: N| reading >= N::zero() && reading < self.peak - reading;
        let dip = match self.dip {
            // A jump from near zero to near the peak is no rise: the first was a bad reading.
            Some(dip)
                if reading >= dip.last
                    && (!is_low(dip.last) || reading < self.peak - self.peak.over(10)) =>
            {
                Dip { last: reading, rises: dip.rises + u8::from(reading > dip.last), ..dip }
            }
            _ => Dip { first: reading, last: reading, rises: 0 },
        };
        let is_likely = self.step.is_none_or(|step| reading.over(LIKELY_STEPS) <= step);
        if is_low(dip.first) && (is_likely || dip.rises > 0) {
            self.old_peak = Some(self.old_peak.map_or(self.peak, |old| old + self.peak));
            return Some(N::zero());
        }
        self.dip = Some(dip);
        (dip.rises >= RISES_TO_REBASE).then_some(dip.first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps<T: Into<Value>>(readings: impl IntoIterator<Item = T>) -> String {
        let mut memory = Value::Null;
        let step = |reading: T| {
            let step;
            (step, memory) = increase(&memory, &reading.into());
            step.to_string()
        };
        readings.into_iter().map(step).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_bad_reading_is_not_a_reset() {
        for (bad, expected) in [
            (&[9_000_039][..], "0 30"),
            (&[8_999_000, 8_999_500, 9_000_039], "0 0 0 30"),
            (&[0], "0 30"),
            (&[0, 0, 0], "0 0 0 30"),
            (&[0, 1, 2], "0 1 1 28"),
            (&[5, 0], "5 0 25"),
            (&[0, 9_000_039], "0 0 30"),
            (&[-1], "0 30"),
            (&[4_294_967_295], "0 30"),
            (&[100_000], "0 30"),
            (&[100_000, 9_000_039], "0 0 30"),
            (&[6_000_000], "0 30"),
        ] {
            let readings = [&[9_000_000_i64, 9_000_040], bad, &[9_000_070]].concat();
            assert_eq!(steps(readings), format!("NULL 40 {expected}"), "{bad:?}");
        }
        assert_eq!(steps([90.0, 90.5, 0.0, 90.25, 91.0]), "NULL 0.5 0 0 0.5");
    }

    #[test]
    fn a_first_reading_of_zero_does_not_bill_the_lifetime_total() {
        assert_eq!(steps([0, 9_000_000, 9_000_000, 9_000_100, 9_000_200]), "NULL 0 0 100 100");
        assert_eq!(steps([0, 20_000, 40_000, 60_000]), "NULL 0 40000 20000");
    }

    #[test]
    fn a_reset_counts_from_zero() {
        assert_eq!(steps([9_000_000, 9_000_040, 5, 20, 30]), "NULL 40 5 15 10");
        assert_eq!(steps([9_000_000, 9_000_040, 0, 20]), "NULL 40 0 20");
        // Too much for one step, so it waits for the next reading.
        assert_eq!(steps([9_000_000, 9_000_040, 5000, 5020, 5030]), "NULL 40 0 5020 10");
        // A daily total, which passes the day before.
        assert_eq!(steps([60, 100, 0, 40, 80, 120, 5, 50]), "NULL 40 0 40 40 40 5 45");
    }

    #[test]
    fn a_meter_that_is_replaced_by_a_used_one_loses_nothing() {
        let readings = [9_000_000].into_iter().chain((0..=11).map(|n| 7_000_000 + 3 * n));
        assert_eq!(steps(readings), "NULL 0 0 0 0 0 0 0 0 0 0 30 3");
    }

    #[test]
    fn null_is_skipped_and_extremes_are_null() {
        assert_eq!(steps([Some(1), None, Some(3)]), "NULL NULL 2");
        assert_eq!(steps([i64::MIN, i64::MAX, 0, i64::MAX]), "NULL NULL 0 0");
        assert_eq!(steps([f64::MIN, f64::MAX, f64::MAX]), "NULL NULL 0");
    }
}
