//! Payloads are written here byte by byte, so that they share no mistake with the decoder.

use transom_sdk::Type::{Boolean, Float, Integer, Text, Timestamp};
use transom_sdk::testing::{configure, describe, stream, table};

use super::*;

const DEVICES: &str = "spBv1.0/plant/+/edge/{device}";

fn varint(mut n: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while n >= 0x80 {
        bytes.push(n as u8 | 0x80);
        n >>= 7;
    }
    [bytes, vec![n as u8]].concat()
}

fn number(tag: u64, n: u64) -> Vec<u8> {
    [varint(tag << 3), varint(n)].concat()
}

fn nested(tag: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(content.as_ref().len() as u64), content.as_ref()].concat()
}

fn declared(name: &str, alias: u64, datatype: u64, value: Vec<u8>) -> Vec<u8> {
    nested(2, [nested(1, name), number(2, alias), number(4, datatype), value].concat())
}

fn aliased(alias: u64, value: Vec<u8>) -> Vec<u8> {
    nested(2, [number(2, alias), value].concat())
}

fn int(n: i32) -> Vec<u8> {
    number(10, u64::from(n as u32))
}

/// `rpm` is the alias 1, and `Motor/On` is 2.
fn fan(rpm: i32) -> Vec<Vec<u8>> {
    vec![declared("rpm", 1, 3, int(rpm)), declared("Motor/On", 2, 11, number(14, 1))]
}

fn session(n: u64) -> Vec<Vec<u8>> {
    vec![nested(2, [nested(1, "bdSeq"), number(4, 4), number(11, n)].concat())]
}

struct Rig(Sparkplug);

impl Rig {
    fn new(schema: &Schema, given: &[(&str, &str)]) -> Self {
        Self(configure(given, |options| Sparkplug::new(schema, options)).unwrap())
    }

    fn fans(is_stream: bool) -> Self {
        let columns = [("device", Text), ("rpm", Integer), ("on", Boolean)];
        let schema = if is_stream { stream(&columns) } else { table(&columns) };
        Self::new(&schema, &[("topic", DEVICES), ("on.metric", "motor/on")])
    }

    /// `what` is the kind of message, and any device after a space.
    fn hear(&self, what: &str, seq: u64, metrics: &[Vec<u8>]) -> Vec<String> {
        let (kind, device) =
            what.split_once(' ').map_or((what, String::new()), |it| (it.0, format!("/{}", it.1)));
        let payload = [number(1, 1_900_000_000_000), metrics.concat(), number(3, seq)].concat();
        describe(&self.0.decode(&format!("spBv1.0/plant/{kind}/edge{device}"), payload.into()))
    }

    fn born(self) -> Self {
        self.hear("NBIRTH", 0, &session(7));
        assert_eq!(self.hear("DBIRTH a", 1, &fan(100)), ["+ a, 100, true"]);
        self
    }

    fn requests(&self, after_seconds: u64) -> usize {
        self.0.nodes.lock().take_requests(Instant::now() + Duration::from_secs(after_seconds)).len()
    }

