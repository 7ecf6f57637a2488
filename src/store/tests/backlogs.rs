//! Backlogs that are longer than memory holds, and than the budget does.

use std::fs;
use std::ops::Range;

use rusqlite::Connection;
use transom_sdk::{Blob, Reading, Value};

use super::site::{DATABASE, Files, Site, at};
use crate::ddl::Reconnect;
use crate::engine::Input;

const RULES: &str = "
    CREATE STREAM s (n INTEGER, note TEXT, photo BLOB); CREATE SINK out FROM s USING mqtt;
    CREATE STREAM alarm (n INTEGER, note TEXT, photo BLOB); CREATE SINK pager FROM alarm USING mqtt;";

/// Adds rows of a kilobyte that does not compress, in one instant.
fn add(site: &mut Site, stream: &str, numbers: Range<i64>) {
    let row = |n: i64| {
        let mut random = fastrand::Rng::with_seed(n.cast_unsigned());
        let note: String = (0..1000).map(|_| random.alphanumeric()).collect();
        Reading::Row(vec![Some(n.into()), Some(note.into()), None])
    };
    site.input(at(1), Input::Write { table: stream.into(), readings: numbers.map(row).collect() });
}

fn take(site: &mut Site, sink: &str, limit: usize) -> Vec<i64> {
    let changes = site.send(sink, limit);
    changes.iter().map(|change| change.row[0].as_f64().unwrap() as i64).collect()
}

fn take_all(site: &mut Site, sink: &str) -> Vec<i64> {
    std::iter::from_fn(|| Some(take(site, sink, 512)).filter(|it| !it.is_empty()))
        .flatten()
        .collect()
}

fn weight_in_memory(site: &Site) -> usize {
    site.journal.store().state().buffer.backlogs.values().map(|it| it.weight_in_memory()).sum()
}

#[test]
fn a_long_backlog_is_not_in_memory_and_goes_out_in_order_through_restarts() {
    for seed in 0..3 {
        let (mut site, mut random) = (Site::new(RULES), fastrand::Rng::with_seed(seed));
        let (mut end, mut sent) = (0, Vec::new());
        for _ in 0..60 {
            let count = if random.bool() { random.i64(1..5) } else { random.i64(1..900) };
            add(&mut site, "s", end..end + count);
            end += count;
            sent.extend(take(&mut site, "out", random.usize(..3) * random.usize(..150)));
            site.commit();
            assert!(weight_in_memory(&site) < 5 << 19, "seed {seed}");
            if random.u8(..20) == 0 {
                site = Site::open(&site.files(), RULES, at(1)).unwrap();
            }
        }
        sent.extend(take_all(&mut site, "out"));
        assert_eq!(sent, Vec::from_iter(0..end), "seed {seed}");
    }
}

#[test]
fn the_largest_backlog_loses_its_oldest_rows_and_the_state_keeps_its_room() {
    let mut site = Site::with_budget(&Files::default(), RULES, at(0), 10_000_000).unwrap();
    add(&mut site, "alarm", 0..100);
    for first in (0..6000).step_by(300) {
        add(&mut site, "s", first..first + 300);
        site.commit();
    }
    assert_eq!(site.journal.store().failure(), None);
    assert!(fs::metadata(site.folder.path().join(DATABASE)).unwrap().len() < 1_800_000);
    let mut restarted = Site::open(&site.files(), RULES, at(2)).unwrap();
    for site in [&mut site, &mut restarted] {
        assert_eq!(take_all(site, "pager"), Vec::from_iter(0..100));
        let kept = take_all(site, "out");
        assert!((1000..1500).contains(&kept.len()), "{}", kept.len());
        assert_eq!(kept, Vec::from_iter(kept[0]..6000));
    }
}

