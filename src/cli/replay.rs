//! `transom replay`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::rules_args::RulesArgs;
use super::{Usage, terminal};
use crate::format::csv::Hints;
use crate::format::time;
use crate::replay::{Backtest, Form, Options, Recording, replay};
use crate::rules::{self, Report};
use crate::store::StoredGateway;

/// A smaller file is read too quickly to need a progress bar.
const MIN_PROGRESS_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules_args: RulesArgs,
    /// Changes and services as JSON Lines; - is standard input
    #[arg(long, value_name = "FILE", required_unless_present_any = ["csv", "until", "history"])]
    events: Vec<PathBuf>,
    /// The rows of a table or stream, from a spreadsheet's export
    #[arg(long, value_name = "TABLE=FILE", value_parser = parse_sheet)]
    csv: Vec<(String, PathBuf)>,
    /// The heading, or the headings of date and time, that give a CSV row's time
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',', requires = "csv")]
    time: Vec<String>,
    /// When the clock stops: seconds since 1970, or a date and time [default: at the last line]
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    until: Option<String>,
    /// Also print each call when it ends, as a row of sys.calls
    #[arg(long)]
    calls: bool,
    /// Show the decision records on standard error at the end
    #[arg(long)]
    why: bool,
    /// A gateway's data folder: run the rules over its history, in its zone, and compare them with its own
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["events", "csv", "until", "calls", "why"])]
    history: Option<PathBuf>,
    /// The time of the first result [default: that of the earliest row]
    #[arg(long, value_name = "TIME", requires = "history")]
    from: Option<String>,
    /// The time before which the results end [default: the last that the gateway stored]
    #[arg(long, value_name = "TIME", requires = "history")]
    to: Option<String>,
    #[command(flatten, next_help_heading = "For CSV that can be read in two ways")]
    hints: Hints,
}

fn parse_sheet(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (table, path) = text.split_once('=').ok_or("expected TABLE=FILE")?;
    Ok((table.to_owned(), path.into()))
}

pub fn run(args: Args) -> Result<()> {
    let (paths, named) = args.rules_args.rules_and_named_zone("replay")?;
    let usual = named.clone().unwrap_or_else(|| args.rules_args.usual_zone());
    let stored = args.history.as_ref().map(|data| StoredGateway::open(data, &usual)).transpose()?;
    let zone =
        named.or_else(|| Some(stored.as_ref()?.instance.engine.zone().clone())).unwrap_or(usual);
    let instant = |flag: &str, text: &Option<String>| {
        let time = text.as_ref().map(|text| time::instant(text, &zone)).transpose();
        time.map_err(|why| Usage(format!("--{flag}: {why}")))
    };
    let (until, from, to) =
        (instant("until", &args.until)?, instant("from", &args.from)?, instant("to", &args.to)?);
    let files = rules::read(&paths)?;
    let (mut out, mut stderr) = (BufWriter::new(io::stdout().lock()), io::stderr());
    let mut report = Report::new(&mut stderr, terminal::has_colour());
    if let Some(StoredGateway { instance: gateway, guards: _guards }) = stored {
        return Backtest { gateway, zone, from, to }.run(&files, &mut out, &mut report);
    }

    let recordings = recordings(&args)?;
    let Args { time: time_columns, hints, calls, why, .. } = args;
    let options = Options { zone, until, time_columns, hints, calls, why };
    replay(&files, recordings, &options, &mut out, &mut report)
}

fn recordings(args: &Args) -> Result<Vec<Recording<'static>>> {
    let events = args.events.iter().map(|path| {
        (path, Form::Events { folder: path.parent().unwrap_or(Path::new("")).to_owned() })
    });
    let sheets = args.csv.iter().map(|(table, path)| (path, Form::Sheet { table: table.clone() }));
    let all: Vec<_> = events.chain(sheets).collect();
    if all.iter().filter(|(path, _)| is_standard_input(path)).count() > 1 {
        return Err(Usage("only one recording can come from standard input".into()).into());
    }
    all.into_iter().map(|(path, form)| open(path, form)).collect()
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn open(path: &Path, form: Form) -> Result<Recording<'static>> {
    let (name, content): (_, Box<dyn Read>) = if is_standard_input(path) {
        ("standard input".to_owned(), Box::new(io::stdin()))
    } else {
        let file = File::open(path).with_context(|| format!("cannot read `{}`", path.display()))?;
        (path.display().to_string(), with_progress(file))
    };
    Ok(Recording { name, content, form })
}

/// Results that go to the terminal show progress by themselves.
fn with_progress(file: File) -> Box<dyn Read> {
    match file.metadata().map(|metadata| metadata.len()) {
        Ok(size @ MIN_PROGRESS_BYTES..) if !io::stdout().is_terminal() => {
            Box::new(ProgressBar::new(size).wrap_read(file))
        }
        _ => Box::new(file),
    }
}
