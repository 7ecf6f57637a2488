//! Links from which an outside provider can fetch one blob, for a while.
//!
//! A link's token names the blob and the link's end, and is signed. So nothing but the key is
//! stored, and links work after a restart and on a full disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use transom_sdk::Digest;

const LINK_TTL: Duration = Duration::from_secs(3600);
const KEY_BYTES: usize = 64;
const SIGNATURE_BYTES: usize = 16;

pub struct Links(Hmac<Sha256>);

impl Links {
    /// Reads the key at `path`, or makes one.
    pub fn open(path: &Path) -> Result<Self> {
        let saved = fs::read(path).ok().and_then(|key| key.try_into().ok());
        let key: [u8; KEY_BYTES] = saved.map_or_else(|| new_key(path), Ok)?;
        Ok(Self(Hmac::<Sha256>::new(&key.into())))
    }

    pub fn token(&self, digest: Digest, now: SystemTime) -> String {
        let claim = format!("{digest}-{}", seconds(now + LINK_TTL));
        let signature = self.0.clone().chain_update(&claim).finalize().into_bytes();
        format!("{claim}-{}", hex::encode(&signature[..SIGNATURE_BYTES]))
    }

    pub fn find(&self, token: &str, now: SystemTime) -> Option<Digest> {
        let (claim, signature) = token.rsplit_once('-')?;
        let signature = hex::decode(signature).ok().filter(|it| it.len() == SIGNATURE_BYTES)?;
        self.0.clone().chain_update(claim).verify_truncated_left(&signature).ok()?;
        let (digest, end) = claim.split_once('-')?;
        digest.parse().ok().filter(|_| end.parse().is_ok_and(|end: u64| seconds(now) < end))
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// A full disk must not keep the gateway from starting, so the key serves even if it is not saved.
fn new_key(path: &Path) -> Result<[u8; KEY_BYTES]> {
    let mut key = [0; KEY_BYTES];
    getrandom::fill(&mut key).map_err(|error| anyhow!("no random numbers: {error}"))?;
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    if let Err(why) = file.and_then(|mut file| file.write_all(&key).and_then(|()| file.sync_all()))
    {
        tracing::warn!(
            "cannot write `{}`, so photo links end with this run: {why}",
            path.display()
        );
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use transom_sdk::Blob;

    use super::*;

    #[test]
    fn a_link_outlasts_a_restart_expires_and_cannot_be_altered() {
        let (folder, now) = (tempfile::TempDir::new().unwrap(), SystemTime::now());
        let open = |name| Links::open(&folder.path().join(name)).unwrap();
        let digest = Blob::new("photo").digest();
        let (token, links) = (open("key").token(digest, now), open("key"));
        assert_eq!(links.find(&token, now + LINK_TTL / 2), Some(digest));
        assert_eq!(links.find(&token, now + LINK_TTL), None);
        assert_eq!(open("another key").find(&token, now), None);
        for place in 0..token.len() {
            let (before, rest) = token.split_at(place);
            let other = if rest.starts_with('9') { '8' } else { '9' };
            assert_eq!(links.find(&format!("{before}{other}{}", &rest[1..]), now), None);
            assert_eq!(links.find(before, now), None);
        }
    }
}
