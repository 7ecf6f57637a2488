//! `transom check`

use std::io;

use anyhow::Result;

use super::site::Site;
use super::terminal;
use crate::rules::{self, Report, Secrets};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    site: Site,
    /// Print every query's plan
    #[arg(long)]
    explain: bool,
}

pub fn run(Args { site, explain }: Args) -> Result<()> {
    let (paths, zone) = site.rules_and_zone("check")?;
    let files = rules::read(&paths)?;
    let mut stderr = io::stderr();
    let mut report = Report::new(&mut stderr, terminal::has_colour());
    let mut checked = rules::check(&files, &zone, Secrets::Unread, &mut report)?;
    if explain {
        checked.explain(&mut io::stdout().lock())?;
    }
    Ok(())
}
