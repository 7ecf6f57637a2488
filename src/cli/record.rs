//! `transom record`

use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;

use super::client::{Lines, Remote};
use super::terminal::Interrupts;
use super::values::parse_period;

/// How long the calls under way at the end are waited for.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// A new file to write to [default: standard output]
    file: Option<PathBuf>,
    /// End after this long, such as 8h [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_period)]
    length: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(Args { file, length, remote }: Args) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let lines = Lines::new(remote.send(remote.request(Method::GET, &["recording"])?).await?);
    let out: Box<dyn Write> = match &file {
        Some(path) => {
            let file = File::create_new(path);
            Box::new(LineWriter::new(
                file.with_context(|| format!("cannot create `{}`", path.display()))?,
            ))
        }
        None => Box::new(io::stdout()),
    };
    let mut copier = Copier { lines, out, unwritten_mark: None, count: 0 };
    copier.up_to_mark().await?;
    tracing::info!(
        "recording until {}",
        length.map_or("Ctrl-C".into(), |it| format!("{it:?} have passed"))
    );

    let mut copied = tokio::select! {
        () = interrupts.wait() => Ok(()),
        () = tokio::time::sleep(length.unwrap_or(Duration::MAX)) => Ok(()),
        failed = async { loop { copier.up_to_mark().await? } } => failed,
    };
    if copied.is_ok() {
        tokio::select! {
            () = interrupts.wait() => {}
            rest = tokio::time::timeout(DRAIN_TIMEOUT, copier.up_to_mark()) => copied = rest.unwrap_or(Ok(())),
        }
    }
    copier.finish()?;
    copied
}

/// Copies a recording. Of the lines that only tell the time, it keeps the first and the last.
struct Copier {
    lines: Lines,
    out: Box<dyn Write>,
    unwritten_mark: Option<Value>,
    count: usize,
}

impl Copier {
    async fn up_to_mark(&mut self) -> Result<()> {
        loop {
            let line = self.lines.next().await?;
            let is_mark = line.as_object().is_some_and(|members| members.len() == 1);
            if is_mark && self.count > 0 {
                self.unwritten_mark = Some(line);
            } else {
                writeln!(self.out, "{line}")?;
                (self.unwritten_mark, self.count) = (None, self.count + 1);
            }
            if is_mark {
                return Ok(());
            }
        }
    }

    fn finish(mut self) -> io::Result<()> {
        self.unwritten_mark.iter().try_for_each(|mark| writeln!(self.out, "{mark}"))?;
        tracing::info!("recorded {} lines", self.count);
        self.out.flush()
    }
}
