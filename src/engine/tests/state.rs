//! State is measured, bounded and saved.

use transom_sdk::Value;

use super::rig::{Rig, millis};

fn state_bytes(rig: &mut Rig, query: &str) -> i64 {
    let rows = rig.rows("sys.queries");
    let row = rows.iter().find(|row| row[0] == query.into()).unwrap();
    let Value::Integer(bytes) = row[3] else { panic!("state_bytes is {}", row[3]) };
    bytes
}

#[test]
fn an_operator_holds_nothing_once_its_rows_have_left() {
    let queries = [
        "SELECT k, sum(v), min(v), median(v), count(DISTINCT v) FROM s [RANGE 1 SECOND] GROUP BY k",
        "SELECT * FROM s [RANGE 1 SECOND] a FULL JOIN s [RANGE 2 SECONDS] b ON a.k = b.v",
        "SELECT k FROM s [RANGE 2 SECONDS SLIDE 1 SECOND] EXCEPT ALL SELECT v FROM s [NOW]",
        "SELECT * FROM s [PARTITION BY k ROWS 2 RANGE 3 SECONDS] ORDER BY v LIMIT 3",
        "SELECT ISTREAM k, count(*) FROM s [SESSION 1 SECOND BY k] GROUP BY k",
        "SELECT k FROM s [RANGE 3 SECONDS] HELD FOR 1 SECOND BY k",
        "SELECT DISTINCT k FROM s [RANGE 3 SECONDS] HELD FOR 1 SECOND",
        "SELECT * FROM s THROTTLE 2 SECONDS BY k",
        "SELECT * FROM s a WHERE v IN (SELECT k FROM s [RANGE 1 SECOND] b WHERE b.v < a.v)",
    ];
    for query in queries {
        let mut rig = Rig::new();
        rig.run(&format!("CREATE STREAM s (k INTEGER, v INTEGER); CREATE QUERY q AS {query}"));
        for n in 0..100 {
            rig.move_to(millis(n * 10));
            rig.insert("s", &[(n % 7).into(), (n % 5).into()]);
        }
        assert!(state_bytes(&mut rig, "q") > 0, "{query}");
        rig.move_to(millis(10_000));
        assert_eq!(state_bytes(&mut rig, "q"), 0, "{query}");
    }
}

#[test]
fn extremes_of_a_whole_stream_keep_only_their_leader() {
    let mut rig = Rig::new();
    rig.run("CREATE STREAM s (v INTEGER); CREATE QUERY q AS SELECT min(v), max(v), first(v), last(v) FROM s");
    for n in 0..1000 {
        rig.move_to(millis(n));
        rig.insert("s", &[((n + 500) % 1000).into()]);
    }
    assert_eq!(*rig.rows("q")[0], [0.into(), 999.into(), 500.into(), 499.into()]);
    assert!(state_bytes(&mut rig, "q") < 200);
}

#[test]
fn the_first_rows_of_a_whole_stream_are_all_that_is_kept_of_it() {
    let mut rig = Rig::new();
    rig.run(
        "CREATE STREAM s (v INTEGER);
         CREATE QUERY top AS SELECT v FROM s ORDER BY v DESC LIMIT 1 OFFSET 1;
         CREATE QUERY best AS SELECT b.v FROM s GROUP BY v % 2 COLLAPSE (v) INTO b USING v",
    );
    for n in 0..1000 {
        rig.move_to(millis(n));
        rig.insert("s", &[((n + 500) % 1000).into()]);
    }
    assert_eq!(rig.rows("top").concat(), [998.into()]);
    assert_eq!(rig.rows("best").concat(), [0.into(), 1.into()]);
    assert!(state_bytes(&mut rig, "top") + state_bytes(&mut rig, "best") < 400);
}

#[test]
fn a_query_that_outgrows_max_state_stops_and_the_others_go_on() {
    let mut rig = Rig::new();
    rig.run(
        "CREATE STREAM s (v INTEGER);
         CREATE QUERY greedy WITH (max_state = '2 kB') AS SELECT ISTREAM a.v FROM s a, s b WHERE a.v = b.v;
         CREATE QUERY modest AS SELECT count(*) FROM s",
    );
    for n in 0..1000 {
        rig.move_to(millis(n));
        rig.insert("s", &[n.into()]);
    }
    let states: Vec<_> =
        rig.rows("sys.queries").iter().map(|row| format!("{} {}", row[0], row[1])).collect();
    assert_eq!(states, ["greedy failed", "modest running"]);
    assert_eq!(*rig.rows("modest")[0], [1000.into()]);
    assert!(rig.rows("sys.errors")[0][1].to_string().contains("max_state of 2000"));
}

#[test]
fn a_restored_engine_keeps_its_windows_and_timers() {
    let mut rig = Rig::new();
    rig.run(
        "CREATE STREAM s (v INTEGER); CREATE QUERY q AS SELECT sum(v) FROM s [RANGE 5 SECONDS]",
    );
    rig.insert("s", &[1.into()]);
    rig.move_to(millis(3000));
    rig.save_and_restore(&["q"]);
    rig.insert("s", &[2.into()]);
    assert_eq!(*rig.rows("q")[0], [3.into()]);
    rig.move_to(millis(5000));
    assert_eq!(*rig.rows("q")[0], [2.into()]);
}
