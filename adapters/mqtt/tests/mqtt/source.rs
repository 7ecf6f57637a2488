use rumqttc::{Packet, Publish, QoS};
use transom_mqtt::Mqtt;
use transom_sdk::Adapter;
use transom_sdk::testing::{configure, stream, table};

use crate::puppet::Puppet;
use crate::rig::{COLUMNS, Rig};

#[tokio::test]
async fn topic_levels_fill_columns_and_a_bad_message_stops_nothing() {
    let rig = Rig::new();
    let source = rig.listen(&stream(COLUMNS), "z/+/{id#}").await;
    rig.publish("z/x/status", "online", false).await;
    assert!(source.heard.next().await.starts_with("! z/x/status: message refused: payload is not"));
    rig.send("z/x/floor2/room", 1).await;
    source.expect(&["+ floor2/room, 1"]).await;
}

#[tokio::test]
async fn overlapping_sources_each_hear_a_message_once() {
    let rig = Rig::new();
    let schema = stream(COLUMNS);
    let left = rig.listen(&schema, "a/{id}/c").await;
    let right = rig.listen(&schema, "a/b/{id}").await;
    let twin = rig.listen(&schema, "a/b/{id}").await;
    for (topic, v) in [("a/b/c", 1), ("a/x/y", 2), ("a/b/c", 1), ("a/b/c", 3)] {
        rig.send(topic, v).await;
    }
    left.expect(&["+ b, 1", "+ b, 1", "+ b, 3"]).await;
    right.expect(&["+ c, 1", "+ c, 1", "+ c, 3"]).await;
    drop((left, right));
    rig.send("a/b/d", 4).await;
    twin.expect(&["+ c, 1", "+ c, 1", "+ c, 3", "+ d, 4"]).await;
}

#[tokio::test]
async fn retained_messages_fill_only_tables_that_have_nothing_newer() {
    let rig = Rig::new();
    rig.publish("s/a", r#"{"v":1}"#, true).await;
    let events = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let first = rig.start(&table(COLUMNS), &[("topic", "s/{id}")]);
    let mut lines = [first.heard.next().await, first.heard.next().await];
    lines.sort();
    assert_eq!(lines, ["+ a, 1", "ready"]);
    rig.send("s/a", 2).await;
    first.expect(&["+ a, 2"]).await;

    let later = rig.start(&table(COLUMNS), &[("topic", "s/{id}")]);
    assert!([later.heard.next().await, later.heard.next().await].contains(&"+ a, 1".into()));
    rig.publish("s/a", "", true).await;
    rig.send("s/b", 3).await;
    first.expect(&["- a, _", "+ b, 3"]).await;
    events.expect(&["+ a, 2", "+ b, 3"]).await;
}

#[tokio::test]
async fn a_large_message_is_read_and_an_oversized_one_is_reported() {
    let rig = Rig::local();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let padded = |size| format!(r#"{{"v":1,"padding":"{}"}}"#, "x".repeat(size));
    rig.publish("s/large", &padded(2 << 20), false).await;
    source.expect(&["+ large, 1"]).await;
    rig.publish("s/huge", &padded(18 << 20), false).await;
    source.expect(&["! dropped a message on s/huge: it is larger than 16 MiB"]).await;
    rig.send("s/small", 2).await;
    source.expect(&["+ small, 2"]).await;
}

#[tokio::test]
async fn an_oversized_message_from_another_broker_is_skipped() {
    let (rig, puppet) = (Rig::new(), Puppet::new().await);
    let source = rig.start(&stream(COLUMNS), &[("url", &puppet.url), ("topic", "s/{id}")]);
    let (mut talk, _) = puppet.admit(false).await;
    talk.grant("s/+").await;
    talk.say(Packet::Publish(Publish::new("s/huge", QoS::AtMostOnce, vec![0; 18 << 20]))).await;
    talk.publish(1, QoS::AtLeastOnce, false).await;
    let mut missing = vec!["! dropped a message on s/huge: it is larger than 16 MiB", "+ a, 1"];
    while !missing.is_empty() {
        let line = source.heard.next().await;
        assert!(line == "ready" || missing.contains(&&*line), "{line}");
        missing.retain(|it| *it != line);
    }
}

#[test]
fn mistakes_are_refused_without_a_broker() {
    let check = |given: &[_]| {
        configure(given, |options| Mqtt::default().source(&stream(COLUMNS), options)).map(drop)
    };
    assert_eq!(check(&["topic", "url", "password", "ca", "qos"].map(|it| (it, "unread:"))), Ok(()));
    for (mistake, expected) in [
        (("topic", "s/{di}"), "has no column `di`; did you mean `id`?"),
        (("topic", "s/x{id}"), "must be a whole level"),
        (("topic", "#/s"), "must come last"),
        (("url", "http://me:hunter2@host"), "a broker's URL is mqtt://"),
        (("password", "hunter2"), "missing option `user`"),
        (("topik", "s"), "unknown option `topik`; did you mean `topic`?"),
    ] {
        let error = check(&[mistake]).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
