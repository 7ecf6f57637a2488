//! Work that is too much for the engine's thread.

use serde_json::{Value, json};

use crate::support::Gateway;

const RULES: &str = "
    CREATE TABLE t (n INTEGER PRIMARY KEY);
    CREATE QUERY pairs AS SELECT a.n FROM t a, t b WHERE (a.n + 1) * (b.n + 1) = 600;
    CREATE QUERY both_counts AS
    SELECT (SELECT count(*) FROM pairs) AS pairs, (SELECT count(*) FROM t) AS numbers";

fn numbers(range: std::ops::Range<i64>) -> Value {
    range.map(|n| json!({ "n": n })).collect()
}

#[tokio::test]
async fn what_is_read_after_a_write_has_that_write_however_heavy_the_query() {
    let gateway = Gateway::start(RULES).await;
    let mut changes = gateway.watch("both_counts").await;
    assert_eq!(changes.row("+").await, json!({ "pairs": 0, "numbers": 0 }));

    gateway.insert("t", numbers(0..300)).await;
    gateway.insert("t", numbers(300..600)).await;
    assert_eq!(gateway.rows("both_counts").await, json!([{ "pairs": 24, "numbers": 600 }]));
    for (pairs, numbers) in [(22, 300), (24, 600)] {
        changes.row("-").await;
        assert_eq!(changes.row("+").await, json!({ "pairs": pairs, "numbers": numbers }));
    }

    gateway.sql("DELETE FROM t WHERE n >= 100").await;
    let gateway = gateway.restart("KILL").await;
    assert_eq!(gateway.rows("both_counts").await, json!([{ "pairs": 14, "numbers": 100 }]));
    assert_eq!(gateway.rows("t").await, numbers(0..100));
}
