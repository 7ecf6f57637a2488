//! What an event costs among 10,000 rules on one stream and among 10, and what a rule costs to load.
//!
//! An argument picks the cases that have it in their name. The rules' results are checked.

#[path = "common/spread.rs"]
mod spread;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use spread::Spread;
use transom::workbench::Workbench;
use transom_sdk::{Timestamp, Value};

const ROUNDS: usize = 5;
const EVENTS: i64 = 50_000;
const SIZES: [i64; 3] = [10, 1_000, 10_000];

struct Case {
    name: &'static str,
    /// `{n}` stands for the rule's number.
    query: &'static str,
    /// What an event with this value adds to the sum of the first columns of all results.
    expected: fn(i64) -> i64,
}

/// Values are below 1,000. There are as many devices as rules, and they report in a scattered order.
const CASES: [Case; 3] = [
    Case {
        name: "device",
        query: "SELECT value FROM s WHERE device = 'sensor-{n}' AND value >= 500",
        expected: |value| if value >= 500 { value } else { 0 },
    },
    // Only the first ten ever fire, since more results would be more work.
    Case {
        name: "threshold",
        query: "SELECT value FROM s WHERE value > 989 + {n}",
        expected: |value| value * (value - 989).max(0),
    },
    Case {
        name: "window",
        query: "SELECT sum(value) FROM s [RANGE 1 HOUR] WHERE device = 'sensor-{n}'",
        expected: |value| value,
    },
];

struct Round {
    micros_to_load_a_rule: f64,
    kilobytes_a_rule: f64,
    nanos_an_event: f64,
}

/// The most memory that this process has had, in units of 1,000 bytes.
fn peak_kilobytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1.024)
}

fn play(case: &Case, rules: i64) -> Result<Round> {
    let rule =
        |n: i64| format!("CREATE QUERY rule_{n} AS {};", case.query.replace("{n}", &n.to_string()));
    let text = String::from("CREATE STREAM s (device TEXT, value INTEGER);")
        + &(0..rules).map(rule).collect::<String>();
    let mut random = fastrand::Rng::with_seed(1);
    let event = |_| (Value::from(format!("sensor-{}", random.i64(0..rules))), random.i64(0..1_000));
    let events: Vec<_> = (0..EVENTS).map(event).collect();
    let expected: i64 = events.iter().map(|(_, value)| (case.expected)(*value)).sum();

    let (memory, started) = (peak_kilobytes()?, Instant::now());
    let mut bench = Workbench::new(&text)?;
    bench.move_to(Timestamp::default())?;
    let micros_to_load_a_rule = started.elapsed().as_secs_f64() * 1e6 / rules as f64;

    let (mut found, started) = (0, Instant::now());
    for (millis, (device, value)) in (1..).zip(events) {
        bench.insert("s", [device, value.into()])?;
        bench.watch_until(Timestamp::from_nanos(millis * 1_000_000), |row, weight| {
            if let Value::Integer(value) = row[0] {
                found += value * weight;
            }
        })?;
    }
    let nanos_an_event = started.elapsed().as_secs_f64() * 1e9 / EVENTS as f64;
    ensure!(found == expected, "{}: the results come to {found}, not {expected}", case.name);
    let kilobytes_a_rule = (peak_kilobytes()? - memory) / rules as f64;
    Ok(Round { micros_to_load_a_rule, kilobytes_a_rule, nanos_an_event })
}

/// A process of its own has no freed memory for the rules to hide in.
fn play_apart(case: &Case, rules: i64) -> Result<Round> {
    let arguments = ["--round", case.name, &rules.to_string()];
    let output = Command::new(std::env::current_exe()?).args(arguments).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let [micros_to_load_a_rule, kilobytes_a_rule, nanos_an_event] =
        serde_json::from_slice(&output.stdout)?;
    Ok(Round { micros_to_load_a_rule, kilobytes_a_rule, nanos_an_event })
}

fn compare(case: &Case) -> Result<()> {
    let mut rounds = SIZES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (rules, rounds) in SIZES.into_iter().zip(&mut rounds) {
            rounds.push(play_apart(case, rules)?);
        }
    }
    for (rules, these) in SIZES.into_iter().zip(&rounds) {
        let spread = |figure: fn(&Round) -> f64| these.iter().map(figure).collect::<Spread>();
        let ratio = |(many, few): (&Round, &Round)| many.nanos_an_event / few.nanos_an_event;
        print!("{:<10}{rules:>6}{:>24}", case.name, spread(|round| round.nanos_an_event));
        // Among few rules, the engine's own start would swamp the other figures.
        if rules > SIZES[0] {
            print!(
                "{:>22}{:>20}{:>20}",
                these.iter().zip(&rounds[0]).map(ratio).collect::<Spread>(),
                spread(|round| round.micros_to_load_a_rule),
                spread(|round| round.kilobytes_a_rule)
            );
        }
        println!();
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, name, rules] = &arguments[..]
        && flag == "--round"
    {
        let case = CASES.iter().find(|case| case.name == name).context("no such case")?;
        let Round { micros_to_load_a_rule, kilobytes_a_rule, nanos_an_event } =
            play(case, rules.parse()?)?;
        println!("{:?}", [micros_to_load_a_rule, kilobytes_a_rule, nanos_an_event]);
        return Ok(());
    }
    let wanted = arguments.iter().find(|argument| !argument.starts_with('-'));
    println!("The median of {ROUNDS} rounds of {EVENTS} events (least to most)");
    println!(
        "{:>16}{:>24}{:>22}{:>20}{:>20}",
        "rules", "ns an event", "÷ 10 rules", "µs to load a rule", "peak KB a rule"
    );
    CASES.iter().filter(|case| wanted.is_none_or(|it| case.name.contains(it))).try_for_each(compare)
}
