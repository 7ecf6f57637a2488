use expect_test::{Expect, expect};

use super::*;

const READINGS: &str = "CREATE STREAM s (id INTEGER, level FLOAT);
    CREATE QUERY recent AS SELECT count(*) AS n FROM s [RANGE 10 SECONDS];";

const DOORS: &str = "CREATE STREAM s (id INTEGER);
    CREATE SERVICE INTERFACE lock { ACTION open(door INTEGER) : (ok BOOLEAN) EVENT forced : (force FLOAT) };
    CREATE VIRTUAL TABLE locks (door INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR locks USING lock { ACTION open(door) : (ok) };
    CREATE STREAM forced (floor INTEGER, force FLOAT) FROM EVENT lock.forced;
    CREATE QUERY alarms AS SELECT * FROM forced;
    CREATE QUERY opened AS SELECT s.id, ok FROM s, locks WHERE door = s.id;";

fn options() -> Options {
    Options {
        zone: Zone::UTC,
        until: None,
        time_columns: Vec::new(),
        hints: Default::default(),
        calls: false,
        why: false,
    }
}

fn events(lines: &str) -> Recording<'_> {
    let form = Form::Events { folder: PathBuf::new() };
    Recording { name: "events".into(), content: Box::new(lines.as_bytes()), form }
}

fn sheet<'a>(table: &str, csv: &'a str) -> Recording<'a> {
    let form = Form::Sheet { table: table.into() };
    Recording { name: format!("{table}.csv"), content: Box::new(csv.as_bytes()), form }
}

/// The output, then the report, then the error.
fn run(rules: &str, recordings: Vec<Recording>, options: &Options) -> String {
    let files = [RulesFile::new("rules.sql", rules)];
    let (mut out, mut log) = (Vec::new(), Vec::new());
    let result = replay(&files, recordings, options, &mut out, &mut Report::new(&mut log, false));
    let error = result.err().map(|error| format!("error: {error:#}")).unwrap_or_default();
    String::from_utf8([out, log].concat()).unwrap().replace("1970-01-01T", "") + &error
}

fn check(rules: &str, lines: &str, expected: Expect) {
    expected.assert_eq(&run(rules, vec![events(lines)], &options()));
}

#[test]
fn a_table_can_be_cleared_and_a_stream_cannot() {
    let rules = "CREATE TABLE t (n INTEGER); CREATE STREAM s (n INTEGER);
        CREATE QUERY total AS SELECT sum(n) FROM t;
        INSERT INTO t VALUES (1), (1), (2) ON CONFLICT DO NOTHING;";
    let lines = r#"{"at":1,"table":"t","op":"clear"}
        {"at":1,"table":"t","row":{"n":7}}"#;
    let total = r#"{"at":"00:00:01Z","table":"total","op":"+","row":{"sum":7}}"#;
    assert_eq!(run(rules, vec![events(lines)], &options()).trim(), total);

    let line = r#"{"at":1,"table":"s","op":"clear"}"#;
    check(rules, line, expect!["error: events:1: `s` is a stream, whose rows only arrive"]);
}

