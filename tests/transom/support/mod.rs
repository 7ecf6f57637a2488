//! Running the binary, and waiting for what it does.

mod device;
mod gateway;
mod mqtt;
mod process;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use device::Device;
pub use gateway::{Gateway, Lines, client};
pub use mqtt::Mqtt;
pub use process::{Ended, Process, transom};

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn within<T>(awaited: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited in vain for {awaited}"))
}

/// Asks again and again until the answer is yes.
pub async fn until(awaited: &str, is_so: impl AsyncFn() -> bool) {
    let poll = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    within(awaited, poll).await;
}

/// A path in the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary folder that holds these files, by name and text.
pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}
