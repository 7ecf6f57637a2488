use std::time::Duration;

use transom_mqtt::Broker;
use transom_sdk::SinkError;
use transom_sdk::testing::{change, stream};

use crate::rig::{COLUMNS, Rig};

#[test]
fn a_taken_port_is_an_error_until_its_broker_is_dropped() {
    let first = Broker::start("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = first.address();
    let error = Broker::start(address).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot start a broker on {address}: ")), "{error}");
    drop(first);
    assert_eq!(Broker::start(address).unwrap().url(), format!("mqtt://{address}"));
}

#[tokio::test]
async fn sources_and_sinks_come_back_when_the_broker_does() {
    let mut rig = Rig::new();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut sink = rig.sink(&stream(COLUMNS), &[("topic", "s/{id}")]);
    let row = change(&["a".into(), 1.into()], false);

    let address = rig.broker.take().unwrap().address();
    // The first is written before the loss is known, and the second after.
    for _ in 0..2 {
        assert!(matches!(sink.write(&rig.host, &row).await, Err(SinkError::Away(_))));
    }
    assert!(source.heard.next().await.contains(&format!("the MQTT broker at {address}")));

    rig.broker = Some(Broker::start(address).unwrap());
    let mut line = source.heard.next().await;
    while line.starts_with('!') {
        line = source.heard.next().await;
    }
    assert_eq!(line, "ready");
    sink.write(&rig.host, &row).await.unwrap();
    rig.send("s/b", 2).await;
    source.expect(&["+ a, 1", "+ b, 2"]).await;
}

#[tokio::test]
async fn sinks_go_on_while_the_gateway_is_behind_and_nothing_is_lost() {
    let rig = Rig::new();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut sink = rig.sink(&stream(COLUMNS), &[("topic", "s/{id}")]);
    source.heard.set_behind(true);
    for v in 0..1000 {
        let row = change(&["a".into(), v.into()], false);
        let write = tokio::time::timeout(Duration::from_secs(30), sink.write(&rig.host, &row));
        assert_eq!(write.await, Ok(Ok(())));
    }
    source.heard.set_behind(false);
    for v in 0..1000 {
        source.expect(&[&format!("+ a, {v}")]).await;
    }
}

#[tokio::test]
async fn what_overflows_the_inbox_is_counted() {
    let rig = Rig::new();
    let stalled = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let other = rig.listen(&stream(COLUMNS), "t/{id}").await;
    stalled.heard.set_behind(true);
    let payload = format!(r#"{{"v":1}}{}"#, " ".repeat(12 << 20));
    for topic in ["s/a", "s/b", "t/c"] {
        rig.publish(topic, &payload, false).await;
    }
    other.expect(&["! dropped a message on t/c: the gateway is 32 MiB of messages behind"]).await;
    stalled.heard.set_behind(false);
    stalled.expect(&["+ a, 1", "+ b, 1"]).await;
}
