//! History on disk, as its users meet it.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Ended, Gateway, Lines, transom, until};

const RULES: &str = "
    CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '200 years');
    CREATE QUERY hot WITH (retain = '200 years') AS SELECT point, value FROM reading WHERE value > 900;";

async fn start(rules: &str) -> Gateway {
    Gateway::start_with(rules, |command| command.args(["--data", "data"])).await
}

/// Each point's reading each minute, from the start of this day of January 2020.
fn export(day: u32, minutes: u32, points: u32) -> String {
    let mut text = "Timestamp,point,value\n".to_owned();
    for (minute, point) in (0..minutes).flat_map(|minute| (0..points).map(move |it| (minute, it))) {
        let (hour, value) = (minute / 60, (minute * 7 + point * 13) % 1000);
        writeln!(text, "2020-01-{day:02} {hour:02}:{:02},{point},{value}", minute % 60).unwrap();
    }
    text
}

async fn load(gateway: &Gateway, text: String) -> Value {
    Gateway::success(gateway.post("/v1/tables/reading/history", text)).await
}

async fn count(gateway: &Gateway, relation: &str) -> Value {
    gateway.sql(&format!("SELECT count(*) AS n FROM {relation}")).await[0]["n"].take()
}

fn files_in(gateway: &Gateway, folder: &str) -> usize {
    fs::read_dir(gateway.folder.path().join("data").join(folder)).map_or(0, Iterator::count)
}

async fn run(folder: &Path, args: &[&str]) -> Ended {
    Ended::of(transom(folder, args).env("TRANSOM_ZONE", "UTC")).await
}

#[tokio::test]
async fn rows_go_into_files_and_outlast_a_kill_and_a_backup_until_they_are_dropped() {
    let gateway = start(RULES).await;
    let rows: String = (0..40_000).map(|n| format!("{},{}\n", n % 100, n % 7)).collect();
    Gateway::success(gateway.post("/v1/tables/reading/rows", format!("point,value\n{rows}"))).await;
    until("a file", async || files_in(&gateway, "history/reading") == 1).await;
    gateway.insert("reading", json!({"point": 1000, "value": 1})).await;

    let folder = gateway.end("KILL").await;
    let gateway = Gateway::resume(folder, |command| command.args(["--data", "data"])).await;
    let rows = gateway.rows("reading").await;
    assert_eq!(
        (rows.as_array().unwrap().len(), &rows[101]),
        (40_001, &json!({"point": 1, "value": 3.0}))
    );
    let mut latest = Lines::of(gateway.get("/v1/tables/reading/changes?latest=2")).await;
    gateway.insert("reading", json!({"point": 1001, "value": 1})).await;
    for point in [99, 1000, 1001] {
        assert_eq!(latest.row("+").await["point"], point);
    }
    assert_eq!(gateway.watch("reading").await.row("+").await["point"], 0);

    run(gateway.folder.path(), &["backup", "copy", "--data", "data"]).await.expect(0, &[]);
    gateway.sql("DROP QUERY hot; DROP STREAM reading").await;
    until("no file", async || files_in(&gateway, "segments") + files_in(&gateway, "history") == 0)
        .await;
    let folder = gateway.end("TERM").await;
    let gateway = Gateway::resume(folder, |command| command.args(["--data", "copy"])).await;
    assert_eq!(count(&gateway, "reading").await, 40_002);
}

