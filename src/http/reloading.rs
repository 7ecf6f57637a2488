//! Something read from files, and read again when they change.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use parking_lot::Mutex;

/// What tells one version of a file from another, if the file is there.
type Version = Option<(SystemTime, u64, u64)>;

pub struct Reloading<T> {
    files: Vec<PathBuf>,
    read: Box<dyn Fn() -> Result<T> + Send + Sync>,
    latest: Mutex<(Vec<Version>, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        read: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let latest = Mutex::new((versions(&files), Arc::new(read()?)));
        Ok(Self { files, read: Box::new(read), latest })
    }

    /// What the files say now. While they cannot be read, it is what they last said.
    pub fn get(&self) -> Arc<T> {
        let mut latest = self.latest.lock();
        let versions = versions(&self.files);
        if versions != latest.0 {
            latest.0 = versions;
            match (self.read)() {
                Ok(value) => latest.1 = Arc::new(value),
                Err(why) => tracing::error!("{why:#}; what was read before stays in force"),
            }
        }
        latest.1.clone()
    }
}

fn versions(files: &[PathBuf]) -> Vec<Version> {
    let version = |file: &PathBuf| {
        let metadata = file.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), metadata.ino()))
    };
    files.iter().map(version).collect()
}
