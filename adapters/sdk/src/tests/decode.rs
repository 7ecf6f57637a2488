use crate::testing::{configure, describe, stream, table};
use crate::{Blob, Decoder, Reading, Schema, Type, Value};

pub fn decoder(schema: &Schema, addressed: &[usize]) -> Result<Decoder, String> {
    configure(&[("zone", "America/Los_Angeles")], |it| Decoder::new(schema, addressed, it))
}

pub fn at(path: &str, ty: Type) -> Schema {
    let mut schema = stream(&[("x", ty)]);
    schema.columns[0].path = Some(path.into());
    schema
}

fn decode(schema: &Schema, payload: &str) -> Vec<String> {
    describe(&decoder(schema, &[]).unwrap().decode("a/b", &[], payload.as_bytes()))
}

#[test]
fn a_bad_value_is_null_and_the_rest_of_its_row_arrives() {
    let schema = stream(&[("smoke", Type::Boolean), ("battery", Type::Float)]);
    let problem = "! a/b: column `battery`: `low` is not a FLOAT: expected a number";
    assert_eq!(decode(&schema, r#"{"smoke":"ON","battery":"low"}"#), ["+ true, NULL", problem]);
    let many = decode(&schema, &format!("[{}]", [r#"{"battery":[]}"#; 100].join(",")));
    assert_eq!((many.len(), &*many[108]), (109, "! a/b: 92 more problems in the same message"));
}

#[test]
fn keys_match_in_exact_case_first() {
    let schema = stream(&[("t", Type::Integer), ("É", Type::Integer)]);
    assert_eq!(decode(&schema, r#"{"T":1,"t":2,"\u00e9":3}"#), ["+ 2, 3"]);
}

#[test]
fn paths_reach_into_any_payload() {
    for (path, ty, payload, expected) in [
        (r#"$.a["b\"c"]['d e'][1]"#, Type::Integer, r#"{"a":{"b\"c":{"d e":[1,2]}}}"#, "+ 2"),
        ("$.a.b", Type::Integer, r#"{"a":5}"#, "+ _"),
        ("$[1]", Type::Integer, "[21,40]", "+ 40"),
        ("$", Type::Text, "nan", "+ nan"),
        ("$", Type::Text, "[INFO] up", "+ [INFO] up"),
        ("$", Type::Text, "1.10", "+ 1.10"),
        (
            "$",
            Type::Json,
            r#"{"b":"x,nan,","a":[NaN,-inf]}"#,
            r#"+ {"a":[null,null],"b":"x,nan,"}"#,
        ),
        ("$.t", Type::Timestamp, r#"{"t":1.7e9}"#, "+ 2023-11-14T22:13:20Z"),
    ] {
        assert_eq!(decode(&at(path, ty), payload), [expected]);
    }
    let jpeg: &[u8] = &[0xFF, 0xD8, 0xFF, 0];
    let message = decoder(&at("$", Type::Blob), &[]).unwrap().decode("a", &[], jpeg);
    assert_eq!(message.readings, [Reading::Row(vec![Some(Value::Blob(Blob::new(jpeg)))])]);
}

#[test]
fn a_bad_path_is_refused_before_any_message() {
    for path in ["a", "$.", "$..a", "$.a b", "$[", "$[-1]", "$.*", "$[\"a]"] {
        let error = decoder(&at(path, Type::Text), &[]).unwrap_err();
        assert!(error.starts_with("column `x`: "), "{error}");
    }
}

#[test]
fn a_bad_key_or_not_null_column_refuses_the_whole_message() {
    let mut schema = table(&[("id", Type::Integer), ("v", Type::Integer)]);
    schema.columns[1].not_null = true;
    assert_eq!(decode(&schema, r#"{"id":1}"#), ["+ 1, _"]);
    for payload in [r#"[{"id":1},{"v":2}]"#, r#"{"id":"x"}"#, r#"{"id":1,"v":null}"#, ""] {
        let lines = decode(&schema, payload);
        assert!(matches!(&lines[..], [one] if one.starts_with("! a/b: message refused: column")));
    }
}

#[test]
fn an_empty_message_deletes_the_row_that_its_address_names() {
    let decoder = decoder(&table(&[("id", Type::Integer), ("v", Type::Text)]), &[0]).unwrap();
    assert_eq!(describe(&decoder.decode("a/7", &["7"], b"")), ["- 7, _"]);
}

#[test]
fn a_mangled_payload_gives_one_row_or_a_problem() {
    let mut schema = stream(&[("a", Type::Timestamp), ("b", Type::Interval), ("c", Type::Json)]);
    schema.columns[1].path = Some("$.b[0]".into());
    let decoder = decoder(&schema, &[]).unwrap();
    let good = r#"{"a":"2025-01-01T00:00:00","b":["1 day é",nan],"c":{"d":"\u00e9"}}"#.as_bytes();
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let mut payload = good.to_vec();
        for _ in 0..rng.usize(1..4) {
            payload[rng.usize(..good.len())] = good[rng.usize(..good.len())];
        }
        let message = decoder.decode("a", &[], &payload);
        assert!(message.readings.len() == 1 || !message.problems.is_empty());
    }
    let deep = format!(r#"{{"c":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(decoder.decode("a", &[], deep.as_bytes()).problems.len(), 1);
}

#[test]
fn a_message_that_would_fill_the_memory_is_refused() {
    const TOO_MANY: &str = "it counts as more than 2000000 values; send it in parts";
    let array = |element: &str, count| format!("[{}]", vec![element; count].join(" , "));
    let names: Vec<_> = (0..94).map(|n| format!("c{n}")).collect();
    let wide = stream(&Vec::from_iter(names.iter().map(|name| (&**name, Type::Integer))));
    let rows = |count| decoder(&wide, &[]).unwrap().decode("a", &[], array("{}", count).as_bytes());
    assert_eq!(rows(20_000).readings.len(), 20_000);
    assert_eq!(describe(&rows(20_001)), [format!("! a: message refused: {TOO_MANY}")]);

    // Each row would have a copy of the topic's level.
    let named = decoder(&stream(&[("room", Type::Text), ("n", Type::Integer)]), &[0]).unwrap();
    let message = named.decode("a", &[&"x".repeat(60_000)], array("{}", 3000).as_bytes());
    assert_eq!(describe(&message), [format!("! a: message refused: {TOO_MANY}")]);

    let document = array("[]", 300_000);
    let refused = ["+ NULL".to_owned(), format!("! a/b: column `x`: {TOO_MANY}")];
    for ty in [Type::Json, Type::Integer] {
        assert_eq!(decode(&stream(&[("x", ty)]), &format!(r#"{{"x":{document}}}"#)), refused);
    }
    let as_text = Value::from(document.as_str());
    assert_eq!(as_text.convert(Type::Json, &crate::Zone::UTC).unwrap_err().to_string(), TOO_MANY);
    assert_eq!(decode(&stream(&[("x", Type::Json)]), &format!(r#"{{"x":"{document}"}}"#)).len(), 1);
}
