//! Rules of the language that random queries do not reach.

use expect_test::expect;

use super::rig::{Rig, millis};
use crate::ddl::Reply;
use crate::engine::Output;

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.run(
        "CREATE STREAM s (k INTEGER, v INTEGER); CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER)",
    );
    rig
}

/// The seconds at which `query` has output, given a row of `s` at second 1.
fn seconds_with_output(query: &str) -> Vec<i64> {
    let mut rig = rig();
    rig.run(&format!("CREATE QUERY q AS {query}"));
    let mut outputs = rig.move_to(millis(1000));
    rig.insert("s", &[1.into(), 1.into()]);
    outputs.extend(rig.move_to(millis(7000)));
    let second = |output| match output {
        Output::Changes { at, .. } => Some(at.nanos() / 1_000_000_000),
        _ => None,
    };
    outputs.into_iter().filter_map(second).collect()
}

#[test]
fn rstream_follows_the_windows_that_it_reads_and_no_others() {
    const BY_TWO: &str = "SELECT count(*) FROM s [RANGE 2 SECONDS SLIDE 2 SECONDS]";
    const BY_THREE: &str = "SELECT count(*) FROM s [RANGE 3 SECONDS SLIDE 3 SECONDS]";
    let queries = [
        format!("WITH w AS ({BY_TWO}) SELECT * FROM (SELECT RSTREAM * FROM w) x"),
        format!("WITH unread AS ({BY_THREE}) RSTREAM({BY_TWO})"),
        format!(
            "SELECT RSTREAM count(*) FROM (SELECT k FROM s, ({BY_THREE}) x) [RANGE 2 SECONDS SLIDE 2 SECONDS]"
        ),
    ];
    for query in queries {
        assert_eq!(seconds_with_output(&query), [0, 2, 4, 6], "{query}");
    }
}

#[test]
fn the_leaving_of_now_rows_sets_off_no_timer_early() {
    let mut rig = rig();
    rig.run("CREATE QUERY q AS SELECT v FROM (SELECT DSTREAM v FROM s [NOW]) [RANGE 1 SECOND]");
    let mut weights = Vec::new();
    for second in 1..=2 {
        rig.insert("s", &[0.into(), second.into()]);
        weights.extend(rig.move_to(millis(second * 1000)).into_iter().filter_map(|output| {
            match output {
                Output::Changes { changes, .. } => {
                    Some(changes.iter().map(|(_, weight)| *weight).collect::<Vec<_>>())
                }
                _ => None,
            }
        }));
    }
    assert_eq!(weights, [[1], [1], [-1]]);
}

#[test]
fn a_bare_select_reads_what_a_stream_or_a_query_retains() {
    let mut rig = rig();
    rig.run("CREATE QUERY kept WITH (retain = '3 seconds') AS SELECT v FROM s");
    for second in 1..=5 {
        rig.move_to(millis(second * 1000));
        rig.insert("s", &[0.into(), second.into()]);
    }
    rig.move_to(millis(5500));
    let cases: [(_, &[i64]); 4] = [
        ("s", &[]),
        ("kept", &[3, 4, 5]),
        ("kept [RANGE 2 SECONDS]", &[4, 5]),
        ("kept [ROWS 1]", &[5]),
    ];
    for (input, expected) in cases {
        rig.run(&format!("SELECT v FROM {input}"));
        let outputs = rig.move_to(millis(5500));
        let [Output::Answered { answer: Ok(answer), .. }] = &outputs[..] else {
            panic!("{outputs:?}")
        };
        assert_eq!(
            answer.rows.concat(),
            expected.iter().map(|v| (*v).into()).collect::<Vec<_>>(),
            "{input}"
        );
    }
}

#[test]
fn a_month_equals_thirty_days_and_is_not_mistaken_for_them() {
    let mut rig = rig();
    rig.run(
        "CREATE TABLE p (d INTERVAL); INSERT INTO p VALUES ('1 month'), ('30 days');
         CREATE FUNCTION day_after(d INTERVAL) AS extract(day FROM DATE '2025-01-01' + d)::INTEGER;
         CREATE QUERY literals AS SELECT day_after(1 MONTH), day_after(30 DAYS);
         CREATE QUERY stored AS SELECT day_after(d) FROM p;
         CREATE QUERY joined AS SELECT count(*) FROM p a JOIN p b USING (d);
         CREATE QUERY nested AS SELECT (SELECT count(*) FROM p b WHERE b.d = a.d) FROM p a",
    );
    assert_eq!(rig.rows("literals").concat(), [1.into(), 31.into()]);
    assert_eq!(rig.rows("stored").concat(), [1.into(), 31.into()]);
    assert_eq!(rig.rows("joined").concat(), [4.into()]);
    assert_eq!(rig.rows("nested").concat(), [2.into(), 2.into()]);
}

