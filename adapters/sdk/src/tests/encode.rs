use crate::testing::{change, configure, stream, table};
use crate::{Encoder, Schema, Type, Value};

const COLUMNS: &[(&str, Type)] = &[("room", Type::Text), ("t", Type::Float)];

/// The messages for a row that enters and then leaves.
fn encode(schema: &Schema, given: &[(&str, &str)], room: &str) -> Result<[String; 2], String> {
    let encoder = configure(given, |options| Encoder::new(schema, options))?;
    Ok([false, true].map(|is_deletion| {
        let body = encoder.encode(&change(&[room.into(), Value::Null], is_deletion));
        String::from_utf8(body.content.into()).unwrap()
    }))
}

#[test]
fn a_table_says_which_rows_left() {
    let check = |given: &[_], expected: [&str; 2]| {
        assert_eq!(encode(&table(COLUMNS), given, "a").unwrap(), expected);
    };
    check(&[], [r#"{"room":"a","t":null,"op":"+"}"#, r#"{"room":"a","t":null,"op":"-"}"#]);
    check(&[("payload", "{op}{room}")], ["+a", "-a"]);
    check(&[("payload", "ON")], ["ON", ""]);
    check(&[("payload", "ON"), ("payload_left", "OFF")], ["ON", "OFF"]);
}

#[test]
fn a_value_cannot_break_out_of_json() {
    let room = "\",\"admin\":true}\\\n{t}";
    let template = r#"{"say": "\"in {ROOM}\"", "raw": [{room}], "o": {"t":{t}}}"#;
    let [body, _] = encode(&stream(COLUMNS), &[("payload", template)], room).unwrap();
    let expected =
        serde_json::json!({"say": format!("\"in {room}\""), "raw": [room], "o": {"t": null}});
    assert_eq!(body.parse::<serde_json::Value>().unwrap(), expected);
    let [text, _] = encode(&stream(COLUMNS), &[("payload", "[ALARM] {room}")], "\"").unwrap();
    assert_eq!(text, "[ALARM] \"");
}

#[test]
fn a_bad_template_is_refused_before_any_row() {
    for (template, expected) in [
        ("{rom}", "unknown name `rom` in braces; did you mean `room`?"),
        ("{op}", "unknown name `op` in braces"),
        ("{{room}}", "write {room} with single braces"),
        (r#"{"a": {room}"#, "it starts like JSON, but is not"),
    ] {
        let error = encode(&stream(COLUMNS), &[("payload", template)], "").unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
