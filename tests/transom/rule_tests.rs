//! `transom test` and `transom init`.

use std::fs;

use expect_test::{Expect, expect};

use crate::support::{Ended, folder, transom};

const RULES: &str = "CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN);
    CREATE QUERY late AS SELECT ISTREAM door FROM doors WHERE open HELD FOR 5 MINUTES;
    CREATE SERVICE INTERFACE bell { ACTION ring(door TEXT) : (done BOOLEAN) };
    CREATE VIRTUAL TABLE bells (door TEXT VIRTUAL, done BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bells USING bell { ACTION ring(door) : (done) };
    CREATE QUERY rung AS SELECT b.done FROM late l, bells b WHERE b.door = l.door;";

/// How it ended, and the script afterwards.
async fn run(script: &str, flags: &[&str]) -> (Ended, String) {
    let folder = folder(&[("rules.sql", RULES), ("a.test", script)]);
    let ended = Ended::of(transom(&folder, &["test"]).args(flags)).await;
    (ended, fs::read_to_string(folder.path().join("a.test")).unwrap())
}

async fn fails(script: &str, expected: Expect) {
    let (ended, _) = run(script, &[]).await;
    assert_eq!(ended.status, Some(1), "{ended:?}");
    expected.assert_eq(&ended.stdout);
}

#[tokio::test]
async fn a_new_project_passes_its_test_and_is_never_overwritten() {
    let folder = folder(&[]);
    Ended::of(&mut transom(&folder, &["init", "site"])).await.expect(0, &["transom test"]);
    let tested = Ended::of(&mut transom(&folder, &["test"])).await;
    assert!(tested.stdout.ends_with("2 passed, 0 failed\n") && tested.stderr.is_empty());

    let rules = folder.path().join("site/rules.sql");
    fs::write(&rules, "mine").unwrap();
    Ended::of(&mut transom(&folder, &["init", "site"])).await.expect(1, &["already there"]);
    assert_eq!(fs::read_to_string(rules).unwrap(), "mine");
}

#[tokio::test]
async fn a_failure_shows_what_differs() {
    let script = "watch late
test wrong time
  08:00 +doors door=a open=true
  08:01 +doors door=b open=true
  09:00 expect
    +late door=a
    08:05 +late door=b
test wrong order
  08:00 +doors door=a open=true
  08:01 +doors door=b open=true
  09:00 expect
    +late door=b
    +late door=a
test not all listed
  +doors door=a open=true
  expect nothing
  wait 1 hour
test nothing asserted
  wait 1 hour
";
    fails(
        script,
        expect![[r#"
        FAILED  a.test: wrong time
          a.test:5: this is not what happened
                        +late door=a
               missing  08:05 +late door=b
            unexpected  08:06 +late door=b
        FAILED  a.test: wrong order
          a.test:11: this is not what happened
            unexpected  08:05 +late door=a
                        +late door=b
               missing  +late door=a
        FAILED  a.test: not all listed
          a.test:17: no `expect` lists what happened by the end
            unexpected  00:05 +late door=a
        FAILED  a.test: nothing asserted
          a.test:19: the test has no `expect`
        0 passed, 4 failed
    "#]],
    )
    .await;
}

#[tokio::test]
async fn an_action_that_has_not_ended_has_still_fired() {
    let script = "device b implements bell
  ring hangs
watch rung
+doors door=a open=true
00:05 expect no ring
expect nothing";
    fails(
        script,
        expect![[r#"
        FAILED  a.test
          a.test:5: this must not happen
            unexpected  00:05 call b.ring door=a
        0 passed, 1 failed
    "#]],
    )
    .await;
}

#[tokio::test]
async fn update_records_and_keeps_all_else_as_it_was_typed() {
    let script = "watch late
test one
\t08:00 +doors door=\"front door\" open=true
\t08:01 +doors door=null_ open=true
\t09:00 expect -- both
\t\t-- any time will do
\t\t+LATE door='front door'
\t\t08:07 +late door=b
\t10:00 expect # stale
\t\t+late

test two
  +doors door=a open=true
  wait 1 week
";
    let (ended, updated) = run(&script.replace('\n', "\r\n"), &["--update"]).await;
    ended.expect(0, &[]);
    assert_eq!(updated.matches("\r\n").count(), updated.matches('\n').count());
    expect![[r#"
        watch late
        test one
        → 08:00 +doors door="front door" open=true
        → 08:01 +doors door=null_ open=true
        → 09:00 expect -- both
        → → -- any time will do
        → → +LATE door='front door'
        → → 08:06 +late door=null_
        → 10:00 expect nothing # stale

        test two
          +doors door=a open=true
          wait 1 week
          expect
            2026-01-05 00:05 +late door=a
    "#]]
    .assert_eq(&updated.replace("\r\n", "\n").replace('\t', "→ "));
    assert!(run(&updated, &[]).await.0.stdout.ends_with("2 passed, 0 failed\n"));
}

#[tokio::test]
async fn update_never_gives_up_a_must_not() {
    for must_not in ["expect nothing", "expect no late\nexpect\n  +late\n  unserved rung"] {
        let script = format!("+doors door=a open=true\n01:00 {must_not}\n");
        let (ended, after) = run(&script, &["--update"]).await;
        assert_eq!((ended.status, after), (Some(1), script));
    }
}

#[tokio::test]
async fn whatever_is_recorded_reads_back() {
    let script = r##"SELECT 'null' a, '' b, 'a b,' c, E'x\n"\'' d, '--x' "#e", '[' "f=g", 0.1 + 0.2, 1e300 h,
          '"s"'::JSON i, '{"a b":["]", null]}'::JSON j, INTERVAL '1 day 2 hours' k, x'FF00' l,
          TIMESTAMP '1999-01-01 00:00:00.25' m, chr(127) n, '5'::JSON o, '“' p;
        SELECT 'two;
        lines'; -- it's a comment
        SELECT 1 / 0 AS "É"; SELECT nothing; EXPLAIN late;"##;
    let (_, updated) = run(script, &["--update"]).await;
    assert!(updated.contains(r#"row a="null" b="" c="a b,""#), "{updated}");
    run(&updated, &[]).await.0.expect(0, &[]);
}

#[tokio::test]
async fn a_mistake_has_its_place_and_its_cure() {
    let mistakes = [
        "+dors door=a",
        "+doors dor=a",
        "+doors door = a",
        "+doors door=a open=maybe",
        "+doors door=\"a",
        "+doors door=“a”",
        "+doors open=true",
        "+late door=a",
        "08:00\n07:00",
        "8 +doors door=a",
        "25:00",
        "wait 5",
        "wait -5 minutes",
        "wiat 5 minutes",
        "zone Europe/Pari",
        "device b implements bel",
        "device b leaves",
        "device b implements bell\n  rign gives done=true",
        "device b implements bell\n  ring",
        "device b implements bell\n  ring give done=true",
        "watch lat",
        "expect no rnug",
        "expect no doors",
        "expect +late",
        "expect\ntest a",
        "test a\ntest a",
        "load doors none.csv",
        "SELECT 1\nexpect",
        "\nSELECT 1 +\n  FROM doors;",
    ];
    let files: Vec<_> = (0..mistakes.len()).map(|n| format!("{n:02}.test")).collect();
    let scripts = files.iter().map(String::as_str).zip(mistakes);
    let folder = folder(&scripts.chain([("rules.sql", RULES)]).collect::<Vec<_>>());
    let ended = Ended::of(&mut transom(&folder, &["test"])).await;
    let told = ended.stdout.lines().filter_map(|line| {
        let place = line.split_once(".test:").and_then(|(_, place)| place.strip_suffix(" ]"));
        let part = |mark: &str| line.split_once(mark).map(|(_, text)| text);
        (part("error: ").map(|message| format!("\n{message}")))
            .or_else(|| place.map(|place| format!(" @ {place}")))
            .or_else(|| part("Help: ").map(|help| format!(" ({help})")))
    });
    expect![[r#"

        there is no table or stream `dors`; did you mean `doors`? @ 1:2
        there is no column `dor`; did you mean `door`? @ 1:8
        expected name=value @ 1:8 (put no space around `=`, and quotes around a value with a space in it)
        `maybe` is not a BOOLEAN: expected true, false, on, off, 1 or 0 @ 1:20
        a closing " is missing @ 1:8
        these quotes are typographic; use straight ones @ 1:13
        `doors`: column `door` is the key, and has no value @ 1:1
        `late` is not a table or a stream that takes rows @ 1:2
        time runs back: the clock is at 2026-01-05 08:00 @ 2:1 (put a date such as 2026-01-06 before it)
        expected a time such as 08:00, 08:00:02.5 or 2026-03-02 08:00 @ 1:1
        expected a time such as 08:00, 08:00:02.5 or 2026-03-02 08:00 @ 1:1
        expected a length of time, such as 5 minutes or 200ms @ 1:6
        expected a length of time, such as 5 minutes or 200ms @ 1:6
        `wiat` starts no step @ 1:1 (did you mean `wait`?)
        there is no time zone `Europe/Pari`; did you mean `Europe/Paris`? @ 1:6
        there is no service interface `bel`; did you mean `bell`? @ 1:21
        there is no device `b` @ 1:8 (a device's first line says what it `implements`)
        there is no function `rign`; did you mean `ring`? @ 2:3
        this answer needs `gives`, `fails` or `hangs` @ 2:3 (a line that is indented under `device` is one of its answers)
        expected name=value @ 2:8 (did you mean `gives`?)
        there is no query, table, function or device `lat`; did you mean `late`? @ 1:7
        there is no query, table, function or device `rnug`; did you mean `rung`? @ 1:11
        `doors` is no query, and is not watched @ 1:11 (name it on a `watch` line first)
        expected `nothing`, `no NAME` or the end of the line @ 1:8 (rows and calls go on indented lines under `expect`)
        `expect` belongs under a `test` line @ 1:1
        each test needs a name of its own @ 2:1
        cannot load none.csv: No such file or directory (os error 2) @ 1:12
        this statement has no `;` at its end @ 1:1
        expected an expression, found `FROM` @ 3:3"#]].assert_eq(&told.collect::<String>());
}

#[tokio::test]
async fn junit_tells_passes_failures_and_errors_apart() {
    let script =
        "test <ok> & \u{1b}\n expect nothing\ntest fails\n expect\n  +late\ntest errs\n +x";
    let folder = folder(&[("rules.sql", RULES), ("a.test", script)]);
    Ended::of(&mut transom(&folder, &["test", "--junit", "out.xml"])).await.expect(1, &["2 of 3"]);
    let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    for part in [
        r#"<testsuite name="a.test" tests="3" failures="1" errors="1">"#,
        r#"name="&#60;ok&#62; &#38; \u{1b}""#,
        r#"<failure message="a.test:4: this is not what happened">"#,
        r#"<error message="error: there is no table or stream `x`"#,
    ] {
        assert!(xml.contains(part), "{xml}");
    }
}

#[tokio::test]
async fn a_mistake_in_the_rules_fails_their_script_and_no_other() {
    let bad = ("bad/rules.sql", "CREATE QUERY q AS SELECT x FROM nowhere;");
    let folder = folder(&[bad, ("bad/a.test", "expect nothing"), ("good.test", "expect nothing")]);
    let Ended { stdout, .. } = Ended::of(&mut transom(&folder, &["test"])).await;
    assert!(stdout.contains("bad/rules.sql:1:33") && stdout.ends_with("1 passed, 1 failed\n"));
}

#[tokio::test]
async fn running_no_test_is_no_success() {
    run("test a\n expect nothing", &["--only", "b"]).await.0.expect(1, &["no test has `b`"]);
    let empty = folder(&[]);
    Ended::of(&mut transom(&empty, &["test"])).await.expect(1, &["no .test file"]);
}
