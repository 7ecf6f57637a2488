//! `transom watch`

use std::io::{self, Write};

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Lines, Remote};
use super::rows::{Printer, RowFormat};
use super::terminal::Interrupts;
use crate::format::changes::JSON_COLUMNS;
use crate::format::json::Object;

/// The headings before those of a row's columns.
const LEADING: [&str; 2] = ["at", "op"];

#[derive(clap::Args)]
pub struct Args {
    /// A table, stream or query, such as sys.services; or a SELECT to run while it is watched
    #[arg(value_name = "TABLE|SELECT")]
    subject: String,
    /// How changes are printed
    #[arg(long, default_value = "json")]
    format: RowFormat,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Change {
    at: Value,
    op: Value,
    row: Object,
}

pub async fn run(Args { subject, format, remote }: Args) -> Result<()> {
    Interrupts::run_until_interrupted(follow(&remote, &subject, format)).await
}

/// Prints changes until the gateway sends no more.
pub async fn follow(remote: &Remote, subject: &str, format: RowFormat) -> Result<()> {
    let first_word = subject.split_whitespace().next().unwrap_or_default().to_uppercase();
    let request = if ["SELECT", "WITH"].contains(&&*first_word) || first_word.contains('(') {
        remote.request(Method::POST, &["live"])?.body(subject.to_owned())
    } else {
        remote.request(Method::GET, &["tables", subject, "changes"])?
    };
    let response = remote.send(request).await?;
    let places = response.headers().get(JSON_COLUMNS).and_then(|it| it.to_str().ok());
    let places = places.unwrap_or_default().split(',').filter_map(|it| it.parse::<usize>().ok());
    let json_columns: Vec<_> = places.map(|place| place.saturating_add(LEADING.len())).collect();
    let mut lines = Lines::new(response);
    let mut printer = None;
    loop {
        let batch = lines.batch().await?;
        if format == RowFormat::Json {
            batch.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
            continue;
        }
        let changes: Vec<Change> = serde_json::from_value(batch.into())?;
        let printer = printer.get_or_insert_with(|| {
            let columns = changes.iter().take(1).flat_map(|change| change.row.keys().cloned());
            let headings = LEADING.map(String::from).into_iter().chain(columns);
            Printer::new(format, headings.collect(), json_columns.clone())
        });
        let cells =
            |Change { at, op, row }| [at, op].into_iter().chain(row.into_values()).collect();
        printer.print(changes.into_iter().map(cells).collect())?;
    }
}
