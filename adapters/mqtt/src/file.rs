//! The small files that the adapter keeps from one run to the next.

use std::io;
use std::path::Path;

/// Gives `file` this content, whole or not at all.
pub async fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let draft = file.with_extension("new");
    tokio::fs::create_dir_all(file.parent().unwrap_or(file)).await?;
    tokio::fs::write(&draft, content).await?;
    tokio::fs::OpenOptions::new().write(true).open(&draft).await?.sync_all().await?;
    tokio::fs::rename(&draft, file).await
}
