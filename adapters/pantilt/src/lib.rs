//! What Transom's pan/tilt camera adapters share.
//!
//! This crate is a part of Transom's insides, and may change in any version.
//!
//! An adapter implements [`Head`]: go there, say where you are, give a frame. A [`Setup`] makes of
//! that a service with `checkCoverage`, `checkCost`, `takePhoto`, `position` and `shoot`, whose
//! frames are never taken before the head has settled.

mod aim;
mod camera;
mod frame;
mod h264;
mod head;
mod lockout;
mod member;
mod picture;
mod places;
mod presence;
mod rtsp;
mod settling;
mod tls;
mod view;
mod web;

pub use aim::{Aim, Target};
pub use camera::Setup;
pub use frame::{Snapshot, SnapshotOption, fetch_frame};
pub use head::{Head, Status};
pub use lockout::{Attempt, Lockout};
pub use presence::with_heartbeat;
pub use web::{Answer, BusyRetries, Web};

use std::fmt::Display;

use transom_sdk::{CallError, Error};

/// The camera said no, or was not asked.
pub fn refused(why: impl Display) -> CallError {
    CallError::Refused(Error::new(why))
}

/// The camera's answer cannot be used.
pub fn unclear(why: impl Display) -> CallError {
    CallError::Unclear(Error::new(why))
}

/// The camera did not do it, but may later, so it counts as away.
pub fn busy(why: impl Display) -> CallError {
    CallError::Unreachable(Error::new(why))
}

/// The camera did not answer.
fn lost(why: impl Display) -> CallError {
    CallError::Lost(Error::new(why))
}
