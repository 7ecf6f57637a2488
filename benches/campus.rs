//! The bytes that placement saves, and the time that it takes.

use std::time::Instant;

use anyhow::{Result, ensure};
use transom::workbench::Campus;
use transom_sdk::{Text, Value};

const AIR: &str =
    "CREATE STREAM air (building TEXT, room TEXT, kind TEXT, co2 INTEGER, heat FLOAT)";
const GATEWAYS: usize = 10;
/// Rows a second on each of them.
const RATE: usize = 100;
const SECONDS: usize = 180;
const ROOMS: usize = 50;
const MANY_GATEWAYS: usize = 1000;
const ROUNDS: usize = 7;

const JOBS: [(&str, &str); 3] = [
    ("filter", "SELECT building, room, co2 FROM $ WHERE co2 > 1350"),
    (
        "filter, and a mean for each room",
        "SELECT RSTREAM building, room, avg(heat) FROM $ [RANGE 1 MINUTE SLIDE 1 MINUTE]
         WHERE co2 > 800 GROUP BY building, room",
    ),
    (
        "filter, and a mean across buildings",
        "SELECT RSTREAM kind, avg(heat), max(co2), count(*) FROM $ [RANGE 1 MINUTE SLIDE 10 SECONDS]
         WHERE co2 > 800 GROUP BY kind",
    ),
];

fn main() -> Result<()> {
    println!("{GATEWAYS} gateways, {RATE} rows a second on each, for {SECONDS} s");
    for (name, job) in JOBS {
        let placed = format!("CREATE QUERY q AS {}", job.replace('$', "air"));
        let central = format!(
            "CREATE QUERY raw AS SELECT * FROM air; CREATE QUERY q AS {}",
            job.replace('$', "raw")
        );
        let ((rows, bytes), (central_rows, central_bytes)) = (run(&placed)?, run(&central)?);
        ensure!(!rows.is_empty() && rows == central_rows, "the results of `{name}` differ");
        let ratio = central_bytes as f64 / bytes as f64;
        println!("{name:36} {bytes:>9} bytes, against {central_bytes:>9}: {ratio:.1} times fewer");
    }
    plan_for_many()
}

fn campus(gateways: usize) -> Result<(Campus, Vec<Text>)> {
    let names: Vec<Text> = (0..gateways).map(|number| format!("b{number:04}").into()).collect();
    let mut campus = Campus::new(&names, AIR)?;
    let homes: Vec<_> = names.iter().map(Text::as_str).collect();
    campus.define(&format!("{AIR} AT {} BY building WITH (rate = {RATE})", homes.join(", ")))?;
    Ok((campus, names))
}

/// The rows of `q`, and the bytes that were sent.
fn run(statements: &str) -> Result<(Vec<Vec<Value>>, usize)> {
    let (mut campus, gateways) = campus(GATEWAYS)?;
    campus.define(statements)?;
    campus.deploy()?;
    let (mut random, mut rows) = (fastrand::Rng::with_seed(1), Vec::new());
    let ticks_a_second = Campus::TICK.as_secs_f64().recip() as usize;
    for tick in 0..(SECONDS + 5) * ticks_a_second {
        let count = if tick < SECONDS * ticks_a_second { RATE / ticks_a_second } else { 0 };
        for gateway in gateways.iter().cycle().take(count * GATEWAYS) {
            let (room, heat) = (random.usize(..ROOMS), f64::from(random.u8(150..)) / 10.0);
            let kind = ["office", "lab", "hall", "store"][room % 4];
            let row = [
                gateway.clone().into(),
                format!("room{room}").into(),
                kind.into(),
                random.i64(400..1400).into(),
                heat.into(),
            ];
            campus.insert(gateway, "air", row)?;
        }
        rows.extend(campus.tick("q"));
    }
    Ok((rows, campus.bytes_sent()))
}

fn plan_for_many() -> Result<()> {
    let (mut campus, _) = campus(MANY_GATEWAYS)?;
    campus.define(
        "CREATE NODE big USING flink; CREATE TABLE limits (room TEXT PRIMARY KEY, co2 INTEGER)",
    )?;
    let query = "WITH over AS (SELECT a.kind, a.heat FROM air a JOIN limits l USING (room) WHERE a.co2 > l.co2),
        means AS (SELECT RSTREAM kind, avg(heat) AS heat FROM over [RANGE 1 MINUTE SLIDE 1 MINUTE] GROUP BY kind)
        SELECT a.building, a.room FROM air a JOIN means [RANGE 1 MINUTE] m USING (kind) WHERE a.heat > m.heat + 5";
    let mut millis = Vec::new();
    for round in 0..ROUNDS {
        let began = Instant::now();
        campus.define(&format!("CREATE QUERY q{round} AS {query}"))?;
        millis.push(began.elapsed().as_secs_f64() * 1e3);
    }
    millis.sort_by(f64::total_cmp);
    let (least, median, most) = (millis[0], millis[ROUNDS / 2], millis[ROUNDS - 1]);
    println!("planning for {MANY_GATEWAYS} gateways: {median:.1} ms, from {least:.1} to {most:.1}");
    Ok(())
}
