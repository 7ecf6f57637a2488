//! The commands that talk to a running gateway.

use serde_json::{Value, json};

use crate::support::{Ended, Gateway, Process, transom};

const RULES: &str = "CREATE TABLE rooms (id INTEGER, name TEXT);
    INSERT INTO rooms VALUES (1, 'hall'), (12, 'lab') ON CONFLICT DO NOTHING;
    CREATE SERVICE INTERFACE bell { ACTION ring(room INTEGER) : (rang BOOLEAN) };
    CREATE SERVICE chime IMPLEMENTS bell USING exec WITH (command = 'echo true');
    CREATE VIRTUAL TABLE bells (room INTEGER VIRTUAL, rang BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bells USING bell { ACTION ring(room) : (rang) };
    CREATE STREAM visits (room INTEGER);
    CREATE QUERY rung AS SELECT b.rang FROM visits v, bells b WHERE b.room = v.room;";

#[tokio::test]
async fn sql_prints_json_lines_or_a_table() {
    let gateway = Gateway::start(RULES).await;
    let select = "SELECT * FROM rooms ORDER BY id";
    let table = Ended::of(&mut gateway.command(&["sql", select, "--format", "text"])).await;
    assert_eq!(table.stdout, "id  name\n--  ----\n 1  hall\n12  lab\n");

    let mut piped = Process::start(&mut gateway.command(&["sql"]));
    piped.type_in("DELETE FROM rooms WHERE id = 1; SELECT * FROM rooms; CALL chime.ring(1);").await;
    assert_eq!(piped.end().await.stdout, "{\"id\":12,\"name\":\"lab\"}\n{\"rang\":true}\n");
}

#[tokio::test]
async fn sql_shows_where_it_went_wrong_and_what_was_done() {
    let gateway = Gateway::start(RULES).await;
    let ended =
        Ended::of(&mut gateway.command(&["sql", "SELECT 1 AS n; SELECT * FROM room"])).await;
    ended.expect(1, &["did you mean `rooms`?", "statement:1:30", "statement 2 failed"]);
    assert_eq!(ended.stdout, "{\"n\":1}\n");

    gateway.process.signal("TERM").await;
    let mut late = transom(&gateway.folder, &["sql", "SELECT 1", "--url", &gateway.url]);
    Ended::of(&mut late).await.expect(1, &["cannot reach a gateway"]);
}

#[tokio::test]
async fn what_watch_prints_can_be_replayed() {
    let gateway = Gateway::start(RULES).await;
    Ended::of(&mut gateway.command(&["watch", "room"])).await.expect(1, &["did you mean `rooms`?"]);
    let watch = Process::start(&mut gateway.command(&["watch", "rooms"]));
    watch.stdout.after("lab").await;
    gateway.sql("DELETE FROM rooms WHERE id = 1; DROP TABLE rooms").await;
    let watched = watch.end().await;
    watched.expect(1, &["the table was dropped"]);

    let rules = "CREATE TABLE rooms (id INTEGER, name TEXT); CREATE QUERY q AS SELECT * FROM rooms";
    std::fs::write(gateway.folder.path().join("copy.sql"), rules).unwrap();
    let mut replay = Process::start(&mut gateway.command(&["replay", "copy.sql", "--events", "-"]));
    replay.type_in(&watched.stdout).await;
    assert_eq!(replay.end().await.stdout, watched.stdout.replace("\"rooms\"", "\"q\""));
}

#[tokio::test]
async fn why_finds_decisions_by_query_service_or_number() {
    let gateway = Gateway::start(RULES).await;
    let mut rung = gateway.watch("rung").await;
    for room in [1, 12] {
        gateway.insert("visits", json!({ "room": room })).await;
        rung.row("+").await;
    }
    for (filter, wanted) in [
        ("rung", &[1, 2][..]),
        ("1", &[1]),
        ("--service=CHIME", &[1, 2]),
        ("--service=gong", &[]),
        ("--limit=1", &[2]),
    ] {
        let ended = Ended::of(&mut gateway.command(&["why", "--format", "json", filter])).await;
        let ids = ended.stdout.lines().map(|line| line.parse::<Value>().unwrap()["id"].take());
        assert_eq!(ids.collect::<Value>(), json!(wanted), "{filter}");
    }
    let text = Ended::of(&mut gateway.command(&["why"])).await.stdout;
    assert!(text.contains("chime.ring(room = 12)"), "{text}");
    Ended::of(&mut gateway.command(&["why", "99"])).await.expect(1, &["decision 99"]);
}

#[tokio::test]
async fn json_strings_read_back_from_csv_as_they_were() {
    let gateway =
        Gateway::start("CREATE TABLE a (t TEXT, j JSON); CREATE TABLE b (t TEXT, j JSON)").await;
    for text in ["ok", "123", "NA", ""] {
        gateway.insert("a", serde_json::json!({"t": text, "j": text})).await;
    }
    let csv = Ended::of(&mut gateway.command(&["sql", "SELECT * FROM a", "--format", "csv"])).await;
    Gateway::success(gateway.post("/v1/tables/b/rows", csv.stdout)).await;
    assert_eq!(gateway.rows("b").await, gateway.rows("a").await);
}
