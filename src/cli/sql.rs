//! `transom sql`

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};

use super::client::Remote;
use super::rows::RowFormat;
use super::statements::send;
use crate::format::text;

#[derive(clap::Args)]
pub struct Args {
    /// One or more statements [default: a shell on a terminal, else those on standard input]
    statement: Option<String>,
    /// How rows are printed [default: text on a terminal, else json]
    #[arg(long)]
    format: Option<RowFormat>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(Args { statement, format, remote }: Args) -> Result<()> {
    let format = format.unwrap_or_else(RowFormat::for_standard_output);
    match statement {
        #[cfg(feature = "shell")]
        None if io::stdin().is_terminal() => super::shell::run(&remote, format).await,
        #[cfg(not(feature = "shell"))]
        None if io::stdin().is_terminal() => {
            Err(super::Usage("give a statement; this build lacks the feature `shell`".into())
                .into())
        }
        Some(source) if source != "-" => send(&remote, source, format).await,
        _ => {
            let source = text::read_all(io::stdin()).context("cannot read standard input")?;
            send(&remote, source, format).await
        }
    }
}