#[test]
fn what_cannot_be_answered_rightly_is_refused() {
    let cases = [
        ("SELECT (SELECT sum(t.v) FROM t u) FROM t", "only the outer query's columns"),
        (
            "SELECT (SELECT count(*) FROM s JOIN t u USING (k) WHERE s.v = t.v) FROM t",
            "has no window",
        ),
        ("SELECT unnest(ARRAY[k, v]) FROM t", "goes in FROM"),
        ("SELECT t.v, u.v FROM t, t u GROUP BY t.k", "`u.v` has no single value"),
    ];
    for (query, reason) in cases {
        let refusal = rig().try_run(&format!("CREATE QUERY q AS {query}")).unwrap_err().message;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn an_unknown_column_may_be_text_or_an_alias() {
    let help = |query| rig().try_run(query).unwrap_err().help.unwrap();
    assert!(help(r#"SELECT k FROM t WHERE v = "hall""#).contains("single quotes"));
    assert!(
        help("SELECT v * 2 AS twice FROM t WHERE twice > 1").contains("alias of the select list")
    );
}

#[test]
fn a_repeated_name_takes_no_other_columns_name() {
    let mut rig = rig();
    rig.run("CREATE QUERY q AS SELECT k, k, v AS k_2 FROM t");
    rig.move_to(millis(1));
    assert_eq!(
        rig.instance.engine.rows("q").unwrap().columns,
        ["k", "k_3", "k_2"].map(transom_sdk::Text::from)
    );
}

#[test]
fn explain_says_what_bounds_each_state() {
    let queries = [
        "AS SELECT * FROM t JOIN (SELECT max(v) AS v FROM s) m USING (v)",
        "AS SELECT * FROM t JOIN (SELECT k, count(*) FROM s GROUP BY k) n USING (k)",
        "AS SELECT k FROM s [PARTITION BY k ROWS 2] EXCEPT (SELECT k FROM t ORDER BY v LIMIT 3)",
        "AS SELECT ISTREAM k FROM s [RANGE 1 HOUR] HELD FOR 1 MINUTE THROTTLE 5 MINUTES BY k",
        "AS SELECT t.v FROM t, t u, t w, s WHERE s.k = w.k AND t.k = u.v AND u.k = w.v AND t.v > 1 + 1",
        "AS SELECT v FROM s ORDER BY v DESC LIMIT 3",
        "AS SELECT lag(s.v) OVER () FROM s JOIN t USING (k)",
        "START atTime(8, 0, 0) STOP atTime(9, 0, 0) AS SELECT median(v) FROM s",
    ];
    let mut lines = String::new();
    for query in queries {
        let reply = rig().run(&format!("EXPLAIN CREATE QUERY q {query}"));
        let Reply::Rows(answer) = reply else { panic!("{reply:?}") };
        lines.extend(answer.rows.iter().map(|row| format!("{}\n", row[0])));
    }
    expect![[r#"
        Join on t.v = m.v  -- keeps a fixed number of rows and the rows of "t"
          Table "t"
          Aggregation: max(s.v)  -- keeps one row
            Window [unbounded]
              Table "s"
        Join on t.k = n.k  -- keeps the keys of all rows so far (unbounded) and the rows of "t"
          Table "t"
          Aggregation by s.k: count(*)  -- keeps a row per key in all rows so far (unbounded)
            Window [unbounded]
              Table "s"
        Except  -- keeps a fixed number of rows and the last 2 rows of each key
          Window [rows 2 by s.k]  -- keeps the last 2 rows of each key
            Table "s"
          Top: first 3 using t.v  -- keeps the rows of "t"
            Table "t"
        Throttle 00:05:00 by s.k  -- keeps a row per key for 00:05:00
          IStream
            Held for 00:01:00  -- keeps the rows of 01:00:00
              Window [range 01:00:00]  -- keeps the rows of 01:00:00
                Table "s"
        Join on t.k = u.v  -- keeps the rows of "t"
          Join on u.k = w.v  -- keeps the rows of "t"
            Join on s.k = w.k  -- keeps the rows of "t"
              Table "s"
              Table "t"
            Table "t"
          Selection: t.v > 2
            Table "t"
        Top: first 3 using s.v DESC  -- keeps the leading rows
          Window [unbounded]
            Table "s"
        Over: lag()  -- keeps one value
          Join on s.k = t.k  -- keeps the rows of "t"
            Table "s"
            Table "t"
        Join (Cartesian product)  -- keeps a fixed number of rows
          Aggregation: median(CAST(s.v AS FLOAT))  -- keeps values from the rows since START
            Window [unbounded]  -- keeps the rows since START
              Table "s"
          Selection: schedule
            Clock: during 08:00:00 to 09:00:00
    "#]]
    .assert_eq(&lines);
}

#[test]
fn a_total_that_compares_its_rows_with_their_own_time_is_refused() {
    let total = "CREATE QUERY q AS SELECT sum(v) FROM s WHERE at > now() - 1 HOUR";
    assert!(rig().try_run(total).unwrap_err().message.contains("the row's own time"));
}
