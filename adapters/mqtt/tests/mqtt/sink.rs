use transom_sdk::testing::{change, stream, table};
use transom_sdk::{SinkError, Value};

use crate::rig::{COLUMNS, Rig};

#[tokio::test]
async fn a_value_stays_one_level_of_the_topic() {
    let rig = Rig::new();
    let all = rig.listen_to_all().await;
    for qos in ["0", "1", "2"] {
        let mut sink = rig.sink(&stream(COLUMNS), &[("topic", "{id}/set"), ("qos", qos)]);
        sink.write(&rig.host, &change(&["$a/#+\n".into(), 1.into()], false)).await.unwrap();
        all.expect(&[r#"+ %24a%2F%23%2B%0A/set, {"id":"$a/#+\n","v":1}"#]).await;
        let too_long = change(&["x".repeat(70_000).into(), Value::Null], false);
        assert!(matches!(sink.write(&rig.host, &too_long).await, Err(SinkError::Refused(_))));
    }
}

#[tokio::test]
async fn a_retained_table_is_mirrored_rows_that_left_included() {
    let rig = Rig::new();
    let mut sink = rig.sink(&table(COLUMNS), &[("topic", "s/{id}"), ("retain", "true")]);
    for (id, is_deletion) in [("gone", false), ("kept", false), ("gone", true)] {
        sink.write(&rig.host, &change(&[id.into(), 1.into()], is_deletion)).await.unwrap();
    }
    sink.flush().await.unwrap();
    let mirror = rig.start(&table(COLUMNS), &[("topic", "s/{id}")]);
    assert!([mirror.heard.next().await, mirror.heard.next().await].contains(&"+ kept, 1".into()));
    rig.send("s/last", 2).await;
    mirror.expect(&["+ last, 2"]).await;
}

#[tokio::test]
async fn what_was_written_goes_out_after_the_sink_is_dropped() {
    let (rig, other_gateway) = (Rig::new(), Rig::new());
    let all = rig.listen_to_all().await;
    let url = rig.broker.as_ref().unwrap().url();
    let given = [("url", &*url), ("topic", "s"), ("payload", "{v}"), ("qos", "0")];
    let mut sink = other_gateway.sink(&stream(COLUMNS), &given);
    for v in 0..500 {
        sink.write(&other_gateway.host, &change(&[Value::Null, v.into()], false)).await.unwrap();
    }
    drop(sink);
    for v in 0..500 {
        all.expect(&[&format!("+ s, {v}")]).await;
    }
}
