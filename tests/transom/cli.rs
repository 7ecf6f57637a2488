//! The commands that need no running gateway, and how `run` starts and stops.

use tokio::io::AsyncWriteExt;

use crate::support::{Ended, Gateway, Process, folder, project, transom, within};

const RULES: &str = "CREATE STREAM s (n INTEGER); CREATE QUERY q AS SELECT n FROM s WHERE n > 0;";

fn line(n: u32) -> String {
    format!("{{\"at\":{n},\"table\":\"s\",\"row\":{{\"n\":{n}}}}}\n")
}

#[tokio::test]
async fn wrong_usage_is_2_and_wrong_input_is_1() {
    let folder = folder(&[
        ("rules.sql", RULES),
        ("bad.jsonl", &format!("{}{{\"at\":2,\"table\":\"z\"}}", line(1))),
        ("bad.toml", "admin-token = \"s3cret\"\nlisen = \"127.0.0.1:0\""),
        ("torn.toml", "admin-token = \"s3cret"),
    ]);
    for (args, status, words) in [
        ("", 2, "Usage"),
        ("chekc", 2, "check"),
        ("run", 2, "name the rules"),
        ("replay --until 1", 2, "name the rules"),
        ("replay rules.sql", 2, "--events"),
        ("replay rules.sql --until soon", 2, "--until"),
        ("replay rules.sql --until 1 --zone Europe/Pariss", 2, "did you mean `Europe/Paris`?"),
        ("run rules.sql --listen 7420", 2, "such as 127.0.0.1:7420"),
        ("run rules.sql --mqtt user:s3cret@broker", 2, "--mqtt takes"),
        ("run rules.sql --config bad.toml", 2, "bad.toml:2: there is no setting `lisen`; did you"),
        ("run rules.sql --config torn.toml", 2, "torn.toml:1: "),
        ("check absent.sql", 1, "cannot read `absent.sql`"),
        ("replay rules.sql --events absent.jsonl", 1, "cannot read `absent.jsonl`"),
        ("replay rules.sql --events bad.jsonl", 1, "bad.jsonl:2: there is no table or stream `z`"),
    ] {
        let args: Vec<_> = args.split_whitespace().collect();
        let ended = Ended::of(&mut transom(&folder, &args)).await;
        ended.expect(status, &[words]);
        assert!(ended.stdout.is_empty() && !ended.stderr.contains("s3cret"), "{ended:?}");
    }
}

#[tokio::test]
async fn check_reports_each_mistake_once_with_its_place() {
    let folder = folder(&[
        ("rules/1.sql", "CREATE STREAM s (n INTEGER)\n USING mqtt WITH (topic = 't', qoss = 1);"),
        ("rules/2.sql", "CREATE QUERY a AS SELECT m FROM s;\nCREATE QUERY b AS SELECT * FROM a;"),
        ("rules/3.sql", "CREATE SINK out FROM s USING mqt;"),
        ("rules/notes.txt", "not SQL"),
    ]);
    let words =
        ["1.sql:2:32", "did you mean `qos`?", "2.sql:1:26", "did you mean `mqtt`?", "3 errors"];
    for command in ["check", "run"] {
        Ended::of(&mut transom(&folder, &[command, "rules"])).await.expect(1, &words);
    }
}

#[tokio::test]
async fn check_explains_and_warns_and_leaves_secrets_unread() {
    let folder = folder(&[("extra.sql", "SELECT * FROM phone;")]);
    let example = project("examples/night-surveillance");
    let args = ["check", example.to_str().unwrap(), "extra.sql", "--explain"];
    let ended = Ended::of(transom(&folder, &args).env_remove("MMS_URL")).await;
    ended.expect(0, &["a bare SELECT"]);
    assert!(ended.stdout.contains("-- shots\n") && ended.stdout.contains("takePhoto"), "{ended:?}");

    let mut run = transom(&folder, &["run", example.to_str().unwrap()]);
    Ended::of(run.env_remove("MMS_URL")).await.expect(1, &["`MMS_URL` is not set", "sender.sql:4"]);
}

