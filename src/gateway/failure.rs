//! What a request to the gateway can run into.

use crate::sql::Diagnostic;
use crate::store::NotStored;

/// Why a request was not met.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unknown(String),
    /// The table takes no rows from a request.
    #[error("{0}")]
    ReadOnly(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Statement(#[from] Diagnostic),
    #[error("{0}")]
    Busy(String),
    /// Nothing was done.
    #[error("{0}")]
    CannotStore(NotStored),
    #[error("{0}; this was carried out, but will be lost if the gateway stops before it can write")]
    NotStored(#[from] NotStored),
    #[error("the gateway is stopping")]
    Stopped,
}
