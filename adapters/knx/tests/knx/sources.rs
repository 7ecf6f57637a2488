use std::time::{Duration, Instant};

use transom_devices::KnxQuirk;
use transom_knx::Knx;
use transom_sdk::Adapter;
use transom_sdk::Type::{Boolean, Float, Integer, Text};
use transom_sdk::conformance::Kit;
use transom_sdk::testing::{configure, stream, table};

use crate::rig::{Rig, Running, switch};

#[tokio::test]
async fn a_stream_takes_the_writes_of_others_and_reads_nothing() {
    let rig = Rig::tunnelling(&[]);
    let schema = stream(&[("celsius", Float), ("lit", Boolean), ("sender", Text)]);
    let places = [("celsius.at", "17/2/3 9.001 null -320"), ("lit.at", "1/1/1 1.001")];
    let source = rig.start(&schema, &places);
    source.expect(&["ready"]).await;
    switch(&rig.lamp("1/1/1 1.001"), true).await.unwrap();
    rig.router.write([17, 2, 3], &[0x40, 0x0C, 0x00]).await;
    for data in [[0x80, 0x0C, 0x33], [0x80, 0x7F, 0xFF], [0x80, 0xA0, 0x30]] {
        rig.router.write([17, 2, 3], &data).await;
    }
    source.expect(&["+ 21.5, _, 1.1.7", "+ NULL, _, 1.1.7", "+ NULL, _, 1.1.7"]).await;
    assert_eq!(rig.router.take_telegrams(), ["write 1/1/1 81"]);
}

#[tokio::test]
async fn a_telegram_of_the_wrong_size_is_reported_once_and_is_no_event() {
    let rig = Rig::tunnelling(&[]);
    let source = rig.button();
    source.expect(&["ready"]).await;
    rig.router.write([2, 0, 1], &[0x80, 1]).await;
    rig.router.write([2, 0, 1], &[0x80, 1]).await;
    rig.router.press().await;
    let problem = "! 2/0/1 from 1.1.7: it has 1 byte, and type 1.001 has up to 6 bits";
    source.expect(&[problem, "+ true"]).await;
}

#[tokio::test]
async fn a_table_reads_its_state_addresses_and_follows_them() {
    let rig = Rig::tunnelling(&[]);
    let schema = table(&[("room", Text), ("lit", Boolean), ("celsius", Integer)]);
    let places = [
        ("lit.Hall.at", "1/1/1 1.001 state 1/1/2"),
        ("celsius.Hall.at", "17/2/3 9.001"),
        ("celsius.Roof.at", "17/2/4 9.001"),
        ("lit.Roof.at", "20/0/1 1.001"),
    ];
    let source = rig.start(&schema, &places);
    source.expect_rows(&["+ Hall, false, _", "+ Hall, _, 22", "+ Roof, _, NULL"]).await;
    let silence = "! nothing answers for 20/0/1; only an object with its read flag set does";
    source.expect_rows(&[silence]).await;
    let reads = ["read 1/1/2", "read 17/2/3", "read 17/2/4", "read 20/0/1", "read 20/0/1"];
    assert_eq!(rig.router.take_telegrams(), reads);

    switch(&rig.lamp("1/1/1 1.001"), true).await.unwrap();
    switch(&rig.lamp("20/0/1 1.001"), true).await.unwrap();
    source.expect_rows(&["+ Hall, true, _", "+ Roof, true, _"]).await;
}

#[tokio::test]
async fn an_address_that_falls_silent_later_is_reported() {
    let rig = Rig::tunnelling(&[]);
    let schema = table(&[("room", Text), ("celsius", Integer)]);
    let source = rig.start(&schema, &[("celsius.Hall.at", "17/2/3 9.001"), ("every", "1 second")]);
    source.expect(&["+ Hall, 22", "ready"]).await;
    rig.router.set_quirks(&[KnxQuirk::NoBus]);
    source.expect_problem("nothing answers for 17/2/3").await;
}

#[tokio::test]
async fn a_list_of_points_has_a_row_for_each() {
    let rig = Rig::tunnelling(&[]);
    let schema = table(&[("address", Text), ("name", Text), ("value", Float), ("text", Text)]);
    let points = "\n 1/1/2 1.011 Hall  lamp\r\n\n 4/1 20.102\n 4/0/2 10.001 Clock";
    let source = rig.start(&schema, &[("points", points), ("read", "false")]);
    source.expect(&["ready"]).await;
    rig.router.write([1, 1, 2], &[0x81]).await;
    rig.router.write([4, 0, 1], &[0x40, 1]).await;
    rig.router.write([4, 0, 2], &[0x80, 7, 30, 0]).await;
    let rows = [
        "+ 1/1/2, Hall lamp, 1, true",
        "+ 4/0/1, 4/0/1, 1, comfort",
        "+ 4/0/2, Clock, _, 07:30:00",
    ];
    source.expect(&rows).await;
    assert!(rig.router.take_telegrams().is_empty());
}

