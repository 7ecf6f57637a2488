//! What is written, what is not, and what becomes of backlogs.

use std::time::Duration;

use rusqlite::Connection;
use transom_sdk::{Blob, Value, Zone};

use super::site::{DATABASE, Files, Site, at, is_passed, show};
use crate::ddl::Reconnect;
use crate::store::backup;

const BELL: &str = "
    CREATE STREAM s (n INTEGER);
    CREATE SERVICE INTERFACE i { ACTION ring(n INTEGER) : (ok BOOLEAN) };
    CREATE VIRTUAL TABLE bell (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bell USING i { ACTION ring(n) : (ok) };
    CREATE SERVICE hall IMPLEMENTS i USING http;
    CREATE QUERY q AS SELECT ok FROM s, bell WHERE bell.n = s.n";

fn sent(site: &mut Site) -> Vec<String> {
    site.send("out", 99).iter().map(|change| show(&change.row)).collect()
}

#[test]
fn nothing_is_written_for_time_alone_or_for_input_that_leaves_nothing_behind() {
    let mut site = Site::new(
        "CREATE STREAM s (n INTEGER); CREATE TABLE t (n INTEGER PRIMARY KEY);
         CREATE QUERY passing AS SELECT n FROM s WHERE n > 0; CREATE SINK out FROM passing USING mqtt;
         CREATE QUERY polled AS SELECT n FROM every(1 SECOND), t WHERE n > 1",
    );
    site.insert(at(1), "t", &[1.into()]);
    site.commit();
    let before = site.files();
    for second in 1..100 {
        site.instant(at(second * 1000), |_| ());
        site.insert(at(second * 1000 + 1), "t", &[1.into()]);
        site.insert(at(second * 1000 + 2), "s", &[second.into()]);
        assert!(!is_passed(&site.journal.store().barrier()), "its sink has yet to take it");
        assert_eq!(sent(&mut site), [second.to_string()]);
        assert!(is_passed(&site.journal.store().barrier()));
        site.run(at(second * 1000 + 3), "SELECT count(*) FROM t");
        site.commit();
    }
    assert!(site.files().0 == before.0);
}

#[test]
fn a_long_journal_gives_way_to_a_checkpoint() {
    let rules = "CREATE TABLE t (k INTEGER PRIMARY KEY, v TEXT)";
    let mut site = Site::new(rules);
    for n in 0..50 {
        site.insert(at(n), "t", &[1.into(), format!("{n:>50000}{n:>50000}").into()]);
        site.commit();
    }
    let database = Connection::open(site.folder.path().join(DATABASE)).unwrap();
    let entries = database.query_row("SELECT count(*) FROM journal", [], |row| row.get(0));
    assert!(matches!(entries, Ok(1..10_i64)), "{entries:?}");
    assert_eq!(Site::open(&site.files(), rules, at(99)).unwrap().shown("t"), site.shown("t"));
}

#[test]
fn a_backlog_outlasts_a_restart_and_an_edit_of_its_columns() {
    let rules = |columns, topic| {
        format!(
            "CREATE STREAM s ({columns}); CREATE SINK out FROM s USING mqtt WITH (topic = '{topic}')"
        )
    };
    let mut site = Site::new(&rules("n INTEGER", "wrong"));
    (1..=4).for_each(|n| site.insert(at(n), "s", &[n.into()]));
    site.commit();
    site.send("out", 1);
    site.commit();

    let mut site = Site::open(&site.files(), &rules("n INTEGER", "right"), at(9)).unwrap();
    site.insert(at(10), "s", &[5.into()]);
    assert_eq!(sent(&mut site), ["2", "3", "4", "5"]);
    site.insert(at(11), "s", &[6.into()]);
    let reload = |site: &mut Site| site.follow(&rules("n TEXT", "right"), Reconnect::Changed);
    assert_eq!(site.instant(at(12), reload), []);
    site.insert(at(13), "s", &["seven".into()]);
    site.commit();
    let mut site = Site::open(&site.files(), &rules("n TEXT", "right"), at(14)).unwrap();
    assert_eq!(sent(&mut site), ["6", "seven"]);
}

#[test]
fn a_sink_gets_its_table_s_rows_once_however_often_the_gateway_starts() {
    let rules =
        "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1); CREATE SINK out FROM t USING mqtt";
    let mut site = Site::new(rules);
    assert_eq!(sent(&mut site), [""; 0], "not before the rows are durable");
    site.commit();
    assert_eq!(sent(&mut site), ["1"]);
    site.commit();
    let mut site = Site::open(&site.files(), rules, at(1)).unwrap();
    site.commit();
    assert_eq!(sent(&mut site), [""; 0]);
}

#[test]
fn an_action_that_the_journal_does_not_account_for_is_not_sent_again() {
    let mut site = Site::new(BELL);
    site.instant(at(1), |site| site.journal.hold_calls(&mut site.instance.engine));
    site.commit();
    // The journal is not told of this, as if a later version were to read it differently.
    site.instance.restart(at(2), Duration::ZERO, Zone::UTC);
    site.insert(at(3), "s", &[7.into()]);
    assert_eq!(site.calls.len(), 1);
    site.commit();

    let mut site = Site::open(&site.files(), BELL, at(4)).unwrap();
    let (_, service, call, _) = site.calls.remove(0);
    assert_eq!(
        [(); 2].map(|()| site.journal.is_in_doubt(&site.instance.engine, &service, &call)),
        [true, false]
    );
}

#[test]
fn a_restored_backup_gives_out_keys_of_its_own() {
    let mut site = Site::new(BELL);
    site.commit();
    let target = site.folder.path().join("copy");
    backup(site.folder.path(), &target).unwrap();
    let mut copy = Site::open(&Files::of(&target), BELL, at(1)).unwrap();
    let keys = [&mut site, &mut copy].map(|site| {
        site.insert(at(2), "s", &[7.into()]);
        site.calls[0].2.key.clone()
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn a_blob_is_in_use_while_a_table_a_window_history_or_a_backlog_has_it() {
    let mut site = Site::new(
        "CREATE TABLE t (photo BLOB); CREATE STREAM history (photo BLOB) WITH (retain = '2 seconds');
         CREATE STREAM s (photo BLOB); CREATE QUERY q AS SELECT count(photo) FROM s [RANGE 1 SECOND];
         CREATE STREAM leaving (photo BLOB); CREATE SINK out FROM leaving USING mqtt",
    );
    let tables = ["s", "history", "leaving", "t"];
    tables.iter().for_each(|table| site.insert(at(0), table, &[Value::from(Blob::new(*table))]));
    for gone in 0..4 {
        site.instant(at(gone as i64 * 1000), |_| ());
        if gone == 3 {
            site.send("out", 9);
        }
        let expected = tables[gone..].iter().map(|table| Blob::new(*table).digest()).collect();
        assert_eq!(site.blobs_in_use(), expected, "after {gone} s");
    }
}
