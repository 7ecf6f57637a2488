//! `transom check`

use std::io;

use anyhow::Result;

use super::rules_args::RulesArgs;
use super::terminal;
use crate::rules::{self, Report, Secrets};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules_args: RulesArgs,
    /// Print every query's plan
    #[arg(long)]
    explain: bool,
}

pub fn run(Args { rules_args, explain }: Args) -> Result<()> {
    let (paths, zone) = rules_args.rules_and_zone("check")?;
    let files = rules::read(&paths)?;
    let mut stderr = io::stderr();
    let mut report = Report::new(&mut stderr, terminal::has_colour());
    let mut checked = rules::check(&files, &zone, Secrets::Unread, &mut report)?;
    if explain {
        checked.explain(&mut io::stdout().lock())?;
    }
    Ok(())
}
