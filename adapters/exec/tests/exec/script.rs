//! A shell script that plays a device.

use std::fs;

use transom_sdk::async_trait;
use transom_sdk::conformance::{Behaviour, Device};

/// It runs in a folder of its own, where the file `how` names its [`Behaviour`].
pub struct Script(tempfile::TempDir);

impl Script {
    pub fn new(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("script"), format!("cd \"${{0%/*}}\"\n{text}")).unwrap();
        fs::write(folder.path().join("how"), "Well").unwrap();
        Self(folder)
    }

    /// What it has written to a file of its folder.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    pub fn command(&self) -> String {
        format!("sh {}/script", self.0.path().display())
    }
}

#[async_trait]
impl Device for Script {
    async fn behave(&self, how: Behaviour) {
        let next = self.0.path().join("next");
        fs::write(&next, format!("{how:?}")).unwrap();
        fs::rename(next, self.0.path().join("how")).unwrap();
    }
}
