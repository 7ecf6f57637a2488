//! What operators read: logs and metrics.

use serde_json::Value;

use crate::support::{Gateway, Mqtt, Process, folder, transom, within};

async fn metrics(gateway: &Gateway) -> String {
    gateway.get("/metrics").send().await.unwrap().text().await.unwrap()
}

/// Waits until the metrics have this line, less its prefix.
pub async fn metric(gateway: &Gateway, sample: &str) {
    let line = format!("\ntransom_{sample}\n");
    within(sample, async { while !metrics(gateway).await.contains(&line) {} }).await;
}

#[tokio::test]
async fn metrics_follow_each_source_query_device_and_sink_until_it_is_dropped() {
    let gateway = Gateway::start(
        "CREATE STREAM Air (co2 INTEGER) USING mqtt WITH (topic = 'air');
        CREATE QUERY ratio AS SELECT 1000 / co2 AS r FROM air;
        CREATE SINK Log FROM ratio USING file WITH (path = 'log');
        CREATE SERVICE INTERFACE i { FUNCTION works() : (x TEXT) FUNCTION fails() : (x TEXT) };
        CREATE SERVICE Fan IMPLEMENTS i USING exec
          WITH (works.command = 'echo on', fails.command = '/no/such/program');",
    )
    .await;
    metric(&gateway, r#"source_rows_total{source="Air"} 0"#).await;
    let mut sensor = Mqtt::connect(&gateway.broker().await);
    for payload in ["{\"co2\":500}", "{\"co2\":0}", "{\"co2\":"] {
        sensor.publish("air", payload).await;
    }
    for call in ["CALL fan.works()", "CALL fan.works()", "CALL fan.fails()"] {
        Gateway::answer(gateway.post("/v1/sql", call)).await;
    }
    for sample in [
        r#"source_ready{source="Air"} 1"#,
        r#"source_rows_total{source="Air"} 2"#,
        r#"errors_total{source="Air"} 1"#,
        r#"query_up{query="ratio"} 1"#,
        r#"query_rows{query="ratio"} 2.0"#,
        r#"query_errors_total{query="ratio"} 1"#,
        r#"service_up{service="Fan"} 1"#,
        r#"service_calls_total{service="Fan",outcome="failed"} 1"#,
        r#"service_call_seconds_count{service="Fan"} 3"#,
        r#"sink_rows_total{sink="Log",outcome="written"} 2"#,
        r#"sink_backlog_rows{sink="Log"} 0"#,
        "store_up 1",
    ] {
        metric(&gateway, sample).await;
    }
    gateway.sql("DROP SINK log; DROP QUERY ratio; DROP STREAM air; DROP SERVICE fan").await;
    within("no labels", async { while metrics(&gateway).await.contains('{') {} }).await;
}

#[tokio::test]
async fn the_log_can_be_json_or_for_journald() {
    let folder = folder(&[("rules.sql", ""), ("run.toml", "log-format = 'json'")]);
    let log = async |flags: &[&str]| {
        let mut run = transom(&folder, &["run", "rules.sql", "--listen=127.0.0.1:0"]);
        let process = Process::start(run.arg("--config=run.toml").args(flags));
        process.stderr.after("ready").await;
        process.signal("TERM").await.stderr
    };
    let entries: Vec<Value> = log(&[]).await.lines().map(|line| line.parse().unwrap()).collect();
    let ready = entries.iter().find(|entry| entry["message"] == "ready").unwrap();
    assert!(ready["level"] == "INFO" && ready["timestamp"].is_string(), "{ready}");

    let for_journald = log(&["--log-format=journald"]).await;
    assert!(for_journald.contains("\n<6>ready\n"), "{for_journald}");
}
