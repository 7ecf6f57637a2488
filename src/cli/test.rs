//! `transom test`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ariadne::{Color, Fmt};

use super::terminal;
use crate::rule_tests::{self, Options, Outcome, Verdict};
use crate::rules::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Test scripts, or folders to search for .test files
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Run only the tests whose names hold this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Write what happened under each `expect`; `expect nothing` and `expect no` stay as they are
    #[arg(long)]
    update: bool,
    /// Show the decision records of each test that fails
    #[arg(long)]
    why: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let only = args.only.clone().unwrap_or_default();
    let options = Options { only, update: args.update, why: args.why };
    let scripts = rule_tests::find(&args.paths)?;
    ensure!(!scripts.is_empty(), "there is no .test file here; `transom init` writes a first one");

    // The status tells of the tests, so output that nobody reads any more is no reason to stop.
    let (mut out, mut stderr, mut verdicts) = (io::stdout().lock(), io::stderr(), Vec::new());
    for script in &scripts {
        let mut report = Report::new(&mut stderr, terminal::has_colour());
        for verdict in rule_tests::run(script, &options, &mut report) {
            _ = show(&verdict, &mut out);
            verdicts.push(verdict);
        }
    }
    if let Some(path) = &args.junit {
        let written = std::fs::write(path, rule_tests::junit(&verdicts));
        written.with_context(|| format!("cannot write `{}`", path.display()))?;
    }
    ensure!(!verdicts.is_empty(), "no test has `{}` in its name", options.only);

    let count = |outcome| verdicts.iter().filter(|verdict| verdict.outcome == outcome).count();
    let failed = count(Outcome::Failed) + count(Outcome::Broken);
    let updated = args.update.then(|| format!(", {} updated", count(Outcome::Updated)));
    _ = writeln!(
        out,
        "{} passed{}, {failed} failed",
        count(Outcome::Passed),
        updated.unwrap_or_default()
    );
    ensure!(failed == 0, "{failed} of {} tests failed", verdicts.len());
    Ok(())
}

fn show(verdict: &Verdict, out: &mut impl Write) -> io::Result<()> {
    let Verdict { script, test, outcome, details, .. } = verdict;
    let has_colour = terminal::has_colour() && io::stdout().is_terminal();
    let (word, colour) = match outcome {
        Outcome::Passed => ("ok     ", Color::Green),
        Outcome::Updated => ("updated", Color::Yellow),
        Outcome::Failed => ("FAILED ", Color::Red),
        Outcome::Broken => ("ERROR  ", Color::Red),
    };
    let colon = if test.is_empty() { "" } else { ": " };
    writeln!(out, "{} {script}{colon}{test}", word.fg(has_colour.then_some(colour)))?;
    details.lines().try_for_each(|line| writeln!(out, "  {line}"))
}
