//! The entries of the journal: all that a driver did to the engine.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use transom_sdk::{Call, Text, Timestamp};

use super::codec;
use crate::engine::Input;

/// `I` is a reference for writing.
#[derive(Serialize, Deserialize)]
pub enum Step<I: Borrow<Input> = Input> {
    /// Opens an instant, which the next one closes.
    Begin(Timestamp),
    Input(I),
    /// A statement from a request. What rules files do is saved by a checkpoint.
    Statement(String),
    /// A system table was brought up to date for a reader.
    Refresh(Text),
    HoldCalls,
    /// The engine asked for this action. It changes nothing: see [`super::doubts`].
    Acted(Fingerprint),
}

pub type Fingerprint = u32;

/// Stands for what an action does, whatever its key.
pub fn fingerprint(service: &Text, call: &Call) -> Fingerprint {
    crc32fast::hash(&codec::encode(&(service, &call.function.name, &call.inputs)))
}
