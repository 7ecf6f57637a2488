//! Queries in which a change concerns few rows of a large table, against the same asked afresh.

use fastrand::Rng;
use transom_sdk::Value;

use super::rig::{Rig, millis};

/// Each query, with one that means the same and that no index or shortcut serves.
const QUERIES: [(&str, &str); 10] = [
    (
        "FROM t WHERE v > (SELECT avg(v) FROM u)",
        "FROM t WHERE (v > (SELECT avg(v) FROM u)) IS TRUE",
    ),
    (
        "FROM t WHERE (SELECT min(v) + 9 FROM u) >= v",
        "FROM t WHERE (v <= (SELECT min(v) + 9 FROM u)) IS TRUE",
    ),
    (
        "FROM t WHERE v >= ALL (SELECT v FROM u WHERE v < 90)",
        "FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.v < 90 AND (t.v < u.v) IS NOT FALSE)",
    ),
    (
        "FROM t WHERE (v > ANY (SELECT v FROM u)) IS NULL",
        "FROM t WHERE (SELECT bool_or(t.v > u.v) IS NOT TRUE AND bool_or((t.v > u.v) IS NULL) FROM u)",
    ),
    (
        "FROM t JOIN u ON t.v BETWEEN u.v AND u.v + u.k % 9",
        "FROM t JOIN u ON (t.v BETWEEN u.v AND u.v + u.k % 9) IS TRUE",
    ),
    ("FROM t FULL JOIN u ON u.v - 95 > t.v", "FROM t FULL JOIN u ON (u.v - 95 > t.v) IS TRUE"),
    (
        "FROM t LEFT JOIN u ON t.v / 4.0 > u.k AND t.k < u.v - 80",
        "FROM t LEFT JOIN u ON (t.v / 4.0 > u.k AND t.k < u.v - 80) IS TRUE",
    ),
    (
        "FROM t JOIN u ON t.v = u.k OR t.v = u.v OR t.k > u.k + 55",
        "FROM t JOIN u ON (t.v = u.k OR t.v = u.v OR t.k > u.k + 55) IS TRUE",
    ),
    (
        "FROM t JOIN u ON t.v::TEXT BETWEEN u.v::TEXT AND u.v || 'z'",
        "FROM t JOIN u ON (t.v::TEXT BETWEEN u.v::TEXT AND u.v || 'z') IS TRUE",
    ),
    (
        "FROM t ORDER BY v, k LIMIT 20 OFFSET 5",
        "FROM t WHERE (SELECT count(*) FROM t o WHERE coalesce(o.v, 100) * 100 + o.k < coalesce(t.v, 100) * 100 + t.k) BETWEEN 5 AND 24",
    ),
];

#[test]
fn indexes_and_shortcuts_change_no_result() {
    for (seed, (quick, plain)) in (0..).zip(QUERIES) {
        let (mut rig, mut random) = (Rig::new(), Rng::with_seed(seed));
        rig.run(&format!(
            "CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER);
             CREATE TABLE u (k INTEGER PRIMARY KEY, v INTEGER);
             CREATE QUERY quick AS SELECT t.k, t.v {quick};
             CREATE QUERY plain AS SELECT t.k, t.v {plain}"
        ));
        for step in 0..300 {
            rig.move_to(millis(step));
            if step == 200 {
                rig.save_and_restore(&[]);
            }
            for _ in 0..random.u8(1..3) {
                let value = (random.u8(..20) > 0).then(|| random.i64(0..100));
                let row: [Value; 2] = [random.i64(0..60).into(), value.into()];
                rig.insert(if random.bool() { "t" } else { "u" }, &row);
            }
            let [mut quick_rows, mut plain_rows] = ["quick", "plain"].map(|it| rig.rows(it));
            quick_rows.sort();
            plain_rows.sort();
            assert_eq!(quick_rows, plain_rows, "{quick}, at step {step}");
        }
    }
}

/// Comparing all the pairs would pass what one step may do, which fails a query.
#[test]
fn joins_on_ranges_and_alternatives_do_not_compare_every_pair() {
    for condition in ["a.v BETWEEN b.v AND b.v + 1", "a.v = b.v OR a.v = b.v + 1"] {
        let mut rig = Rig::new();
        rig.run(&format!(
            "CREATE TABLE t (v INTEGER); CREATE STREAM s (v INTEGER);
             CREATE QUERY pairs WITH (max_state = '1 MB') AS SELECT count(*) FROM t a JOIN t b ON {condition};
             CREATE QUERY met WITH (max_state = '1 MB') AS SELECT a.v FROM s a JOIN t b ON {condition};
             CREATE QUERY events AS SELECT count(*) FROM met [UNBOUNDED]"
        ));
        (0..1000).for_each(|v| ["t", "s"].into_iter().for_each(|to| rig.insert(to, &[v.into()])));
        assert_eq!(
            ["pairs", "events"].map(|it| rig.rows(it).concat()),
            [[1999.into()], [1999.into()]]
        );
    }
}
