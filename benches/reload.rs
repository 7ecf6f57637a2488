//! What the edit of one rule costs a running gateway, through `transom reload`, among few and many.
//!
//! The gateway itself reports the engine's time. It is checked that only the edited rule changes.

#[path = "common/spread.rs"]
mod spread;

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use spread::Spread;

const TRANSOM: &str = env!("CARGO_BIN_EXE_transom");
const ROUNDS: usize = 5;
const SIZES: [usize; 3] = [10, 1_000, 10_000];

/// `transom run`, until this is dropped.
struct Gateway(Child);

impl Drop for Gateway {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Gateway {
    /// Also gives its URL, once it is ready.
    fn start(folder: &Path) -> Result<(Self, String)> {
        let mut command = Command::new(TRANSOM);
        command.args(["run", "rules.sql", "--data=data", "--listen=127.0.0.1:0", "--mdns=off"]);
        let mut gateway = Self(command.current_dir(folder).stderr(Stdio::piped()).spawn()?);
        let mut log = BufReader::new(gateway.0.stderr.take().context("no log")?);
        let mut after = |words: &str| {
            let mut lines = (&mut log).lines().map_while(io::Result::ok);
            let rest = lines.find_map(|line| Some(line.split_once(words)?.1.to_owned()));
            rest.context("the gateway did not start")
        };
        let url = after("listening on ")?;
        after("ready")?;
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Ok((gateway, url))
    }
}

/// Each rule watches a device of its own. Only the first has this `threshold`.
fn write_rules(folder: &Path, rules: usize, threshold: usize) -> io::Result<()> {
    let rule = |n: usize| {
        let threshold = if n == 0 { threshold } else { 500 };
        format!(
            "CREATE QUERY rule_{n} AS SELECT value FROM s WHERE device = 'sensor-{n}' AND value >= {threshold};\n"
        )
    };
    let stream = String::from("CREATE STREAM s (device TEXT, value INTEGER);\n");
    fs::write(folder.join("rules.sql"), stream + &(0..rules).map(rule).collect::<String>())
}

/// The milliseconds that the engine took, and the whole command.
fn reload(url: &str) -> Result<(f64, f64)> {
    let started = Instant::now();
    let output = Command::new(TRANSOM).args(["reload", "--format=json", "--url", url]).output()?;
    let whole = started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    ensure!(report["changes"].as_array().is_some_and(|it| it.len() == 1), "{report}");
    Ok((report["engine_seconds"].as_f64().context("no time")? * 1e3, whole * 1e3))
}

fn main() -> Result<()> {
    println!("The median of {ROUNDS} edits of one rule (least to most)");
    println!("{:>6}{:>28}{:>28}", "rules", "ms of the engine", "ms of the command");
    for rules in SIZES {
        let folder = tempfile::tempdir()?;
        write_rules(folder.path(), rules, 0)?;
        let (_gateway, url) = Gateway::start(folder.path())?;
        let edit = |round| {
            write_rules(folder.path(), rules, round)?;
            reload(&url)
        };
        let rounds = (1..=ROUNDS).map(edit).collect::<Result<Vec<_>>>()?;
        let engine: Spread = rounds.iter().map(|round| round.0).collect();
        let command: Spread = rounds.iter().map(|round| round.1).collect();
        println!("{rules:>6}{engine:>28}{command:>28}");
    }
    Ok(())
}
