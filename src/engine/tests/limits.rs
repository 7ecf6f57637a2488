//! The largest statements that are taken can be planned and run, and larger ones are refused.

use super::rig::{Rig, millis};
use crate::gateway::STACK_BYTES;

const SCHEMA: &str =
    "CREATE TABLE t (a INTEGER); CREATE STREAM s (a INTEGER); INSERT INTO t VALUES (1)";

/// Writes a query of the size that it is given.
type Shape = fn(usize) -> String;

/// `n` pieces, in which `#` is the piece's number from 1 and `@` is the number before it.
fn chain(piece: &str, n: usize) -> String {
    let numbered = |n: usize| piece.replace('#', &n.to_string()).replace('@', &(n - 1).to_string());
    (1..=n).map(numbered).collect()
}

/// `n` entries of `WITH`, each of which reads the one before.
fn entries(first: &str, entry: &str, n: usize) -> String {
    format!("WITH w0 AS ({first}){} SELECT a FROM w{n}", chain(&format!(", w# AS ({entry})"), n))
}

fn nested(outside: &str, n: usize) -> String {
    let (before, after) = outside.split_once("{}").unwrap();
    format!("SELECT a FROM t x0 WHERE {}true{}", chain(before, n), after.repeat(n))
}

/// Runs the query on one row of each input, and gives the number of rows in its result.
fn run(query: &str) -> Result<usize, String> {
    let mut rig = Rig::new();
    rig.run(SCHEMA);
    let create = format!("CREATE QUERY q WITH (max_state = '1 MB') AS {query}");
    rig.try_run(&create).map_err(|error| error.message)?;
    rig.insert("s", &[1.into()]);
    rig.move_to(millis(1));
    match rig.rows("sys.errors").first() {
        Some(error) => Err(error[1].to_string()),
        None => Ok(rig.rows("q").len()),
    }
}

/// On the smallest stack that the program gives a thread.
fn on_a_real_stack(check: fn()) {
    std::thread::Builder::new().stack_size(STACK_BYTES / 4).spawn(check).unwrap().join().unwrap();
}

#[test]
fn the_longest_chains_run_and_longer_ones_are_refused() {
    on_a_real_stack(|| {
        const T: &str = "SELECT a FROM t";
        let shapes: [(usize, Shape); 12] = [
            (90, |n| {
                entries(
                    T,
                    "SELECT DISTINCT max(a + 0) a FROM w@ WHERE a > 0 HAVING true ORDER BY 1 LIMIT 1",
                    n,
                )
            }),
            (90, |n| entries(T, "SELECT x.a FROM w@ x JOIN w@ y USING (a)", n)),
            (90, |n| entries(T, "SELECT a FROM w@ UNION SELECT a FROM w@", n)),
            (90, |n| entries(T, "SELECT a FROM w@ UNION ALL SELECT a FROM w@ WHERE a < 0", n)),
            (90, |n| entries(T, "SELECT a + a - a AS a FROM w@ WHERE a = 1", n)),
            (90, |n| format!("SELECT a FROM t{}", chain(" FULL JOIN t x# USING (a)", n))),
            (90, |n| {
                format!(
                    "SELECT x0.a FROM t x0{} WHERE true{}",
                    chain(", t x#", n),
                    chain(" AND x#.a = x@.a", n)
                )
            }),
            (90, |n| format!("{T}{}", chain(" UNION SELECT a FROM s", n))),
            (490, |n| format!("{T} WHERE true{}", chain(" AND EXISTS (SELECT #)", n))),
            (490, |n| {
                format!(
                    "SELECT DISTINCT * FROM (VALUES (1){}) v",
                    chain(", (CASE WHEN current_date IS NULL THEN # ELSE 1 END)", n)
                )
            }),
            (12, |n| nested("EXISTS (SELECT 1 FROM t x# WHERE x#.a = x@.a AND {})", n)),
            (2, |n| nested("x@.a NOT IN (SELECT 2 FROM t x# WHERE x#.a <= x0.a AND {})", n)),
        ];
        for (taken, shape) in shapes {
            assert_eq!(run(&shape(taken)), Ok(1), "{}", shape(2));
            let refusal = run(&shape(600)).unwrap_err();
            assert!(refusal.contains("the limit is") || refusal.contains("more than"), "{refusal}");
        }
    });
}

#[test]
fn a_short_text_that_stands_for_a_vast_plan_is_refused() {
    on_a_real_stack(|| {
        let wide = format!("WITH w AS (SELECT a{} FROM t)", chain(", a AS a#", 900));
        let long = format!("SELECT coalesce(a{}) AS x FROM t", ", a".repeat(20_000));
        let doubling = chain(", w# AS (SELECT a FROM w@ UNION ALL SELECT a FROM w@)", 60);
        let cases = [
            (format!("{wide} SELECT 1 FROM w{}", chain(", w w#", 80)), "columns in all"),
            (format!("{long} ORDER BY x{}", ", 1".repeat(900)), "written out"),
            (format!("SELECT coalesce(0{}) FROM t", chain(", sum(a + #)", 10_000)), "aggregates"),
            (format!("SELECT 1 FROM t GROUP BY a{}", chain(", a + #", 1000)), "list is too long"),
            (
                nested("x@.a NOT IN (SELECT 2 FROM t x# WHERE x#.a <= x0.a AND {})", 12),
                "subqueries",
            ),
            (
                format!("SELECT (WITH w0 AS (SELECT t.a){doubling} SELECT max(a) FROM w60) FROM t"),
                "subqueries",
            ),
        ];
        for (query, reason) in cases {
            let refusal = run(&query).unwrap_err();
            assert!(refusal.contains(reason), "{refusal}");
        }
    });
}

#[test]
fn rows_that_multiply_at_each_step_stop_their_query() {
    on_a_real_stack(|| {
        let multipliers = [
            "SELECT a FROM w@ UNION ALL SELECT a FROM w@",
            "SELECT a FROM w@ UNION ALL SELECT a FROM w@ EXCEPT ALL SELECT 0",
            "SELECT a FROM w@, UNNEST(ARRAY[1, 2, 3]) e EXCEPT ALL SELECT 0",
            "SELECT a FROM w@, (VALUES (1), (2)) v EXCEPT ALL SELECT 0",
        ];
        for entry in multipliers {
            let failure = run(&entries("SELECT a FROM t", entry, 70)).unwrap_err();
            assert!(failure.contains("the query has stopped"), "{entry}: {failure}");
        }
    });
}
