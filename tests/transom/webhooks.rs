//! Webhooks that other systems call, `PATH`s in rows that are posted, and batches that go out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Ended, Gateway, client, folder, transom, until};

const BADGES: &str = "
    CREATE STREAM badges (card INTEGER NOT NULL, door TEXT PATH '$.reader.name')
      USING webhook WITH (path = 'badge', secret = 'open+sesame', retain = '1 day');";
const HOOK: &str = "/v1/hooks/badge?secret=open+sesame";

#[tokio::test]
async fn what_is_answered_has_outlasted_a_kill() {
    let gateway = Gateway::start(BADGES).await;
    let message = r#"{"card": 1, "reader": {"name": "east"}, "vendor": "acme"}"#;
    for request in [
        gateway.post("/v1/hooks/badge", message).bearer_auth("open+sesame"),
        gateway.post("/v1/hooks/badge", "card=2").basic_auth("any", Some("open+sesame")),
        gateway.get(&format!("{HOOK}&card=3&door=")).header("host", "gateway.test"),
    ] {
        assert_eq!(Gateway::success(request).await, json!({"inserted": 1}));
    }
    let probe = client().head(format!("{}{HOOK}&card=4", gateway.url)).send().await.unwrap();
    assert_eq!(probe.status(), 200);

    let rows = gateway.restart("KILL").await.sql("SELECT card, door FROM badges").await;
    let doorless = |card| json!({"card": card, "door": null});
    assert_eq!(rows, json!([{"card": 1, "door": "east"}, doorless(2), doorless(3)]));
}

#[tokio::test]
async fn each_refusal_is_in_sys_errors_and_the_secret_is_not() {
    let gateway = Gateway::start(BADGES).await;
    for (target, body, status, why) in [
        ("/v1/hooks/badge", "card=1", 401, "it has no secret"),
        ("/v1/hooks/badge?secret=open", "card=1", 401, "its secret is wrong"),
        ("/v1/hooks/bagde&secret=open+sesame", "card=1", 404, "there is no webhook `bagde`"),
        (HOOK, r#"{"key": "open+sesame"}"#, 400, r#"has no value in {"key": "***"}"#),
        (HOOK, "<card/>", 400, "not JSON"),
    ] {
        assert_eq!(Gateway::answer(gateway.post(target, body)).await.0, status, "{why}");
        let errors = gateway.sql("SELECT message FROM sys.errors").await;
        let mut messages =
            errors.as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap());
        assert!(
            messages.any(|it| it.starts_with("a request from 127.0.0.1: ") && it.contains(why))
        );
        assert!(!errors.to_string().contains("sesame"), "{errors}");
    }
    assert_eq!(gateway.rows("badges").await, json!([]));

    let began = Instant::now();
    for _ in 0..100 {
        Gateway::answer(gateway.get("/v1/hooks/badge")).await;
    }
    let allowed = 5 + 5 * (began.elapsed().as_secs() + 2);
    assert!(gateway.rows("sys.errors").await.as_array().unwrap().len() as u64 <= allowed);
}

#[tokio::test]
async fn a_row_that_its_table_turns_down_is_not_answered_with_200() {
    let gateway = Gateway::start(
        "CREATE TABLE levels (id INTEGER PRIMARY KEY, level INTEGER NOT NULL)
           USING webhook WITH (path = 'level');
         CREATE STREAM raw (body TEXT PATH '$') USING webhook WITH (path = 'raw', retain = '1 day');",
    )
    .await;
    for (query, status) in [("id=1", 400), ("id=1&level=2", 200), ("id=1", 200)] {
        let request = gateway.get(&format!("/v1/hooks/level?{query}"));
        assert_eq!(Gateway::answer(request).await.0, status);
    }
    assert_eq!(gateway.rows("levels").await, json!([{"id": 1, "level": 2}]));
    Gateway::success(gateway.post("/v1/hooks/raw", "alarm=on")).await;
    assert_eq!(gateway.rows("raw").await, json!([{"body": "alarm=on"}]));
}

#[tokio::test]
async fn one_with_no_secret_is_guarded_as_the_api_is() {
    let rules = "CREATE STREAM rings (door TEXT) USING webhook WITH (path = 'ring/{door}');";
    let open = Gateway::start(rules).await;
    let ring = |gateway: &Gateway| gateway.get("/v1/hooks/ring/front");
    Gateway::success(ring(&open)).await;
    for (name, value) in [("sec-fetch-site", "cross-site"), ("host", "rebound.test")] {
        assert_eq!(Gateway::answer(ring(&open).header(name, value)).await.0, 401);
    }
    let closed = Gateway::start_with(rules, |it| it.env("TRANSOM_ADMIN_TOKEN", "master")).await;
    assert_eq!(Gateway::answer(ring(&closed)).await.0, 401);
    Gateway::success(ring(&closed).bearer_auth("master")).await;
}

