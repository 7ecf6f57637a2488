//! `transom reload`

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Format, Refusal, Remote};
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and list what a reload would do
    #[arg(long)]
    plan: bool,
    /// How the outcome is printed
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Report {
    changes: Vec<Change>,
    warnings: String,
}

#[derive(Deserialize)]
struct Change {
    summary: String,
}

pub async fn run(Args { plan, format, remote }: Args) -> Result<()> {
    let request = remote.request(if plan { Method::GET } else { Method::POST }, &["reload"])?;
    let answer: Value = remote.send(request).await.map_err(show_diagnostics)?.json().await?;
    let Report { changes, warnings } = Report::deserialize(&answer)?;
    _ = write!(io::stderr(), "{warnings}");
    let mut out = io::stdout().lock();
    if format == Format::Json {
        return Ok(writeln!(out, "{answer}")?);
    }
    let heading = match (plan, changes.is_empty()) {
        (true, true) => "A reload would change nothing.",
        (true, false) => "Nothing has changed. A reload would have:",
        (false, true) => "Reloaded. Nothing has changed.",
        (false, false) => "Reloaded:",
    };
    writeln!(out, "{heading}")?;
    Ok(changes.iter().try_for_each(|it| writeln!(out, "  {}", printable(&it.summary)))?)
}

/// Prints the diagnostics that came with a refusal. They may be only warnings, so its cause is
/// left to be told after them.
fn show_diagnostics(error: anyhow::Error) -> anyhow::Error {
    let Some(refusal) = error.downcast_ref::<Refusal>() else { return error };
    _ = write!(io::stderr(), "{}", refusal.0["excerpt"].as_str().unwrap_or_default());
    anyhow!("{refusal}")
}
