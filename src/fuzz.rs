//! What the targets in `fuzz/` do with their input. A panic is a finding.

use std::io;
use std::path::PathBuf;

use transom_sdk::{Column, Decoder, Options, Schema, Template, Type, Value, Zone};

use crate::replay::{self, Form, Recording};
use crate::rules::{Report, RulesFile};

const TYPES: [Type; 10] = [
    Type::Boolean,
    Type::Integer,
    Type::Float,
    Type::Text,
    Type::Timestamp,
    Type::Interval,
    Type::Blob,
    Type::Json,
    Type::Date,
    Type::Time,
];

const SCHEMA: &str = "
    CREATE STREAM s (n INTEGER, x FLOAT, word TEXT, j JSON, photo BLOB);
    CREATE TABLE t (n INTEGER PRIMARY KEY, word TEXT, yes BOOLEAN, since TIMESTAMP, span INTERVAL);
    CREATE SERVICE INTERFACE lock {
      FUNCTION cost(n INTEGER) : (x FLOAT) ACTION open(n INTEGER) : (ok BOOLEAN)
      EVENT forced : (x FLOAT) };
    CREATE VIRTUAL TABLE locks (n INTEGER VIRTUAL, x FLOAT VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR locks USING lock { FUNCTION cost(n) : (x) ACTION open(n) : (ok) };";

const QUERIES: &str = "
    CREATE QUERY recent AS SELECT word, sum(x) FROM s [RANGE 10 SECONDS] GROUP BY word;
    CREATE QUERY opened AS SELECT s.n, ok FROM s, locks l WHERE l.n = s.n;
    CREATE QUERY known AS SELECT * FROM t;";

const EVENTS: &str = r#"
    {"at":0,"service":"a","implements":"lock","answers":{"cost":[{"rows":[{"x":1}]}],"open":[{"after":0.1,"rows":[{"ok":true}]}]}}
    {"at":0,"table":"t","row":{"n":1,"word":"é","yes":true,"since":"2026-03-29 02:30:00","span":"1 month"}}
    {"at":0.1,"table":"s","row":{"n":1,"x":-0.5,"word":"a,b","j":{"a":[1,null]},"photo":"x"}}
    {"at":0.1,"table":"s","row":{"n":9223372036854775807,"x":1e308}}
    {"at":2,"table":"s","row":{}}
    {"at":3,"table":"t","op":"-","row":{"n":1}}"#;

/// Statements print as they parse, and an error can be shown in its place.
pub fn syntax(data: &[u8]) {
    let source = String::from_utf8_lossy(data);
    on_a_real_stack(|| match crate::sql::parse(&source) {
        Ok(statements) => {
            for statement in statements {
                let printed = statement.to_string();
                assert!(crate::sql::parse(&printed) == Ok(vec![statement]), "{printed}");
            }
        }
        Err(error) => {
            assert!(source.get(error.span.start..error.span.end).is_some(), "{error:?}");
            error.render("fuzz", &source, false);
        }
    });
}

/// Rules are refused, or run over some awkward rows. No adapter is started.
pub fn rules(data: &[u8]) {
    play(
        &String::from_utf8_lossy(data),
        EVENTS.as_bytes(),
        Form::Events { folder: PathBuf::new() },
    );
}

/// The script of a rule test.
pub fn rule_tests(data: &[u8]) {
    let source = String::from_utf8_lossy(data);
    if let Err(error) = crate::rule_tests::parse(&source) {
        assert!(source.get(error.span.start..error.span.end).is_some(), "{error:?}");
    }
}

/// Changes and services as JSON Lines.
pub fn events(data: &[u8]) {
    // A BLOB may name any file, and a fuzzer must open none.
    let text = String::from_utf8_lossy(data).replace('\0', "");
    if !text.contains("file") && !text.contains("\\u00") {
        play(QUERIES, data, Form::Events { folder: PathBuf::new() });
    }
}

/// CSV, for a stream and for a table.
pub fn csv(data: &[u8]) {
    for table in ["s", "t"] {
        play(QUERIES, data, Form::Sheet { table: table.into() });
    }
}

/// A device's message, read for a column of each type. Its first line is also a path and a template.
pub fn payload(data: &[u8]) {
    let mut parts = data.splitn(2, |&byte| byte == b'\n');
    let first = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let message = parts.next().unwrap_or(data);
    let zone = Zone::get("Europe/Paris").unwrap_or(Zone::UTC);
    for path in [None, Some(first.as_ref().into())] {
        let columns = TYPES.map(|ty| {
            let mut column = Column::new(ty.to_string(), ty);
            column.path = path.clone();
            column
        });
        let schema = Schema::new("s", columns.into(), true);
        if let Ok(decoder) = Decoder::new(&schema, &[], &mut Options::new(vec![], zone.clone())) {
            decoder.decode("topic", &[], message);
        }
    }
    let text = String::from_utf8_lossy(message);
    let values = TYPES.map(|ty| Value::parse(&text, ty, &zone).unwrap_or_default());
    for value in &values {
        TYPES.iter().for_each(|&ty| drop(value.convert(ty, &zone)));
    }
    if let Ok(template) = Template::parse(&first, &["a", "b", "c", "d", "e", "f", "g", "h"]) {
        _ = template.render_url(&values);
    }
}

fn play(rules: &str, content: &[u8], form: Form) {
    let file = |text: &str| RulesFile::new("fuzz.sql", text);
    let options = replay::Options {
        zone: Zone::UTC,
        until: None,
        time_columns: Vec::new(),
        hints: Default::default(),
        calls: true,
        why: true,
    };
    on_a_real_stack(|| {
        let recording = Recording { name: "fuzz".into(), content: Box::new(content), form };
        let (files, mut unseen) = ([file(SCHEMA), file(rules)], io::sink());
        let report = &mut Report::new(&mut unseen, false);
        _ = replay::replay(&files, vec![recording], &options, &mut io::sink(), report);
    });
}

/// The smallest that the program gives a thread.
fn on_a_real_stack(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(crate::gateway::STACK_BYTES / 4);
        assert!(thread.spawn_scoped(scope, work).is_ok(), "no thread could be started");
    });
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::mutate;

    #[test]
    fn syntax() {
        mutate("fuzz/seeds/rules", 1000, super::syntax);
    }

    #[test]
    fn rules() {
        mutate("fuzz/seeds/rules", 200, super::rules);
    }

    #[test]
    fn rule_tests() {
        mutate("fuzz/seeds/rule_tests", 2000, super::rule_tests);
    }

    #[test]
    fn events() {
        mutate("fuzz/seeds/events", 100, super::events);
    }

    #[test]
    fn csv() {
        mutate("fuzz/seeds/csv", 100, super::csv);
    }

    #[test]
    fn payload() {
        mutate("fuzz/seeds/payload", 2000, super::payload);
    }
}
