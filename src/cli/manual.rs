//! `transom completions` and `transom man-pages`, which are made from the help.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Command;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn print_completions(Completions { shell }: Completions) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "transom", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn write_man_pages(ManPages { folder }: &ManPages) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), folder))
        .with_context(|| format!("cannot write to `{}`", folder.display()))
}
