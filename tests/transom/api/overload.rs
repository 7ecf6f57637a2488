//! One user's excess harms no other.

use std::process::Stdio;

use axum::http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::operations::metric;
use crate::support::{Gateway, client, until, within};

fn numbers(count: usize) -> serde_json::Value {
    (0..count).map(|n| json!({ "n": n })).collect()
}

#[tokio::test]
async fn a_runaway_join_stops_whether_or_not_its_pairs_match() {
    let query = |name, body| format!("CREATE QUERY {name} WITH (max_state = '1 MB') AS {body};");
    let rules = [
        "CREATE TABLE t (n INTEGER); CREATE STREAM s (n INTEGER);".to_owned(),
        query("all_pairs", "SELECT a.n + b.n AS n FROM t a, t b"),
        query("no_pairs", "SELECT a.n FROM t a, t b WHERE a.n + b.n < 0"),
        query("no_events", "SELECT s.n FROM s, t WHERE s.n + t.n < 0"),
        query("modest", "SELECT count(*) AS n FROM t"),
    ];
    let gateway = Gateway::start(&rules.concat()).await;
    gateway.insert("t", numbers(1000)).await;
    gateway.insert("s", numbers(1000)).await;
    until("all but the modest query to fail", async || {
        let running = gateway.sql("SELECT name FROM sys.queries WHERE state <> 'failed'").await;
        running == json!([{ "name": "modest" }])
    })
    .await;
    assert_eq!(gateway.rows("modest").await, json!([{ "n": 1000 }]));
}

