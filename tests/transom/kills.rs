//! `kill -9` under load, again and again.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Device, Gateway, within};

fn numbers(rows: &Value) -> BTreeSet<i64> {
    rows.as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap()).collect()
}

/// `TRANSOM_KILLS=200` makes it a long run.
#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_row_is_lost_and_no_action_is_repeated() {
    let kills = std::env::var("TRANSOM_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let (bell, hook) = (Device::start().await, Device::start().await);
    let mut gateway = Gateway::start(&format!(
        "CREATE TABLE t (n INTEGER PRIMARY KEY);
         CREATE QUERY total AS SELECT count(*) AS n FROM t;
         CREATE QUERY presses AS SELECT ISTREAM n FROM t WHERE n % 8 = 0;
         CREATE QUERY sampled AS SELECT ISTREAM n FROM t WHERE n % 4 = 0;
         CREATE SINK out FROM sampled USING http WITH (url = '{}');
         CREATE QUERY unknowns WITH (retain = '1 day') AS
             SELECT CAST(input ->> 'n' AS INTEGER) AS n FROM sys.calls WHERE outcome = 'unknown';
         {}",
        hook.url,
        bell.as_bell()
    ))
    .await;
    let (next, acknowledged) = (AtomicI64::new(1), Mutex::new(BTreeSet::new()));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..kills {
        let write = async || {
            loop {
                let n = next.fetch_add(1, Ordering::Relaxed);
                let post = gateway.post("/v1/tables/t/rows", json!({ "n": n }).to_string());
                let Ok(response) = post.send().await else { return };
                assert_eq!(response.status(), 200);
                acknowledged.lock().unwrap().insert(n);
            }
        };
        let (enough, delay) = (acknowledged.lock().unwrap().len() + 10, random.u64(..200));
        let kill = async {
            crate::support::until("load", async || acknowledged.lock().unwrap().len() >= enough)
                .await;
            tokio::time::sleep(Duration::from_millis(delay)).await;
            gateway.process.send("KILL").await;
        };
        within("the kill", async { tokio::join!(join_all([(); 4].map(|()| write())), kill) }).await;
        assert_eq!(gateway.process.end().await.status, None);
        gateway = Gateway::resume(gateway.folder, |command| command).await;
    }
    // Both take their rows in order, so this one comes last.
    gateway.insert("t", json!({ "n": 0 })).await;
    let (rang, posted) = (bell.until(0).await, hook.until(0).await);

    let (stored, acknowledged) =
        (numbers(&gateway.rows("t").await), acknowledged.into_inner().unwrap());
    assert_eq!(acknowledged.difference(&stored).next(), None, "an acknowledged row was lost");
    assert_eq!(gateway.rows("total").await, json!([{ "n": stored.len() }]));
    let every = |nth| stored.iter().copied().filter(|n| n % nth == 0).collect::<BTreeSet<_>>();
    assert_eq!(BTreeSet::from_iter(posted.iter().copied()), every(4));
    let (done, unknown) =
        (BTreeSet::from_iter(rang.iter().copied()), numbers(&gateway.rows("unknowns").await));
    assert_eq!(done.len(), rang.len(), "an action was repeated");
    assert_eq!(&done | &unknown, every(8));
    println!(
        "{kills} kills: {} rows acknowledged, {} actions done, {} unknown, {} of {} sink rows repeated",
        acknowledged.len(),
        done.len(),
        unknown.len(),
        posted.len() - every(4).len(),
        every(4).len()
    );
}

#[tokio::test]
#[ignore = "a measurement, for a release build"]
async fn time_a_restart_with_100_000_rows() {
    let mut gateway = Gateway::start(
        "CREATE TABLE meters (id INTEGER PRIMARY KEY, room TEXT, watts FLOAT, seen TIMESTAMP);
         CREATE QUERY rooms AS SELECT room, count(*) AS n, sum(watts) FROM meters GROUP BY room",
    )
    .await;
    for signal in ["KILL", "TERM", "KILL", "TERM"] {
        let watts = fastrand::f64();
        for hundred in 0..1000 {
            let row = |id| json!({ "id": id, "room": format!("room {}", id % 500), "watts": watts, "seen": id });
            gateway.insert("meters", (hundred * 100..).take(100).map(row).collect()).await;
        }
        let (folder, began) = (gateway.end(signal).await, Instant::now());
        gateway = Gateway::resume(folder, |command| command).await;
        gateway.insert("meters", json!({ "id": 0, "room": "first" })).await;
        println!("after {signal}: {:.0?} from the start to an acknowledged write", began.elapsed());
        assert_eq!(gateway.sql("SELECT sum(n) AS n FROM rooms").await, json!([{ "n": 100_000 }]));
    }
}
