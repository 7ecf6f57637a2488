//! Sends statements to a running gateway, and prints what they gave.

use std::io::{self, Write};

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;

use super::client::{Refusal, Remote};
use super::rows::{Printer, RowFormat};
use crate::format::json::Object;

#[derive(Deserialize)]
struct Results {
    #[serde(default)]
    results: Vec<Outcome>,
}

#[derive(Deserialize)]
pub struct Outcome {
    columns: Option<Vec<String>>,
    #[serde(default)]
    json_columns: Vec<usize>,
    pub rows: Vec<Object>,
    #[serde(default)]
    is_plan: bool,
    changed: Option<usize>,
    #[serde(default)]
    warnings: Vec<Warning>,
}

#[derive(Deserialize)]
struct Warning {
    excerpt: String,
}

pub async fn ask(remote: &Remote, source: String) -> Result<Vec<Outcome>> {
    let response = remote.send(remote.request(Method::POST, &["sql"])?.body(source)).await?;
    let answer: Results = response.json().await.context("the answer is not a Transom gateway's")?;
    Ok(answer.results)
}

/// Prints the results, also those that came before a statement that failed.
pub async fn send(remote: &Remote, source: String, format: RowFormat) -> Result<()> {
    let (outcomes, error) = match ask(remote, source).await {
        Ok(outcomes) => (outcomes, None),
        Err(error) => {
            let done = error.downcast_ref().and_then(|Refusal(it)| Results::deserialize(it).ok());
            (done.map(|done| done.results).unwrap_or_default(), Some(error))
        }
    };
    let done = outcomes.len();
    outcomes.into_iter().try_for_each(|outcome| print(outcome, format))?;
    match error {
        None => Ok(()),
        Some(error) if done == 0 => Err(error),
        Some(error) => {
            Err(error.context(format!("statement {} failed; those before it stay done", done + 1)))
        }
    }
}

fn print(
    Outcome { columns, json_columns, rows, is_plan, changed, warnings }: Outcome,
    format: RowFormat,
) -> io::Result<()> {
    for warning in warnings {
        _ = write!(io::stderr(), "{}", warning.excerpt);
    }
    if let Some(columns) = columns {
        let rows = rows.into_iter().map(|row| row.into_values().collect()).collect::<Vec<_>>();
        if is_plan && format == RowFormat::Text {
            return crate::format::table::write_plan(&mut io::stdout().lock(), &rows);
        }
        Printer::new(format, columns, json_columns).print(rows)?;
    } else if let (RowFormat::Text, Some(count)) = (format, changed) {
        _ = writeln!(io::stderr(), "{count} {}", if count == 1 { "row" } else { "rows" });
    }
    Ok(())
}
