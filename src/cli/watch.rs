//! `transom watch`

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use reqwest::Method;

use super::client::Remote;
use super::terminal::Interrupts;
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A table, stream or query, such as sys.services
    table: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(serde::Deserialize)]
struct LastLine {
    error: String,
}

pub async fn run(args: Args) -> Result<()> {
    Interrupts::cut_short(follow(args)).await
}

async fn follow(Args { table, remote }: Args) -> Result<()> {
    let request = remote.request(Method::GET, &["tables", &table, "changes"])?;
    let mut response = remote.send(request).await?;
    let mut pending = Vec::new();
    while let Some(chunk) = response.chunk().await.context("the gateway is gone")? {
        pending.extend_from_slice(&chunk);
        let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        for line in pending.drain(..whole).as_slice().split_inclusive(|&byte| byte == b'\n') {
            if let Ok(LastLine { error }) = serde_json::from_slice(line) {
                bail!("{}", printable(&error));
            }
            io::stdout().write_all(line)?;
        }
    }
    bail!("the gateway is gone")
}
