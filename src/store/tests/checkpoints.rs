//! Checkpoints that are written in parts, and queries that lag, across a crash.

use rusqlite::Connection;
use transom_sdk::{Reading, Value};

use super::site::{DATABASE, Site, at, show};
use crate::engine::{Input, Offload};

const TABLE: &str = "CREATE TABLE t (n INTEGER PRIMARY KEY, s TEXT)";

fn count(site: &Site, table: &str) -> i64 {
    let database = Connection::open(site.folder.path().join(DATABASE)).unwrap();
    database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn a_crash_between_the_parts_of_a_checkpoint_loses_nothing() {
    let (mut site, text) = (Site::new(TABLE), Value::from("x".repeat(1000)));
    let row = |n: i64| Reading::Row(vec![Some(n.into()), Some(text.clone())]);
    site.input(at(1), Input::Write { table: "t".into(), readings: (0..800).map(row).collect() });
    let mut rows = 800;
    for round in 1..=2 {
        site.instant(at(rows), |site| site.journal.checkpoint_soon());
        let mut commits = 0;
        loop {
            site.insert(at(rows), "t", &[rows.into(), Value::Null]);
            let has_more = site.commit_once();
            (rows, commits) = (rows + 1, commits + 1);
            let mut restarted = Site::open(&site.files(), TABLE, at(rows)).unwrap();
            assert_eq!(restarted.shown("t"), site.shown("t"), "round {round}, commit {commits}");
            if !has_more {
                break;
            }
        }
        assert!(commits >= 4, "one for each part");
        assert_eq!(count(&site, "journal"), commits, "only what came after its copy was taken");
    }
    site.commit();
    assert_eq!(count(&site, "checkpoint_parts"), 4, "the first round's are gone");
}

#[test]
fn a_query_that_lags_at_a_crash_gives_each_row_once_and_holds_up_no_other() {
    let rules = "CREATE STREAM s (n INTEGER); CREATE TABLE t (n INTEGER PRIMARY KEY);
        CREATE QUERY heavy AS SELECT s.n + t.n AS n FROM s, t;
        CREATE QUERY reader AS SELECT n FROM heavy WHERE n % 100 = 0 UNION ALL SELECT n FROM s;
        CREATE QUERY alarm AS SELECT n FROM s;
        CREATE SINK sums FROM reader USING mqtt; CREATE SINK alarms FROM alarm USING mqtt";
    let sent = |site: &mut Site, sink| {
        site.commit();
        let rows: Vec<_> = site.send(sink, 99).iter().map(|it| (it.at, show(&it.row))).collect();
        site.commit();
        rows
    };
    let play = |offload: Offload| {
        let mut site = Site::new(rules);
        site.run(
            at(1),
            "INSERT INTO t VALUES (100), (101), (102), (103), (104), (105), (106), (107)",
        );
        site.instant(at(2), |site| {
            site.instance.engine.set_offload(offload);
            site.journal.checkpoint();
        });
        (1..=3).for_each(|n| site.insert(at(2 + n), "s", &[(n * 100).into()]));
        site
    };
    let (mut prompt, mut lagging) = (play(Offload::Never), play(Offload::Above(2)));
    assert_eq!(sent(&mut lagging, "alarms"), sent(&mut prompt, "alarms"));
    let (expected, mut found) = (sent(&mut prompt, "sums"), sent(&mut lagging, "sums"));
    assert_eq!((expected.len(), found.len()), (6, 0));

    // No statement that leaves it alone has it catch up.
    lagging.run(at(9), "CREATE QUERY other AS SELECT * FROM t");
    lagging.run(at(9), "DROP QUERY other");
    assert!(sent(&mut lagging, "sums").is_empty());

    while found.is_empty() {
        let query = Some(
            if lagging.instance.engine.lags_behind("heavy", at(10)) { "heavy" } else { "reader" }
                .into(),
        );
        lagging.input(at(10), Input::TaskDone { query });
        found = sent(&mut lagging, "sums");
    }
    assert!(lagging.instance.engine.is_lagging());
    let mut restarted = Site::open(&lagging.files(), rules, at(20)).unwrap();
    found.extend(sent(&mut restarted, "sums"));
    assert_eq!(found, expected);
}
