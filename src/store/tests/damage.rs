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
fn commits_that_are_lost_with_the_log_are_counted() {
    let rules = format!("{RULES}; CREATE STREAM s (n INTEGER); CREATE SINK on_ FROM s USING mqtt");
    let mut site = Site::new(&rules);
    let mut lengths = vec![0];
    for table in ["t", "s", "t", "s"] {
        site.insert(at(lengths.len() as i64), table, &[1.into()]);
        site.commit();
        lengths.push(site.files().get(LOG).len());
    }
    let mut files = site.files();
    *files.get("commits") = std::fs::read(site.folder.path().join("commits")).unwrap();
    assert_eq!(Site::open(&files, &rules, at(9)).unwrap().problems, [""; 0]);
    for (kept, length) in lengths[..4].iter().enumerate() {
        for length in [*length, length + 5000] {
            let mut files = files.clone();
            files.get(LOG).truncate(length);
            let [problem] = Site::open(&files, &rules, at(9)).unwrap().problems.try_into().unwrap();
            assert!(problem.contains(&format!("last {} commits are lost", 4 - kept)), "{problem}");
        }
    }

    let copy = site.folder.path().join("copy");
    crate::store::backup(site.folder.path(), &copy).unwrap();
    site.insert(at(8), "t", &[2.into()]);
    site.commit();
    let mut files = Files::of(&copy);
    *files.get("commits") = std::fs::read(site.folder.path().join("commits")).unwrap();
    assert_eq!(
        Site::open(&files, &rules, at(9)).unwrap().problems,
        [""; 0],
        "a backup is put back"
    );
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