#[tokio::test]
async fn old_rows_are_loaded_whole_with_their_own_times_and_fire_nothing() {
    let gateway = start(RULES).await;
    fs::write(gateway.folder.path().join("old.csv"), export(1, 150, 2)).unwrap();
    let loaded =
        Ended::of(&mut gateway.command(&["backfill", "reading", "old.csv", "--dates", "dmy"]))
            .await;
    assert_eq!(loaded.stdout, "old.csv: rows added: 300\n", "{loaded:?}");
    let lines = r#"{"at": "2019-06-01T12:00:00Z", "point": 7, "value": 999}
                   {"at": "1700-01-01T00:00:00Z", "point": 8}"#;
    assert_eq!(load(&gateway, lines.into()).await, json!({"added": 1, "expired": 1}));
    for (body, cause) in [
        ("at,point\n2020-01-01,1\n2020-01-02,one\n", "line 3"),
        ("at,point\n2020-01-01,1\n2250-01-01,2\n", "in the future"),
        ("point,value\n1,2\n", "need times"),
        (r#"{"point": 1}"#, "no time"),
    ] {
        let (status, problem) =
            Gateway::answer(gateway.post("/v1/tables/reading/history", body)).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let first = gateway.sql("SELECT at, point FROM reading ORDER BY at LIMIT 1").await;
    assert_eq!(first, json!([{"at": "2019-06-01T12:00:00Z", "point": 7}]));
    assert_eq!(
        (count(&gateway, "reading").await, count(&gateway, "hot").await),
        (json!(301), json!(0))
    );

    // Small files are merged, and the rows of a statement that read them outlast a kill.
    for day in 2..=8 {
        load(&gateway, export(day, 150, 2)).await;
    }
    until("a merge", async || files_in(&gateway, "segments") == 2).await;
    gateway.sql("CREATE TABLE peaks (point INTEGER, n INTEGER)").await;
    gateway.sql("INSERT INTO peaks SELECT point, count(*) FROM reading GROUP BY point").await;
    gateway.sql("DELETE FROM peaks WHERE point IN (SELECT min(point) FROM reading)").await;
    let folder = gateway.end("KILL").await;
    let gateway = Gateway::resume(folder, |command| command.args(["--data", "data"])).await;
    assert_eq!(gateway.rows("peaks").await, json!([{"point": 1, "n": 1200}, {"point": 7, "n": 1}]));
}

#[tokio::test]
async fn a_rollup_is_built_from_history_once() {
    let gateway = start(RULES).await;
    load(&gateway, export(1, 150, 2)).await;
    gateway
        .sql(
            "CREATE QUERY hourly WITH (retain = '200 years') AS RSTREAM(
               SELECT point, count(*) AS n FROM reading [RANGE 1 HOUR SLIDE 1 HOUR] GROUP BY point);
             CREATE QUERY daily WITH (retain = '200 years') AS
               SELECT point, sum(n) AS n FROM hourly [RANGE 1 DAY], every(1 DAY) GROUP BY point",
        )
        .await;
    for (query, said) in [("hourly", "added: 6"), ("hourly", "added: 0"), ("daily", "added: 2")] {
        let ended = Ended::of(&mut gateway.command(&["backfill", query])).await;
        assert!(ended.stdout.contains(said), "{query}: {ended:?}");
    }
    let days = gateway.sql("SELECT at, n FROM daily WHERE point = 1").await;
    assert_eq!(days, json!([{"at": "2020-01-02T00:00:00Z", "n": 150}]));
    Ended::of(&mut gateway.command(&["backfill", "reading"]))
        .await
        .expect(1, &["not a running query"]);
}

#[tokio::test]
async fn edited_rules_are_compared_with_what_the_gateway_s_did() {
    let rules = |threshold: u32, more: &str| {
        format!(
            "CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '1 day');
             CREATE TABLE rooms (point INTEGER PRIMARY KEY, room TEXT);
             CREATE QUERY hot WITH (retain = '1 day') AS SELECT point FROM reading WHERE value > {threshold};
             CREATE QUERY cold AS SELECT room FROM reading JOIN rooms USING (point) WHERE value < {threshold};
             {more}"
        )
    };
    let gateway = start(&rules(30, "")).await;
    gateway.insert("rooms", json!({"point": 2, "room": "lab"})).await;
    for (point, value) in [(1, 10), (2, 25), (3, 40)] {
        gateway.insert("reading", json!({"point": point, "value": value})).await;
    }
    let page = "CREATE SERVICE INTERFACE pager { ACTION page(point INTEGER) : (ok BOOLEAN) };
        CREATE SERVICE desk IMPLEMENTS pager USING http WITH (url = 'http://127.0.0.1:9');
        CREATE VIRTUAL TABLE pagers (point INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
          BINDING PATTERNS FOR pagers USING pager { ACTION page(point) : (ok) };
        CREATE QUERY paged AS SELECT h.point, p.ok FROM hot h, pagers p WHERE p.point = h.point;";
    fs::write(gateway.folder.path().join("edited.sql"), rules(20, page)).unwrap();

    let ended = run(gateway.folder.path(), &["replay", "edited.sql", "--history", "data"]).await;
    ended.expect(
        0,
        &[
            "`hot`: 2 would have fired and 1 did (by the rows that it retained)",
            "`rooms` has no history",
        ],
    );
    let line = |line: &str| {
        let it: Value = line.parse().unwrap();
        format!("{} {} {}", it["table"], it["row"], it["fired"]).replace('"', "")
    };
    let mut lines: Vec<_> = ended.stdout.lines().map(line).collect();
    lines.sort();
    let expected = [
        "cold {room:lab} old",
        "hot {point:2} new",
        "hot {point:3} both",
        "paged {point:2,ok:true} new",
        "paged {point:3,ok:true} new",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_backtest_replays_a_query_over_loaded_rows_and_in_the_gateway_s_zone() {
    let rules = "CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '200 years');
        CREATE QUERY night WITH (retain = '200 years') AS
          SELECT point FROM reading WHERE during('22:00', '06:00');";
    let gateway =
        Gateway::start_with(rules, |it| it.args(["--data", "data", "--zone", "Asia/Tokyo"])).await;
    load(&gateway, "at,point\n2020-01-01T14:00Z,1\n2020-01-02T14:00Z,1\n".into()).await;
    fs::write(gateway.folder.path().join("edited.sql"), rules).unwrap();
    let args = ["replay", "edited.sql", "--history", "data", "--to", "2020-01-03 00:00"];
    Ended::of(transom(gateway.folder.path(), &args).env_remove("TRANSOM_ZONE"))
        .await
        .expect(0, &["to 2020-01-02T14:59:59", "2 would have fired and 2 did (by a replay"]);
}

#[tokio::test]
async fn a_backtest_starts_with_its_windows_full() {
    let rules = |hours: u32| {
        format!(
            "CREATE STREAM reading (point INTEGER, value FLOAT) WITH (retain = '200 years');
             CREATE QUERY n AS RSTREAM(SELECT count(*) AS n FROM reading [RANGE {hours} HOURS SLIDE 1 HOUR]);"
        )
    };
    let gateway = start(&rules(1)).await;
    load(&gateway, export(1, 600, 1)).await;
    fs::write(gateway.folder.path().join("edited.sql"), rules(3)).unwrap();
    let period = ["--from", "2020-01-01 08:00", "--to", "2020-01-01 09:00"];
    let args = [&["replay", "edited.sql", "--history", "data"][..], &period].concat();
    assert_eq!(
        run(gateway.folder.path(), &args).await.stdout,
        r#"{"at":"2020-01-01T08:00:00Z","table":"n","op":"+","row":{"n":180},"fired":"new"}
{"at":"2020-01-01T08:00:00Z","table":"n","op":"+","row":{"n":60},"fired":"old"}
"#
    );
}

#[tokio::test]
async fn a_budget_that_is_too_small_is_told_early_and_then_the_oldest_rows_go() {
    let rules = "CREATE STREAM reading (point INTEGER, note TEXT) WITH (retain = '200 years')";
    let gateway =
        Gateway::start_with(rules, |it| it.args(["--data", "data", "--disk-budget", "16MiB"]))
            .await;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows = |count: usize, length: usize, time: &str| {
        let mut note = || (0..length).map(|_| rng.alphanumeric()).collect::<String>();
        (0..count).map(|point| format!("{time}{point},{}\n", note())).collect::<String>()
    };
    load(&gateway, format!("at,point,note\n{}", rows(10_000, 200, "2020-01-01,"))).await;
    let warning = gateway.process.stderr.after("at the present rate").await;
    assert!(warning.contains("`reading`") && warning.contains("Set --disk-budget to"), "{warning}");

    let too_many = format!("at,point,note\n{}", rows(100, 25_000, "2020-01-02,"));
    let (_, problem) = Gateway::answer(gateway.post("/v1/tables/reading/history", too_many)).await;
    assert!(problem["detail"].as_str().unwrap().contains("raise --disk-budget"), "{problem}");

    // Rows that repeat a text take far more memory than disk, so these are written at once.
    let filler = format!("0,{}\n", "x".repeat(1000)).repeat(2500);
    let body = format!("point,note\n{}{filler}", rows(100, 20_000, ""));
    Gateway::success(gateway.post("/v1/tables/reading/rows", body)).await;
    gateway.process.stderr.after("10000 rows of `reading`, up to 2020-01-01").await;
    until("the rows to go", async || count(&gateway, "reading").await == 2600).await;
}
