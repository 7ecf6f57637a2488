//! What one request for a picture can come to: a whole JPEG, or a failure.

use transom_sdk::CallError;

/// Why one request gave no frame.
pub enum Failure {
    /// Another request may do better.
    Busy(CallError),
    Unauthorized,
    Other(CallError),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Other(error)
    }
}

pub const JPEG_START: &[u8] = &[0xFF, 0xD8, 0xFF];

/// Cameras pad their pictures, so the end marker need only be near the end.
pub fn is_whole_jpeg(frame: &[u8]) -> bool {
    let length = frame.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    frame.starts_with(JPEG_START)
        && frame[..length].windows(2).rev().take(1024).any(|pair| pair == [0xFF, 0xD9])
}
