//! What an edit of the rules does to a sink's backlog.

use super::site::{Site, at, show};
use crate::ddl::Reconnect;

const DAY: i64 = 86_400_000;
const STREAM: &str = "CREATE STREAM s (n INTEGER, note TEXT);";
const SINK: &str = "CREATE SINK out FROM s USING mqtt;";

/// A site where one row waits for `out`.
fn waiting() -> Site {
    let mut site = Site::new(&format!("{STREAM} {SINK}"));
    site.insert(at(1), "s", &[1.into(), "one".into()]);
    site
}

fn edit(site: &mut Site, millis: i64, rules: &str) {
    let discarded = site.instant(at(millis), |site| site.follow(rules, Reconnect::Changed));
    assert_eq!(discarded, []);
}

fn restart(mut site: Site, millis: i64, rules: &str) -> Site {
    site.commit();
    Site::open(&site.files(), rules, at(millis)).unwrap()
}

fn sent(site: &mut Site, sink: &str) -> Vec<String> {
    site.commit();
    let changes = site.send(sink, 99).into_iter();
    changes
        .map(|it| format!("{}{}", if it.is_deletion { "-" } else { "+" }, show(&it.row)))
        .collect()
}

#[test]
fn a_removed_sink_gets_its_backlog_back_even_after_a_restart() {
    let mut site = waiting();
    edit(&mut site, 2, STREAM);
    site.insert(at(3), "s", &[2.into(), "for nobody".into()]);
    assert_eq!(site.journal.store().backlogs(), []);
    let mut site = restart(site, 29 * DAY, STREAM);
    edit(&mut site, 29 * DAY + 1, &format!("{STREAM} {SINK}"));
    site.insert(at(29 * DAY + 2), "s", &[3.into(), "three".into()]);
    assert_eq!(sent(&mut site, "out"), ["+1 one", "+3 three"]);
}

#[test]
fn a_backlog_is_set_aside_for_thirty_days() {
    let mut site = waiting();
    edit(&mut site, 2, STREAM);
    assert_eq!(site.instant(at(30 * DAY), |_| ()), []);
    assert_eq!(site.instant(at(30 * DAY + 2), |_| ()), [("out".into(), 1)]);
    let mut site = restart(site, 31 * DAY, &format!("{STREAM} {SINK}"));
    assert_eq!(sent(&mut site, "out"), [""; 0]);
}

#[test]
fn a_disabled_sink_keeps_its_backlog_until_it_is_dropped() {
    for (is_dropped, expected) in [(false, &["+1 one"][..]), (true, &[][..])] {
        let mut site = Site::new(STREAM);
        site.run(at(1), SINK);
        site.insert(at(2), "s", &[1.into(), "one".into()]);
        edit(&mut site, 3, "CREATE STREAM other (n INTEGER)");
        if is_dropped {
            site.run(at(4), "DROP SINK out");
        }
        edit(&mut site, 5, STREAM);
        site.run(at(6), "CREATE SINK IF NOT EXISTS out FROM s USING mqtt");
        assert_eq!(sent(&mut site, "out"), expected);
    }
}

#[test]
fn a_backlog_follows_the_renaming_of_its_sink_its_stream_and_a_column_and_the_undoing() {
    let renamed = "CREATE STREAM t RENAMED FROM s (note TEXT, m INTEGER RENAMED FROM n);
                   CREATE SINK away RENAMED FROM out FROM t USING mqtt";
    let mut site = waiting();
    site.insert(at(2), "s", &[2.into(), "two".into()]);
    edit(&mut site, 3, renamed);
    site.insert(at(4), "t", &["three".into(), 3.into()]);
    let mut site = restart(site, 5, renamed);
    assert_eq!(show(&site.send("away", 1)[0].row), "one 1");
    edit(&mut site, 6, &format!("{STREAM} {SINK}"));
    assert_eq!(sent(&mut site, "out"), ["+2 two", "+3 three"]);
}

#[test]
fn a_row_that_waits_has_null_in_a_column_that_is_added_at_the_end() {
    let mut site = waiting();
    edit(&mut site, 2, &format!("CREATE STREAM s (n INTEGER, note TEXT, door TEXT); {SINK}"));
    assert_eq!(sent(&mut site, "out"), ["+1 one NULL"]);
}

#[test]
fn values_that_an_edit_has_no_place_for_are_back_when_it_is_undone() {
    for columns in ["n INTEGER", "n INTEGER, note BOOLEAN"] {
        let (mut site, edited) = (waiting(), format!("CREATE STREAM s ({columns}); {SINK}"));
        edit(&mut site, 2, &edited);
        let mut site = restart(restart(site, 3, &edited), 4, &format!("{STREAM} {SINK}"));
        assert_eq!(sent(&mut site, "out"), ["+1 one"]);
    }
}

#[test]
fn a_table_s_sink_is_sent_no_row_again_whatever_is_edited() {
    let rules = |columns: &str, topic: &str| {
        format!(
            "CREATE TABLE t (n INTEGER PRIMARY KEY, note TEXT);
             CREATE QUERY q AS SELECT {columns} FROM t;
             CREATE SINK out FROM q USING mqtt WITH (topic = '{topic}')"
        )
    };
    let mut site = Site::new(&rules("n", "a"));
    site.insert(at(1), "t", &[1.into(), "one".into()]);
    assert_eq!(sent(&mut site, "out"), ["+1"]);
    edit(&mut site, 2, &rules("n", "b"));
    edit(&mut site, 3, &rules("n, note", "b"));
    let mut site = restart(site, 4, &rules("note, n", "c"));
    site.insert(at(5), "t", &[2.into(), "two".into()]);
    assert_eq!(sent(&mut site, "out"), ["+two 2"]);
}

#[test]
fn a_table_s_sink_that_comes_back_is_sent_what_has_changed_meanwhile() {
    let table = "CREATE TABLE s (n INTEGER PRIMARY KEY);";
    let mut site = Site::new(&format!("{table} {SINK}"));
    site.run(at(1), "INSERT INTO s VALUES (1), (2)");
    assert_eq!(sent(&mut site, "out"), ["+1", "+2"]);
    edit(&mut site, 2, table);
    site.run(at(3), "UPDATE s SET n = 3 WHERE n = 2");
    let mut site = restart(site, 4, &format!("{table} {SINK}"));
    assert_eq!(sent(&mut site, "out"), ["-2", "+3"]);
}
