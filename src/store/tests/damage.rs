//! A torn tail is mended, and all other damage is refused.

use rusqlite::Connection;

use super::site::{DATABASE, Files, LOG, Site, at};

const RULES: &str = "CREATE TABLE t (n INTEGER); CREATE SINK out FROM t USING mqtt";

/// The files after each of three commits of a row.
fn history() -> Vec<Files> {
    let mut site = Site::new(RULES);
    site.commit();
    let commit = |n| {
        site.insert(at(n), "t", &[n.into()]);
        site.commit();
        site.files()
    };
    (1..=3).map(commit).collect()
}

fn refusal(files: &Files) -> String {
    format!("{:#}", Site::open(files, RULES, at(9)).err().expect("it is refused"))
}

fn edited(sql: &str) -> Files {
    let folder = history()[2].lay_out();
    Connection::open(folder.path().join(DATABASE)).unwrap().execute_batch(sql).unwrap();
    Files::of(folder.path())
}

#[test]
fn a_commit_that_is_cut_anywhere_is_taken_back_and_reported() {
    let mut history = history();
    let [before, after] = [1, 2].map(|commit| history[commit].get(LOG).len());
    for length in (before + 16..after).step_by(2311).chain([before, after - 1, after]) {
        let mut files = history[2].clone();
        files.get(LOG).truncate(length);
        let mut site = Site::open(&files, RULES, at(9)).unwrap();
        let rows = if length == after { 3 } else { 2 };
        assert_eq!((site.shown("t").len(), site.send("out", 9).len()), (rows, rows));
        assert_eq!(site.problems.len(), usize::from(before < length && length < after), "{length}");
    }
}

#[test]
fn damage_to_the_log_before_its_last_commit_is_refused() {
    let mut history = history();
    for offset in (0..history[0].get(LOG).len()).step_by(997) {
        let mut files = history[2].clone();
        files.get(LOG)[offset] ^= 0x10;
        let refusal = refusal(&files);
        assert!(refusal.contains("unreadable before its last commit"), "{offset}: {refusal}");
    }
}

#[test]
fn other_damage_is_refused_with_its_cause_and_a_way_forward() {
    let with_database = |change: fn(&mut Vec<u8>)| {
        let mut files = edited("VACUUM");
        change(files.get(DATABASE));
        files
    };
    for (files, cause) in [
        (edited("UPDATE checkpoint SET state = zeroblob(99)"), "the checkpoint is unreadable"),
        (edited("DELETE FROM checkpoint"), "before journal entry 0 is missing"),
        (edited("DELETE FROM journal WHERE entry = 1"), "before journal entry 2 is missing"),
        (edited("UPDATE journal SET steps = substr(steps, 2)"), "journal entry 0 is unreadable"),
        (edited("DELETE FROM backlog WHERE first = 1"), "a sink's backlog is missing"),
        (edited("PRAGMA application_id = 7"), "not a Transom database"),
        (with_database(Vec::clear), "missing or empty"),
        (with_database(|bytes| bytes[..16].fill(b'x')), "not a database"),
        (with_database(|bytes| bytes.truncate(8192)), "malformed"),
    ] {
        let refusal = refusal(&files);
        assert!(refusal.contains(cause) && refusal.contains("put a backup"), "{cause}: {refusal}");
    }
}

#[test]
fn a_later_format_is_refused_but_not_called_damaged() {
    let refusal = refusal(&edited("PRAGMA user_version = 1000"));
    assert!(refusal.contains("a later Transom wrote it") && !refusal.contains("damaged"));
}
