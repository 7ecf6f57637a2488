//! Tables that are written by queries and transactions, replaced whole, or follow a file.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Gateway, folder, until};

const RULES: &str = "CREATE TABLE rooms (id INTEGER PRIMARY KEY, name TEXT UNIQUE,
      seats INTEGER CHECK (seats > 0), added TIMESTAMP DEFAULT now());
    CREATE VIEW names AS SELECT id, name FROM rooms;
    CREATE STREAM motion (room INTEGER) WITH (retain = '1 day');
    CREATE TABLE visits (room INTEGER PRIMARY KEY, n INTEGER CHECK (n >= 0));
    CREATE QUERY counted AS INSERT INTO visits SELECT room, 1 FROM motion
    ON CONFLICT (room) DO UPDATE SET n = visits.n + 1;";

async fn put(gateway: &Gateway, table: &str, body: &str) -> (u16, Value) {
    Gateway::answer(gateway.put(&format!("/v1/tables/{table}/rows"), body.to_owned())).await
}

#[tokio::test]
async fn an_upload_replaces_a_table_by_its_differences_or_not_at_all() {
    let gateway = Gateway::start(RULES).await;
    put(&gateway, "rooms", "id,name\n1,hall\n2,lab\n3,shop\n4,yard\n").await;
    let swapped = r#"[{"id":1,"name":"hall"},{"id":2,"name":"shop"},{"id":3,"name":"lab"}]"#;
    let counts = json!({ "rows": 3, "deleted": 3, "inserted": 2 });
    assert_eq!(put(&gateway, "rooms", swapped).await, (200, counts));
    for (table, body, cause) in [
        ("rooms", "id,name\n1,a\n1,b\n", "two rows have the key id = 1"),
        ("rooms", "id,name\n1,hall\n7,hall\n", "name = hall, which must be UNIQUE"),
        ("rooms", "id,seats\n1,0\n", "id = 1, seats = 0 breaks CHECK (seats > 0)"),
        ("rooms", "name\nhall\n", "row 1: column `id` is the key"),
        ("rooms", "", "the body is empty"),
        ("motion", "[]", "this is a stream"),
    ] {
        let (status, problem) = put(&gateway, table, body).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let gateway = gateway.restart("KILL").await;
    assert_eq!(gateway.rows("names").await, swapped.parse::<Value>().unwrap());
    assert_eq!(put(&gateway, "rooms", "[]").await.1["deleted"], 3);
}

#[tokio::test]
async fn a_crash_neither_doubles_nor_halves_what_was_written() {
    let mut gateway = Gateway::start(RULES).await;
    let transfer = |n| {
        format!(
            "BEGIN; UPDATE visits SET n = n + {n} WHERE room = 2;
             UPDATE visits SET n = n - {n} WHERE room = 1; COMMIT"
        )
    };
    for (round, signal) in (1..).zip(["KILL", "TERM", "KILL"]) {
        gateway.insert("motion", json!([{ "room": 1 }, { "room": 1 }, { "room": 2 }])).await;
        gateway.sql(&transfer(1)).await;
        let (status, problem) = Gateway::answer(gateway.post("/v1/sql", transfer(100))).await;
        assert_eq!((status, &problem["line"]), (400, &json!(2)));
        gateway = gateway.restart(signal).await;
        let visits = json!([{ "room": 1, "n": round }, { "room": 2, "n": 2 * round }]);
        assert_eq!(gateway.rows("visits").await, visits);
    }
}

#[tokio::test]
async fn a_table_follows_its_file_but_for_a_version_that_is_wrong() {
    let rules = "CREATE TABLE days (day DATE PRIMARY KEY, shut BOOLEAN DEFAULT true) USING file WITH (path = 'days.csv')";
    let files = folder(&[("rules.sql", rules), ("days.csv", "Day\n2026-05-01\n2026-12-25\n")]);
    let path = files.path().join("days.csv");
    let gateway = Gateway::resume(files, |command| command).await;
    let holds = async |gateway: &Gateway, rows: Value| {
        until("the file's rows", async || gateway.rows("days").await == rows).await
    };
    holds(
        &gateway,
        json!([{ "day": "2026-05-01", "shut": true }, { "day": "2026-12-25", "shut": true }]),
    )
    .await;
    fs::write(&path, "Day\n2026-12-25\n").unwrap();
    holds(&gateway, json!([{ "day": "2026-12-25", "shut": true }])).await;
    assert_eq!(put(&gateway, "days", "[]").await.0, 409);

    fs::write(&path, "Day\n2026-01-01\n2026-01-01\n").unwrap();
    gateway.process.stderr.after("two rows have the key").await;
    fs::write(&path, "When,Shut\n2026-01-01,true\n").unwrap();
    gateway.process.stderr.after("there is no heading for `day`").await;
    let files = gateway.end("TERM").await;
    fs::remove_file(&path).unwrap();
    let gateway = Gateway::resume(files, |command| command).await;
    assert_eq!(gateway.rows("days").await, json!([{ "day": "2026-12-25", "shut": true }]));
}
