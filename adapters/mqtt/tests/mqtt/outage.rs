use std::time::Duration;

use transom_sdk::SinkError;
use transom_sdk::testing::{change, stream};

use crate::rig::{Broker, COLUMNS, Rig, open};

#[tokio::test]
async fn sources_and_sinks_come_back_when_the_broker_does() {
    let mut rig = Rig::new();
    let source = rig.listen(&stream(COLUMNS), "s/{id}").await;
    let mut sink = rig.sink(&stream(COLUMNS), &[("topic", "s/{id}")]);
    let row = change(&["a".into(), 1.into()], false);

    let address = rig.broker.take().unwrap().address();
    // The loss may not be known yet, and then the row is queued.
    let is_queued = sink.write(&rig.host, &row).await.is_ok();
    assert!(!is_queued || sink.flush().await.is_err());
    assert!(matches!(sink.write(&rig.host, &row).await, Err(SinkError::Away(_))));
    assert!(source.heard.next().await.contains(&format!("the MQTT broker at {address}")));

    rig.broker = Some(Broker::start(open(address)).unwrap());
    source.expect_after_problems("ready").await;
    let later = change(&["b".into(), 2.into()], false);
    while sink.write(&rig.host, &later).await.is_err() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    sink.flush().await.unwrap();
    let line = source.heard.next().await;
    assert_eq!(if line == "+ a, 1" { source.heard.next().await } else { line }, "+ b, 2");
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
async fn what_overflows_the_inbox_at_qos_0_is_counted() {
    let rig = Rig::new();
    let start = |topic| rig.start(&stream(COLUMNS), &[("topic", topic), ("qos", "0")]);
    let (stalled, other) = (start("s/{id}"), start("t/{id}"));
    stalled.expect(&["ready"]).await;
    other.expect(&["ready"]).await;
    stalled.heard.set_behind(true);
    let payload = format!(r#"{{"v":1}}{}"#, " ".repeat(12 << 20));
    for topic in ["s/a", "s/b", "t/c"] {
        rig.publish(topic, &payload, false).await;
    }
    other.expect(&["! dropped a message on t/c: the gateway is 32 MiB of messages behind"]).await;
    stalled.heard.set_behind(false);
    stalled.expect(&["+ a, 1", "+ b, 1"]).await;
}

#[tokio::test]
async fn at_qos_1_the_broker_is_made_to_wait_instead() {
    let rig = Rig::new();
    let stalled = rig.listen(&stream(COLUMNS), "s/{id}").await;
    stalled.heard.set_behind(true);
    let payload = format!(r#"{{"v":1}}{}"#, " ".repeat(12 << 20));
    for topic in ["s/a", "s/b", "s/c"] {
        rig.publish(topic, &payload, false).await;
    }
    rig.send("s/d", 2).await;
    stalled.heard.set_behind(false);
    stalled.expect(&["+ a, 1", "+ b, 1", "+ c, 1", "+ d, 2"]).await;
}