#[test]
fn lines_with_one_time_are_one_instant_together_with_the_timers_due_then() {
    let lines = r#"{"at":0.1,"table":"s","row":{"id":1}}
        {"at":"1970-01-01T00:00:00.1Z","table":"S","row":{"ID":"2"}}

        {"at":10.1,"table":"s","row":{"id":3}}"#;
    check(
        READINGS,
        lines,
        expect![[r#"
        {"at":"00:00:00.1Z","table":"recent","op":"+","row":{"n":2}}
        {"at":"00:00:10.1Z","table":"recent","op":"-","row":{"n":2}}
        {"at":"00:00:10.1Z","table":"recent","op":"+","row":{"n":1}}
    "#]],
    );
}

#[test]
fn until_moves_the_end_either_way() {
    let lines = "{\"at\":1,\"table\":\"s\",\"row\":{}}\n{\"at\":20,\"table\":\"s\",\"row\":{}}";
    let until = |seconds: i64| {
        let until = Some(Timestamp::from_nanos(seconds * 1_000_000_000));
        run(READINGS, vec![events(lines)], &Options { until, ..options() }).lines().count()
    };
    assert_eq!([10, 11, 20, 29, 30].map(until), [1, 3, 5, 5, 7]);
}

#[test]
fn rows_that_are_still_being_sorted_at_the_end_are_not_left_out_in_silence() {
    let rules = "CREATE STREAM s (ts TIMESTAMP, v INTEGER) TIME BY ts LATENESS 5 SECONDS;
        CREATE QUERY q AS SELECT v FROM s;";
    let lines = r#"{"at":10,"table":"s","row":{"ts":10,"v":2}}
        {"at":14,"table":"s","row":{"ts":9,"v":1}}"#;
    check(
        rules,
        lines,
        expect![[r#"
        {"at":"00:00:09Z","table":"q","op":"+","row":{"v":1}}
        what reads `s` runs 00:00:05 behind, and stopped that far short of the last line; --until lets it catch up
    "#]],
    );
}

#[test]
fn with_no_line_the_rules_run_at_zero() {
    let rules = "CREATE TABLE t (x INTEGER); INSERT INTO t VALUES (2), (1), (2);
        CREATE QUERY q AS SELECT x FROM t; EXPLAIN q;";
    check(
        rules,
        "",
        expect![[r#"
        {"at":"00:00:00Z","table":"q","op":"+","row":{"x":1}}
        {"at":"00:00:00Z","table":"q","op":"+","row":{"x":2}}
        {"at":"00:00:00Z","table":"q","op":"+","row":{"x":2}}
        Table "t"
    "#]],
    );
}

#[test]
fn a_row_replaces_the_row_with_its_key_and_blobs_have_three_forms() {
    let rules =
        "CREATE TABLE t (k INTEGER PRIMARY KEY, b BLOB); CREATE QUERY q AS SELECT * FROM t;";
    let lines = r#"{"at":1,"table":"t","row":{"k":1,"b":"hi"}}
        {"at":2,"table":"t","row":{"k":1,"b":{"base64":"aGk="}}}
        {"at":3,"table":"t","row":{"k":1,"b":{"file":"/dev/null"}}}
        {"at":4,"table":"t","op":"-","row":{"k":1}}"#;
    check(
        rules,
        lines,
        expect![[r#"
        {"at":"00:00:01Z","table":"q","op":"+","row":{"k":1,"b":{"sha256":"8f434346648f6b96df89dda901c5176b10a6d83961dd3c1ac88b59b2dc327aa4","bytes":2,"type":"application/octet-stream"}}}
        {"at":"00:00:03Z","table":"q","op":"-","row":{"k":1,"b":{"sha256":"8f434346648f6b96df89dda901c5176b10a6d83961dd3c1ac88b59b2dc327aa4","bytes":2,"type":"application/octet-stream"}}}
        {"at":"00:00:03Z","table":"q","op":"+","row":{"k":1,"b":{"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","bytes":0,"type":"application/octet-stream"}}}
        {"at":"00:00:04Z","table":"q","op":"-","row":{"k":1,"b":{"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","bytes":0,"type":"application/octet-stream"}}}
    "#]],
    );
}

#[test]
fn only_a_table_with_a_source_keeps_a_column_that_a_line_leaves_out() {
    let lines = r#"{"at":1,"table":"t","row":{"k":1,"v":5}}
        {"at":2,"table":"t","row":{"k":1}}"#;
    let is_kept = |using: &str| {
        let rules = format!(
            "CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER) {using};
            CREATE QUERY q AS SELECT v FROM t;"
        );
        run(&rules, vec![events(lines)], &options()).ends_with("{\"v\":5}}\n")
    };
    assert_eq!(["", "USING mqtt WITH (topic = 't')"].map(is_kept), [false, true]);
}

#[test]
fn scripted_calls_end_in_each_way_even_after_the_last_line() {
    let answers = r#"{"open":[{"when":{"door":1},"after":0.5,"rows":[{"ok":true}]},
        {"when":{"door":2},"error":"jammed"},{"when":{"door":3},"after":11,"rows":[{"ok":true}]}]}"#;
    let service = format!(r#"{{"at":0,"service":"a","implements":"lock","answers":{answers}}}"#);
    let rows = (1..=4).map(|id| format!(r#"{{"at":{id},"table":"s","row":{{"id":{id}}}}}"#));
    let lines: Vec<_> = [service.replace('\n', "")].into_iter().chain(rows).collect();
    let out = run(DOORS, vec![events(&lines.join("\n"))], &Options { calls: true, ..options() });
    let summary = |line: &str| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        format!(
            "{} {} {} {}\n",
            line["at"], line["table"], line["row"]["input"], line["row"]["outcome"]
        )
    };
    expect![[r#"
        "00:00:01.5Z" "sys.calls" {"door":1} "ok"
        "00:00:01Z" "opened" null null
        "00:00:02Z" "sys.calls" {"door":2} "failed"
        "00:00:13Z" "sys.calls" {"door":3} "unknown"
        "00:00:13Z" "sys.calls" {"door":4} "failed"
    "#]]
    .assert_eq(&out.lines().map(summary).collect::<String>());
}

#[test]
fn a_line_raises_a_service_s_event() {
    let lines = r#"{"at":0,"service":"a","implements":"lock","attributes":{"floor":2}}
        {"at":1,"service":"a","event":"forced","row":{"force":"9.5"}}"#;
    check(
        DOORS,
        lines,
        expect![[r#"
        {"at":"00:00:01Z","table":"alarms","op":"+","row":{"floor":2,"force":9.5}}
    "#]],
    );
}

#[test]
fn a_mistake_names_its_line_and_the_nearest_name() {
    let first = r#"{"at":5,"service":"front","implements":"lock"}"#;
    let mistakes = [
        r#"{"at":4,"table":"s","row":{}}"#,
        r#"{"table":"s","row":{}}"#,
        r#"{"at":"soon","table":"s","row":{}}"#,
        r#"{"at":5,"tabel":"s","row":{}}"#,
        r#"{"at":5,"table":"forcd","row":{}}"#,
        r#"{"at":5,"table":"opened","row":{}}"#,
        r#"{"at":5,"table":"s"}"#,
        r#"{"at":5,"table":"s","row":{"idd":1}}"#,
        r#"{"at":5,"table":"s","row":{"id":"one"}}"#,
        r#"{"at":5,"table":"s","op":"-","row":{"id":1}}"#,
        r#"{"at":5,"table":"s","op":"*","row":{"id":1}}"#,
        r#"{"at":5,"service":"frontt","op":"-"}"#,
        r#"{"at":5,"service":"b","implements":"lok"}"#,
        r#"{"at":5,"service":"front","answers":{"opn":[]}}"#,
        r#"{"at":5,"service":"front","answers":{"open":[{"after":-1}]}}"#,
        r#"{"at":5,"service":"front","event":"force"}"#,
        r#"{"at":5,"#,
        "[1]",
    ];
    let error = |line| run(DOORS, vec![events(&format!("{first}\n{line}"))], &options()) + "\n";
    expect![[r#"
        error: events:2: time runs back from 1970-01-01T00:00:05Z to 1970-01-01T00:00:04Z; sort the lines by time
        error: events:2: `at` is missing
        error: events:2: `at`: `soon` is not a TIMESTAMP: expected a form like 2025-03-04T09:15:00Z
        error: events:2: there is no key `tabel`; did you mean `table`?
        error: events:2: there is no table or stream `forcd`; did you mean `forced`?
        error: events:2: `opened` is not a table or a stream that takes rows
        error: events:2: `row` is missing
        error: events:2: there is no column `idd`; did you mean `id`?
        error: events:2: column `id`: `one` is not an INTEGER: expected a number
        error: events:2: `s`: rows cannot leave a stream
        error: events:2: `op` is "+", "-" or "clear", not "*"
        error: events:2: there is no service `frontt`; did you mean `front`?
        error: events:2: there is no service interface `lok`; did you mean `lock`?
        error: events:2: there is no function `opn`; did you mean `open`?
        error: events:2: an answer of `open`: `after`: -1 is not a number of seconds
        error: events:2: there is no event `force`; did you mean `forced`?
        error: events:2: the JSON is cut short
        error: events:2: expected a JSON object
    "#]].assert_eq(&mistakes.map(error).concat());
}

#[test]
fn sheets_and_lines_are_merged_by_time() {
    let rules = "CREATE STREAM s (id INTEGER); CREATE TABLE rooms (id INTEGER, room TEXT);
        CREATE QUERY q AS SELECT room FROM s JOIN rooms ON s.id = rooms.id;";
    let recordings = vec![
        sheet("s", "Day;Hour;ID;Note\n1970-01-01;01:00:01;1;x\n1970-01-01;01:00:03;1;\n"),
        sheet("rooms", "id,room\n1,hall\n2,yard\n"),
        events(r#"{"at":2,"table":"s","row":{"id":2}}"#),
    ];
    let (zone, time_columns) =
        (Zone::get("Europe/Paris").unwrap(), vec!["day".into(), "hour".into()]);
    expect![[r#"
        {"at":"00:00:01Z","table":"q","op":"+","row":{"room":"hall"}}
        {"at":"00:00:02Z","table":"q","op":"+","row":{"room":"yard"}}
        {"at":"00:00:03Z","table":"q","op":"+","row":{"room":"hall"}}
        s.csv: headings that are left out: Note
    "#]]
    .assert_eq(&run(rules, recordings, &Options { zone, time_columns, ..options() }));
}

#[test]
fn the_hour_that_local_time_repeats_is_read_as_two() {
    let rules = "CREATE STREAM s (id INTEGER); CREATE QUERY q AS SELECT id FROM s;";
    let csv =
        "at,id\n26.10.2025 02:45,1\n26.10.2025 02:15,2\n26.10.2025 02:45,3\n26.10.2025 03:15,4";
    let zone = Zone::get("Europe/Paris").unwrap();
    let printed = run(rules, vec![sheet("s", csv)], &Options { zone, ..options() });
    let times: Vec<_> = printed.lines().map(|line| &line[18..23]).collect();
    assert_eq!(times, ["00:45", "01:15", "01:45", "02:15"]);
}

#[test]
fn a_sheet_is_played_in_order_of_time() {
    let rules = "CREATE STREAM s (id INTEGER); CREATE QUERY q AS SELECT id FROM s;";
    let csv = "id,\"Date Time, GMT+01:00\"\n1,1.1.1970 1:01\n1,1.1.1970 1:03\n2,1.1.1970 1:02";
    for time_columns in [vec![], vec!["Date Time".into(), " GMT+01:00".into()]] {
        let printed = run(rules, vec![sheet("s", csv)], &Options { time_columns, ..options() });
        let times: Vec<_> = printed.lines().map(|line| &line[7..12]).collect();
        assert_eq!(times, ["00:01", "00:02", "00:03"]);
    }
}

#[test]
fn lines_may_end_in_any_way() {
    let lines = "{\"at\":1,\"table\":\"s\",\"row\":{}}\n\n{\"at\":0}\n";
    let [lf, others @ ..] = ["\n", "\r\n", "\r"]
        .map(|end| run(READINGS, vec![events(&lines.replace('\n', end))], &options()));
    assert!(lf.contains("events:3: time runs back"), "{lf}");
    assert_eq!(others, [lf.clone(), lf]);
}

#[test]
fn a_spreadsheet_s_day_numbers_do_not_pass_for_seconds_in_silence() {
    let is_doubted =
        |csv| run(READINGS, vec![sheet("s", csv)], &options()).contains("--dates days");
    assert_eq!(["time,id\n46083.41,1", "time,id\n0,1\n46083,1"].map(is_doubted), [true, false]);
}

#[test]
fn a_fault_in_a_query_is_reported_and_the_replay_goes_on() {
    let rules = "CREATE STREAM s (id INTEGER); CREATE QUERY q AS SELECT 1 / id AS x FROM s;";
    check(
        rules,
        r#"{"at":1,"table":"s","row":{"id":0}}"#,
        expect![[r#"
        {"at":"00:00:01Z","table":"q","op":"+","row":{"x":null}}
        00:00:01Z q: division by zero in `/`
    "#]],
    );
}
