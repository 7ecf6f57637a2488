//! What `transom record` writes down, `transom replay` does again.

use serde_json::{Value, json};

use crate::support::{Ended, Gateway, Process};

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

#[tokio::test]
async fn a_recording_replays_to_the_same_changes_and_to_others_under_edited_rules() {
    let gateway = Gateway::start(RULES).await;
    gateway.sql("INSERT INTO armed VALUES ('hall')").await;
    let mut shots = gateway.watch("shots").await;
    let recorder = Process::start(&mut gateway.command(&["record", "night.jsonl"]));
    recorder.stderr.after("recording until").await;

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

    let replay = async |rules: &str| {
        std::fs::write(gateway.folder.path().join("replayed.sql"), rules).unwrap();
        let ended =
            Ended::of(&mut gateway.command(&["replay", "replayed.sql", "--events", "night.jsonl"]))
                .await;
        ended.expect(0, &[]);
        ended.stdout.lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>()
    };
    assert_eq!(replay(RULES).await, live);
    live.remove(1);
    assert_eq!(replay(&RULES.replace("level > 5", "level > 7")).await, live);

    let again = Ended::of(&mut gateway.command(&["record", "night.jsonl"])).await;
    again.expect(1, &["cannot create `night.jsonl`"]);
}
