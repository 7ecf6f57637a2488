//! `transom check`

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use transom_sdk::Zone;

use super::config::{Config, ConfigFile};
use super::terminal;
use super::values::parse_zone;
use crate::rules::{self, Report, Secrets};

#[derive(clap::Args)]
pub struct Args {
    /// Rules files, or folders of .sql files
    #[arg(env = "TRANSOM_RULES")]
    rules: Vec<PathBuf>,
    /// Print every query's plan
    #[arg(long)]
    explain: bool,
    /// The time zone, such as Europe/Paris [default: UTC, or with --config the system's]
    #[arg(long, env = "TRANSOM_ZONE", value_parser = parse_zone)]
    zone: Option<Zone>,
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(Args { rules, explain, zone, file }: Args) -> Result<()> {
    let config = file.complete(Config { rules, zone, ..Config::default() })?;
    let files = rules::read(config.rules_for("check")?)?;
    let zone =
        config.zone.unwrap_or_else(|| if file.is_named() { Zone::system() } else { Zone::UTC });
    let mut stderr = io::stderr();
    let mut report = Report::new(&mut stderr, terminal::has_colour());
    let mut checked = rules::check(&files, &zone, Secrets::Unread, &mut report)?;
    if explain {
        checked.explain(&mut io::stdout().lock())?;
    }
    Ok(())
}
