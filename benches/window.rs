//! What one event costs when its window holds a thousand rows, and when it holds a million.
//!
//! An event comes each millisecond. Once the window is full each also pushes one row out, so the
//! time is that of an arrival and a departure. The result is checked before a figure is printed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use transom::workbench::Workbench;
use transom_sdk::{Timestamp, Value};

const SIZES: [i64; 3] = [1_000, 100_000, 1_000_000];
const ROUNDS: usize = 5;
const EVENTS_A_ROUND: i64 = 50_000;

struct Case {
    name: &'static str,
    /// `{w}` stands for the window.
    query: &'static str,
    /// The answer for a window that holds these events.
    expected: fn(std::ops::Range<i64>) -> Option<i64>,
}

const CASES: [Case; 3] = [
    Case {
        name: "sum",
        query: "SELECT sum(v) FROM s {w}",
        expected: |held| Some(held.map(reading).sum()),
    },
    Case {
        name: "min",
        query: "SELECT min(v) FROM s {w}",
        expected: |held| held.map(reading).min(),
    },
    Case {
        name: "equi-join",
        query: "SELECT count(*) FROM s {w} a JOIN s {w} b ON a.earlier = b.id",
        expected: |held| Some(held.end - held.start - 500),
    },
];

/// A value that is scattered, so that no index is visited in order.
fn reading(event: i64) -> i64 {
    event * 2_654_435_761 % 1_000_000_007
}

fn feed(bench: &mut Workbench, events: std::ops::Range<i64>) -> Result<Duration> {
    let started = Instant::now();
    for event in events {
        bench.move_to(Timestamp::from_nanos(event * 1_000_000))?;
        bench.insert("s", [event, event - 500, reading(event)].map(Value::from))?;
    }
    Ok(started.elapsed())
}

/// The microseconds that an event took in each round, least first.
fn measure(case: &Case, size: i64) -> Result<Vec<f64>> {
    let query = case.query.replace("{w}", &format!("[RANGE {size} MILLISECONDS]"));
    let mut bench = Workbench::new(&format!(
        "CREATE STREAM s (id INTEGER, earlier INTEGER, v INTEGER);
         CREATE QUERY q WITH (max_state = '4 GB') AS {query}"
    ))?;
    feed(&mut bench, 0..size)?;
    let (mut next, mut costs) = (size, Vec::new());
    for _ in 0..ROUNDS {
        let took = feed(&mut bench, next..next + EVENTS_A_ROUND)?;
        costs.push(took.as_secs_f64() * 1e6 / EVENTS_A_ROUND as f64);
        next += EVENTS_A_ROUND;
    }
    let (found, expected) = (bench.rows("q")?, [[Value::from((case.expected)(next - size..next))]]);
    ensure!(found == expected, "{}: {found:?} is not {expected:?}", case.name);
    costs.sort_by(f64::total_cmp);
    Ok(costs)
}

fn main() -> Result<()> {
    println!(
        "µs an event: the median of {ROUNDS} rounds of {EVENTS_A_ROUND} events (least to most)"
    );
    for case in &CASES {
        for size in SIZES {
            let costs = measure(case, size)?;
            let (least, median, most) = (costs[0], costs[ROUNDS / 2], costs[ROUNDS - 1]);
            println!("{:<10}{size:>10} rows {median:>6.2} ({least:.2} to {most:.2})", case.name);
        }
    }
    Ok(())
}
