//! `transom why`

use std::io::{self, Write};

use anyhow::{Result, bail};
use reqwest::{Method, header};
use serde::{Deserialize, Serialize};

use super::client::{Format, Remote};
use crate::format::text::printable;
use crate::format::unknown;

#[derive(clap::Args)]
pub struct Args {
    /// The query whose decisions are wanted, or one decision's number [default: the latest of all]
    #[arg(value_name = "QUERY|ID")]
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
    #[arg(skip)]
    query: Option<String>,
    /// Only decisions in which this service was a candidate
    #[arg(long)]
    service: Option<String>,
    #[arg(skip)]
    id: Option<u64>,
    /// Only decisions in which a call went wrong or an event was not served
    #[arg(long)]
    failed: bool,
    /// Only decisions up to this date and time, which is in the gateway's zone unless it says otherwise
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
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
    if let Some(query) = &filter.query {
        report_query_state(&remote, query, lines.is_empty()).await?;
    }
    match filter.id {
        _ if !lines.is_empty() => {}
        Some(id) => bail!("decision {id} is not among those that are kept"),
        None => {
            _ = writeln!(
                io::stderr(),
                "No such decision is kept. One is made for a row that has passed the conditions that need no call."
            )
        }
    }
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}

/// A row of `sys.queries`.
#[derive(Deserialize)]
struct QueryState {
    name: String,
    reason: Option<String>,
}

/// A query that is misspelt, has stopped or is outside its hours leaves no decision to say so.
async fn report_query_state(remote: &Remote, query: &str, must_exist: bool) -> Result<()> {
    let request = remote.request(Method::GET, &["tables", "sys.queries", "rows"])?;
    let queries: Vec<QueryState> = remote.send(request).await?.json().await?;
    match queries.iter().find(|it| it.name.eq_ignore_ascii_case(query)) {
        Some(QueryState { name, reason: Some(reason) }) => {
            let line = format!("`{name}` takes no events now: {reason}");
            _ = writeln!(io::stderr(), "{}", printable(&line));
        }
        None if must_exist => {
            bail!(unknown("query", query, queries.iter().map(|it| it.name.as_str())))
        }
        _ => {}
    }
    Ok(())
}
