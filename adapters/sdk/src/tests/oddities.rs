//! The odd payloads that devices send, kind by kind.

use super::decode::{at, decoder};
use crate::Type::{self, Boolean, Float, Integer, Text, Timestamp};
use crate::testing::describe;

/// The rows, or after `!` some words of the problem.
#[track_caller]
fn check(path: &str, ty: Type, payload: impl AsRef<[u8]>, expected: &str) {
    let message = decoder(&at(path, ty), &[]).unwrap().decode("a/b", &[], payload.as_ref());
    let lines = describe(&message).join("; ");
    let Some(cause) = expected.strip_prefix("! ") else { return assert_eq!(lines, expected) };
    let problem = lines.trim_start_matches("+ NULL; ");
    assert!(problem.starts_with("! a/b: ") && problem.contains(cause), "{lines}");
}

#[test]
fn a_value_that_is_plainly_of_the_type_is_taken() {
    check("$.v", Float, r#"{"v":"64.50"}"#, "+ 64.5");
    check("$.v", Integer, r#"{"v":" 64.00"}"#, "+ 64");
    check("$", Float, "+1.5e2\r\n", "+ 150");
    check("$", Float, "7", "+ 7");
    check("$", Integer, "007", "+ 7");
    check("$.v", Integer, r#"{"v":9007199254740993}"#, "+ 9007199254740993");
    for word in ["oN", "True", "1", "\"ON\""] {
        check("$", Boolean, word, "+ true");
    }
    check("$", Boolean, "Off\n", "+ false");
}

#[test]
fn nothing_is_guessed_or_cut_off() {
    check("$", Integer, "7.5", "! it has a fraction");
    check("$", Integer, "9223372036854775808", "! too large");
    check("$", Float, "1,250", "! comma in a number");
    check("$.v", Float, r#"{"v":"-3,5"}"#, "! comma in a number");
    check("$", Float, "55%", "! text after the number");
    check("$", Float, "70.1 °F", "! `70.1 °F`");
    check("$", Float, "unavailable", "! expected a number");
    check("$", Boolean, "ajar", "! expected true, false");
    check("$.v", Float, r#"{"v":[1,2]}"#, "! found an array where a number was declared");
    check("$.v", Float, r#"{"v":{"value":1}}"#, "! found an object");
    check("$.p.t", Float, r#"{"p":{"t":1},"p":{"t":2}}"#, "! duplicate key");
    check("$.t", Float, r#"{"p":1,"p":2,"t":3}"#, "+ 3");
}

#[test]
fn a_missing_reading_is_null_and_no_problem() {
    for word in ["nan", "NaN", "-nan", "inf", "-Infinity", "null"] {
        check("$", Float, word, "+ NULL");
        check("$.a.t", Float, format!(r#"{{"a":{{"t": {word} }},"h":4}}"#), "+ NULL");
        check("$.h", Float, format!(r#"{{"a":[{word},1],"h":4}}"#), "+ 4");
    }
    check("$.a.t", Float, r#"{"a":{"h":4}}"#, "+ _");
    check("$.t", Float, "", "");
}

#[test]
fn marks_and_padding_around_a_payload_are_ignored() {
    for (before, after) in [("\u{feff}", ""), ("", "\0\0\0"), (" ", "\r\n\0"), ("", "\0\n")] {
        check("$.v", Integer, format!(r#"{before}{{"v":5}}{after}"#), "+ 5");
        check("$", Integer, format!("{before}5{after}"), "+ 5");
    }
    check("$", Integer, "5\u{0}5", "! text after the number");
}

#[test]
fn an_unreadable_payload_says_why() {
    check("$.v", Float, "Offline", "! payload is not JSON");
    check("$.v", Float, r#"{"v":1,"w"#, "! payload is not JSON");
    check("$.v", Float, "{'v': 1}", "! payload is not JSON");
    check("$.v", Float, b"{\"v\":1,\"u\":\"\xB0C\"}", "! invalid UTF-8 at byte 12");
}

#[test]
fn any_key_can_be_reached_and_an_array_is_rows() {
    check(r#"$["DS18B20-2"].t"#, Float, r#"{"DS18B20-2":{"t":4}}"#, "+ 4");
    check(r#"$.air["PM0.3"]"#, Integer, r#"{"air":{"PM0.3":9,"PM0":{"3":1}}}"#, "+ 9");
    check("$.w[1]", Float, r#"{"w":[60,8]}"#, "+ 8");
    check("$.n", Text, r#"[{"n":"a"},{},{"n":"c"}]"#, "+ a; + _; + c");
    check("$.n", Text, "[]", "");
}

#[test]
fn times_are_told_by_their_size_or_read_in_the_source_s_zone() {
    for number in ["1700000000", "1700000000000", "1700000000000000", "\"1700000000.0\""] {
        check("$.t", Timestamp, format!(r#"{{"t":{number}}}"#), "+ 2023-11-14T22:13:20Z");
    }
    check("$", Timestamp, "1700000000000000007", "+ 2023-11-14T22:13:20.000000007Z");
    check("$", Timestamp, "2024-01-10T08:00:00", "+ 2024-01-10T16:00:00Z");
    check("$", Timestamp, "2024-06-10 08:00:00", "+ 2024-06-10T15:00:00Z");
    check("$", Timestamp, "2024-06-10T08:00:00+0200", "+ 2024-06-10T06:00:00Z");
    check("$", Timestamp, "10/06/2024 08:00", "! is not a TIMESTAMP");
}
