use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Text;

/// The SHA-256 that names a blob. It is written and read as 64 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = crate::Error;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        let mut digest = [0; 32];
        hex::decode_to_slice(digits, &mut digest)
            .map_err(|_| crate::Error::new("a SHA-256 is 64 hexadecimal digits"))?;
        Ok(Self(digest))
    }
}

/// Bytes such as a photo, named by their content.
///
/// The gateway stores a large blob once, and its rows carry a handle without the bytes. A blob that
/// is handed to an adapter always has them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blob(Arc<Parts>);

#[derive(Clone, Serialize, Deserialize)]
struct Parts {
    digest: Digest,
    size: u64,
    media_type: Text,
    content: Option<Bytes>,
}

impl Blob {
    /// A blob of these bytes. Its media type is told from the bytes, never from a sender's word.
    pub fn new(content: impl Into<Bytes>) -> Self {
        let content = content.into();
        Self(Arc::new(Parts {
            digest: Digest(Sha256::digest(&content).into()),
            size: content.len() as u64,
            media_type: sniff_media_type(&content).into(),
            content: Some(content),
        }))
    }

    /// A handle to bytes that are stored elsewhere.
    pub fn handle(digest: Digest, size: u64, media_type: &str) -> Self {
        Self(Arc::new(Parts { digest, size, media_type: media_type.into(), content: None }))
    }

    /// The SHA-256 of the bytes.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The media type, such as `image/jpeg`.
    pub fn media_type(&self) -> &str {
        &self.0.media_type
    }

    /// The bytes, unless this is only a handle.
    pub fn content(&self) -> Option<&Bytes> {
        self.0.content.as_ref()
    }
}

fn sniff_media_type(content: &[u8]) -> &'static str {
    match content {
        [0xFF, 0xD8, 0xFF, ..] => "image/jpeg",
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        _ => "application/octet-stream",
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({}, {} bytes, {})", self.media_type(), self.size(), self.digest())
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Blob {}

impl PartialOrd for Blob {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Blob {
    fn cmp(&self, other: &Self) -> Ordering {
        self.digest().cmp(&other.digest())
    }
}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest().hash(state);
    }
}
