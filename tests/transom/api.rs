//! The HTTP routes.

use base64::prelude::*;
use serde_json::json;

use crate::support::Gateway;

mod events;
pub mod operations;
mod overload;

const RULES: &str = "CREATE TABLE rooms (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE STREAM air (room INTEGER, co2 INTEGER);
    CREATE QUERY stuffy AS SELECT room, co2 FROM air WHERE co2 > 1000;
    CREATE TABLE floors (n INTEGER); INSERT INTO floors VALUES (1);";

#[tokio::test]
async fn each_statement_has_a_result() {
    let gateway = Gateway::start(RULES).await;
    let script =
        "INSERT INTO rooms VALUES (2, 'lab'), (1, 'hall'); SELECT name FROM rooms ORDER BY id";
    let results = json!([
        { "rows": [], "changed": 2 },
        { "columns": ["name"], "rows": [{ "name": "hall" }, { "name": "lab" }] },
    ]);
    assert_eq!(Gateway::success(gateway.post("/v1/sql", script)).await["results"], results);
}

#[tokio::test]
async fn a_script_stops_at_its_error_and_a_syntax_error_runs_nothing() {
    let gateway = Gateway::start(RULES).await;
    let script = "INSERT INTO rooms VALUES (1, 'hall');\nSELECT nmae FROM rooms; DROP TABLE rooms";
    let (status, problem) = Gateway::answer(gateway.post("/v1/sql", script)).await;
    assert_eq!((status, &problem["line"], &problem["column"]), (400, &json!(2), &json!(8)));
    assert!(problem["detail"].as_str().unwrap().contains("did you mean `name`?"), "{problem}");
    assert_eq!(problem["results"], json!([{ "rows": [], "changed": 1 }]));

    assert_eq!(Gateway::answer(gateway.post("/v1/sql", "DELETE FROM rooms; SELEC")).await.0, 400);
    assert_eq!(gateway.rows("rooms").await, json!([{ "id": 1, "name": "hall" }]));
}

#[tokio::test]
async fn the_deepest_statements_are_answered_or_refused() {
    let gateway = Gateway::start(RULES).await;
    for depth in [20, 60, 120, 250, 1000, 100_000] {
        let nested = format!("SELECT {}1{}", "(SELECT ".repeat(depth), ")".repeat(depth));
        let chained = format!("SELECT n{} FROM floors", " + n".repeat(depth));
        for statement in [nested, chained] {
            let (status, _) = Gateway::answer(gateway.post("/v1/sql", statement)).await;
            assert!(status == 200 || status == 400 && depth > 20, "{status} at {depth}");
        }
    }
}

#[tokio::test]
async fn rows_come_in_four_forms() {
    let gateway = Gateway::start(RULES).await;
    for body in [
        "{\n  \"id\": 1,\n  \"name\": \"a\"\n}",
        r#"[{"id":2,"name":"b"},{"ID":"3","name":"c"}]"#,
        "{\"id\":4,\"name\":\"d\"}\r\n{\"id\":1,\"name\":\"z\"}\r\n",
        "\u{feff}name;id\r\ne;5\r\n",
    ] {
        Gateway::success(gateway.post("/v1/tables/Rooms/rows", body)).await;
    }
    let names = gateway.sql("SELECT string_agg(name, '' ORDER BY id) AS names FROM rooms").await;
    assert_eq!(names, json!([{ "names": "zbcde" }]));
}