#[test]
fn a_backlog_that_was_set_aside_gives_way_first() {
    let mut site = Site::with_budget(&Files::default(), RULES, at(0), 10_000_000).unwrap();
    add(&mut site, "alarm", 0..300);
    let without_pager = RULES.split("CREATE SINK pager").next().unwrap();
    site.instant(at(1), |site| site.follow(without_pager, Reconnect::Changed));
    site.commit();
    add(&mut site, "s", 0..1200);
    site.commit();
    let problems = site.journal.store().state().problems.clone();
    assert!(matches!(&problems[..], [only] if only.contains("`pager`")), "{problems:?}");
    let mut site = Site::open(&site.files(), RULES, at(2)).unwrap();
    assert_eq!(take_all(&mut site, "out").len(), 1200);
    assert!(take_all(&mut site, "pager").len() < 200);
}

#[test]
fn a_photo_is_in_use_while_its_row_is_only_on_disk() {
    let (mut site, photo) = (Site::new(RULES), Blob::new("photo"));
    let handle = Blob::handle(photo.digest(), 9000, "image/jpeg");
    add(&mut site, "s", 0..2000);
    site.insert(at(1), "s", &[2000.into(), Value::Null, handle.into()]);
    site.commit();
    let mut restarted = Site::open(&site.files(), RULES, at(2)).unwrap();
    for site in [&mut site, &mut restarted] {
        assert_eq!(site.blobs_in_use(), [photo.digest()].into());
        take_all(site, "out");
        assert!(site.blobs_in_use().is_empty());
    }
}

#[test]
fn a_damaged_part_is_reported_and_the_rest_goes_out() {
    let mut site = Site::new(RULES);
    for first in [0, 10, 20] {
        add(&mut site, "s", first..first + 10);
        site.commit();
    }
    let damage = "UPDATE backlog SET changes = zeroblob(99) WHERE first = 10";
    Connection::open(site.folder.path().join(DATABASE)).unwrap().execute_batch(damage).unwrap();
    let mut site = Site::open(&site.files(), RULES, at(2)).unwrap();
    assert_eq!(take_all(&mut site, "out"), Vec::from_iter((0..10).chain(20..30)));
    let problems = site.journal.store().state().problems.clone();
    assert_eq!(problems, ["rows for the sink `out` are damaged, and lost: 10"]);
}

#[test]
fn a_dead_letter_is_resent_once_with_all_its_values_even_across_a_crash() {
    let rules = "CREATE STREAM s (n INTEGER, x FLOAT, note TEXT, t TIMESTAMP, d DATE, i INTERVAL,
                                  j JSON, small BLOB, large BLOB, b BOOLEAN);
                 CREATE SINK out FROM s USING mqtt; CREATE SINK other FROM s USING mqtt";
    let mut site = Site::new(rules);
    let large = Blob::handle(Blob::new("large").digest(), 9000, "image/jpeg");
    let texts =
        ["{\"a\"", "2026-01-02 03:04:05.123456789", "2026-01-02", "1 month 3 seconds", "[1]"];
    let mut row = vec![Value::from(i64::MIN), Value::from(0.1)];
    row.extend(texts.map(Value::from));
    row.extend([Blob::new("small").into(), large.into(), Value::Null]);
    site.insert(at(1), "s", &row);
    let [change] = site.send("out", 9).try_into().unwrap();

    let schema = site.instance.catalog().relation("s").unwrap().schema.clone();
    for (id, sink) in [(1, "OUT"), (2, "other"), (3, "out")] {
        let letter = crate::ddl::DeadLetter::new(&schema, &change, &transom_sdk::Error::new("no"));
        site.insert(at(2), "sys.dead_letters", &letter.into_row(id, &sink.into()));
    }
    site.run(at(3), "RESEND out WHERE id < 3");
    site.commit();
    let mut site = Site::open(&site.files(), rules, at(4)).unwrap();
    let [resent] = site.send("out", 9).try_into().unwrap();
    assert_eq!(resent, change);
    assert!(matches!(&resent.row[7], Value::Blob(small) if small.content().is_some()));
    assert_eq!((site.problems.len(), site.shown("sys.dead_letters").len()), (0, 2));
}
