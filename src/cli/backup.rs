//! `transom backup`

use std::path::PathBuf;

use anyhow::Result;

use super::Usage;
use super::config::{Config, ConfigFile};

#[derive(clap::Args)]
pub struct Args {
    /// A new folder for the copy. To restore it, run the gateway with it as --data
    target: PathBuf,
    /// The gateway's data folder, which its log names at the start
    #[arg(long, env = "TRANSOM_DATA", value_name = "FOLDER")]
    data: Option<PathBuf>,
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(Args { target, data, file }: Args) -> Result<()> {
    let config = file.complete(Config { data, ..Config::default() })?;
    let unnamed = || Usage("name the data folder with --data, or in the file of --config".into());
    let data = config.data.ok_or_else(unnamed)?;
    crate::store::backup(&data, &target)?;
    tracing::info!("the backup is in `{}`", target.display());
    Ok(())
}