#[tokio::test]
async fn first_values_are_read_slowly_and_behind_commands() {
    let rig = Rig::tunnelling(&[]);
    let points: String = (0..=255).map(|n| format!("3/0/{n} 7.001\n")).collect();
    let began = Instant::now();
    let source =
        rig.start(&table(&[("address", Text), ("value", Integer)]), &[("points", &points)]);
    source.expect_rows(&["+ 3/0/0, 0", "+ 3/0/1, 1", "+ 3/0/2, 2", "+ 3/0/3, 3"]).await;
    assert!(began.elapsed() >= Duration::from_millis(600));
    switch(&rig.lamp("1/1/1 1.001"), true).await.unwrap();
    assert!(rig.router.take_telegrams().len() < 256);
}

#[tokio::test]
async fn a_table_is_read_again_after_a_reboot() {
    let rig = Rig::tunnelling(&[]);
    let source = rig.start(&table(&[("id", Text), ("c", Float)]), &[("c.at", "17/2/3 9.001")]);
    source.expect_rows(&["+ t, 21.5"]).await;
    rig.router.faults().reboot().await;
    let forgotten = "the interface has forgotten the tunnel, as after a restart";
    source.expect_rows(&[&format!("! knx://{}: {forgotten}", rig.router.address())]).await;
    source.expect_rows(&["+ t, 21.5"]).await;
}

#[tokio::test]
async fn an_edit_loses_no_telegram() {
    let rig = Rig::tunnelling(&[]);
    let (mut old, witness) = (rig.button(), rig.lamp("1/1/1 1.001"));
    old.expect(&["ready"]).await;
    old.heard.set_behind(true);
    // The first is under way when its source goes, and the gateway sees to that one.
    rig.router.write([2, 0, 1], &[0x80]).await;
    rig.router.press().await;
    switch(&witness, true).await.unwrap();
    let new = rig.source(&stream(&[("n", Integer)]), &[("n.at", "2/0/1 1.001")]).unwrap();
    old.task.shutdown().await;
    Running::source(new).expect_rows(&["+ 1"]).await;
}

#[tokio::test]
async fn data_secure_is_named_and_never_decoded() {
    let rig = Rig::tunnelling(&[KnxQuirk::DataSecure]);
    let source = rig.button();
    source.expect(&["ready"]).await;
    rig.router.press().await;
    source.expect_problem("2/0/1 from 1.1.7: it is encrypted by KNX Data Secure").await;
    let refusal = switch(&rig.lamp("2/0/1 1.001"), true).await.unwrap_err();
    assert!(refusal.to_string().contains("KNX Data Secure"), "{refusal}");
    assert!(rig.router.take_telegrams().is_empty());
}

#[test]
fn mistakes_are_named() {
    let (events, rows) = (stream(&[("c", Float)]), table(&[("name", Text), ("value", Float)]));
    let (url, at) = (("url", "knx://192.0.2.1"), ("c.at", "1/2/3 9.001"));
    for (schema, given, words) in [
        (&events, &[url][..], "missing option `c.at`"),
        (&events, &[url, ("c.at", "1/2/3")], "a telegram has no type"),
        (&events, &[url, ("c.at", "32/0/0 9.001")], "not a group address"),
        (&events, &[url, ("c.at", "1/2/3 5")], "leaves the scale open"),
        (&events, &[url, ("c.at", "1/2/3 16.001")], "type 16.001 is TEXT, not FLOAT"),
        (&events, &[url, ("c.at", "1/2/3 251.600")], "type 251 is not supported"),
        (&events, &[url, at, ("every", "1 minute")], "only a table reads"),
        (&events, &[url, at, ("interface", "eth0")], "it is for routing"),
        (&events, &[url, at, ("keyring", "x")], "KNX Secure is not supported"),
        (&events, &[("url", "knxs://192.0.2.1"), at], "KNX IP Secure is not supported"),
        (&events, &[("url", "192.0.2.1"), at], "expected knx://HOST"),
        (&events, &[url, ("points", "1/2/3 9.001")], "with `points`, columns are"),
        (&rows, &[url, ("points", "1/2/3 9.001\n1/2/4")], "point 2: a telegram has no type"),
        (&rows, &[url, ("points", "1/2/3 9 a\n1/2/4 9 a")], "`a` is there twice"),
        (&table(&[("c", Float)]), &[url, at], "a table needs one PRIMARY KEY"),
    ] {
        let refusal = configure(given, |it| Knx::default().source(schema, it)).err().unwrap();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn a_source_conforms() {
    let rig = Rig::tunnelling(&[]);
    let source = rig.source(&stream(&[("on", Boolean)]), &[("on.at", "2/0/1 1.001")]).unwrap();
    let prompt = async || rig.router.press().await;
    Kit::new(rig.router.faults()).source(source, prompt, "+ true").await.unwrap();
}
