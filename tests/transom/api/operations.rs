//! What operators read: logs and metrics.

use serde_json::Value;

use crate::support::{Process, folder, transom};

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
