//! Where `transom run` keeps its data, and how much.

use std::env;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Usage;
use super::config::Config;
use crate::gateway::Data;

/// With no rules named, as in the demo, the folder is a temporary one.
pub fn settings(config: &Config) -> Result<Data, Usage> {
    let usual = Data::default();
    let folder = match (&config.data, config.rules.first()) {
        (None, Some(rules)) => Some(folder_for(rules)?),
        (named, _) => named.clone(),
    };
    Ok(Data {
        folder,
        budget: config.disk_budget.unwrap_or(usual.budget),
        blob_lifetime: config.keep_photos.unwrap_or(usual.blob_lifetime),
    })
}

/// Each set of rules has a folder of its own, so that trying others out drops none of its tables.
fn folder_for(rules: &Path) -> Result<PathBuf, Usage> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let state =
        state.ok_or_else(|| Usage("there is no home folder; name one with --data".into()))?;
    // Links are not followed: one that is pointed at new rules still means the same gateway.
    let rules = std::path::absolute(rules).unwrap_or_else(|_| rules.to_owned());
    let rules: PathBuf = rules.components().collect();
    let hash = Sha256::digest(rules.as_os_str().as_encoded_bytes());
    let name = rules.file_stem().unwrap_or_default().to_string_lossy();
    Ok(state.join("transom").join(format!("{name:.40}-{}", hex::encode(&hash[..4]))))
}
