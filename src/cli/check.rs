//! `transom check`

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use transom_sdk::Zone;

use super::terminal;
use super::values::parse_zone;
use crate::rules::{self, Report, Secrets};

#[derive(clap::Args)]
pub struct Args {
    /// Rules files, or folders of .sql files
    #[arg(required = true)]
    rules: Vec<PathBuf>,
    /// Print every query's plan
    #[arg(long)]
    explain: bool,
    /// The time zone, such as Europe/Paris
    #[arg(long, env = "TRANSOM_ZONE", default_value = "UTC", value_parser = parse_zone)]
    zone: Zone,
}

pub fn run(args: &Args) -> Result<()> {
    let files = rules::read(&args.rules)?;
    let mut stderr = io::stderr();
    let mut report = Report::new(&mut stderr, terminal::has_colour());
    let mut checked = rules::check(&files, &args.zone, Secrets::Unread, &mut report)?;
    if args.explain {
        checked.explain(&mut io::stdout().lock())?;
    }
    Ok(())
}
