//! `transom backup`

use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// A new folder for the copy. To restore it, run the gateway with it as --data
    target: PathBuf,
    /// The gateway's data folder, which its log names at the start
    #[arg(long, env = "TRANSOM_DATA", value_name = "DIR")]
    data: PathBuf,
}

pub fn run(Args { target, data }: &Args) -> Result<()> {
    crate::store::backup(data, target)?;
    tracing::info!("the backup is in `{}`", target.display());
    Ok(())
}
