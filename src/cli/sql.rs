//! `transom sql`

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Format, Refusal, Remote};
use crate::format::json::Object;
use crate::format::{table, text};

#[derive(clap::Args)]
pub struct Args {
    /// One or more statements [default: those on standard input]
    statement: Option<String>,
    /// How rows are printed [default: text on a terminal, else json]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Results {
    #[serde(default)]
    results: Vec<Outcome>,
    /// The marked place of an error.
    excerpt: Option<String>,
}

#[derive(Deserialize)]
struct Outcome {
    columns: Option<Vec<String>>,
    rows: Vec<Object>,
    changed: Option<usize>,
    #[serde(default)]
    warnings: Vec<Warning>,
}

#[derive(Deserialize)]
struct Warning {
    excerpt: String,
}

pub async fn run(Args { statement, format, remote }: Args) -> Result<()> {
    let source = statement.filter(|text| text != "-").map_or_else(standard_input, Ok)?;
    let request = remote.request(Method::POST, &["sql"])?.body(source);
    let (body, refusal) = match remote.send(request).await {
        Ok(response) => (response.json::<Value>().await?, None),
        Err(error) => error.downcast::<Refusal>().map(|no| (no.0.clone(), Some(no)))?,
    };
    let Results { results, excerpt } =
        serde_json::from_value(body).context("the answer is not a Transom gateway's")?;
    let done = results.len();
    for outcome in results {
        print(outcome, format.unwrap_or_else(Format::for_standard_output))?;
    }
    match (refusal, excerpt) {
        (None, _) => Ok(()),
        (Some(refusal), None) => Err(refusal.into()),
        (Some(_), Some(excerpt)) => {
            _ = write!(io::stderr(), "{excerpt}");
            match done {
                0 => bail!("no statement was carried out"),
                _ => bail!("statement {} failed; those before it stay done", done + 1),
            }
        }
    }
}

fn standard_input() -> Result<String> {
    if io::stdin().is_terminal() {
        _ = writeln!(io::stderr(), "Type statements, then Ctrl-D to send them.");
    }
    text::read_all(io::stdin()).context("cannot read standard input")
}

fn print(Outcome { columns, rows, changed, warnings }: Outcome, format: Format) -> io::Result<()> {
    for warning in warnings {
        _ = write!(io::stderr(), "{}", warning.excerpt);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match (format, columns, changed) {
        (Format::Json, ..) => {
            rows.into_iter().try_for_each(|row| writeln!(out, "{}", Value::Object(row)))?;
        }
        (Format::Text, Some(columns), _) => {
            let rows: Vec<_> = rows.into_iter().map(|row| row.into_values().collect()).collect();
            table::write(&mut out, &columns, &rows)?;
        }
        (Format::Text, None, Some(1)) => _ = writeln!(io::stderr(), "1 row"),
        (Format::Text, None, Some(count)) => _ = writeln!(io::stderr(), "{count} rows"),
        (Format::Text, None, None) => {}
    }
    out.flush()
}
