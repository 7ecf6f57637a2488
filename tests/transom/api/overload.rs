//! One user's excess harms no other.

use axum::http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::operations::metric;
use crate::support::{Gateway, within};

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
    let running = gateway.sql("SELECT name FROM sys.queries WHERE state <> 'failed'").await;
    assert_eq!(running, json!([{ "name": "modest" }]));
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
        let is_down = requests.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 6 + 4;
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
async fn a_connection_too_many_is_closed_at_once_and_the_others_are_served() {
    let gateway = Gateway::start("").await;
    let address = gateway.url.trim_start_matches("http://");
    let ask = async |stream: &mut TcpStream| {
        let mut status = [0; 12];
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.ok()?;
        within("an answer or the end", stream.read_exact(&mut status)).await.ok().map(|_| status)
    };
    let mut open = Vec::new();
    loop {
        let mut stream = TcpStream::connect(address).await.unwrap();
        if ask(&mut stream).await.is_none() {
            break;
        }
        open.push(stream);
        assert!(open.len() < 900, "there is no limit");
    }
    assert!(open.len() >= 512, "only {} were served", open.len());
    gateway.process.stderr.after("512 are open already").await;
    open.clear();
    within("room", async { while gateway.get("/healthz").send().await.is_err() {} }).await;
}
