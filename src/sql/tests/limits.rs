use super::assert_round_trip;
use crate::sql::limits::{MAX_BYTES, MAX_DEPTH, MAX_TOKENS};
use crate::sql::parse;

/// Ways to grow deep: a start, what is repeated before the middle, the middle, and what after it.
const SHAPES: &[[&str; 4]] = &[
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "NOT ", "a", ""],
    ["SELECT ", "- ", "a", ""],
    ["SELECT ", "+ ", "a", ""],
    ["SELECT ", "", "1", " + 1"],
    ["SELECT ", "1 - (", "1", ")"],
    ["SELECT ", "(", "a", " AND b OR c)"],
    ["SELECT ", "", "a", "::date"],
    ["SELECT ", "", "a", " IS NOT NULL"],
    ["SELECT ", "", "a", "[1]"],
    ["SELECT ", "f(", "1", ")"],
    ["SELECT ", "f(a ORDER BY ", "1", ")"],
    ["SELECT ", "f(a) OVER (PARTITION BY ", "1", ")"],
    ["SELECT ", "ARRAY[", "1", "]"],
    ["SELECT ", "f(a) WITHIN GROUP (ORDER BY ", "1", ")"],
    ["SELECT ", "TRIM(a FROM ", "b", ")"],
    ["SELECT ", "a IN (", "1", ")"],
    ["SELECT ", "(a, b) = (1, ", "1", ")"],
    ["SELECT ", "CASE WHEN a THEN ", "1", " END"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT ", "EXISTS (SELECT 1 FROM a JOIN b ON ", "c", ")"],
    ["SELECT ", "(SELECT 1 FROM s [PARTITION BY ", "k", " ROWS 1])"],
    ["SELECT ", "(SELECT 1 COLLAPSE (a) INTO b USING ", "k", ")"],
    ["SELECT * FROM ", "(SELECT * FROM ", "t", ")"],
    ["SELECT * FROM ", "", "t", " JOIN t ON a"],
    ["SELECT * FROM ", "t JOIN (", "t", ") ON a"],
    ["SELECT * FROM ", "", "t", ", t"],
    ["", "", "SELECT 1", " UNION SELECT 1"],
    ["", "SELECT 1 EXCEPT (", "SELECT 1", ")"],
    ["", "ISTREAM(", "SELECT 1", ")"],
    ["", "ISTREAM(SELECT 1 UNION ", "SELECT 1", ")"],
    ["", "WITH a AS (", "SELECT 1", ") SELECT 1"],
];

fn refusal(source: &str) -> String {
    parse(source).err().map(|error| error.message).unwrap_or_default()
}

#[test]
fn the_deepest_statements_fit_the_stack_and_deeper_ones_are_refused() {
    let check = || {
        for [start, before, middle, after] in SHAPES {
            let text = |n: usize| format!("{start}{}{middle}{}", before.repeat(n), after.repeat(n));
            let depths: Vec<_> = (0..4 * MAX_DEPTH).collect();
            let deepest = depths.partition_point(|&n| parse(&text(n)).is_ok()) - 1;
            assert!(deepest >= MAX_DEPTH / 8, "only {deepest} of {}", text(1));
            assert_round_trip(&parse(&text(deepest)).unwrap()[0]);
            for n in [deepest + 1, 3000] {
                assert!(refusal(&text(n)).contains("nested too deeply"), "{n} of {}", text(1));
            }
        }
    };
    // Three quarters of what Rust and tokio give a thread.
    std::thread::Builder::new().stack_size(3 << 19).spawn(check).unwrap().join().unwrap();
}

#[test]
fn long_lists_are_not_deep() {
    for item in [" AND a = 1", " OR a = 1", ", a"] {
        assert_round_trip(&parse(&format!("SELECT a{}", item.repeat(2000))).unwrap()[0]);
    }
}

#[test]
fn fifty_thousand_rows_fit_one_insert() {
    let insert = format!("INSERT INTO t VALUES (0, '', 0){}", ", (1, 'hall', 2.5)".repeat(50_000));
    assert_eq!(parse(&insert).unwrap().len(), 1);
}

#[test]
fn huge_statements_are_refused() {
    assert!(refusal(&format!("SELECT '{}'", "a".repeat(MAX_BYTES))).contains("too large"));
    assert!(refusal(&format!("SELECT {}", "1 ".repeat(MAX_TOKENS + 1))).contains("too large"));
}

#[test]
fn row_values_cannot_multiply_without_bound() {
    let doubling = format!("SELECT {}a{}", "(".repeat(30), ", b) IN ((1, 2), (3, 4))".repeat(30));
    assert!(refusal(&doubling).contains("too large"));
}
