//! Links from which an outside provider can fetch one blob, for a while.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use transom_sdk::{Digest, Error};

use crate::gateway::random_hex;

const LINK_TTL: Duration = Duration::from_secs(3600);
const MAX_LINKS: usize = 100_000;

#[derive(Default)]
pub struct PublishedLinks(Mutex<Links>);

#[derive(Default)]
struct Links {
    by_token: HashMap<String, Digest>,
    by_expiry: VecDeque<(Instant, String)>,
}

impl Links {
    fn expire(&mut self, now: Instant) -> &mut Self {
        while let Some((_, token)) = self.by_expiry.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.by_token.remove(&token);
        }
        self
    }
}

impl PublishedLinks {
    /// A new token for this blob.
    pub fn add(&self, digest: Digest, now: Instant) -> Result<String, Error> {
        let token = random_hex::<16>().map_err(Error::new)?;
        let mut links = self.0.lock();
        if links.expire(now).by_token.len() >= MAX_LINKS {
            return Err(Error::new(format!("{MAX_LINKS} links were published in the last hour")));
        }
        links.by_token.insert(token.clone(), digest);
        links.by_expiry.push_back((now + LINK_TTL, token.clone()));
        Ok(token)
    }

    pub fn find(&self, token: &str, now: Instant) -> Option<Digest> {
        self.0.lock().expire(now).by_token.get(token).copied()
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::Blob;

    use super::*;

    #[test]
    fn each_link_is_new_and_expires() {
        let (published, digest) = (PublishedLinks::default(), Blob::new("photo").digest());
        let start = Instant::now();
        let first = published.add(digest, start).unwrap();
        let second = published.add(digest, start + LINK_TTL / 2).unwrap();
        assert_eq!(published.find(&first, start + LINK_TTL / 2), Some(digest));
        assert_eq!(published.find(&first, start + LINK_TTL), None);
        assert_eq!(published.find(&second, start + LINK_TTL), Some(digest));
    }
}
