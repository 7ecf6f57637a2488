//! Long windows under aggregates keep summaries, and give the results that their rows would.

use fastrand::Rng;
use transom_sdk::Value;

use super::rig::{Rig, millis};
use crate::engine::Row;

const STREAM: &str = "CREATE STREAM s (k TEXT, n INTEGER, x FLOAT)";
/// It has a window compacted from 32 rows on.
const SMALL: &str = "WITH (max_state = '64 KiB')";

fn random_row(random: &mut Rng) -> [Value; 3] {
    let key = format!("building-a/floor-1/supply-temperature-{}", random.u8(..3));
    let n = (random.u8(..10) > 0).then(|| random.i64(..).rem_euclid(1000));
    [key.into(), n.into(), Value::float(random.f64())]
}

fn sorted(rig: &mut Rig, query: &str) -> Vec<Row> {
    let mut rows = rig.rows(query);
    rows.sort();
    rows
}

/// Plays `count` rows at ten a second from `second` on, and compares `small` with `whole` after each.
fn play(rig: &mut Rig, random: &mut Rng, second: i64, count: i64) {
    for n in 0..count {
        rig.move_to(millis(second * 1000 + n * 100));
        rig.insert("s", &random_row(random));
        assert_eq!(sorted(rig, "small"), sorted(rig, "whole"), "at row {n}");
    }
}

fn rules(retain: &str, select: &str) -> String {
    format!(
        "{STREAM} {retain}; CREATE QUERY small {SMALL} AS {select}; CREATE QUERY whole AS {select}"
    )
}

#[test]
fn a_window_of_more_than_max_state_gives_the_same_results() {
    let all = "count(*), count(n) AS c, sum(n), avg(x), stddev(x), min(n), max(x), first(n), \
               last(x), bool_or(n > 990), sum(x) FILTER (WHERE n > 500) AS f";
    for select in [
        "SELECT k, max(n), min(x), last(n), bool_and(n > 5) FROM s [RANGE 200 SECONDS] GROUP BY k",
        "SELECT max(x) FILTER (WHERE n > 500), last(k ORDER BY n) FROM s [RANGE 200 SECONDS]",
        "SELECT DISTINCT k FROM s [RANGE 200 SECONDS]",
        "SELECT k, avg(x) FROM s [RANGE 150 SECONDS] GROUP BY k",
        &format!("SELECT k, {all} FROM s [RANGE 2 MINUTES SLIDE 2 MINUTES] GROUP BY k"),
        &format!("SELECT {all} FROM s [RANGE 130 SECONDS SLIDE 1 MINUTE] WHERE x > 0.1"),
    ] {
        let (mut rig, mut random) = (Rig::new(), Rng::with_seed(7));
        rig.run(&rules("", select));
        play(&mut rig, &mut random, 0, 1500);
        rig.move_to(millis(150_000));
        rig.save_and_restore(&[]);
        play(&mut rig, &mut random, 150, 1500);
        assert!(!sorted(&mut rig, "small").is_empty(), "{select}");
        rig.move_to(millis(1_000_000));
        assert_eq!(sorted(&mut rig, "small"), sorted(&mut rig, "whole"), "{select}");
    }
}

#[test]
fn an_edit_keeps_summaries_or_replaces_them_with_retained_rows() {
    let rolling = "SELECT k, max(n) FROM s [RANGE 1 MINUTE] GROUP BY k";
    let tumbling = "SELECT k, sum(n), max(x) FROM s [RANGE 1 MINUTE SLIDE 1 MINUTE] GROUP BY k";
    let (retained, shorter) = ("WITH (retain = '1 hour')", "WITH (retain = '5 seconds')");
    for (retain, before, after) in [
        (
            "",
            rolling,
            "SELECT max(n) AS top, k FROM s [RANGE 1 MINUTE] GROUP BY k HAVING max(n) > 5",
        ),
        ("", rolling, "SELECT max(n) FROM s [RANGE 1 MINUTE] WHERE k NOT LIKE '%0'"),
        ("", tumbling, "SELECT k, max(x) FROM s [RANGE 2 MINUTES SLIDE 1 MINUTE] GROUP BY k"),
        (shorter, tumbling, "SELECT sum(n) FROM s [RANGE 2 MINUTES SLIDE 1 MINUTE]"),
        (retained, rolling, "SELECT k, max(n), sum(n) FROM s [RANGE 1 MINUTE] GROUP BY k"),
        (
            retained,
            tumbling,
            "SELECT n > 9, min(x) FROM s [RANGE 1 MINUTE SLIDE 1 MINUTE] GROUP BY 1",
        ),
    ] {
        let (mut rig, mut random) = (Rig::new(), Rng::with_seed(8));
        rig.reload(&rules(retain, before));
        play(&mut rig, &mut random, 0, 900);
        rig.move_to(millis(90_000));
        let outcome = rig.reload(&rules(retain, after));
        assert!(!outcome.starts_with("refused"), "{outcome}");
        play(&mut rig, &mut random, 91, 100);
        assert!(!sorted(&mut rig, "small").is_empty(), "{after}");
    }
}
