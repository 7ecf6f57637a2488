//! `transom why`

use std::io::{self, Write};

use anyhow::{Result, bail};
use reqwest::{Method, header};
use serde::Serialize;

use super::client::{Format, Remote};
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The query whose decisions are wanted, or one decision's number [default: the latest of all]
    #[arg(value_name = "QUERY|ID", conflicts_with_all = ["query", "id"])]
    subject: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// How decisions are printed
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args, Serialize)]
struct Filter {
    /// Only this query's decisions
    #[arg(long)]
    query: Option<String>,
    /// Only decisions in which this service was a candidate
    #[arg(long)]
    service: Option<String>,
    /// Only the decision with this number
    #[arg(long)]
    id: Option<u64>,
    /// How many of the latest to show
    #[arg(long, value_name = "N", default_value = "5")]
    limit: usize,
}

pub async fn run(Args { subject, mut filter, format, remote }: Args) -> Result<()> {
    match subject.as_deref().map(str::parse) {
        Some(Ok(id)) => filter.id = Some(id),
        Some(Err(_)) => filter.query = subject,
        None => {}
    }
    let request = remote.request(Method::GET, &["decisions"])?.query(&filter);
    let lines: Vec<String> = match format {
        Format::Text => {
            let response = remote.send(request.header(header::ACCEPT, "text/plain")).await?;
            response.text().await?.lines().map(printable).collect()
        }
        Format::Json => {
            let decisions: Vec<serde_json::Value> = remote.send(request).await?.json().await?;
            decisions.iter().map(ToString::to_string).collect()
        }
    };
    match filter.id {
        _ if !lines.is_empty() => {}
        Some(id) => bail!("decision {id} is not among those that are kept"),
        None => {
            _ = writeln!(
                io::stderr(),
                "No such decision is kept. One is made when a row reaches a call."
            )
        }
    }
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}
