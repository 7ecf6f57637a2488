//! Links from which an outside provider can fetch one blob, for a while.
//!
//! A link's token names the blob and the link's end, and is signed. So nothing but the key is
//! stored, and links work after a restart and on a full disk.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ring::hmac;
use transom_sdk::Digest;

use crate::store::SealingKey;

const LINK_TTL: Duration = Duration::from_secs(3600);

pub struct Links(hmac::Key);

impl Links {
    pub fn new(key: &SealingKey) -> Self {
        Self(key.derive("photo links"))
    }

    pub fn token(&self, digest: Digest, now: SystemTime) -> String {
        let claim = format!("{digest}-{}", seconds(now + LINK_TTL));
        format!("{claim}-{}", hex::encode(hmac::sign(&self.0, claim.as_bytes())))
    }

    pub fn find(&self, token: &str, now: SystemTime) -> Option<Digest> {
        let (claim, signature) = token.rsplit_once('-')?;
        hmac::verify(&self.0, claim.as_bytes(), &hex::decode(signature).ok()?).ok()?;
        let (digest, end) = claim.split_once('-')?;
        digest.parse().ok().filter(|_| end.parse().is_ok_and(|end: u64| seconds(now) < end))
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use transom_sdk::Blob;

    use super::*;
    use crate::store::Folder;

    #[test]
    fn a_link_outlasts_a_restart_expires_and_cannot_be_altered() {
        let [own, other] = [(); 2].map(|()| Folder::claim(None).unwrap());
        let open = |folder: &Folder| Links::new(&SealingKey::open(folder).unwrap());
        let now = SystemTime::now();
        let digest = Blob::new("photo").digest();
        let (token, links) = (open(&own).token(digest, now), open(&own));
        assert_eq!(links.find(&token, now + LINK_TTL / 2), Some(digest));
        assert_eq!(links.find(&token, now + LINK_TTL), None);
        assert_eq!(open(&other).find(&token, now), None);
        for place in 0..token.len() {
            let (before, rest) = token.split_at(place);
            let other = if rest.starts_with('9') { '8' } else { '9' };
            assert_eq!(links.find(&format!("{before}{other}{}", &rest[1..]), now), None);
            assert_eq!(links.find(before, now), None);
        }
    }
}
