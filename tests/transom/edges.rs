//! Sources, sinks and live watches while they are edited.

use std::cell::Cell;

use serde_json::json;

use crate::support::{Device, Gateway, Lines, Mqtt, folder, until};

const PRESSES: &str = "CREATE STREAM presses (n INTEGER);";

async fn reload(gateway: &Gateway, rules: &str, logged: &str) {
    std::fs::write(gateway.folder.path().join("rules.sql"), rules).unwrap();
    gateway.process.send("HUP").await;
    gateway.process.stderr.after(logged).await;
}

#[tokio::test]
async fn a_stream_that_is_edited_under_load_gets_each_message_once() {
    let create = |name: &str| {
        format!("CREATE STREAM {name} (n INTEGER) USING mqtt WITH (topic = 'p', retain = '1 day')")
    };
    let gateway = Gateway::start(&create("untouched")).await;
    gateway.sql(&create("pulse")).await;
    let (mut sensor, is_edited) = (Mqtt::connect(&gateway.broker().await), Cell::new(false));
    let publish = async {
        let mut sent = 0;
        while !is_edited.get() {
            sent += 1;
            sensor.publish("p", json!({ "n": sent }).to_string()).await;
        }
        sent
    };
    let edit = async {
        for days in 2..12 {
            gateway.sql(&format!("ALTER STREAM pulse SET (retain = '{days} days')")).await;
            gateway.sql("ALTER STREAM pulse ADD COLUMN note TEXT").await;
            gateway.sql("ALTER STREAM pulse RENAME TO beat").await;
            gateway.sql("ALTER STREAM beat DROP COLUMN note").await;
            gateway.sql("ALTER STREAM beat RENAME TO pulse").await;
        }
        is_edited.set(true);
    };
    let (sent, ()) = tokio::join!(publish, edit);

    for stream in ["pulse", "untouched"] {
        let last = format!("SELECT n FROM {stream} WHERE n = {sent}");
        until("the last message", async || gateway.sql(&last).await != json!([])).await;
        let counts = format!("SELECT count(*) AS heard, count(DISTINCT n) AS unlike FROM {stream}");
        assert_eq!(gateway.sql(&counts).await, json!([{ "heard": sent, "unlike": sent }]));
    }
}

#[tokio::test]
async fn a_program_runs_on_through_an_edit_that_leaves_its_columns_and_options_alone() {
    let rules = |days: u32| {
        format!(
            "CREATE STREAM presses (n INTEGER) USING program
             WITH (command = '/bin/sh presses.sh', retain = '{days} days')"
        )
    };
    let script = r#"echo '{"op":"emit","row":{"n":1}}'
        until [ -e go ]; do sleep 0.05; done
        echo '{"op":"emit","row":{"n":2}}'; cat >/dev/null"#;
    let files = folder(&[("rules.sql", &rules(1)), ("presses.sh", script)]);
    let gateway = Gateway::resume(files, |command| command).await;
    let mut presses = gateway.watch("presses").await;
    assert_eq!(presses.row("+").await, json!({ "n": 1 }));
    reload(&gateway, &rules(2), "replaced the stream `presses`").await;
    std::fs::write(gateway.folder.path().join("go"), "").unwrap();
    assert_eq!(presses.row("+").await, json!({ "n": 2 }));
}

#[tokio::test]
async fn a_sink_that_is_replaced_while_it_writes_a_row_does_not_write_it_again() {
    let (hook, gateway) = (Device::start().await, Gateway::start(PRESSES).await);
    let sink = |path: &str| {
        let url = format!("{}/{path}", hook.url);
        format!("CREATE OR REPLACE SINK out FROM presses USING http WITH (url = '{url}')")
    };
    gateway.sql(&sink("old")).await;
    hook.answers.send_replace(false);
    gateway.insert("presses", json!({ "n": 1 })).await;
    hook.until(1).await;
    gateway.sql(&sink("new")).await;
    hook.answers.send_replace(true);
    gateway.insert("presses", json!({ "n": 2 })).await;
    assert_eq!(hook.until(2).await, [1, 2]);
}

#[tokio::test]
async fn what_waited_for_a_removed_sink_is_reported_and_can_be_dropped() {
    let hook = Device::start().await;
    hook.is_up.send_replace(false);
    let sink = format!("CREATE SINK out FROM presses USING http WITH (url = '{}')", hook.url);
    let gateway = Gateway::start(&format!("{PRESSES} {sink}")).await;
    gateway.insert("presses", json!({ "n": 1 })).await;
    reload(&gateway, PRESSES, "out: rows that waited for it, and are set aside for 30 days: 1")
        .await;
    gateway.sql("DROP SINK out").await;

    let gateway = gateway.restart("KILL").await;
    hook.is_up.send_replace(true);
    gateway.sql(&sink).await;
    gateway.insert("presses", json!({ "n": 2 })).await;
    assert_eq!(hook.until(2).await, [2]);
}

#[tokio::test]
async fn a_live_watch_ends_when_what_it_reads_is_dropped() {
    let gateway = Gateway::start(PRESSES).await;
    gateway.sql("CREATE TABLE t (n INTEGER)").await;
    let mut live = Lines::of(gateway.post("/v1/live", "SELECT n FROM t")).await;
    gateway.sql("DROP TABLE t").await;
    assert_eq!(live.json().await, json!({ "error": "the table was dropped or replaced" }));
}

#[tokio::test]
async fn a_live_watch_says_whether_starting_it_again_could_repeat_an_action() {
    let bell = Device::start().await;
    let gateway = Gateway::start(&format!("{PRESSES} {}", bell.as_bell())).await;
    for (select, acts) in [
        ("SELECT n FROM rung", "false"),
        ("SELECT b.ok FROM presses p, bells b WHERE b.n = p.n", "true"),
    ] {
        let response = gateway.post("/v1/live", select).send().await.unwrap();
        assert_eq!(response.headers()["transom-acts"], acts, "{select}");
    }
}
