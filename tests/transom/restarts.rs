//! What outlasts a kill, a stop and a reload.

use serde_json::json;

use crate::support::{Device, Gateway, Lines, Mqtt, folder, until};

const PRESSES: &str = "CREATE STREAM presses (n INTEGER);";

fn write_rules(folder: &tempfile::TempDir, rules: &str) {
    std::fs::write(folder.path().join("rules.sql"), rules).unwrap();
}

#[tokio::test]
async fn state_and_what_requests_made_outlast_a_kill_and_a_stop() {
    let mut gateway = Gateway::start(
        "CREATE STREAM air (co2 INTEGER) WITH (retain = '1 day');
         CREATE TABLE mode (name TEXT PRIMARY KEY, armed BOOLEAN);
         INSERT INTO mode VALUES ('house', false) ON CONFLICT DO NOTHING;
         CREATE QUERY fan WITH (retain = '1 day') AS
             SELECT latch(co2 > 1000, co2 < 800) OVER () AS runs FROM air",
    )
    .await;
    gateway.sql("UPDATE mode SET armed = true").await;
    gateway.sql("CREATE QUERY total AS SELECT sum(co2) AS co2 FROM air [RANGE 1 HOUR]").await;
    gateway.sql("CREATE STREAM door (open BOOLEAN) USING mqtt WITH (topic = 'door')").await;
    for (co2, signal) in [(1100, "KILL"), (900, "TERM"), (901, "KILL")] {
        gateway.insert("air", json!({ "co2": co2 })).await;
        gateway = gateway.restart(signal).await;
    }
    assert_eq!(gateway.rows("mode").await, json!([{ "name": "house", "armed": true }]));
    assert_eq!(gateway.rows("total").await, json!([{ "co2": 2901 }]));
    assert_eq!(gateway.sql("SELECT count(*) AS n FROM fan WHERE runs").await, json!([{ "n": 3 }]));
    let mut door = gateway.watch("door").await;
    Mqtt::connect(&gateway.broker().await).publish("door", r#"{"open":true}"#).await;
    assert_eq!(door.row("+").await, json!({ "open": true }));
}

#[tokio::test]
async fn a_timer_that_fell_due_while_down_fires_once() {
    let bell = Device::start().await;
    let rules = "CREATE TABLE doors (n INTEGER);
                 CREATE QUERY presses AS SELECT ISTREAM n FROM doors HELD FOR 700 MILLISECONDS;";
    let gateway = Gateway::start(&format!("{rules} {}", bell.as_bell())).await;
    gateway.insert("doors", json!({ "n": 1 })).await;
    let folder = gateway.end("TERM").await;
    tokio::time::sleep(std::time::Duration::from_millis(700)).await;
    let gateway = Gateway::resume(folder, |command| command).await;
    bell.until(1).await;
    let gateway = gateway.restart("KILL").await;
    gateway.insert("doors", json!({ "n": 2 })).await;
    assert_eq!(bell.until(2).await, [1, 2]);
}

#[tokio::test]
async fn a_kill_leaves_the_action_under_way_unknown_and_those_that_waited_are_sent() {
    let bell = Device::start().await;
    bell.answers.send_replace(false);
    let gateway = Gateway::start(&format!("{PRESSES} {}", bell.as_bell())).await;
    gateway.insert("presses", json!([{ "n": 1 }, { "n": 2 }])).await;
    bell.until(1).await;
    let folder = gateway.end("KILL").await;
    bell.answers.send_replace(true);
    let gateway = Gateway::resume(folder, |command| command).await;
    assert_eq!(bell.until(2).await, [1, 2]);
    let unknown = gateway.sql("SELECT input FROM sys.calls WHERE outcome = 'unknown'").await;
    assert_eq!(unknown, json!([{ "input": { "n": 1 } }]));
}

#[tokio::test]
async fn a_stop_waits_for_the_action_under_way() {
    let bell = Device::start().await;
    bell.answers.send_replace(false);
    let gateway = Gateway::start(&format!("{PRESSES} {}", bell.as_bell())).await;
    gateway.insert("presses", json!({ "n": 1 })).await;
    bell.until(1).await;
    gateway.process.send("TERM").await;
    gateway.process.stderr.after("stopping").await;
    bell.answers.send_replace(true);
    gateway.process.end().await.expect(0, &[]);
    let gateway = Gateway::resume(gateway.folder, |command| command).await;
    assert_eq!(gateway.rows("rung").await, json!([{ "n": 1, "ok": true }]));
}

#[tokio::test]
async fn a_backlog_outlasts_restarts_in_order_and_no_secret_is_stored() {
    let hook = Device::start().await;
    hook.is_up.send_replace(false);
    let url = format!("{}/s3cret", hook.url);
    let rules =
        format!("{PRESSES} CREATE SINK out FROM presses USING http WITH (url = env('HOOK'))");
    let mut gateway = Gateway::start_with(&rules, |command| command.env("HOOK", &url)).await;
    for (n, signal) in [(1, "KILL"), (2, "TERM"), (3, "KILL")] {
        gateway.insert("presses", json!({ "n": n })).await;
        gateway.process.stderr.after("rows wait").await;
        let folder = gateway.end(signal).await;
        gateway = Gateway::resume(folder, |command| command.env("HOOK", &url)).await;
    }
    gateway.insert("presses", json!({ "n": 4 })).await;
    hook.is_up.send_replace(true);
    assert_eq!(hook.until(4).await, [1, 2, 3, 4]);

    let data = gateway.process.stderr.after("the data folder is `").await;
    let _folder = gateway.end("TERM").await;
    let database = rusqlite::Connection::open(format!("{}/transom.db", data.trim_end_matches('`')));
    let select = "SELECT state FROM checkpoint";
    let packed: Vec<u8> = database.unwrap().query_row(select, [], |row| row.get(0)).unwrap();
    let state = lz4_flex::decompress_size_prepended(&packed[..packed.len() - 4]).unwrap();
    let state = String::from_utf8_lossy(&state);
    assert!(state.contains("env('HOOK')") && !state.contains("s3cret"));
}

fn counters(limit: i64) -> String {
    format!(
        "{PRESSES} CREATE QUERY every_one AS SELECT count(*) AS n FROM presses [RANGE 1 HOUR];
         CREATE QUERY high AS SELECT count(*) AS n FROM presses [RANGE 1 HOUR] WHERE n > {limit};"
    )
}

#[tokio::test]
async fn a_reload_changes_only_what_changed_and_so_does_a_restart_with_edited_rules() {
    let (hook, gateway) = (Device::start().await, Gateway::start(&counters(0)).await);
    gateway.insert("presses", json!({ "n": 5 })).await;
    let sink = format!("CREATE SINK out FROM presses USING http WITH (url = '{}')", hook.url);
    write_rules(&gateway.folder, &(counters(1) + &sink));
    gateway.process.send("HUP").await;
    gateway.process.stderr.after("replaced the query `high`").await;
    gateway.insert("presses", json!({ "n": 6 })).await;
    assert_eq!(hook.until(6).await, [6]);
    let gateway = gateway.restart("KILL").await;
    assert_eq!(gateway.rows("high").await, json!([{ "n": 2 }]));

    write_rules(&gateway.folder, &counters(5));
    let gateway = gateway.restart("KILL").await;
    gateway.process.stderr.after("removed the sink `out`").await;
    assert_eq!(gateway.rows("every_one").await, json!([{ "n": 2 }]));
    assert_eq!(gateway.rows("high").await, json!([{ "n": 1 }]));
}

#[tokio::test]
async fn a_reload_with_anything_wrong_changes_nothing() {
    let gateway = Gateway::start(&counters(0)).await;
    gateway.insert("presses", json!({ "n": 5 })).await;
    let unset = "CREATE SINK out FROM high USING http WITH (url = env('TRANSOM_UNSET'))";
    for (rules, cause) in [
        (counters(1) + "CREATE QUERY q AS SELECT nothing FROM presses", "`nothing`"),
        (counters(1) + unset, "`TRANSOM_UNSET` is not set"),
    ] {
        write_rules(&gateway.folder, &rules);
        gateway.process.send("HUP").await;
        gateway.process.stderr.after(cause).await;
    }
    let refusals = "SELECT count(*) AS n FROM sys.errors WHERE message LIKE 'not reloaded%'";
    until("two refusals", async || gateway.sql(refusals).await == json!([{ "n": 2 }])).await;
    assert_eq!(gateway.rows("high").await, json!([{ "n": 1 }]));
}

#[tokio::test]
async fn a_reload_takes_up_a_new_secret_and_keeps_the_backlog() {
    let (old, new) = (Device::start().await, Device::start().await);
    old.is_up.send_replace(false);
    let rules =
        format!("{PRESSES} CREATE SINK out FROM presses USING http WITH (url = file('url'))");
    let files = folder(&[("rules.sql", &rules), ("url", &old.url)]);
    let gateway = Gateway::resume(files, |command| command).await;
    gateway.insert("presses", json!({ "n": 1 })).await;
    gateway.process.send("HUP").await;
    gateway.process.stderr.after("nothing has changed").await;
    std::fs::write(gateway.folder.path().join("url"), &new.url).unwrap();
    gateway.process.send("HUP").await;
    gateway.process.stderr.after("reconnected `out`: it has a new secret").await;
    gateway.insert("presses", json!({ "n": 2 })).await;
    assert_eq!(new.until(2).await, [1, 2]);
}

#[tokio::test]
async fn a_zone_with_no_name_outlasts_a_kill() {
    // A TZif file with one offset, of an hour, as a copied /etc/localtime might be.
    let zone = [&b"TZif"[..], &[0; 35], &[1, 0, 0, 0, 4], &3600_u32.to_be_bytes(), b"\0\0CET\0"];
    let files = folder(&[("rules.sql", "CREATE TABLE t (since TIMESTAMP)")]);
    let path = files.path().join("localtime");
    std::fs::write(&path, zone.concat()).unwrap();
    let start = async |files| {
        Gateway::resume(files, |command| command.env_remove("TRANSOM_ZONE").env("TZ", &path)).await
    };
    let gateway = start(files).await;
    // The first write is part of a checkpoint, and the second is in the journal.
    gateway.sql("CREATE TABLE first (n INTEGER)").await;
    gateway.sql("INSERT INTO t VALUES (TIMESTAMP '2026-01-01 12:00:00')").await;
    let gateway = start(gateway.end("KILL").await).await;
    assert_eq!(gateway.rows("t").await, json!([{ "since": "2026-01-01T11:00:00Z" }]));
}

#[tokio::test]
async fn a_live_query_stands_in_the_way_of_neither_a_reload_nor_a_start() {
    let gateway = Gateway::start(&counters(0)).await;
    let mut high = Lines::of(gateway.post("/v1/live", "SELECT n FROM high")).await;
    let _every_one = Lines::of(gateway.post("/v1/live", "SELECT n FROM every_one")).await;
    assert_eq!(high.row("+").await, json!({ "n": 0 }));
    write_rules(&gateway.folder, &counters(0).replace("QUERY high", "QUERY higher"));
    gateway.process.send("HUP").await;
    gateway.process.stderr.after("removed the query `high`").await;
    assert_eq!(high.json().await, json!({ "error": "the table was dropped or replaced" }));

    write_rules(&gateway.folder, PRESSES);
    let gateway = gateway.restart("KILL").await;
    assert_eq!(gateway.sql("SHOW QUERIES").await, json!([]));
}

#[tokio::test]
async fn rules_that_have_vanished_discard_nothing() {
    let gateway = Gateway::start(&counters(0)).await;
    gateway.insert("presses", json!({ "n": 5 })).await;
    write_rules(&gateway.folder, "");
    gateway.process.send("HUP").await;
    gateway.process.stderr.after("the rules are empty").await;
    assert_eq!(gateway.rows("high").await, json!([{ "n": 1 }]));
}

#[tokio::test]
async fn a_query_in_aql_outlasts_a_kill_and_a_stop() {
    let rules = "CREATE STREAM a (x INTEGER); CREATE STREAM b (y INTEGER);
                 CREATE QUERY filed WITH (retain = '1 day') AS AQL $$ a, b : Merge() : pairs; $$";
    let mut gateway = Gateway::start(rules).await;
    let sums = "pairs : Aggregate(sum(x), sum(y), window = 2) : sums";
    gateway.sql(&format!("CREATE QUERY sent WITH (retain = '1 day') AS AQL $$ {sums} $$")).await;
    for (n, signal) in [(1, "KILL"), (2, "TERM")] {
        gateway.insert("a", json!({ "x": n })).await;
        gateway = gateway.restart(signal).await;
        gateway.insert("b", json!({ "y": 10 * n })).await;
    }
    assert_eq!(gateway.sql("SELECT * FROM sums").await, json!([{ "sum_x": 3, "sum_y": 30 }]));
    gateway.sql("DROP QUERY sent").await;
    let gateway = gateway.restart("KILL").await;
    assert_eq!(gateway.sql("SELECT name FROM sys.queries").await, json!([{ "name": "pairs" }]));
}
