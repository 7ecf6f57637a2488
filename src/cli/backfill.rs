//! `transom backfill`

use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::client::Remote;
use crate::format::csv::Hints;
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A stream or a query with `retain`
    name: String,
    /// Its rows, as CSV or JSON Lines [default: work a query's out from what it reads]
    files: Vec<PathBuf>,
    /// The heading, or the headings of date and time, that give a CSV row's time
    #[arg(long, value_name = "COL[,COL]", requires = "files")]
    time: Option<String>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten, next_help_heading = "For CSV that can be read in two ways")]
    hints: Hints,
}

pub async fn run(Args { name, files, time, remote, hints }: Args) -> Result<()> {
    if files.is_empty() {
        let request = remote.request(Method::POST, &["queries", &name, "backfill"])?;
        println!("{}", outcome(&remote, request).await?);
    }
    for path in files {
        let file = tokio::fs::File::open(&path).await;
        let file = file.with_context(|| format!("cannot read `{}`", path.display()))?;
        let request = remote.request(Method::POST, &["tables", &name, "history"])?;
        let request = request.query(&hints).query(&[("time", &time)]).body(file);
        let outcome = outcome(&remote, request).await;
        let outcome =
            outcome.with_context(|| format!("nothing of `{}` was loaded", path.display()))?;
        println!("{}: {outcome}", path.display());
    }
    Ok(())
}

async fn outcome(remote: &Remote, request: RequestBuilder) -> Result<String> {
    let answer: Value = remote.send(request).await?.json().await?;
    let mut parts = vec![format!("rows added: {}", answer["added"])];
    if answer["expired"] != 0 {
        parts.push(format!(
            "rows left out, since they are older than `retain`: {}",
            answer["expired"]
        ));
    }
    if let Some(headings) = answer["ignored"].as_array() {
        let headings: Vec<_> = headings.iter().filter_map(Value::as_str).collect();
        parts.push(format!("headings left out: {}", printable(&headings.join(", "))));
    }
    Ok(parts.join("; "))
}