#[tokio::test]
async fn replay_answers_while_its_input_is_still_open() {
    let folder = folder(&[("rules.sql", &format!("\u{feff}{RULES}\r\n"))]);
    let mut replay =
        Process::start(&mut transom(&folder, &["replay", "rules.sql", "--events", "-"]));
    replay.type_in(&format!("\u{feff}{}{}", line(1), line(2)).replace('\n', "\r\n")).await;
    replay
        .stdout
        .after(r#"{"at":"1970-01-01T00:00:01Z","table":"q","op":"+","row":{"n":1}}"#)
        .await;
    let ended = replay.end().await;
    ended.expect(0, &[]);
    assert_eq!(ended.stdout.lines().count(), 2);
}

#[tokio::test]
async fn replay_ends_quietly_when_its_reader_has_gone() {
    let folder = folder(&[("rules.sql", RULES)]);
    let mut replay = transom(&folder, &["replay", "rules.sql", "--events", "-"]).spawn().unwrap();
    drop(replay.stdout.take());
    replay.stdin.take().unwrap().write_all(line(1).as_bytes()).await.unwrap();
    let output = within("the end", replay.wait_with_output()).await.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn a_flag_wins_over_the_environment_and_that_over_the_file() {
    let config =
        "rules = [\"rules.sql\"]\nlisten = \"127.0.0.1:0\"\nmdns = \"off\"\ndata = \"file\"";
    let folder = folder(&[("etc/rules.sql", RULES), ("etc/transom.toml", config)]);
    let mut run = transom(&folder, &["run", "--config", "etc/transom.toml"]);
    for data in ["etc/file", "variable", "flag"] {
        match data {
            "variable" => run.env("TRANSOM_DATA", data),
            "flag" => run.args(["--data", data]),
            _ => &mut run,
        };
        Process::start(&mut run).stderr.after("INFO ready").await;
        assert!(folder.path().join(data).join("blobs").is_dir(), "{data}");
    }
}

#[tokio::test]
async fn a_signal_ends_it_cleanly() {
    for signal in ["TERM", "INT"] {
        let gateway = Gateway::start(RULES).await;
        let mut watcher = gateway.watch("q").await;
        let ended = gateway.process.signal(signal).await;
        ended.expect(0, &["stopping"]);
        assert!(!ended.stderr.contains("broker"), "no rule needs one");
        assert_eq!(watcher.json().await["error"], "the gateway is stopping");
        let folders = std::fs::read_dir(gateway.folder.path().join("state/transom")).unwrap();
        assert_eq!(folders.count(), 1, "with no --data, the rules have a folder of their own");
    }
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let gateway = Gateway::start(RULES).await;
    let address = gateway.url.trim_start_matches("http://");
    let mut second = gateway.command(&["run", "rules.sql", "--listen", address]);
    Ended::of(&mut second).await.expect(1, &[&format!("cannot listen on {address}")]);
}

#[tokio::test]
async fn a_check_takes_its_rules_from_the_gateway_s_settings() {
    let files =
        [("site.toml", "rules = 'bad.sql'"), ("bad.sql", "CREATE TABEL t"), ("good.sql", "")];
    let folder = folder(&files);
    let check = async |flags: &[&str]| {
        Ended::of(&mut transom(&folder, &[&["check"], flags].concat())).await
    };
    check(&[]).await.expect(2, &["error: name the rules to check"]);
    check(&["--config", "site.toml"]).await.expect(1, &["error: expected", "bad.sql:1:8"]);
    check(&["good.sql", "--config", "site.toml"]).await.expect(0, &[]);
}

#[tokio::test]
async fn replay_takes_the_rules_and_the_zone_from_a_gateway_s_settings() {
    let rules = "CREATE STREAM s (n INTEGER); CREATE QUERY q AS SELECT n FROM s";
    let folder = folder(&[
        ("site.toml", "rules = 'rules.sql'\nzone = 'Asia/Tokyo'"),
        ("rules.sql", rules),
        ("events.jsonl", r#"{"at":"2026-03-02 09:00:00","table":"s","row":{"n":1}}"#),
    ]);
    let mut replay = transom(&folder, &["replay", "--config=site.toml", "--events=events.jsonl"]);
    let ended = Ended::of(&mut replay).await;
    ended.expect(0, &[]);
    assert!(ended.stdout.starts_with(r#"{"at":"2026-03-02T00:00:00Z""#), "{ended:?}");
}

#[tokio::test]
async fn a_mistake_in_the_log_s_filter_is_told_and_stops_nothing() {
    let folder = folder(&[("good.sql", "")]);
    let mut check = transom(&folder, &["check", "good.sql"]);
    Ended::of(check.env("TRANSOM_LOG", "transom=loud"))
        .await
        .expect(0, &["TRANSOM_LOG", "ignored"]);
}
