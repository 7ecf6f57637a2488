//! What `transom record` writes down, `transom replay` does again.

use serde_json::{Value, json};

use crate::support::{Ended, Gateway, Process, folder, project};

/// The quicker camera jams in the yard. No two photos are alike.
const RULES: &str = r#"
    CREATE STREAM motion (place TEXT, level INTEGER);
    CREATE TABLE armed (place TEXT PRIMARY KEY);
    CREATE SERVICE INTERFACE eye {
      FUNCTION cost(place TEXT)  : (seconds FLOAT) TIMEOUT 5 SECONDS
      ACTION   shoot(place TEXT) : (photo BLOB) TIMEOUT 30 SECONDS
    };
    CREATE SERVICE quick IMPLEMENTS eye USING exec WITH (
      cost.command = 'echo 1', shoot.command = 'sh -c ''test "$1" != yard && date +%N'' sh {place}'
    ) ATTRIBUTES (id = 1);
    CREATE SERVICE slow IMPLEMENTS eye USING exec
      WITH (cost.command = 'echo 2', shoot.command = 'date +%N') ATTRIBUTES (id = 2);
    CREATE VIRTUAL TABLE camera (id INTEGER, place TEXT VIRTUAL, cost FLOAT VIRTUAL, photo BLOB VIRTUAL)
    BINDING PATTERNS FOR camera USING eye { FUNCTION cost(place) : (cost) ACTION shoot(place) : (photo) };
    CREATE QUERY shots AS
    SELECT m.place, best.id, best.photo FROM motion m, armed a, camera c
    WHERE m.level > 5 AND a.place = m.place AND c.place = m.place
    GROUP BY m.place COLLAPSE (c.id, c.photo) INTO best USING c.cost;
"#;

/// A program that is one lamp, and raises an event whenever it is called.
const LAMP: &str = r#"
    echo '{"op":"announce","service":"hall-lamp","attributes":{"room":"hall"}}'
    while read -r line; do
        echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/{"op":"answer","id":\1,"rows":[{"is_on":true}]}/p'
        case $line in *'"op":"call"'*)
            echo '{"op":"emit","service":"hall-lamp","event":"changed","row":{"is_on":true}}'
        esac
    done
"#;

async fn record(gateway: &Gateway) -> Process {
    let recorder = Process::start(&mut gateway.command(&["record", "night.jsonl"]));
    recorder.stderr.after("recording until").await;
    recorder
}

async fn replay(gateway: &Gateway, rules: &str) -> Vec<Value> {
    std::fs::write(gateway.folder.path().join("replayed.sql"), rules).unwrap();
    let command = ["replay", "replayed.sql", "--events", "night.jsonl"];
    let ended = Ended::of(&mut gateway.command(&command)).await;
    ended.expect(0, &[]);
    ended.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_recording_replays_to_the_same_changes_and_to_others_under_edited_rules() {
    let gateway = Gateway::start(RULES).await;
    gateway.sql("INSERT INTO armed VALUES ('hall')").await;
    let mut shots = gateway.watch("shots").await;
    let recorder = record(&gateway).await;

    let mut live = Vec::new();
    for (statement, place, level) in [
        ("SELECT 1", "hall", 9),
        ("INSERT INTO armed VALUES ('yard')", "yard", 7),
        ("SELECT 1", "hall", 8),
        ("REVOKE SERVICE quick", "hall", 9),
    ] {
        gateway.sql(statement).await;
        gateway.insert("motion", json!({ "place": place, "level": level })).await;
        live.push(shots.json().await);
    }
    let cameras: Vec<_> = live.iter().map(|change| change["row"]["id"].clone()).collect();
    assert_eq!(cameras, [1, 2, 1, 2]);
    recorder.signal("INT").await.expect(0, &[]);

    assert_eq!(replay(&gateway, RULES).await, live);
    live.remove(1);
    assert_eq!(replay(&gateway, &RULES.replace("level > 5", "level > 7")).await, live);

    let again = Ended::of(&mut gateway.command(&["record", "night.jsonl"])).await;
    again.expect(1, &["cannot create `night.jsonl`"]);
}

#[tokio::test]
async fn a_replay_starts_from_a_table_s_rows_and_not_from_its_seeds() {
    let rules = "
        CREATE TABLE keyed (n INTEGER PRIMARY KEY);
        CREATE TABLE bag (m INTEGER);
        INSERT INTO keyed VALUES (1), (2) ON CONFLICT DO NOTHING;
        INSERT INTO bag VALUES (3) ON CONFLICT DO NOTHING;
        CREATE STREAM go (id INTEGER);
        CREATE QUERY met AS SELECT n, m FROM go, keyed, bag;";
    let gateway = Gateway::start(rules).await;
    gateway.sql("DELETE FROM keyed WHERE n = 1").await;
    let (mut met, recorder) = (gateway.watch("met").await, record(&gateway).await);
    gateway.insert("go", json!({ "id": 1 })).await;
    let live = met.json().await;
    assert_eq!(live["row"], json!({ "n": 2, "m": 3 }));
    recorder.signal("INT").await.expect(0, &[]);
    assert_eq!(replay(&gateway, rules).await, [live]);
}

#[tokio::test]
async fn an_event_is_replayed_once_and_so_is_a_row_put_into_its_stream_by_hand() {
    let adapter = folder(&[("lamp.sh", LAMP)]);
    let command = format!("sh {:?}", adapter.path().join("lamp.sh"));
    let rules = std::fs::read_to_string(project("examples/python-adapter/rules.sql")).unwrap();
    let rules = rules.replace("python3 switches.py switches", &command)
        + "CREATE QUERY seen AS SELECT * FROM switched;";
    let gateway = Gateway::start(&rules).await;
    gateway.watch("sys.services").await.find(|row| row["state"] == "present").await;
    let (mut seen, recorder) = (gateway.watch("seen").await, record(&gateway).await);

    gateway.sql("CALL \"hall-lamp\".turn(true)").await;
    let raised = seen.json().await;
    gateway.insert("switched", json!({ "room": "attic", "is_on": false })).await;
    let inserted = seen.json().await;
    recorder.signal("INT").await.expect(0, &[]);
    assert_eq!(replay(&gateway, &rules).await, [raised, inserted]);
}

#[tokio::test]
async fn what_queries_write_is_left_to_the_replay() {
    let rules = "CREATE STREAM motion (place TEXT);
        CREATE TABLE visits (place TEXT PRIMARY KEY, n INTEGER);
        CREATE QUERY counted AS INSERT INTO visits SELECT place, 1 FROM motion
        ON CONFLICT (place) DO UPDATE SET n = visits.n + 1";
    let gateway = Gateway::start(rules).await;
    let recorder = record(&gateway).await;
    for statement in ["SELECT 1", "SELECT 1", "UPDATE visits SET n = 10"] {
        gateway.sql(statement).await;
        gateway.insert("motion", json!({ "place": "hall" })).await;
    }
    gateway.insert("motion", json!({ "place": "yard" })).await;
    let recorded = || std::fs::read_to_string(gateway.folder.path().join("night.jsonl")).unwrap();
    crate::support::until("the last line", async || recorded().contains("yard")).await;
    recorder.signal("INT").await;
    assert_eq!(recorded().matches("\"n\":").count(), 2, "{}", recorded());
    let counts = replay(&gateway, rules).await.into_iter().map(|line| line["row"]["n"].clone());
    assert_eq!(counts.collect::<Value>(), json!([1, 2, 11, 1]));
}
