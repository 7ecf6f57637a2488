//! Times as input gives them: decimal seconds, read exactly, or a date and time.

use std::time::Duration;

use transom_sdk::{Timestamp, Zone};

/// Seconds since 1970, or a timestamp, which is in `zone` unless it names an offset.
pub fn instant(text: &str, zone: &Zone) -> Result<Timestamp, String> {
    let Some(nanos) = decimal_nanos(text.trim()) else {
        return Timestamp::parse(text, zone).map_err(|error| error.to_string());
    };
    i64::try_from(nanos).map(Timestamp::from_nanos).map_err(|_| {
        format!("{text} seconds is not between the years 1678 and 2261; is it in milliseconds?")
    })
}

/// The zone with a name such as `Europe/Paris`.
pub fn zone(name: &str) -> Result<Zone, String> {
    Zone::get(name).map_err(|_| {
        let zones: Vec<String> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
        super::unknown("time zone", name, zones.iter().map(String::as_str))
    })
}

/// A number of seconds that is not negative.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let nanos = decimal_nanos(text.trim()).and_then(|nanos| u64::try_from(nanos).ok());
    nanos.map(Duration::from_nanos).ok_or_else(|| format!("{text} is not a number of seconds"))
}

/// Works on the digits, because a float cannot hold today's date to the nanosecond.
/// Rounds to the nearest nanosecond, and saturates.
fn decimal_nanos(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // One digit more than is kept, to round by.
    let places = whole.len().saturating_add_signed(isize::from(exponent.parse::<i16>().ok()?) + 10);
    let tenths = digits()
        .chain(std::iter::repeat(b'0'))
        .take(places)
        .fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(i128::from(digit - b'0')));
    Some(sign * (tenths.saturating_add(5) / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact() {
        for (text, nanos) in [
            ("0", 0),
            ("0.1", 100_000_000),
            ("1750000000.123456789", 1_750_000_000_123_456_789),
            ("0.30000000000000004", 300_000_000),
            ("0.29999999999999993", 300_000_000),
            ("-1.5", -1_500_000_000),
            ("1e-9", 1),
            ("1e-400", 0),
            ("1.75E+9", 1_750_000_000_000_000_000),
        ] {
            assert_eq!(instant(text, &Zone::UTC), Ok(Timestamp::from_nanos(nanos)), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["", ".", "-", "1e400", "1750000000000", "1.2.3", "soon"] {
            assert!(instant(text, &Zone::UTC).is_err(), "{text}");
        }
        assert!(seconds("-1").is_err());
    }
}
