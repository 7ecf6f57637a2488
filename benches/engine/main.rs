//! The engine alone, beside differential-dataflow and a loop written by hand.
//!
//! `DIFFERENTIAL` names the program that `benches/differential` builds. An argument picks the cases
//! that have it in their name. A figure is printed only if all have given the same changes.

mod by_hand;
#[path = "../common/spread.rs"]
mod spread;
mod workload;

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use spread::Spread;
use transom::workbench::Workbench;
use transom_sdk::{Timestamp, Value};
use workload::{CASES, Case, DEVICES, Digest, Reading, Score, VALUES, WINDOW, play, room_of};

const ROUNDS: usize = 7;

fn rules(case: Case, rows_an_instant: usize) -> String {
    let window = format!("[RANGE {} MILLISECONDS]", WINDOW / rows_an_instant);
    let query = match case {
        Case::Filter => format!("SELECT device, value FROM s WHERE value >= {}", VALUES / 2),
        Case::GroupedWindow => {
            format!("SELECT device, count(*), sum(value) FROM s {window} GROUP BY device")
        }
        Case::TableJoin => "SELECT room, value FROM s JOIN devices USING (device)".to_owned(),
        Case::WindowJoin => {
            format!("SELECT s.device, t.device FROM s {window} JOIN t {window} USING (value)")
        }
        Case::Top => format!(
            "SELECT device, best.value FROM s {window} GROUP BY device
             COLLAPSE (value) INTO best USING value DESC"
        ),
    };
    format!(
        "CREATE STREAM s (device INTEGER, value INTEGER);
         CREATE STREAM t (device INTEGER, value INTEGER);
         CREATE TABLE devices (device INTEGER PRIMARY KEY, room INTEGER);
         CREATE QUERY q AS {query}"
    )
}

fn transom(case: Case, rows_an_instant: usize) -> Result<Score> {
    let mut bench = Workbench::new(&rules(case, rows_an_instant))?;
    let devices = (0..DEVICES).map(|device| [device, room_of(device)].map(Value::from));
    bench.insert_all("devices", devices)?;
    let mut step = |instant: u64, readings: &[Reading], digest: &mut Digest| {
        let row = |reading: &Reading| [reading.device, reading.value].map(Value::from);
        if let Case::WindowJoin = case {
            for reading in readings {
                bench.insert(["s", "t"][reading.side()], row(reading))?;
            }
        } else {
            bench.insert_all("s", readings.iter().map(row))?;
        }
        let integer = |value: &Value| if let Value::Integer(n) = value { *n } else { -1 };
        let next = Timestamp::from_nanos((instant as i64 + 1) * 1_000_000);
        bench.watch_until(next, |row, weight| digest.add(instant, row.iter().map(integer), weight))
    };
    let mut outcome = Ok(());
    let score = play(rows_an_instant, |instant, readings, digest| {
        if outcome.is_ok() {
            outcome = step(instant, readings, digest);
        }
    });
    outcome.map(|_| score)
}

fn differential(program: &OsStr, case: &str, rows_an_instant: usize) -> Result<Score> {
    let output = Command::new(program).args([case, &rows_an_instant.to_string()]).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let line = String::from_utf8(output.stdout)?;
    let (nanos, digest) = line.trim().split_once(' ').context("expected two numbers")?;
    Ok(Score { nanos_a_row: nanos.parse()?, digest: Digest(digest.parse()?) })
}

fn times(scores: &[Score]) -> Spread {
    scores.iter().map(|score| score.nanos_a_row).collect()
}

fn ratios(ours: &[Score], theirs: &[Score]) -> Spread {
    ours.iter().zip(theirs).map(|(ours, theirs)| ours.nanos_a_row / theirs.nanos_a_row).collect()
}

fn main() -> Result<()> {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let program = std::env::var_os("DIFFERENTIAL");
    if program.is_none() {
        println!("DIFFERENTIAL is not set, so differential-dataflow is left out.");
    }
    println!("ns a row, and Transom's ratios: the median of {ROUNDS} rounds (least to most)");
    println!(
        "{:<21}{:>22}{:>25}{:>19}{:>22}{:>19}",
        "rows an instant", "Transom", "differential", "loop", "÷ differential", "÷ loop"
    );
    for (name, case) in CASES {
        for rows in [1, 1_000] {
            let title = format!("{name} {rows}");
            if wanted.as_ref().is_some_and(|wanted| !title.contains(wanted)) {
                continue;
            }
            let (mut ours, mut peers, mut loops) = (Vec::new(), Vec::new(), Vec::new());
            // They take turns, so that a slow spell of the machine falls on all three.
            for _ in 0..ROUNDS {
                ours.push(transom(case, rows)?);
                peers.extend(program.as_ref().map(|it| differential(it, name, rows)).transpose()?);
                loops.push(by_hand::score(case, rows));
            }
            for (who, scores) in [("Transom", &ours), ("differential-dataflow", &peers)] {
                let agrees = scores.iter().all(|score| score.digest == loops[0].digest);
                ensure!(agrees, "{title}: {who} and the loop gave different changes");
            }
            println!(
                "{title:<21}{:>22}{:>25}{:>19}{:>22}{:>19}",
                times(&ours),
                times(&peers),
                times(&loops),
                ratios(&ours, &peers),
                ratios(&ours, &loops)
            );
        }
    }
    Ok(())
}