#[tokio::test]
async fn one_bad_row_refuses_them_all() {
    let gateway = Gateway::start(RULES).await;
    for (body, words) in [
        ("[{\"id\":1,\"name\":\"a\"},\n{\"id\":\"x\"}]", "line 2: column `id`"),
        ("{\"id\":1,\"name\":\"a\"}\n{\"id\":2,\"nmae\":\"b\"}", "did you mean `name`?"),
        ("{\"id\":1,\"name\":\"a\"}\n{\"id\":2", "line 2: the JSON is cut short"),
        ("[{\"id\":1,\"name\":\"a\"}, 7]", "a row is a JSON object"),
        ("id,name\n1,a\n2,\n", "name"),
        ("id,nmae\n1,a\n", "line 1: there is no column `nmae`"),
        ("", "empty"),
    ] {
        let (status, problem) = Gateway::answer(gateway.post("/v1/tables/rooms/rows", body)).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
    assert_eq!(gateway.rows("rooms").await, json!([]));
}

#[tokio::test]
async fn every_refusal_is_a_problem() {
    let gateway = Gateway::start(RULES).await;
    for (request, status) in [
        (gateway.get("/v1/tables/room/rows"), 404),
        (gateway.get("/v1/tables/room/changes"), 404),
        (gateway.get("/v1/tables/%FF/rows"), 400),
        (gateway.get("/v2"), 404),
        (gateway.get("/v1/sql"), 405),
        (gateway.get("/v1/blobs/..%2F..%2Frules.sql"), 400),
        (gateway.get(&format!("/v1/blobs/{}", "0".repeat(64))), 404),
        (gateway.get("/v1/links/guess"), 404),
        (gateway.get("/v1/decisions?limit=many"), 400),
        (gateway.post("/v1/tables/stuffy/rows", "{}"), 409),
        (gateway.post("/v1/tables/floors/rows", "{}"), 409),
        (gateway.post("/v1/sql", "DELETE FROM floors"), 400),
        (gateway.post("/v1/sql", vec![b' '; (16 << 20) + 1]), 413),
    ] {
        let (answered, problem) = Gateway::answer(request).await;
        assert_eq!((answered, &problem["status"]), (status, &json!(status)), "{problem}");
        assert_ne!(problem["detail"], "");
    }
}

#[tokio::test]
async fn a_watcher_gets_the_present_rows_then_the_changes_then_the_reason_for_the_end() {
    let gateway = Gateway::start(RULES).await;
    gateway.insert("rooms", json!({ "id": 1, "name": "hall" })).await;
    let mut lines = gateway.watch("ROOMS").await;
    gateway.sql("UPDATE rooms SET name = 'lobby'; DROP TABLE rooms").await;

    for (op, name) in [("+", "hall"), ("-", "hall"), ("+", "lobby")] {
        assert_eq!(lines.row(op).await, json!({ "id": 1, "name": name }));
    }
    assert_eq!(lines.json().await, json!({ "error": "the table was dropped or replaced" }));
    assert_eq!(lines.line().await, None);
}

#[tokio::test]
async fn a_watcher_that_joins_amid_writes_sees_each_row_once() {
    let gateway = Gateway::start(RULES).await;
    let write = async |ids| {
        for id in ids {
            gateway.insert("rooms", json!({ "id": id, "name": "room" })).await;
        }
    };
    write(0..20).await;
    let (mut lines, ()) = tokio::join!(gateway.watch("rooms"), write(20..60));
    for id in 0..60 {
        assert_eq!(lines.row("+").await["id"], id);
    }
}

#[tokio::test]
async fn a_watcher_that_does_not_read_is_cut_off_and_harms_no_other() {
    let rules = "CREATE TABLE t (n INTEGER); CREATE STREAM s (n INTEGER);
        CREATE QUERY flood AS SELECT s.n, t.n FROM s, t;";
    let gateway = Gateway::start(rules).await;
    gateway.insert("t", (0..20_000).map(|n| json!({ "n": n })).collect()).await;
    let (mut slow, mut other) = (gateway.watch("flood").await, gateway.watch("s").await);
    for n in 0..12 {
        gateway.insert("s", json!({ "n": n })).await;
        assert_eq!(other.row("+").await["n"], n);
    }
    // The flood is heavy work, which a read of it waits for.
    gateway.get("/v1/tables/flood/rows").send().await.unwrap();
    let mut last = String::new();
    while let Some(line) = slow.line().await {
        last = line;
    }
    assert!(last.contains("fell too far behind"), "{last}");
}

#[tokio::test]
async fn queries_come_and_go_while_others_run() {
    let gateway = Gateway::start(RULES).await;
    let mut stuffy = gateway.watch("stuffy").await;
    for co2 in 1001..1004 {
        gateway.sql("CREATE QUERY peak AS SELECT max(co2) AS co2 FROM air [ROWS 5]").await;
        assert_eq!(gateway.rows("peak").await, json!([{ "co2": null }]));
        gateway.insert("air", json!({ "room": 1, "co2": co2 })).await;
        assert_eq!(gateway.rows("peak").await, json!([{ "co2": co2 }]));
        gateway.sql("DROP QUERY peak").await;
        assert_eq!(stuffy.row("+").await["co2"], co2);
    }
}

#[tokio::test]
async fn a_window_empties_on_the_clock() {
    let gateway = Gateway::start(RULES).await;
    gateway.sql("CREATE QUERY fresh AS SELECT co2 FROM air [RANGE 100 MILLISECONDS]").await;
    let mut fresh = gateway.watch("fresh").await;
    gateway.insert("air", json!({ "co2": 400 })).await;
    assert_eq!(fresh.row("+").await, fresh.row("-").await);
}

#[tokio::test]
async fn blobs_of_any_size_are_served_and_a_large_one_is_stored_once() {
    let rules = "CREATE TABLE photos (id INTEGER, photo BLOB)";
    let gateway = Gateway::start_with(rules, |command| command.args(["--data", "data"])).await;
    let jpeg = |size| [&[0xFF, 0xD8, 0xFF][..], &vec![7; size]].concat();
    let photos = [jpeg(10), jpeg(100_000), jpeg(100_000)];
    for (id, photo) in photos.iter().enumerate() {
        let photo = json!({ "base64": BASE64_STANDARD.encode(photo) });
        gateway.insert("photos", json!({ "id": id, "photo": photo })).await;
    }
    for (id, photo) in photos.iter().enumerate() {
        let sha256 = gateway.rows("photos").await[id]["photo"]["sha256"].take();
        let served = gateway.get(&format!("/v1/blobs/{}", sha256.as_str().unwrap()));
        let served = served.send().await.unwrap();
        assert_eq!(served.headers()["content-type"], "image/jpeg");
        assert_eq!(served.bytes().await.unwrap(), photo);
    }
    assert_eq!(std::fs::read_dir(gateway.folder.path().join("data/blobs")).unwrap().count(), 1);
}
