use serde_json::json;

use crate::{Interval, Timestamp, Type, Value, Zone};

fn shown(outcome: Result<Value, crate::Error>) -> String {
    outcome.map_or_else(|error| error.to_string(), |value| value.to_string())
}

#[test]
fn text_is_read_leniently_and_never_guessed_at() {
    let paris = Zone::get("Europe/Paris").unwrap();
    for (text, ty, expected) in [
        (" 6", Type::Integer, "6"),
        ("9007199254740993.00", Type::Integer, "9007199254740993"),
        ("1e3", Type::Integer, "1000"),
        ("19.4", Type::Integer, "`19.4` is not an INTEGER: it has a fraction"),
        ("1e19", Type::Integer, "`1e19` is not an INTEGER: it is too large"),
        ("-inf", Type::Float, "NULL"),
        ("1e300", Type::Float, "1e300"),
        ("", Type::Float, "`` is not a FLOAT: expected a number"),
        ("oFF\n", Type::Boolean, "false"),
        ("2", Type::Boolean, "`2` is not a BOOLEAN: expected true, false, on, off, 1 or 0"),
        ("2025-07-01", Type::Timestamp, "2025-06-30T22:00:00Z"),
        ("2025-07-01 12:00:00.50 +01:00", Type::Timestamp, "2025-07-01T11:00:00.5Z"),
        ("2025-07-01 12:00 UTC", Type::Timestamp, "2025-07-01T12:00:00Z"),
        ("1741079700.1", Type::Timestamp, "2025-03-04T09:15:00.1Z"),
        ("1741079700123", Type::Timestamp, "2025-03-04T09:15:00.123Z"),
        ("1741079700123001", Type::Timestamp, "2025-03-04T09:15:00.123001Z"),
        ("1741079700123000001", Type::Timestamp, "2025-03-04T09:15:00.123000001Z"),
        ("2025-07-01", Type::Date, "2025-07-01"),
        ("20250701", Type::Date, "2025-07-01"),
        ("2025-07-01 23:59", Type::Date, "2025-07-01"),
        ("2025-06-30T22:00:00Z", Type::Date, "2025-07-01"),
        ("1741079700", Type::Date, "2025-03-04"),
        ("8:05", Type::Time, "08:05:00"),
        ("24:00", Type::Time, "24:00:00"),
        ("22h30", Type::Time, "22:30:00"),
        ("12:00:01.25 AM", Type::Time, "00:00:01.25"),
        ("10\u{202f}p.m.", Type::Time, "22:00:00"),
        ("1899-12-30 06:30:00", Type::Time, "06:30:00"),
        ("2025-06-30T22:00:00Z", Type::Time, "00:00:00"),
        ("5 MINUTES", Type::Interval, "00:05:00"),
        ("1 day 2 hours", Type::Interval, "1 day 02:00:00"),
        ("1.5 days", Type::Interval, "1 day 12:00:00"),
        ("36h30m", Type::Interval, "36:30:00"),
        ("-01:30", Type::Interval, "-01:30:00"),
        ("-1:30.5", Type::Interval, "-00:01:30.5"),
        ("300 ms", Type::Interval, "00:00:00.3"),
        ("P1Y2M1WT5M", Type::Interval, "1 year 2 mons 7 days 00:05:00"),
        ("0", Type::Interval, "00:00:00"),
    ] {
        assert_eq!(shown(Value::parse(text, ty, &paris)), expected);
    }
}

#[test]
fn times_that_are_malformed_or_out_of_range_are_refused() {
    let huge = "9".repeat(38);
    for text in ["", ".", "-", "5 fortnights", "1:60", "1 day 5", "P", &format!("{huge} years")] {
        assert!(text.parse::<Interval>().is_err(), "{text}");
    }
    for text in ["", "2025-02-30", "9999-01-01", "12:00", &huge] {
        assert!(Timestamp::parse(text, &Zone::UTC).is_err(), "{text}");
    }
}

#[test]
fn a_date_is_the_same_day_in_every_zone() {
    // Santiago's clocks skip that midnight.
    for name in ["UTC", "Europe/Berlin", "Pacific/Kiritimati", "America/Santiago"] {
        let zone = Zone::get(name).unwrap();
        let date = Value::parse("2025-09-07", Type::Date, &zone).unwrap();
        assert_eq!(date.to_json(), json!("2025-09-07"));
        for time in ["2025-09-07", "2025-09-07 23:59:59.9"] {
            let time = Value::parse(time, Type::Timestamp, &zone).unwrap();
            assert_eq!(time.convert(Type::Date, &zone), Ok(date.clone()), "{name}");
        }
        let midnight = Value::parse("2025-09-07", Type::Timestamp, &zone);
        assert_eq!(date.convert(Type::Timestamp, &zone), midnight, "{name}");
    }
    for text in ["", "2025-02-30", "20251301", "9999-12-31", "soon"] {
        assert!(Value::parse(text, Type::Date, &Zone::UTC).is_err(), "{text}");
    }
}

#[test]
fn times_read_back_as_they_print() {
    let mut rng = fastrand::Rng::with_seed(1);
    for nanos in (0..500).map(|_| rng.i64(..)).chain([0, i64::MIN, i64::MAX]) {
        let interval = Interval { months: (nanos >> 32) as i32, days: nanos as i32, nanos };
        let read: Interval = interval.to_string().parse().unwrap();
        assert_eq!((read.months, read.days, read.nanos), (interval.months, interval.days, nanos));
        let timestamp = Timestamp::from_nanos(nanos);
        assert_eq!(Timestamp::parse(&timestamp.to_string(), &Zone::UTC), Ok(timestamp));
    }
}

#[test]
fn json_and_values_fit_a_column_without_loss() {
    for (json, ty, expected) in [
        (json!(3.0), Type::Integer, "3"),
        (json!(3.5), Type::Integer, "`3.5` is not an INTEGER: it has a fraction"),
        (json!(u64::MAX), Type::Text, "18446744073709551615"),
        (json!(true), Type::Float, "1"),
        (json!(1), Type::Boolean, "true"),
        (json!("a"), Type::Json, r#""a""#),
        (json!([1]), Type::Text, "[1]"),
        (json!({"base64": "?"}), Type::Blob, "`?` is not a BLOB: bad base64"),
    ] {
        assert_eq!(shown(Value::from_json(&json, ty, &Zone::UTC)), expected);
        assert_eq!(shown(Value::from(json).convert(ty, &Zone::UTC)), expected);
    }
    let blob = Value::from_json(&json!({"base64": "/9j/"}), Type::Blob, &Zone::UTC).unwrap();
    let sha256 = blob.to_string();
    assert_eq!(blob.to_json(), json!({"sha256": sha256, "bytes": 3, "type": "image/jpeg"}));
}

#[test]
fn what_may_not_be_a_time_of_day_is_refused() {
    for text in ["", "8", "0830", "24:01", "8:60", "13 pm", "-1:00", "8:", "2025-07-01", "8:00+02"]
    {
        assert!(Value::parse(text, Type::Time, &Zone::UTC).is_err(), "{text}");
    }
}
