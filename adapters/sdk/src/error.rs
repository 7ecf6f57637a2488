use std::fmt::Display;

/// Something went wrong, in words for the integrator. It must not quote a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// An error that says this.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}