    fn expire(&self, after_seconds: u64) -> Vec<String> {
        let news = self.0.nodes.lock().expire(Instant::now() + Duration::from_secs(after_seconds));
        describe(&self.0.rows.message(news))
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_table_follows_births_changes_and_deaths() {
    let rig = Rig::fans(false).born();
    assert_eq!(rig.hear("DBIRTH b", 2, &fan(5)[..1]), ["+ b, 5, NULL"]);
    assert_eq!(rig.hear("DDATA a", 3, &[aliased(1, int(-3))]), ["+ a, -3, _"]);
    assert_eq!(rig.hear("DDATA a", 4, &[aliased(2, number(7, 1))]), ["+ a, _, NULL"]);
    assert_eq!(rig.hear("DDATA a", 5, &[aliased(1, [number(5, 1), int(9)].concat())]), NOTHING);
    assert_eq!(rig.hear("DCMD a", 0, &fan(0)), NOTHING);
    assert_eq!(rig.hear("DDEATH b", 6, &[]), ["- b, _, _"]);
    assert_eq!(rig.hear("NDEATH", 0, &session(6)), NOTHING);
    assert_eq!(rig.requests(0), 0);
    assert_eq!(rig.hear("NDEATH", 0, &session(7)), ["- a, _, _"]);
}

#[test]
fn a_rebirth_removes_only_what_does_not_come_back() {
    let rig = Rig::fans(false).born();
    rig.hear("DBIRTH b", 2, &fan(5));
    assert_eq!(rig.hear("NBIRTH", 0, &session(7)), NOTHING);
    assert_eq!(rig.hear("DBIRTH a", 1, &fan(100)), ["+ a, 100, true"]);
    assert_eq!(rig.expire(10), ["- b, _, _"]);
}

#[test]
fn a_stream_takes_from_a_rebirth_only_what_has_changed() {
    let rig = Rig::fans(true).born();
    rig.hear("NBIRTH", 0, &session(7));
    assert_eq!(rig.hear("DBIRTH a", 1, &fan(120)), ["+ a, 120, _"]);
    let batch = [aliased(1, int(1)), aliased(1, int(2)), aliased(2, number(14, 0))];
    assert_eq!(rig.hear("DDATA a", 2, &batch), ["+ a, 1, false", "+ a, 2, _"]);
    assert_eq!(rig.hear("NDEATH", 0, &session(7)), NOTHING);
}

#[test]
fn an_unknown_alias_waits_for_the_birth_that_is_asked_for() {
    let rig = Rig::fans(true);
    assert_eq!(rig.hear("DDATA a", 40, &[aliased(1, int(-1)), aliased(9, int(0))]), NOTHING);
    assert_eq!([0, 0, 1000, 1009, 1011].map(|after| rig.requests(after)), [1, 0, 1, 0, 1]);
    rig.hear("NBIRTH", 0, &session(7));
    assert_eq!(rig.hear("DBIRTH a", 1, &fan(-1)), ["+ a, -1, _", "+ a, _, true"]);
    assert_eq!(rig.requests(5000), 0);
    let loss = "! node plant/edge: no birth came to name 1 of its values, which are lost";
    assert_eq!(rig.expire(60), [loss]);
}

#[test]
fn a_missed_number_is_reported_and_a_wrap_is_none() {
    let rig = Rig::fans(false).born();
    for seq in (2..=255).chain([0]) {
        assert_eq!(rig.hear("NDATA", seq, &[]), NOTHING);
    }
    assert_eq!(rig.requests(0), 0);
    let gap = "! node plant/edge: message 2 came where 1 was due, so some may be lost";
    assert_eq!(rig.hear("DDATA a", 2, &[aliased(1, int(7))]), ["+ a, 7, _", gap]);
    assert_eq!(rig.requests(0), 1);
}

#[test]
fn after_a_restart_a_death_still_removes_rows_and_a_birth_is_no_event() {
    let census = Rig::fans(false).born().0.nodes.lock().take_census().unwrap();
    let [rows, events] = [false, true].map(Rig::fans);
    for rig in [&rows, &events] {
        rig.0.nodes.lock().restore(census.clone());
        rig.0.subscribed();
        assert_eq!(rig.requests(0), 1);
    }
    assert_eq!(rows.hear("NDEATH", 0, &session(7)), ["- a, _, _"]);
    rows.0.subscribed();
    assert_eq!(rows.requests(0), 1);
    events.hear("NBIRTH", 0, &session(7));
    assert_eq!(events.hear("DBIRTH a", 1, &fan(100)), NOTHING);
}

#[test]
fn each_type_of_metric_has_its_value() {
    let columns = [("metric", Text), ("value", Float), ("text", Text)];
    let rig = Rig::new(&table(&columns), &[("topic", "spBv1.0/#")]);
    let float = [vec![12 << 3 | 5], 21.3_f32.to_le_bytes().into()].concat();
    let bad = nested(9, [nested(1, "Quality"), nested(2, number(3, 0))].concat());
    let member = declared("speed", 0, 2, int(-5));
    for (datatype, value, row) in [
        (1, number(10, 0xFF), "m, -1, -1"),
        (1, int(-128), "m, -128, -128"),
        (2, number(10, 0x8000), "m, -32768, -32768"),
        (4, number(11, -2_i64 as u64), "m, -2, -2"),
        (7, int(-1), "m, 4294967295, 4294967295"),
        (7, number(11, 7), "m, 7, 7"),
        (9, float, "m, 21.3, 21.3"),
        (11, number(14, 1), "m, 1, true"),
        (12, nested(15, "open"), "m, NULL, open"),
        (13, number(11, 1500), "m, NULL, 1970-01-01T00:00:01.5Z"),
        (3, [bad, int(1)].concat(), "m, NULL, NULL"),
        (22, nested(16, [1, 2]), "m, NULL, NULL"),
        (19, nested(18, member), "m/speed, -5, -5"),
    ] {
        let birth = [session(0), vec![declared("m", 1, datatype, value)]].concat();
        assert_eq!(rig.hear("NBIRTH", 0, &birth).last(), Some(&format!("+ {row}")));
    }
    let change = nested(18, nested(2, [nested(1, "speed"), int(-6)].concat()));
    assert_eq!(rig.hear("NDATA", 1, &[aliased(1, change)]), ["+ m/speed, -6, -6"]);
}

#[test]
fn a_metric_has_its_own_time_or_its_message_s() {
    let columns = [("metric", Text), ("timestamp", Timestamp), ("historical", Boolean)];
    let rig = Rig::new(&stream(&columns), &[("topic", "spBv1.0/plant/NDATA/+")]);
    let old = declared("b", 2, 3, [number(3, 2000), number(5, 1), int(0)].concat());
    let rows = ["+ a, 2030-03-17T17:46:40Z, false", "+ b, 1970-01-01T00:00:02Z, true"];
    assert_eq!(rig.hear("NDATA", 0, &[declared("a", 1, 3, int(0)), old]), rows);
}

#[test]
fn what_cannot_be_read_is_named() {
    let rig = Rig::fans(false).born();
    let deep = (0..20).fold(Vec::new(), |inner, _| nested(2, nested(18, inner)));
    for (metrics, words) in [
        (b"{\"rpm\": 1}".to_vec(), "it is not Sparkplug B"),
        (nested(4, "SPBV1.0_COMPRESSED"), "it is compressed"),
        (nested(2, []).repeat(100_001), "over 100000 metrics"),
        (deep, "too deep"),
        (declared("rpm", 1, 12, nested(15, "fast")), "`rpm`: `fast` is not an INTEGER"),
    ] {
        let lines = rig.hear("DDATA a", 2, &[metrics]);
        assert!(lines.last().unwrap().contains(words), "{lines:?}");
    }
}

#[test]
fn mistakes_in_a_statement_are_named() {
    let (device, rpm) = (("device", Text), ("rpm", Integer));
    for (schema, topic, words) in [
        (stream(&[rpm]), "plant/#", "expected spBv1.0/GROUP/+/NODE/DEVICE"),
        (stream(&[rpm]), "spBv1.0/plant/DBIRTH/+/+", "expected spBv1.0/"),
        (stream(&[device]), DEVICES, "add a column for each metric"),
        (stream(&[("metric", Text), rpm]), "spBv1.0/#", "column `rpm`: beside `metric`"),
        (table(&[rpm, device]), DEVICES, "PRIMARY KEY"),
        (table(&[device, ("metric", Text)]), DEVICES, "PRIMARY KEY"),
    ] {
        let refusal = configure(&[("topic", topic)], |it| Sparkplug::new(&schema, it)).err();
        assert!(refusal.as_ref().is_some_and(|it| it.contains(words)), "{refusal:?}");
    }
}