#[tokio::test]
async fn a_hung_sink_holds_up_no_other() {
    let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&format!(
        "CREATE STREAM s (n INTEGER);
        CREATE SINK hung FROM s USING http WITH (url = 'http://{}', timeout = '1 hour');
        CREATE SINK log FROM s USING file WITH (path = 'log.csv');",
        hung.local_addr().unwrap()
    ))
    .await;
    gateway.insert("s", numbers(1000)).await;
    metric(&gateway, r#"sink_rows_total{sink="log",outcome="written"} 1000"#).await;
    metric(&gateway, r#"sink_backlog_rows{sink="hung"} 1000"#).await;
    let log = std::fs::read_to_string(gateway.folder.path().join("log.csv")).unwrap();
    assert!(log.lines().skip(1).eq((0..1000).map(|n| n.to_string())));
}

#[tokio::test]
async fn a_file_sink_rides_out_an_outage_in_order() {
    let rules = "CREATE STREAM s (n INTEGER);
        CREATE SINK log FROM s USING file WITH (path = 'disk/log.csv');";
    let gateway = Gateway::start(rules).await;
    let disk = gateway.folder.path().join("disk");
    std::fs::write(&disk, "a file where the folder should be").unwrap();
    gateway.insert("s", numbers(3)).await;
    metric(&gateway, r#"sink_up{sink="log"} 0"#).await;
    gateway.process.stderr.after("cannot write `disk/log.csv`").await;

    std::fs::remove_file(&disk).unwrap();
    metric(&gateway, r#"sink_up{sink="log"} 1"#).await;
    metric(&gateway, r#"sink_backlog_rows{sink="log"} 0"#).await;
    assert_eq!(std::fs::read_to_string(disk.join("log.csv")).unwrap(), "n\n0\n1\n2\n");
}

/// The first rows meet an outage that outlasts a round of probing, and two rows always crash it.
#[tokio::test]
async fn a_row_that_crashes_a_webhook_is_told_from_an_outage_with_the_same_status() {
    let (taken, mut bodies) = mpsc::unbounded_channel();
    let requests = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let hook = async move |body: String| {
        let is_down = requests.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 12;
        if is_down || body.starts_with("poison") {
            return StatusCode::INTERNAL_SERVER_ERROR;
        }
        taken.send(body).map_or(StatusCode::GONE, |()| StatusCode::OK)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rules = format!(
        "CREATE STREAM s (word TEXT);
        CREATE SINK out FROM s USING http WITH (url = 'http://{}', payload = '{{word}}');",
        listener.local_addr().unwrap()
    );
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(hook)).into_future());
    let gateway = Gateway::start(&rules).await;
    let rows = "word\npoison 1\npoison 2\nfirst\nsecond\nthird";
    Gateway::success(gateway.post("/v1/tables/s/rows", rows)).await;
    for word in ["first", "second", "third"] {
        assert_eq!(within("the webhook", bodies.recv()).await.unwrap(), word);
    }
    metric(&gateway, r#"sink_rows_total{sink="out",outcome="refused"} 2"#).await;
}

#[tokio::test]
async fn idle_and_stalled_clients_lock_out_neither_health_nor_an_alarm() {
    let gateway = Gateway::start("CREATE STREAM s (n INTEGER)").await;
    let stalled =
        "POST /v1/tables/s/rows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{";
    let mut alarms = gateway.watch("s").await;
    for said in ["", "GET /heal", stalled] {
        let mut open = Vec::new();
        for _ in 0..600 {
            let mut stream = TcpStream::connect(&gateway.url["http://".len()..]).await.unwrap();
            stream.write_all(said.as_bytes()).await.unwrap();
            open.push(stream);
        }
        let closed = within("the oldest to be closed", open[0].read(&mut [0])).await;
        assert_eq!(closed.unwrap_or(0), 0);
        Gateway::success(client().get(format!("{}/healthz", gateway.url))).await;
        let alarm = client().post(format!("{}/v1/tables/s/rows", gateway.url)).body("n\n7");
        Gateway::success(alarm).await;
        assert_eq!(alarms.row("+").await, json!({ "n": 7 }));
    }
    gateway.process.stderr.after("idle connections are closed to make room").await;
}

#[tokio::test]
async fn a_query_whose_state_is_watched_is_still_stopped_and_the_gateway_is_then_not_ready() {
    let gateway = Gateway::start(
        "CREATE STREAM s (n INTEGER);
        CREATE QUERY Hoard WITH (max_state = '20 kB') AS SELECT min(n) FROM s [RANGE 1 HOUR];",
    )
    .await;
    Gateway::success(gateway.get("/readyz")).await;
    for first in (0..5000).step_by(50) {
        gateway.insert("s", (first..first + 50).map(|n| json!({ "n": n })).collect()).await;
        gateway.get("/metrics").send().await.unwrap().error_for_status().unwrap();
    }
    let (status, problem) = Gateway::answer(gateway.get("/readyz")).await;
    assert_eq!((status, &problem["detail"]), (503, &json!("failed queries: Hoard")));
    Gateway::success(gateway.get("/healthz")).await;
    gateway.sql("DROP QUERY hoard").await;
    Gateway::success(gateway.get("/readyz")).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_limit_on_open_files_is_raised() {
    let folder = crate::support::folder(&[("rules.sql", "")]);
    let run = "ulimit -Sn 256; ulimit -Hn 1000; exec \"$0\" run rules.sql --listen=127.0.0.1:0 --mdns=off";
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", run, env!("CARGO_BIN_EXE_transom")]).current_dir(&folder).kill_on_drop(true);
    shell.env("XDG_STATE_HOME", folder.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let process = crate::support::Process::start(&mut shell);
    process.stderr.after("ready").await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.id())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().collect::<Vec<_>>(), ["1000", "1000", "files"]);
}

#[tokio::test]
async fn a_body_that_would_fill_the_memory_is_refused_whole() {
    let columns: Vec<_> = (0..200).map(|n| format!("c{n} JSON")).collect();
    let gateway = Gateway::start(&format!("CREATE TABLE t ({})", columns.join(", "))).await;
    for body in [
        "{}\n".repeat(10_000),
        format!("c0\n{}", "1\n".repeat(10_000)),
        format!("{{\"c0\":[{}0]}}", "[],".repeat(300_000)),
    ] {
        let (status, problem) = Gateway::answer(gateway.post("/v1/tables/t/rows", body)).await;
        assert_eq!(status, 413, "{problem}");
    }
    let script = format!("INSERT INTO t (c0) VALUES ('1'){}", ";".repeat(100_001));
    let (_, problem) = Gateway::answer(gateway.post("/v1/sql", script)).await;
    assert!(problem["detail"].as_str().unwrap().starts_with("this request is too large"));
    assert_eq!(gateway.rows("t").await, json!([]));
}