#[tokio::test]
async fn no_request_falls_between_the_two_sides_of_a_reload() {
    let rules = |holder: &str, other: &str, extra: &str| {
        format!(
            "CREATE STREAM {holder} ({extra} n INTEGER)
               USING webhook WITH (path = 'n', secret = 's', retain = '1 day');
             CREATE STREAM {other} (n INTEGER) WITH (retain = '1 day');"
        )
    };
    let versions = [rules("a", "b", ""), rules("a", "b", "x TEXT,"), rules("b", "a", "")];
    let (gateway, is_done) = (Gateway::start(&versions[0]).await, AtomicBool::new(false));
    let send = async |first: i64| {
        let mut sent = Vec::new();
        for n in (first..).step_by(4).take_while(|_| !is_done.load(Relaxed)) {
            Gateway::success(gateway.get(&format!("/v1/hooks/n?secret=s&n={n}"))).await;
            sent.push(n);
        }
        sent
    };
    let edit = async {
        for version in versions.iter().cycle().skip(1).take(18) {
            std::fs::write(gateway.folder.path().join("rules.sql"), version).unwrap();
            Gateway::success(gateway.post("/v1/reload", "")).await;
        }
        is_done.store(true, Relaxed);
    };
    let (sent, ()) = tokio::join!(futures_util::future::join_all((0..4).map(send)), edit);

    let mut kept = Vec::new();
    for stream in ["a", "b"] {
        let rows = gateway.sql(&format!("SELECT n FROM {stream}")).await;
        kept.extend(rows.as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap()));
    }
    let mut sent = sent.concat();
    sent.sort_unstable();
    kept.sort_unstable();
    assert_eq!(kept, sent);
}

#[tokio::test]
async fn a_path_is_followed_in_a_stream_that_has_no_source() {
    let rules = "CREATE STREAM badges (card INTEGER, door TEXT PATH '$.reader.name') WITH (retain = '1 day');
                 CREATE QUERY doors AS SELECT door FROM badges;";
    let message = json!({"card": 1, "reader": {"name": "east"}, "vendor": "acme"});
    let gateway = Gateway::start(rules).await;
    gateway.insert("badges", json!([message, {"card": 2, "door": "west"}])).await;
    let rows = gateway.sql("SELECT door FROM badges").await;
    assert_eq!(rows, json!([{"door": "east"}, {"door": "west"}]));
    let misspelt = gateway.post("/v1/tables/badges/rows", r#"{"crad": 3, "door": "west"}"#);
    assert_eq!(Gateway::answer(misspelt).await.0, 400);

    let line = json!({"at": "2026-01-05T08:00:00Z", "table": "badges", "row": message}).to_string();
    let folder = folder(&[("rules.sql", rules), ("day.jsonl", &line)]);
    let replayed =
        Ended::of(&mut transom(&folder, &["replay", "rules.sql", "--events", "day.jsonl"])).await;
    assert!(replayed.stdout.contains("east"), "{replayed:?}");
}

#[tokio::test]
async fn batches_keep_their_size_and_pause_and_lose_only_the_row_that_is_refused() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let take = async move |axum::Json(rows): axum::Json<Vec<Value>>| {
        let rows: Vec<_> = rows.iter().map(|row| row["n"].as_i64().unwrap()).collect();
        let status = if rows.contains(&13) { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        seen.lock().push((Instant::now(), status, rows));
        status
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
    let gateway = Gateway::start(&format!(
        "CREATE STREAM s (n INTEGER);
         CREATE SINK cloud FROM s USING http WITH (url = 'http://{address}', batch = 8, pause = '30 ms');"
    ))
    .await;
    gateway.insert("s", (0..40).map(|n| json!({"n": n})).collect()).await;
    until("the last row", async || requests.lock().iter().any(|(.., rows)| rows.contains(&39)))
        .await;

    let requests = requests.lock().clone();
    let taken = requests.iter().filter(|(_, status, _)| status.is_success());
    assert!(taken.flat_map(|(.., rows)| rows.clone()).eq((0..40).filter(|n| *n != 13)));
    assert_eq!(requests.iter().map(|(.., rows)| rows.len()).max(), Some(8));
    assert!(requests.windows(2).all(|pair| pair[1].0 - pair[0].0 >= Duration::from_millis(30)));
    assert_eq!(
        gateway.sql("SELECT data FROM sys.dead_letters").await,
        json!([{"data": {"n": 13}}])
    );
}
