//! Our windows in Flink's terms, which are fixed numbers of milliseconds since 1970.

use jiff::tz::Offset;
use transom_sdk::{Interval, Timestamp, Zone};

use super::Translated;
use crate::expr::calendar::Grid;

pub const NANOS_PER_MILLI: i64 = 1_000_000;
const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The start of 2026. How a zone's clocks changed before then has no bearing on a live query.
const ZONE_HISTORY_START: Timestamp =
    Timestamp::from_nanos(1_767_225_600 * SECOND * NANOS_PER_MILLI);

/// Flink's intervals have three digits of days.
const MAX_MILLIS: i64 = 999 * DAY;
/// At each boundary Flink merges, for each group, as many partial results as the range has slides.
const MAX_SLIDES: i64 = 1440;

/// The milliseconds by which the clocks of `zone` will move, at each of their next changes.
fn clock_changes(zone: &Zone) -> Vec<i64> {
    const ENOUGH: usize = 64;
    let start =
        jiff::Timestamp::from_nanosecond(ZONE_HISTORY_START.nanos().into()).unwrap_or_default();
    let moved = |offset: Offset| i64::from(offset.seconds() - zone.to_offset(start).seconds());
    let changes = zone.following(start).take(ENOUGH).map(|change| moved(change.offset()) * SECOND);
    changes.filter(|millis| *millis != 0).collect()
}

/// A length that is always the same, in milliseconds.
pub fn millis(length: Interval, zone: &Zone) -> Translated<i64> {
    if length.months != 0 {
        return Err("it has no windows of months".into());
    } else if length.days != 0 && !clock_changes(zone).is_empty() {
        return Err("its days do not follow daylight saving".into());
    } else if length.nanos % NANOS_PER_MILLI != 0 {
        return Err("its windows are whole milliseconds".into());
    }
    let millis = i64::from(length.days) * DAY + length.nanos / NANOS_PER_MILLI;
    let is_in_range = (1..=MAX_MILLIS).contains(&millis);
    is_in_range.then_some(millis).ok_or_else(|| "its windows are at most 999 days".into())
}

pub fn interval(millis: i64) -> String {
    let units = [(DAY, "DAY"), (HOUR, "HOUR"), (MINUTE, "MINUTE"), (SECOND, "SECOND")];
    match units.iter().find(|(unit, _)| millis % unit == 0 && millis / unit < 100) {
        Some((unit, name)) => format!("INTERVAL '{}' {name}", millis / unit),
        None => format!(
            "INTERVAL '{} {:02}:{:02}:{:02}.{:03}' DAY(3) TO SECOND(3)",
            millis / DAY,
            millis % DAY / HOUR,
            millis % HOUR / MINUTE,
            millis % MINUTE / SECOND,
            millis % SECOND,
        ),
    }
}

/// The rows of `table`, in each `[RANGE range SLIDE slide]` that holds them.
pub fn windows(
    table: &str,
    [range, slide]: [Interval; 2],
    grid: Grid,
    zone: &Zone,
) -> Translated<String> {
    let (range, slide) = (millis(range, zone)?, millis(slide, zone)?);
    if slide < DAY && DAY % slide != 0 {
        return Err("its slides do not start afresh at midnight".into());
    } else if clock_changes(zone).iter().any(|change| slide > HOUR || change % slide != 0) {
        return Err("its slides do not follow daylight saving".into());
    } else if range % slide != 0 || range / slide > MAX_SLIDES {
        return Err(format!("its range must be a whole number of slides, {MAX_SLIDES} at most"));
    }
    let offset = (grid.floor(ZONE_HISTORY_START, zone).nanos() / NANOS_PER_MILLI).rem_euclid(slide);
    let (function, mut lengths) =
        if range == slide { ("TUMBLE", vec![range]) } else { ("HOP", vec![slide, range]) };
    lengths.extend((offset != 0).then_some(offset));
    let lengths: Vec<_> = lengths.into_iter().map(interval).collect();
    Ok(format!("TABLE({function}(TABLE {table}, DESCRIPTOR(event_time), {}))", lengths.join(", ")))
}
